#!/usr/bin/env bash
# Builds an image: image.sh TAG [PACKAGE [CHECKOUT]]. The package is inferscale, or testbed for the stand-in engine.
#
#   PLATFORMS=linux/amd64,linux/arm64 PUSH=1    for several architectures, which Docker can only push
#   BUILD_IMAGE, RUNTIME_IMAGE                  other base images
#   LOCAL_IMAGES=1                              no registry: this machine's cargo, C library and CA roots
#   LOCAL_IMAGES=1 BINARY=FILE                  the same, with a program that is built already
set -euo pipefail
cd "$(dirname "$0")/.."
tag=${1:?usage: image.sh TAG [PACKAGE [CHECKOUT]]} package=${2:-inferscale} checkout=${3:-.}

options=(--tag "$tag" --file "$checkout/Dockerfile" --build-arg "PACKAGE=$package")
[ "$package" = inferscale ] || options+=(--target engine)
[ -z "${PLATFORMS:-}" ] || options+=(--platform "$PLATFORMS")
if [ -n "${PUSH:-}" ]; then options+=(--push); else options+=(--load); fi

# Makes stand-ins for the Dockerfile's build stage and for its base image.
import_bases() {
  local file roots
  install -D --strip "$BINARY" "$work/binaries/out/$package"
  for file in $(ldd "$BINARY" | grep -o '/[^ ]*'); do install -D "$file" "$work/runtime$file"; done
  for roots in /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt; do
    [ ! -f $roots ] || install -D -m 644 $roots "$work/runtime/etc/ssl/certs/ca-certificates.crt"
  done
  tar -C "$work/binaries" -c . | docker import - inferscale-local/binaries >/dev/null
  tar -C "$work/runtime" -c . | docker import - inferscale-local/runtime >/dev/null
}

if [ -n "${LOCAL_IMAGES:-}" ]; then
  if [ -z "${BINARY:-}" ]; then
    (cd "$checkout" && cargo build --locked --release --workspace --bin "$package")
    BINARY=$(cd "$checkout" && realpath "${CARGO_TARGET_DIR:-target}/release/$package")
  fi
  work=$(mktemp -d)
  trap 'rm -rf "$work"; docker rmi inferscale-local/{binaries,runtime} >/dev/null' EXIT
  import_bases
  RUNTIME_IMAGE=inferscale-local/runtime
  options+=(--build-arg BINARIES=inferscale-local/binaries)
fi
[ -z "${BUILD_IMAGE:-}" ] || options+=(--build-arg "BUILD_IMAGE=$BUILD_IMAGE")
[ -z "${RUNTIME_IMAGE:-}" ] || options+=(--build-arg "RUNTIME_IMAGE=$RUNTIME_IMAGE")

buildx=(docker buildx)
docker buildx version >/dev/null 2>&1 || buildx=("$(scripts/tool.sh docker-buildx)")
"${buildx[@]}" build "${options[@]}" "$checkout"
