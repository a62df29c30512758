# The chart at its defaults. `make generate` writes inferscale.yaml, and a test fails when it is stale.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - inferscale.yaml
