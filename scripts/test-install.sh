#!/usr/bin/env bash
# Installs inferscale from a package archive and from this repository's last commit, and runs the
# demo with each binary, outside the checkout. Arguments go to `cargo install`; --debug is quicker.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(realpath "${CARGO_TARGET_DIR:-target}")
repository=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cargo package --locked --no-verify --allow-dirty --package inferscale --target-dir "$work"
tar -xzf "$work"/package/inferscale-*.crate -C "$work"
cd "$work"
install=(cargo install --locked --target-dir "$target/install" "$@")
"${install[@]}" --root from-archive --path inferscale-*/
"${install[@]}" --root from-git --git "file://$repository" inferscale

for root in from-archive from-git; do
  $root/bin/inferscale crd | cmp - "$repository"/crds/*.yaml
  "$target/debug/testbed" demo --binary $root/bin/inferscale
done
