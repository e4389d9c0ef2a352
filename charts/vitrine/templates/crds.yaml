{{- /*
The CRDs are templates, because Helm never upgrades the files in a chart's crds/ directory.
The annotations prevent Helm, Argo CD and Flux from deleting the CRDs, which would also delete all their objects.
*/}}
{{- if .Values.crds.install }}
{{- $keepAnnotations := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata "annotations" $keepAnnotations }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
