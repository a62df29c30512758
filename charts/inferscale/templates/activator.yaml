{{- if include "inferscale.enabled" . }}
{{- range .Values.activators }}
{{- $name := printf "%s-activator" .name }}
{{- $selector := dict "app.kubernetes.io/name" "inferscale-activator" "app.kubernetes.io/instance" $name }}
{{- $labels := merge (dict) $selector ($.Values.commonLabels | default dict) }}
{{- $metadata := dict "name" $name "namespace" (.namespace | default $.Release.Namespace) "labels" $labels }}
{{- $hold := int (.holdTimeoutSeconds | default 600) }}
{{- /*
The Service that the upstream names, as the activator itself reads it. NAME.NAMESPACE may as well be a domain such as
models.example, so it counts only if the namespace is one that the values name.
*/}}
{{- $host := splitList "." (regexFind "^[^:/]*" (trimPrefix "http://" .upstream) | lower) }}
{{- $serviceNamespace := "" }}
{{- if and (eq (len $host) 1) (not (hasPrefix "[" (first $host))) }}
{{- $serviceNamespace = $metadata.namespace }}
{{- else if and (eq (len $host) 2) (has (last $host) (concat (list $metadata.namespace $.Release.Namespace) ($.Values.namespaces | default list))) }}
{{- $serviceNamespace = last $host }}
{{- else if and (gt (len $host) 2) (eq (index $host 2) "svc") }}
{{- $serviceNamespace = index $host 1 }}
{{- end }}
{{- $account := .serviceAccountName | default "" }}
{{- if and $serviceNamespace $.Values.rbac.create }}
{{- if not $account }}
{{- $account = $name }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
{{- end }}
{{- $role := ternary $name (printf "%s:%s" $name $metadata.namespace) (eq $serviceNamespace $metadata.namespace) }}
{{- $roleMetadata := dict "name" $role "namespace" $serviceNamespace "labels" $labels }}
---
# The activator watches which of the Service's pods are ready, so that it sends nothing to one that is terminating.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- toYaml $roleMetadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [services], resourceNames: [{{ first $host | quote }}], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- toYaml $roleMetadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account | quote }}, namespace: {{ $metadata.namespace | quote }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ .replicas | default 2 }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (dict) $labels ($.Values.podLabels | default dict)) | nindent 8 }}
    spec:
      {{- with $account }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: {{ not (empty $account) }}
      enableServiceLinks: false
      # Time for a held request to be released, and then answered.
      terminationGracePeriodSeconds: {{ add $hold 300 }}
      {{- with $.Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: activator
          image: {{ include "inferscale.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - activator
            - --listen=:8000
            - --metrics-listen=:9090
            - {{ printf "--upstream=%s" .upstream | quote }}
            - --hold-timeout={{ $hold }}s
            - --shutdown-delay=5s
            - --log-format={{ $.Values.logFormat }}
            {{- with .maxHeld }}
            - --max-held={{ int . }}
            {{- end }}
            {{- range (hasKey . "noWake" | ternary .noWake (list "/health=ok" "/v1/models" "/metrics")) }}
            - {{ printf "--no-wake=%s" . | quote }}
            {{- end }}
            {{- range .extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          resources:
            {{- toYaml (.resources | default (dict "requests" (dict "cpu" "100m" "memory" "128Mi") "limits" (dict "memory" "512Mi"))) | nindent 12 }}
          {{- with $.Values.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "dnsConfig" }}
      {{- with get $.Values $key }}
      {{- toYaml (dict $key .) | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- toYaml $selector | nindent 14 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# An address for each replica, so that a source can add them up. One that is draining may still hold requests.
apiVersion: v1
kind: Service
metadata:
  {{- toYaml (merge (dict "name" (printf "%s-metrics" $name)) $metadata) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
{{- if and $.Values.podDisruptionBudget.enabled (gt (int (.replicas | default 2)) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
