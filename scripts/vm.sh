#!/usr/bin/env bash
# A Kubernetes cluster of two emulated nodes, node-1 and node-2, each with its own kernel, kubelet, containerd and kube-proxy.
# It needs root on amd64, but neither KVM nor a privileged container.
#
#   vm.sh up | down
#   vm.sh load IMAGE...       copy images from Docker to both nodes
#   vm.sh exec COMMAND...     run a command where the cluster can be reached, with KUBECONFIG, kubectl and helm
#   vm.sh cut | heal NODE     unplug a node's network, or plug it in again
#   vm.sh kill | boot NODE    switch a node off without warning, or on again
#   vm.sh audit               print the API server's audit log
#
# The control plane and CoreDNS run on this machine, in network and process namespaces of their own. The only link there is a
# bridge, 192.168.50.1, to the nodes, so nothing in the cluster can reach another host. Ending the first process in the
# namespaces ends all the others.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
state=$(realpath -m "${INFERSCALE_TOOLS:-$root/.tools}/vm")
bridge=192.168.50.1 nodes=(node-1 node-2)
export KUBECONFIG=$state/kubeconfig KUBECACHEDIR=$state/cache
export NO_PROXY=${NO_PROXY:+$NO_PROXY,}192.168.50.0/24,10.96.0.0/16,10.244.0.0/16

fail() { echo "vm.sh: $*" >&2 && exit 1; }
tool() { "$root/scripts/tool.sh" "$1"; }
debian() { "$root/scripts/vm-debian.sh"; }
address() { echo "192.168.50.1${1#node-}"; }

# The owner is the process that made the namespaces. Its id may since have gone to another process.
is_up() {
  owner=$(cat "$state/owner" 2>/dev/null) && grep -qzxF "$state" "/proc/$owner/cmdline" 2>/dev/null
}

in_network() { nsenter "--net=/proc/$owner/ns/net" "$@"; }
in_cluster() { in_network "--pid=/proc/$owner/ns/pid_for_children" "$@"; }

# background LOG COMMAND...: it gets a process group of its own, so that Ctrl-C leaves a cluster that is to be kept.
background() {
  (
    set -m
    { "${@:2}" || true; echo "$1" >>"$state/ended"; } </dev/null >>"$state/$1.log" 2>&1 &
  )
}

# start PROGRAM ARGUMENT...
start() { background "$1" in_cluster "$(tool "$1")" "${@:2}"; }

# wait_for WHAT COMMAND...
wait_for() {
  local limit=$((SECONDS + 600))
  until "${@:2}" >"$state/wait.log" 2>&1; do
    [ ! -s "$state/ended" ] || fail "$(head -1 "$state/ended") has ended: $(tail -5 "$state/$(head -1 "$state/ended").log")"
    [ "$SECONDS" -lt "$limit" ] || fail "waited ten minutes for $1; the logs are in $state"
    sleep 1
  done
}

make_network() {
  # shellcheck disable=SC2016 # The inner shell expands these.
  background owner sh -c 'echo $$ >"$0/owner" && exec unshare --net --pid --fork --kill-child bash -c "while :; do sleep 1d; done" "$0"' "$state"
  wait_for "the namespaces" has_namespaces
  in_network ip -batch - <<END
link set lo up
link add bridge0 up type bridge
address add $bridge/24 dev bridge0
END
  local node
  for node in "${nodes[@]}"; do
    in_network ip -batch - <<END
tuntap add $node mode tap
link set $node up master bridge0
route add 10.244.${node#node-}.0/24 via $(address "$node")
END
  done
  in_network ip route add 10.96.0.0/16 via "$(address node-1)"
}

# Until the owner has made its namespaces, they are still this machine's own.
has_namespaces() {
  is_up && [ -e "/proc/$owner/ns/pid_for_children" ] && ! [ "/proc/$owner/ns/pid_for_children" -ef /proc/self/ns/pid ] &&
    ! [ "/proc/$owner/ns/net" -ef /proc/self/ns/net ]
}

start_control_plane() {
  local token key=$state/accounts.key certificate=$state/apiserver.crt
  token=$(openssl rand -hex 16)
  echo "$token,admin,1,system:masters" >"$state/tokens.csv"
  openssl genrsa -out "$key" 2048 2>/dev/null
  # Without this flag, etcd 3.4 fails a watch that gives no resource version.
  start etcd --data-dir "$state/etcd" --experimental-watch-progress-notify-interval 1s
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address $bridge --advertise-address $bridge \
    --cert-dir "$state" --token-auth-file "$state/tokens.csv" --authorization-mode RBAC \
    --service-account-key-file "$key" --service-account-signing-key-file "$key" \
    --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.96.0.0/16 \
    --kubelet-preferred-address-types InternalIP --audit-policy-file "$root/testbed/audit.yaml" --audit-log-path "$state/audit"
  wait_for "the API server's certificate" test -s "$state/apiserver.key"
  {
    "$kubectl" config set-cluster vm --server "https://$bridge:6443" --certificate-authority "$certificate" --embed-certs
    "$kubectl" config set-credentials admin --token "$token"
    "$kubectl" config set-context vm --cluster vm --user admin
    "$kubectl" config use-context vm
  } >/dev/null
  wait_for "the API server" in_network "$kubectl" get --raw /readyz

  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0)
  start kube-controller-manager "${common[@]}" --root-ca-file "$certificate" --service-account-private-key-file "$key" \
    --flex-volume-plugin-dir "$state/volume-plugins"
  start kube-scheduler "${common[@]}"
  start coredns -conf "$root/testbed/vm/Corefile"
}

