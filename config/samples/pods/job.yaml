# A plain Job that mounts the imports of the Repo app from the node cache.
# The Repo must list the ServiceAccount builder in spec.serviceAccounts.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: builder
---
apiVersion: batch/v1
kind: Job
metadata:
  name: with-volume
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: builder
      automountServiceAccountToken: false
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: build
          image: busybox
          command: [ls, /vitrine/imports/lib]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: vitrine, mountPath: /vitrine}]
      volumes:
        - name: vitrine
          csi: {driver: imports.vitrine.dev, readOnly: true, volumeAttributes: {repo: app}}
