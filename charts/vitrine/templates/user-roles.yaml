{{- $verbsByRole := dict "view" (list "get" "list" "watch") "edit" (list "get" "list" "watch" "create" "update" "patch" "delete" "deletecollection") }}
{{- range $role, $verbs := $verbsByRole }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "vitrine.name" $ }}-{{ $role }}
  labels:
    {{- include "vitrine.labels" $ | nindent 4 }}
    {{- if $.Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- end }}
rules:
  # The status subresources are excluded, because a Run's status determines which repositories its pod may read.
  - apiGroups: [vitrine.dev]
    resources: [repos, repoimports, runs, runtemplates, githosts]
    verbs: [{{ join ", " $verbs }}]
{{- end }}
