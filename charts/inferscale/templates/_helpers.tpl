{{- define "inferscale.name" -}}
{{- $default := ternary .Release.Name (printf "%s-inferscale" .Release.Name) (contains "inferscale" .Release.Name) -}}
{{- .Values.fullnameOverride | default $default | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{/* For objects outside the release's namespace, where two releases of one name could meet. */}}
{{- define "inferscale.globalName" -}}
{{ include "inferscale.name" . }}:{{ .Release.Namespace }}
{{- end -}}

{{- define "inferscale.selector" -}}
app.kubernetes.io/name: inferscale
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "inferscale.labels" -}}
{{ include "inferscale.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end -}}

{{/* The metadata of an object in the release's namespace. It ends inside `labels`. */}}
{{- define "inferscale.metadata" -}}
metadata:
  name: {{ include "inferscale.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "inferscale.labels" . | nindent 4 }}
{{- end -}}

{{/* A role and its binding to the service account: (list root name namespace rules). No namespace means the cluster. */}}
{{- define "inferscale.grant" -}}
{{- $root := index . 0 -}}
{{- $name := index . 1 -}}
{{- $namespace := index . 2 -}}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) -}}
{{- range $suffix := list "" "Binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}{{ $suffix }}
metadata:
  name: {{ $name | quote }}
  {{- with $namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "inferscale.labels" $root | nindent 4 }}
{{- if $suffix }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "inferscale.name" $root }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- else }}
rules:
  {{- index $ 3 | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}
