{{- /* The operator's ServiceAccount and RBAC rules. The comment above each rule says why the operator needs it. */}}

{{- define "vitrine.rules.watched-namespaces" -}}
# Watch Repos. The operator uses patch only to add and remove its finalizer.
- apiGroups: [vitrine.dev]
  resources: [repos]
  verbs: [get, list, watch, patch]
# Watch RepoImports. Access is read-only, so the operator cannot grant or revoke an import.
- apiGroups: [vitrine.dev]
  resources: [repoimports]
  verbs: [get, list, watch]
# Watch RunTemplates.
- apiGroups: [vitrine.dev]
  resources: [runtemplates]
  verbs: [get, list, watch]
# Watch Runs, and create Runs for a RunTemplate's whenChanged. Patch a Run to park it, if it has a PersistentVolumeClaim
# and has lost its pod. Delete Runs for ttlSecondsAfterFinished and keepRuns.
- apiGroups: [vitrine.dev]
  resources: [runs]
  verbs: [get, list, watch, create, patch, delete]
# Update the status of these four resources.
- apiGroups: [vitrine.dev]
  resources: [repos/status, repoimports/status, runtemplates/status, runs/status]
  verbs: [patch]
# Set blockOwnerDeletion in the owner references of a Run's Job and PersistentVolumeClaim.
- apiGroups: [vitrine.dev]
  resources: [runs/finalizers]
  verbs: [update]
# Create and watch a Run's Job, and delete the Job to park or stop the Run.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, delete]
# Read a Run's outcome and its cause from the pod's status, and find the Run of the pod that a token belongs to.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
# Set activeDeadlineSeconds to stop a pod that keeps running after its workload has ended. Unlike a deletion, that
# preserves the pod's logs. An admission policy restricts the operator to this change.
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
# Read the last lines of the log of a failed or parked Run, to store them.
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# Detect a quota on limits.cpu, or a default limit on ephemeral storage. In either case, the init container and the
# sidecar need an explicit limit.
- apiGroups: [""]
  resources: [resourcequotas, limitranges]
  verbs: [list]
# Create the PersistentVolumeClaim of a Run that sets volume.claim. Kubernetes garbage-collects it with the Run.
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get, create]
# Read the Secret that a Repo references, each time the credential is used. Secrets are never listed or watched.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
# Store a Run's checkpoints and log in Secrets, and delete superseded checkpoints. An admission policy restricts the
# operator to Secrets of that type.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create, delete]
# Find out why a Job cannot create its pod. Kubernetes reports the cause only in an event.
- apiGroups: [""]
  resources: [events]
  verbs: [list]
# Create events, and update the count of a repeated event.
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- if .Values.watchNamespaces }}
# Detect that a watched namespace is terminating. In a Role, this rule applies only to the Role's own namespace.
# The Role is deleted with the namespace, so the operator must remove its finalizers from the Repos before then.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- end }}
{{- end }}

{{- define "vitrine.rules.operator-namespace" -}}
# Create the Lease for leader election at the first startup. RBAC cannot restrict create to a resource name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
# Acquire, renew and release that Lease.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, patch, update]
# Create the Secret of the CA that pods trust, at the first startup.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
# Read the CA, from which each replica issues its own certificate, and read a GitHost's Secret each time it is used.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get]
# Watch GitHosts, which take effect only in this namespace. The operator cannot change their access rules.
- apiGroups: [vitrine.dev]
  resources: [githosts]
  verbs: [get, list, watch]
# Update the status of GitHosts, and create events for them.
- apiGroups: [vitrine.dev]
  resources: [githosts/status]
  verbs: [patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "vitrine.rules.token-reviews" -}}
# Authenticate the tokens of the pods that connect to the operator. A Role cannot grant this permission, so with
# watchNamespaces the operator verifies the tokens' signatures itself.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
{{- end }}

{{- $name := include "vitrine.name" . }}
{{- $commonParams := dict "root" . "serviceAccount" $name }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "vitrine.metadata" . | nindent 2 }}
{{- include "vitrine.roleAndBinding" (merge (dict "name" $name "namespaces" .Values.watchNamespaces "rules" (include "vitrine.rules.watched-namespaces" .)) $commonParams) }}
{{- include "vitrine.roleAndBinding" (merge (dict "name" (print $name "-own") "namespaces" (list .Release.Namespace) "rules" (include "vitrine.rules.operator-namespace" $name)) $commonParams) }}
{{- if not .Values.watchNamespaces }}
{{- include "vitrine.roleAndBinding" (merge (dict "name" (print $name "-tokens") "rules" (include "vitrine.rules.token-reviews" .)) $commonParams) }}
{{- end }}
