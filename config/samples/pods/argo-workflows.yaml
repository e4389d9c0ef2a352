# A Workflow that lists the snapshot of lib. Requires Argo Workflows, Vitrine's node cache, and the ServiceAccount
# builder, which the Repo app must list in spec.serviceAccounts.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: list-imports
spec:
  # Argo's executor also runs as builder, so builder needs create and patch on workflowtaskresults.argoproj.io.
  serviceAccountName: builder
  entrypoint: list
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    seccompProfile: {type: RuntimeDefault}
  # Each step is a separate pod with its own volume, so two steps may get different commits of lib.
  volumes:
    - name: vitrine
      # Keep readOnly on the volume: Argo copies the volumeMount to its sidecar, but drops the mount's readOnly.
      csi: {driver: imports.vitrine.dev, readOnly: true, volumeAttributes: {repo: app}}
  templates:
    - name: list
      container:
        image: busybox
        command: [ls, -l, /vitrine/imports/lib/]
        volumeMounts:
          - {name: vitrine, mountPath: /vitrine, readOnly: true}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities: {drop: [ALL]}
