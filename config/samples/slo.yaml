# Keeps 95% of first tokens under 2 s. There is no metric to pick and no target to guess.
apiVersion: autoscaling.aibrix.ai/v1alpha1
kind: PodAutoscaler
metadata:
  name: chat
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: chat
  scalingStrategy: SLO
  objective:
    timeToFirstToken: 2s
    percentile: 95
  minReplicas: 1
  maxReplicas: 40
