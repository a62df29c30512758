{{/*
Not empty if the chart is enabled. Every template begins with this, so it also refuses the values of 0.1.0, which
`helm upgrade --reuse-values` puts in place of this chart's defaults. They would leave the pods with no security context.
*/}}
{{- define "inferscale.enabled" -}}
{{- if not (and (hasKey .Values "enabled") (hasKey .Values "serviceAccount")) -}}
{{- fail "the chart's defaults for `enabled` or `serviceAccount` are missing; upgrade with --reset-then-reuse-values in place of --reuse-values, and set neither to null" -}}
{{- end -}}
{{- if .Values.enabled }}yes{{ end -}}
{{- end -}}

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

{{/* (list root more): the chart's own labels win over more, and those over the common ones. */}}
{{- define "inferscale.labelsWith" -}}
{{- $root := index . 0 -}}
{{- $own := set (include "inferscale.selector" $root | fromYaml) "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- toYaml (merge $own (index . 1 | default dict) ($root.Values.commonLabels | default dict)) -}}
{{- end -}}

{{- define "inferscale.labels" -}}
{{ include "inferscale.labelsWith" (list . dict) }}
{{- end -}}

{{- define "inferscale.account" -}}
{{- if .Values.serviceAccount.create -}}
{{ .Values.serviceAccount.name | default (include "inferscale.name" .) | quote }}
{{- else -}}
{{ required "with serviceAccount.create false, set serviceAccount.name" .Values.serviceAccount.name | quote }}
{{- end -}}
{{- end -}}

{{- define "inferscale.image" -}}
{{- $repository := .Values.image.repository -}}
{{- with (.Values.global).imageRegistry -}}
{{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $repository "") -}}
{{- end -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end -}}

{{/* The metadata of an object in the release's namespace: (list root more-labels). */}}
{{- define "inferscale.metadataWith" -}}
metadata:
  name: {{ include "inferscale.name" (index . 0) }}
  namespace: {{ (index . 0).Release.Namespace | quote }}
  labels:
    {{- include "inferscale.labelsWith" . | nindent 4 }}
{{- end -}}

{{- define "inferscale.metadata" -}}
{{ include "inferscale.metadataWith" (list . dict) }}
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
  - {kind: ServiceAccount, name: {{ include "inferscale.account" $root }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- else }}
rules:
  {{- index $ 3 | trim | nindent 2 }}
{{- end }}
{{- end }}
{{- end -}}
