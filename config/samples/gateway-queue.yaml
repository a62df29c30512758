# Wakes from zero on the queue of the Gateway API endpoint picker, which holds the requests. No activator is needed.
# In its EndpointPickerConfig, set `featureGates: [flowControl]`, and raise `flowControl.noEndpointRequestTTL`
# (60s by default) above a cold start. The gateway's and the clients' timeouts must outlast one too.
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
    - metricSourceType: external
      # A headless Service that you add over the picker's pods: each has its own queue.
      endpoint: chat-epp-metrics.default.svc:9090
      eachAddress: true
      # Older pickers call it inference_extension_flow_control_queue_size.
      targetMetric: llm_d_epp_flow_control_queue_size
      matchLabels: {inference_pool: chat}
      # An idle flow has no series.
      absent: zero
      # One replica of the first order for each 200 requests that wait.
      targetValue: "200"
      # The picker wants the token of an account that may `get` the non-resource URL /metrics; allow it nothing else.
      # Keep it in an Opaque Secret listed in the chart's `rbac.secrets`, and renew it before it expires.
      # Leave this out if the picker runs with --metrics-endpoint-auth=false.
      bearerTokenSecretRef: {name: chat-epp-metrics, key: token}
