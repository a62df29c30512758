# Rests at zero after half an hour without a request. The chart's activator holds the next one:
#   --set 'activators[0].name=chat,activators[0].namespace=default,activators[0].upstream=http://chat.default.svc:8000'
apiVersion: autoscaling.aibrix.ai/v1alpha1
kind: PodAutoscaler
metadata:
  name: chat
  annotations:
    autoscaling.aibrix.ai/scale-down-cooldown-window: 30m
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: chat}
  minReplicas: 0
  maxReplicas: 8
  scalingStrategy: SLO
  objective:
    timeToFirstToken: 2s
  metricsSources:
    - metricSourceType: domain
      endpoint: chat-activator-metrics.default.svc:9090
      eachAddress: true
      targetMetric: inferscale_activator_held_requests
      # One replica of the first order for each 200 requests that wait.
      targetValue: "200"
