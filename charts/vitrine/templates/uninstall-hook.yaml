{{- /*
A post-delete hook that removes the operator's finalizer from every Repo.
Otherwise, deleting a Repo or its namespace after an uninstall would hang.
*/}}
{{- define "vitrine.rules.remove-finalizers" -}}
# List the Repos, and remove the operator's finalizer from each.
- apiGroups: [vitrine.dev]
  resources: [repos]
  verbs: [get, list, patch]
{{- end }}

{{- define "vitrine.rules.wait-for-operator" -}}
# Wait until the operator's pods have terminated, because a running operator would add the finalizer again.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
# Check that the operator's Deployment was deleted. Argo CD runs this hook even if it does not delete the operator.
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [{{ include "vitrine.name" . }}]
  verbs: [get]
{{- end }}

{{- $name := print (include "vitrine.name" .) "-release" }}
{{- $hookAnnotations := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $commonParams := dict "root" . "serviceAccount" $name "annotations" $hookAnnotations }}
{{- include "vitrine.roleAndBinding" (merge (dict "name" $name "namespaces" .Values.watchNamespaces "rules" (include "vitrine.rules.remove-finalizers" .)) $commonParams) }}
{{- include "vitrine.roleAndBinding" (merge (dict "name" (print $name "-wait") "namespaces" (list .Release.Namespace) "rules" (include "vitrine.rules.wait-for-operator" .)) $commonParams) }}
{{- $operatorSelector := print "app.kubernetes.io/name=vitrine,app.kubernetes.io/instance=" .Release.Name ",app.kubernetes.io/component=operator" }}
{{- $args := list "operator-release" (print "--unless-deployment=" (include "vitrine.name" .)) "--after" .Release.Namespace $operatorSelector }}
{{- include "vitrine.hookJob" (merge (dict "args" $args "backoffLimit" 3) $commonParams) }}
