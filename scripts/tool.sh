#!/usr/bin/env bash
# Prints the path of a program that the tests need, installing it under .tools/ if it is not on PATH:
# from conda-forge where micromamba, mamba or conda is at hand, else from the project's own downloads.
set -euo pipefail

name=${1:?usage: tool.sh PROGRAM}
root=$(cd "$(dirname "$0")/.." && pwd)
tools=${INFERSCALE_TOOLS:-$root/.tools}
arch=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

vllm=0.35.0 kubernetes=v1.34.3 etcd=v3.5.21 helm3=v3.19.0 helm4=v4.0.0 prometheus=3.5.0

case $name in
etcd | etcdctl) group=etcd packages=(etcd) ;;
kube-* | kubectl | kubeadm | kubelet) group=kubernetes packages=(kubernetes-server kubernetes-client) ;;
# `helm` is whichever version is on PATH, and otherwise Helm 4. The other two are that major version only.
helm | helm4) major=${name#helm} name=helm group=helm helm=$helm4 packages=(kubernetes-helm=4) ;;
helm3) major=3 name=helm group=helm3 helm=$helm3 packages=(kubernetes-helm=3) ;;
prometheus | promtool) group=prometheus packages=(prometheus) ;;
vllm) group=vllm-$vllm tools=${XDG_CACHE_HOME:-$HOME/.cache}/inferscale ;;
llama-server) group=llama packages=('llama.cpp=*=cpu*') ;;
kind) group=kind packages=(kubernetes-kind=0.30) ;;
shellcheck | actionlint | ruff | mypy | coredns | docker-buildx | nginx) group=$name packages=("$name") ;;
*) echo "tool.sh: $name is not a program that this script installs" >&2 && exit 2 ;;
esac
bin=$tools/$group/bin

on_path() {
  # A vLLM on PATH lacks our platform plugin.
  [ "$name" != vllm ] || return 1
  [ -z "${major:-}" ] || [[ $("$name" version --short 2>/dev/null) == "v$major."* ]] || return 1
  command -v "$name"
}

found() {
  on_path || { [ -x "$bin/$name" ] && echo "$bin/$name"; }
}

# It takes 6.5 GB, and so lives outside the checkout. The plugin's source is linked, not copied.
from_pip() {
  case $name in
  vllm) packages=("vllm==$vllm" --editable "$root/testbed/vllm") ;;
  ruff | mypy) ;;
  *) return 1 ;;
  esac
  python3 -m venv "$tools/$group" && "$bin/pip" install --quiet "${packages[@]}"
}

from_conda() {
  local conda
  [ "$name" != vllm ] || return 1
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  [ -d "$tools/$group/conda-meta" ] && return
  rm -rf "${tools:?}/$group"
  "$conda" create --yes --quiet --prefix "$tools/$group" --override-channels --channel conda-forge "${packages[@]}"
}

# conda-forge's prometheus comes without promtool; Debian's has it. Nothing is installed system-wide.
from_debian() {
  [ "$name" = promtool ] && command -v apt-get >/dev/null || return 1
  mkdir -p "$work/lists/partial" "$bin"
  local apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
  "${apt[@]}" update && (cd "$work" && { "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus; }) &&
    dpkg-deb --extract "$work"/prom*.deb "$work/deb" && cp "$work/deb/usr/bin/promtool" "$bin/"
}

# download URL CHECKSUMS_URL: leaves the file in $work, once it matches its published SHA-256.
download() {
  local file=$work/${1##*/} sum
  curl -fsSL --retry 2 -o "$file" "$1" && curl -fsSL --retry 2 -o "$file.sums" "$2" || return 1
  sum=$(sha256sum "$file" | cut -d ' ' -f 1)
  grep -q "^$sum" "$file.sums" || { echo "tool.sh: $1 does not match its checksum" && return 1; }
}

from_upstream() {
  local base url
  case $group in
  kubernetes)
    url=https://dl.k8s.io/release/$kubernetes/bin/linux/$arch/$name
    download "$url" "$url.sha256" || return 1
    ;;
  etcd)
    base=https://github.com/etcd-io/etcd/releases/download/$etcd
    download "$base/etcd-$etcd-linux-$arch.tar.gz" "$base/SHA256SUMS" || return 1
    ;;
  helm | helm3)
    url=https://get.helm.sh/helm-$helm-linux-$arch.tar.gz
    download "$url" "$url.sha256sum" || return 1
    ;;
  prometheus)
    base=https://github.com/prometheus/prometheus/releases/download/v$prometheus
    download "$base/prometheus-$prometheus.linux-$arch.tar.gz" "$base/sha256sums.txt" || return 1
    ;;
  *) return 1 ;;
  esac
  [ -f "$work/$name" ] || tar -xzf "$work"/*.tar.gz -C "$work" --strip-components=1
  install -D "$work/$name" "$bin/$name"
}

mkdir -p "$tools"
on_path && exit
# Tests start side by side, and must not install over each other.
exec 9>"$tools/$group.lock"
flock 9
found && exit

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
echo "installing $name under $tools" >&2
from_conda >&2 && found && exit
from_pip >&2 && found && exit
from_debian >&2 && found && exit
from_upstream >&2 && found && exit
echo "tool.sh: cannot install $name; put it on PATH, or install micromamba" >&2
exit 1
