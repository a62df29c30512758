#!/usr/bin/env bash
# Runs the portable scenarios on a kind cluster: the chart's real pods, and real pods of the stand-in engine.
set -euo pipefail
cd "$(dirname "$0")/.."

for program in docker kind; do
  command -v $program >/dev/null || { echo "e2e-kind needs $program on PATH" >&2 && exit 1; }
done
cluster=inferscale-e2e-$$
work=$(mktemp -d)
export KUBECONFIG=$work/kubeconfig
trap 'kind delete cluster --name "$cluster"; rm -rf "$work"' EXIT

docker build --tag inferscale:dev .
docker build --tag inferscale-engine:dev --target engine .
kind create cluster --name "$cluster" --wait 2m
kind load docker-image --name "$cluster" inferscale:dev inferscale-engine:dev
"$(scripts/tool.sh helm)" install inferscale charts/inferscale --namespace inferscale --create-namespace \
  --set image.tag=dev --set image.pullPolicy=Never --wait

# One at a time: a node takes 110 pods.
E2E_KUBECONFIG=$KUBECONFIG cargo test --locked --test e2e portable:: -- --test-threads=1
