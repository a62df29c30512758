{{- if include "inferscale.enabled" . }}
{{- $name := include "inferscale.globalName" . }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "inferscale.account" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "inferscale.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if .Values.rbac.create }}
{{- range .Values.namespaces | default (list "") }}
{{- include "inferscale.grant" (list $ $name . (include "inferscale.rules" $)) }}
{{- end }}
{{- if or (not .Values.namespaces) .Values.rbac.gpuBudgets }}
{{- include "inferscale.grant" (list . (printf "%s:budgets" $name) "" (include "inferscale.budgetRules" .)) }}
{{- end }}
{{- if not .Values.shadow }}
{{- include "inferscale.grant" (list . (printf "%s:lease" $name) .Release.Namespace (include "inferscale.leaseRules" .)) }}
{{- end }}
{{- range $index, $grant := .Values.rbac.secrets }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" $grant.names "verbs" (list "get") }}
{{- include "inferscale.grant" (list $ (printf "%s:secrets-%d" $name $index) $grant.namespace (toYaml (list $rule))) }}
{{- end }}
{{- if and .Values.rbac.aggregate (not .Values.namespaces) }}
{{- range $role, $verbs := dict "view" "get, list, watch" "edit" "create, update, patch, delete, deletecollection" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "{{ $name }}:{{ $role }}"
  labels:
    {{- include "inferscale.labels" $ | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
rules:
  - {apiGroups: [autoscaling.aibrix.ai], resources: [podautoscalers], verbs: [{{ $verbs }}]}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
