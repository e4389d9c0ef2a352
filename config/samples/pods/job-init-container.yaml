# A plain Job whose init container downloads the imports of the Repo app. It needs no node cache and no privileges.
# The Repo must list builder in spec.serviceAccounts. docs/other-pods.md shows how to create the ConfigMap vitrine-ca.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: builder
---
apiVersion: batch/v1
kind: Job
metadata:
  name: with-init-container
spec:
  template:
    metadata:
      # The operator's NetworkPolicy allows connections from pods with this label.
      labels: {vitrine.dev/imports: app}
    spec:
      serviceAccountName: builder
      automountServiceAccountToken: false
      restartPolicy: Never
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: imports
          # The operator's image.
          image: localhost/vitrine:0.2.0
          args: [get-imports, app, /vitrine, "--operator=vitrine.vitrine-system.svc:443"]
          env:
            - name: VITRINE_CA
              valueFrom: {configMapKeyRef: {name: vitrine-ca, key: ca.crt}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: vitrine, mountPath: /vitrine}
            - {name: vitrine-token, mountPath: /var/run/secrets/vitrine.dev, readOnly: true}
      containers:
        - name: build
          image: busybox
          command: [ls, /vitrine/imports/lib]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: vitrine, mountPath: /vitrine, readOnly: true}]
      volumes:
        - name: vitrine
          emptyDir: {}
        - name: vitrine-token
          projected:
            sources: [{serviceAccountToken: {audience: vitrine.dev, path: token, expirationSeconds: 3600}}]
