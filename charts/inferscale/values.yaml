# False renders nothing. As a subchart, also give the dependency `condition: inferscale.enabled`, which
# leaves out the CRD too.
enabled: true
global:
  # Takes the place of the registry in image.repository.
  imageRegistry: ""

image:
  # Where you pushed the image from `make image`. A packaged release has its own filled in.
  repository: inferscale
  # Defaults to the chart's appVersion.
  tag: ""
  # sha256:..., which then decides what is pulled.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""
# On every object, and on the pods.
commonLabels: {}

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
# On a shrink, remove pods from the same nodes first, so that a node autoscaler can return them. Grants patch on pods.
freeNodes: false
# The keys of other taints that say that a node is about to go; see docs/variants.md.
noticeTaints: []
logFormat: json
logLevel: info

# For https endpoints outside the cluster, such as a managed Prometheus. Pods, the API server and names
# that end in .svc or .cluster.local are always reached directly.
proxy:
  httpsProxy: ""
  noProxy: []

serviceAccount:
  create: true
  # Defaults to the release's name. With create: false, the existing account.
  name: ""
  annotations: {}

rbac:
  create: true
  # Kinds to scale besides Kubernetes' own, AIBrix's and those of the serving platforms that
  # `inferscale init` knows, such as {apiGroup: argoproj.io, resource: rollouts}.
  extraTargets: []
  # Grants patch on pods, which spec.removeIdlestFirst needs, and which lets a budget choose the pods that it cuts.
  removeIdlestFirst: false
  # Grants patch on StormServices, which scaling one role needs.
  stormServiceRoles: false
  # With `namespaces`, also grants reading GPUBudgets and writing their status, which takes a ClusterRole.
  gpuBudgets: false
  # Wherever GPUBudgets may be read, also grants reading nodes and their devices; see docs/nodes.md.
  nodes: true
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

# A proxy for each model that is to rest at zero; see docs/zero.md. Clients use the Service NAME-activator.
activators: []
#  - name: chat
#    upstream: http://chat.prod.svc:8000
#    namespace: prod           # defaults to the release's
#    replicas: 2
#    holdTimeoutSeconds: 600
#    maxHeld: 1024             # for each replica
#    noWake: [/health=ok, /v1/models, /metrics]
#    serviceAccountName: ""    # an existing account, in place of the one that the chart creates
#    extraArgs: []
#    resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}}

podDisruptionBudget:
  enabled: true

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  relabelings: []
  metricRelabelings: []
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

# Both meet the restricted Pod Security level. They name no user, so that OpenShift can; elsewhere the
# image's own, 65532, applies. null leaves a field, or a whole context, to the platform.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
# One without a labelSelector gets the chart's own.
topologySpreadConstraints: []
dnsConfig: {}
# Defaults to keeping the replicas on different nodes where possible.
affinity: {}
