# A TaskRun that lists the snapshot of lib. Requires Tekton Pipelines, Vitrine's node cache, and the ServiceAccount
# builder, which the Repo app must list in spec.serviceAccounts.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata:
  name: list-imports
spec:
  serviceAccountName: builder
  workspaces:
    - name: vitrine
      csi: {driver: imports.vitrine.dev, readOnly: true, volumeAttributes: {repo: app}}
  # Pod Security "restricted" also requires Tekton's feature flag set-security-context, for Tekton's own containers.
  podTemplate:
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      seccompProfile: {type: RuntimeDefault}
  taskSpec:
    workspaces:
      - {name: vitrine, mountPath: /vitrine, readOnly: true}
    steps:
      - name: list
        image: busybox
        command: [ls, -l, /vitrine/imports/lib/]
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
