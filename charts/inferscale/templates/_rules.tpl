{{/* What the controller may do in each namespace that it watches. */}}
{{- define "inferscale.rules" -}}
{{- $targets := concat (list
  (dict "apiGroup" "apps" "resource" "deployments")
  (dict "apiGroup" "apps" "resource" "replicasets")
  (dict "apiGroup" "apps" "resource" "statefulsets")
  (dict "apiGroup" "leaderworkerset.x-k8s.io" "resource" "leaderworkersets")
  (dict "apiGroup" "orchestration.aibrix.ai" "resource" "rayclusterfleets")
  (dict "apiGroup" "orchestration.aibrix.ai" "resource" "stormservices")
  (dict "apiGroup" "production-stack.vllm.ai" "resource" "vllmruntimes")
  (dict "apiGroup" "kaito.sh" "resource" "inferencesets")
  (dict "apiGroup" "disaggregatedset.x-k8s.io" "resource" "disaggregatedsetrolescalers")
  (dict "apiGroup" "nvidia.com" "resource" "dynamographdeploymentscalingadapters")
  (dict "apiGroup" "workloads.x-k8s.io" "resource" "rolebasedgroupscalingadapters")
) .Values.rbac.extraTargets -}}
- {apiGroups: [autoscaling.aibrix.ai], resources: [podautoscalers], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [custom.metrics.k8s.io, external.metrics.k8s.io], resources: ["*"], verbs: [get, list]}
{{- range $targets }}
- {apiGroups: [{{ .apiGroup | quote }}], resources: [{{ .resource }}], verbs: [get, list, watch]}
- {apiGroups: [{{ .apiGroup | quote }}], resources: [{{ .resource }}/scale], verbs: [get{{ if not $.Values.shadow }}, update{{ end }}]}
{{- end }}
{{- if not .Values.shadow }}
- {apiGroups: [autoscaling.aibrix.ai], resources: [podautoscalers/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- if or .Values.rbac.removeIdlestFirst .Values.freeNodes }}
- {apiGroups: [""], resources: [pods], verbs: [patch]}
{{- end }}
{{- if .Values.rbac.stormServiceRoles }}
- {apiGroups: [orchestration.aibrix.ai], resources: [stormservices], verbs: [patch]}
{{- end }}
{{- end }}
{{- end -}}

{{- define "inferscale.budgetRules" -}}
- {apiGroups: [autoscaling.inferscale.dev], resources: [gpubudgets], verbs: [list, watch]}
{{- if dig "nodes" true .Values.rbac }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices, deviceclasses], verbs: [list, watch]}
{{- end }}
{{- if not .Values.shadow }}
- {apiGroups: [autoscaling.inferscale.dev], resources: [gpubudgets/status], verbs: [patch]}
{{- end }}
{{- end -}}

{{- define "inferscale.leaseRules" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ include "inferscale.name" . }}], verbs: [get, update]}
{{- end -}}
