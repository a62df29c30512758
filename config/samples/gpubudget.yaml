# 64 GPUs for a chat model that comes first, and for every autoscaler of the batch team.
apiVersion: autoscaling.inferscale.dev/v1alpha1
kind: GPUBudget
metadata:
  name: h100
spec:
  gpus: 64
  pricePerHour: "2.5"
  members:
    - {namespace: chat, name: llama, priority: 10, guaranteed: 16}
    - {namespace: batch, guaranteed: 8, minimumLimit: 4}
