# Paths are from the top of the checkout. The scenarios use the two workers.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
    extraMounts:
      - {hostPath: testbed/audit.yaml, containerPath: /var/audit/policy.yaml, readOnly: true}
  - role: worker
  - role: worker
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs: {audit-policy-file: /var/audit/policy.yaml, audit-log-path: /var/audit/log}
      extraVolumes: [{name: audit, hostPath: /var/audit, mountPath: /var/audit}]
