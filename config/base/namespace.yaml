apiVersion: v1
kind: Namespace
metadata:
  name: inferscale
  labels:
    pod-security.kubernetes.io/enforce: restricted
