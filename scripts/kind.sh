#!/usr/bin/env bash
# A kind cluster with two workers, under the same commands as vm.sh, which describes them.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
state=$(realpath -m "${INFERSCALE_TOOLS:-$root/.tools}/kind-cluster")
name=inferscale-e2e
export KUBECONFIG=$state/kubeconfig

fail() { echo "kind.sh: $*" >&2 && exit 1; }
tool() { "$root/scripts/tool.sh" "$1"; }

# drop_packets -I|-D NODE
drop_packets() {
  local chain
  for chain in INPUT OUTPUT FORWARD; do docker exec "$2" iptables "$1" "$chain" -j DROP; done
}

case ${1:-} in
up)
  mkdir -p "$state"
  cd "$root"
  "$(tool kind)" create cluster --name $name --config testbed/kind.yaml --wait 3m ||
    fail "kind could not start. If Docker refuses privileged containers here, use make e2e-vm."
  ;;
down) "$(tool kind)" delete cluster --name $name && rm -rf "$state" ;;
load)
  docker save --output "$state/images.tar" "${@:2}"
  "$(tool kind)" load image-archive --name $name "$state/images.tar"
  rm "$state/images.tar"
  ;;
exec)
  [ -s "$KUBECONFIG" ] || fail "no cluster is up; start one with make e2e-kind KEEP=1"
  PATH=$(dirname "$(tool kubectl)"):$(dirname "$(tool helm)"):$PATH
  exec "${@:2}"
  ;;
cut) drop_packets -I "$2" ;;
heal) drop_packets -D "$2" ;;
kill) docker kill "$2" >/dev/null ;;
boot) docker start "$2" >/dev/null ;;
audit) docker exec $name-control-plane cat /var/audit/log ;;
*) fail "usage: kind.sh up | down | load IMAGE... | exec COMMAND... | cut NODE | heal NODE | kill NODE | boot NODE | audit" ;;
esac
