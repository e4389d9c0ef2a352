{{/* The base name of the chart's objects. It is truncated, so that it fits in a label value with any suffix. */}}
{{- define "vitrine.name" -}}
{{- contains "vitrine" .Release.Name | ternary .Release.Name (print .Release.Name "-vitrine") | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "vitrine.instanceLabels" -}}
app.kubernetes.io/name: vitrine
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "vitrine.labels" -}}
{{ include "vitrine.instanceLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "vitrine.operatorLabels" -}}
{{ include "vitrine.instanceLabels" . }}
app.kubernetes.io/component: operator
{{- end }}

{{- define "vitrine.nodeCacheLabels" -}}
{{ include "vitrine.instanceLabels" . }}
app.kubernetes.io/component: node-cache
{{- end }}

{{/* The metadata of a namespaced object whose name is vitrine.name without a suffix. */}}
{{- define "vitrine.metadata" -}}
name: {{ include "vitrine.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "vitrine.labels" . | nindent 2 }}
{{- end }}

{{- define "vitrine.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* Formats a number or a quantity. By default, Helm would print 1000000 as 1e+06. */}}
{{- define "vitrine.formatScalar" -}}
{{ toJson . | trimAll "\"" }}
{{- end }}

{{/* A label selector for the watched namespaces. */}}
{{- define "vitrine.namespaceSelector" -}}
{{- if .Values.watchNamespaces -}}
{matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson .Values.watchNamespaces }}}]}
{{- else -}}
{}
{{- end -}}
{{- end }}

{{/*
The pod spec fields that all of the chart's pods share.
  .root        the chart's root context
  .scheduling  a map that may have the keys priorityClassName, nodeSelector, tolerations and affinity
*/}}
{{- define "vitrine.commonPodFields" -}}
enableServiceLinks: false
{{- with .root.Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field, $value := pick .scheduling "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* The container fields that the operator and the hook Jobs share. */}}
{{- define "vitrine.commonContainerFields" -}}
image: {{ include "vitrine.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/*
A Role and a RoleBinding in each of .namespaces, or a ClusterRole and a ClusterRoleBinding if .namespaces is empty.
  .root            the chart's root context
  .name            the name of the role and of the binding
  .rules           the role's rules, as YAML text
  .serviceAccount  the name of the ServiceAccount to bind, which is in the release's namespace
  .annotations     optional annotations for every object
*/}}
{{- define "vitrine.roleAndBinding" -}}
{{- $kind := empty .namespaces | ternary "ClusterRole" "Role" }}
{{- range $namespace := .namespaces | default (list "") }}
{{- $metadata := dict "name" $.name "labels" (include "vitrine.labels" $.root | fromYaml) }}
{{- with $namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with $.annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- $.rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.serviceAccount }}, namespace: {{ quote $.root.Release.Namespace }}}
{{- end }}
{{- end }}

{{/*
A Helm hook Job that runs vitrine, and the Job's ServiceAccount.
  .root            the chart's root context
  .serviceAccount  the name of the ServiceAccount and of the Job
  .annotations     the hook annotations
  .args            the arguments of vitrine, to which --watch-namespace is appended for each watched namespace
  .backoffLimit    the Job's backoffLimit
*/}}
{{- define "vitrine.hookJob" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .serviceAccount }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "vitrine.labels" .root | nindent 4 }}
  annotations: {{- toYaml .annotations | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .serviceAccount }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "vitrine.labels" .root | nindent 4 }}
  annotations:
    {{- toYaml .annotations | nindent 4 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: {{ .backoffLimit }}
  activeDeadlineSeconds: 300
  template:
    metadata:
      labels:
        {{- include "vitrine.instanceLabels" .root | nindent 8 }}
        app.kubernetes.io/component: release
    spec:
      restartPolicy: Never
      serviceAccountName: {{ .serviceAccount }}
      {{- include "vitrine.commonPodFields" (dict "root" .root "scheduling" .root.Values.AsMap) | nindent 6 }}
      securityContext: {{- toYaml .root.Values.podSecurityContext | nindent 8 }}
      containers:
        - name: release
          {{- include "vitrine.commonContainerFields" .root | nindent 10 }}
          resources: {{- toYaml .root.Values.resources | nindent 12 }}
          args:
            {{- toYaml .args | nindent 12 }}
            {{- range .root.Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
{{- end }}
