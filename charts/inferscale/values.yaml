image:
  # Where you pushed the image from `make image`. A packaged release has its own filled in.
  repository: inferscale
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""

# One leads; the others stand by.
replicas: 2

# The namespaces to watch. Empty means all. With any listed, the chart makes Roles in them and no
# ClusterRole.
namespaces: []

scrapeInterval: 2s
# Defaults to 90% of the interval, from 1s to 10s.
scrapeTimeout: ""
# The engine of pods that have no engine label. Set it to vllm when moving from AIBrix.
defaultEngine: ""
# Additions to the name table, in the format of docs/names.md.
engineTable: {}
# Loopback or link-local ranges that an endpoint may be in.
allowEndpoints: []
# Decide and report, but write nothing. Runs one replica, with no right to write.
shadow: false
logFormat: json
logLevel: info

rbac:
  create: true
  # Kinds to scale besides Deployment, ReplicaSet, StatefulSet, LeaderWorkerSet, RayClusterFleet and
  # StormService, such as {apiGroup: argoproj.io, resource: rollouts}.
  extraTargets: []
  # Grants patch on pods, which spec.removeIdlestFirst needs.
  removeIdlestFirst: false
  # Grants patch on StormServices, which scaling one role needs.
  stormServiceRoles: false
  # The Secrets that sources may refer to, such as {namespace: prod, names: [vllm-api-key]}. Whoever
  # can create a PodAutoscaler in that namespace can have them sent to a server of their choice.
  secrets: []
  # Adds PodAutoscalers to the built-in view, edit and admin roles. Not in namespaced mode.
  aggregate: true

# What 1,000 pods were measured to need, with room; docs/performance.md has the figures to scale from.
# There is no CPU limit, because throttling would delay decisions.
resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 512Mi

podDisruptionBudget:
  enabled: true

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # Who may read the controller's metrics. Empty means anyone.
  ingressFrom: []
  # Empty leaves egress open. Rules given here must cover DNS, the API server, pods and endpoints.
  egress: []

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# Defaults to keeping the replicas on different nodes where possible.
affinity: {}
