# What `make demo` applies. Its windows are seconds long so that the demo is; do not copy them to
# a fleet whose pods take minutes to start.
apiVersion: autoscaling.aibrix.ai/v1alpha1
kind: PodAutoscaler
metadata:
  name: chat
  annotations:
    autoscaling.aibrix.ai/scale-down-cooldown-window: 4s
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: chat
  minReplicas: 1
  maxReplicas: 8
  scalingStrategy: KPA
  observeWindowSeconds: 8
  panicWindowSeconds: 4
  metricsSources:
    - metricSourceType: pod
      port: "8000"
      targetMetric: vllm:num_requests_waiting
      targetValue: "10"