make_disks() {
  local files=$state/files node
  cp -al "$(debian)" "$files"
  install -D -t "$files/etc/kubernetes" "$KUBECONFIG" "$root"/testbed/vm/*
  install -t "$files/usr/local/bin" "$(tool kubelet)" "$(tool kube-proxy)"
  for node in "${nodes[@]}"; do mke2fs -q -t ext4 -d "$files" "$state/$node.disk" 8G >/dev/null; done
  rm -rf "$files"
}

boot() {
  local system
  system=$(debian)
  local libraries=$system/usr/lib/x86_64-linux-gnu
  # The emulator runs on Debian's libraries, whatever this machine has. Without address randomisation in the node, it
  # translates a program once for all the pods that run it.
  QEMU_MODULE_DIR=$libraries/qemu background "$1" in_cluster nice -n 5 "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
    "$system/usr/bin/qemu-system-x86_64" -L "$system/usr/share/qemu" -L "$system/usr/share/seabios" \
    -accel tcg,tb-size=1024 -cpu Nehalem -m 3G -nodefaults -display none -no-reboot -serial stdio -pidfile "$state/$1.pid" \
    -kernel "$system/vmlinuz" -initrd "$system/initrd.img" -device virtio-rng-pci \
    -append "root=/dev/vda rw console=ttyS0 quiet panic=-1 net.ifnames=0 norandmaps mitigations=off apparmor=0 init=/etc/kubernetes/boot.sh -- ${1#node-}" \
    -drive "file=$state/$1.disk,format=raw,if=virtio,cache=unsafe" \
    -netdev "tap,id=tap,ifname=$1,script=no,downscript=no" -device "virtio-net-pci,netdev=tap,romfile=,mac=52:54:00:00:00:0${1#node-}"
}

load() {
  local archive=$state/images.tar busybox node imports=() import
  busybox=$(debian)/bin/busybox
  docker save --output "$archive" "$@"
  for node in "${nodes[@]}"; do
    in_network "$busybox" nc "$(address "$node")" 5000 <"$archive" >"$state/$node-import.log" &
    imports+=($!)
  done
  for import in "${imports[@]}"; do wait "$import" || true; done
  rm "$archive"
  for node in "${nodes[@]}"; do
    grep -qx imported "$state/$node-import.log" || fail "$node did not take the images: $(cat "$state/$node-import.log")"
  done
}

up() {
  [ "$(id -u)" = 0 ] || fail "the emulated nodes' network needs root"
  [ "$(uname -m)" = x86_64 ] || fail "the emulated nodes need an amd64 machine; use make e2e-kind"
  ! is_up || fail "a cluster is up already; end it with scripts/vm.sh down"
  local system node program
  system=$(debian) kubectl=$(tool kubectl)
  for program in etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet coredns helm; do tool "$program" >/dev/null; done
  rm -rf "$state"
  mkdir -m 700 "$state"
  trap down EXIT
  make_network
  start_control_plane
  make_disks
  for node in "${nodes[@]}"; do boot "$node"; done
  for node in "${nodes[@]}"; do wait_for "$node" in_network "$kubectl" wait --for condition=Ready "node/$node"; done
  # Every pod's sandbox runs this image.
  tar -C "$system/usr/bin" -c busybox |
    docker import --change 'ENTRYPOINT ["/busybox", "sleep", "1000d"]' - inferscale-e2e-pause:dev >/dev/null
  load inferscale-e2e-pause:dev
  trap - EXIT
}

# The logs stay until the next `up`.
down() {
  if is_up; then
    local first
    first=$(<"/proc/$owner/task/$owner/children")
    # The owner ends when its child has, and the child when everything in its namespace has.
    kill -KILL "${first% }"
    while is_up; do sleep 0.2; done
  fi
  rm -rf "$state"/{owner,etcd,files,cache,kubeconfig,tokens.csv,images.tar,*.key,*.disk,*.pid}
}

case ${1:-} in
up | down)
  "$1"
  exit
  ;;
load | exec | cut | heal | kill | boot | audit) is_up || fail "no cluster is up; start one with make e2e-vm KEEP=1" ;;
*) fail "usage: vm.sh up | down | load IMAGE... | exec COMMAND... | cut NODE | heal NODE | kill NODE | boot NODE | audit" ;;
esac
case $1 in
cut | heal | kill | boot) [[ ${2:-} == node-[12] ]] || fail "$1 takes node-1 or node-2" ;;&
load) load "${@:2}" ;;
exec)
  PATH=$(dirname "$(tool kubectl)"):$(dirname "$(tool helm)"):$PATH
  exec nsenter "--net=/proc/$owner/ns/net" "${@:2}"
  ;;
cut) in_network ip link set "$2" nomaster ;;
heal) in_network ip link set "$2" master bridge0 ;;
kill) in_cluster bash -c "kill -KILL $(<"$state/$2.pid")" && rm "$state/$2.pid" ;;
boot) [ -e "$state/$2.pid" ] || boot "$2" ;;
audit) cat "$state/audit" ;;
esac
