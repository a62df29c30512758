#!/usr/bin/env bash
# Tests the image and the chart with real pods: e2e.sh kind|docker.
#
# `docker` is for machines that refuse kind's privileged nodes. Its pods are plain containers beside the local
# control plane, under a stand-in kubelet.
set -euo pipefail
cd "$(dirname "$0")/.."
export E2E_NODES=${1:?usage: e2e.sh kind|docker}
command -v docker >/dev/null || { echo "e2e.sh needs docker on PATH" >&2 && exit 1; }

# The last release, which is upgraded from.
previous=2e6107c
images=("inferscale:$(sed -n 's/^appVersion: //p' charts/inferscale/Chart.yaml)" inferscale-engine:dev "inferscale:$previous")
cluster=inferscale-e2e-$$ work=$(mktemp -d) testbed=
export KUBECONFIG=$work/kubeconfig E2E_KUBECONFIG=$work/kubeconfig E2E_CLUSTER=$cluster E2E_PREVIOUS=$work/$previous
kubectl=$(scripts/tool.sh kubectl)

report() {
  "$kubectl" get pods,events --all-namespaces --output wide
  if [ "$E2E_NODES" = kind ]; then
    "$kubectl" logs --namespace inferscale --selector app.kubernetes.io/name=inferscale --prefix --tail 200
  else
    docker ps --quiet --filter "label=testbed.cluster=$cluster" --filter name=inferscale_ | xargs -rn 1 docker logs --tail 200
  fi
}

finish() {
  [ $? = 0 ] || [ ! -s "$KUBECONFIG" ] || report || true
  [ -z "$testbed" ] || { kill "$testbed" && wait "$testbed"; } || true
  [ "$E2E_NODES" != kind ] || "$(scripts/tool.sh kind)" delete cluster --name "$cluster"
  rm -rf "$work"
}
trap finish EXIT

start_kind() {
  local kind options=(--name "$cluster" --config "$work/kind.yaml" --wait 3m)
  kind=$(scripts/tool.sh kind)
  cp testbed/kind/cluster.yaml "$work/kind.yaml"
  if [ -n "${LOCAL_IMAGES:-}" ]; then
    scripts/local-images.sh node
    cat testbed/kind/local.yaml >>"$work/kind.yaml"
    options+=(--image inferscale-local/node)
  fi
  "$kind" create cluster "${options[@]}" ||
    { echo "kind could not start. If Docker refuses privileged containers here, use make e2e-docker." >&2 && exit 1; }
  "$kubectl" taint node "$cluster-control-plane" node-role.kubernetes.io/control-plane-
  docker save --output "$work/images.tar" "${images[@]}"
  "$kind" load image-archive --name "$cluster" "$work/images.tar"
}

start_docker() {
  cargo build --locked --package inferscale --package testbed
  "${CARGO_TARGET_DIR:-target}/debug/testbed" docker --name "$cluster" --kubeconfig "$KUBECONFIG" &
  testbed=$!
  until [ -s "$KUBECONFIG" ]; do kill -0 "$testbed" && sleep 1 || exit; done
}

mkdir "$E2E_PREVIOUS"
git archive "$previous" | tar -x -C "$E2E_PREVIOUS"
scripts/image.sh "${images[0]}"
scripts/image.sh "${images[1]}" testbed
docker image inspect "${images[2]}" >/dev/null 2>&1 || scripts/image.sh "${images[2]}" inferscale "$E2E_PREVIOUS"
"start_$E2E_NODES"

run() {
  cargo test --locked --test e2e -- --include-ignored --nocapture --test-threads "$@"
}
run 1 containers::upgrade::
run 1 containers::install::
# The README's manifest waits out its window while the others run.
run 2 containers::calm:: portable::
run 1 containers::waking::
run 1 containers::nodes::
