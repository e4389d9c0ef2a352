{{- define "vitrine.claimSpec" -}}
accessModes: [ReadWriteOnce]
resources: {requests: {storage: {{ include "vitrine.formatScalar" .size | quote }}}}
{{- if kindIs "string" .storageClassName }}
storageClassName: {{ quote .storageClassName }}
{{- end }}
{{- end }}

{{- $persistence := .Values.mirrors.persistence }}
{{- if and $persistence.enabled (not $persistence.existingClaim) (le (int .Values.replicas) 1) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "vitrine.name" . }}-mirrors
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vitrine.labels" . | nindent 4 }}
spec: {{- include "vitrine.claimSpec" $persistence | nindent 2 }}
{{- end }}
