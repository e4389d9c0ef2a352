{{- /*
Sets the annotation vitrine.dev/created-by on a Run that was created without it, for example by kubectl.
Rendered only if the cluster supports MutatingAdmissionPolicy.
*/}}
{{- $apiVersion := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}{{ $apiVersion = . }}{{ end }}
{{- end }}
{{- if and .Values.admission.enabled $apiVersion }}
{{- $name := print (include "vitrine.name" .) "-created-by" }}
apiVersion: admissionregistration.k8s.io/{{ $apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "vitrine.labels" . | nindent 4 }}
spec:
  # If this policy fails, the validating policy of the same name still rejects an incorrect annotation.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [vitrine.dev], apiVersions: ["*"], resources: [runs], operations: [CREATE]}
  matchConditions:
    - name: lacks-created-by-annotation
      expression: "!has(object.metadata.annotations) || !('vitrine.dev/created-by' in object.metadata.annotations)"
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{metadata: Object.metadata{annotations: {'vitrine.dev/created-by': request.userInfo.username}}}"
---
apiVersion: admissionregistration.k8s.io/{{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "vitrine.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  {{- if .Values.watchNamespaces }}
  matchResources:
    namespaceSelector: {{ include "vitrine.namespaceSelector" . }}
  {{- end }}
{{- end }}
