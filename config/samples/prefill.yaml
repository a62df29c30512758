# Sizes a prefill pool and a decode pool from one objective. The main target is the decode pool.
apiVersion: autoscaling.aibrix.ai/v1alpha1
kind: PodAutoscaler
metadata:
  name: chat-pools
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: chat-decode
  scalingStrategy: SLO
  objective:
    timeToFirstToken: 2s
    timePerOutputToken: 50ms
    percentile: 99
  minReplicas: 1
  maxReplicas: 40
  prefill:
    scaleTargetRef:
      apiVersion: apps/v1
      kind: Deployment
      name: chat-prefill
    minReplicas: 1
    maxReplicas: 40
