{{- /*
A hook that fails an uninstall, or an upgrade that disables the node cache, while any pod has a node cache volume.
Without the CSI driver, the kubelet could not unmount the volume and delete that pod.
*/}}
{{- define "vitrine.rules.list-pods" -}}
# Find the pods that have a node cache volume.
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
{{- end }}

{{- $name := include "vitrine.name" . }}
{{- $hookEvents := "" }}
{{- if .Values.nodeCache.enabled }}
{{- $hookEvents = "pre-delete" }}
{{- else if and .Release.IsUpgrade (lookup "apps/v1" "DaemonSet" .Release.Namespace (print $name "-node-cache")) }}
{{- /* pre-delete is needed too: if this upgrade fails, a later uninstall runs the hooks of this revision. */}}
{{- $hookEvents = "pre-upgrade,pre-delete" }}
{{- end }}
{{- if $hookEvents }}
{{- $serviceAccount := print $name "-node-release" }}
{{- $hookAnnotations := dict "helm.sh/hook" $hookEvents "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $commonParams := dict "root" . "serviceAccount" $serviceAccount "annotations" $hookAnnotations }}
{{- include "vitrine.roleAndBinding" (merge (dict "name" $serviceAccount "namespaces" .Values.watchNamespaces "rules" (include "vitrine.rules.list-pods" .)) $commonParams) }}
{{- include "vitrine.hookJob" (merge (dict "args" (list "node-cache-release") "backoffLimit" 0) $commonParams) }}
{{- end }}
