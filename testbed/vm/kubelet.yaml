apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the cluster's own network namespace can reach the kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
clusterDNS: [192.168.50.1]
clusterDomain: cluster.local
# The node has no systemd.
cgroupDriver: cgroupfs
# Many pods that start at once take minutes under emulation.
runtimeRequestTimeout: 10m
