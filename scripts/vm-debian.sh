#!/usr/bin/env bash
# Prints the folder of a small Debian system, which it installs under .tools/ on first use. It holds the emulator, and all
# that a node needs besides Kubernetes. Nothing is installed system-wide. It needs root.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=${INFERSCALE_TOOLS:-$PWD/.tools}
root=$tools/vm-debian
packages=qemu-system-x86,linux-image-cloud-amd64,initramfs-tools,busybox-static,kmod,iproute2,iptables,conntrack,containerd,runc,containernetworking-plugins

# Debian and Ubuntu have it as a package of shell scripts, which work where they are unpacked.
find_debootstrap() {
  command -v debootstrap >/dev/null && return
  command -v apt-get >/dev/null || { echo "vm-debian.sh: install debootstrap, and run this again" >&2 && exit 1; }
  local folder=$tools/debootstrap
  local apt=(apt-get -qq -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder" -o APT::Sandbox::User=root)
  rm -rf "$folder" && mkdir -p "$folder/lists/partial"
  # A source other than the distribution's may fail without harm.
  "${apt[@]}" update >/dev/null 2>&1 || true
  (cd "$folder" && "${apt[@]}" download debootstrap && dpkg-deb --extract debootstrap_*.deb . && rm -r lists) >&2
  export DEBOOTSTRAP_DIR=$folder/usr/share/debootstrap PATH=$folder/usr/sbin:$PATH
}

mkdir -p "$tools"
exec 9>"$root.lock"
flock 9
if [ "$(cat "$root.packages" 2>/dev/null)" != "$packages" ]; then
  echo "installing Debian under $root, which takes a few minutes" >&2
  rm -rf --one-file-system "$root" "$root.packages"
  find_debootstrap
  # In a mount namespace of its own, an interrupted run leaves nothing mounted.
  unshare --mount debootstrap --variant=minbase --include="$packages" bookworm "$root" >"$root.log" 2>&1 ||
    { tail "$root.log" >&2 && exit 1; }
  rm -rf "$root"/var/cache/apt "$root"/var/lib/apt/lists "$root"/usr/share/{doc,locale,man}
  echo "$packages" >"$root.packages"
fi
realpath "$root"
