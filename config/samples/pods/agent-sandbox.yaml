# A Sandbox that lists the snapshot of lib and then waits. Requires agent-sandbox, Vitrine's node cache, and the
# ServiceAccount builder, which the Repo app must list in spec.serviceAccounts.
apiVersion: agents.x-k8s.io/v1beta1
kind: Sandbox
metadata:
  name: list-imports
spec:
  podTemplate:
    spec:
      serviceAccountName: builder
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      # With a SandboxWarmPool, the snapshots are mounted when the pod starts, which is before the pod is claimed.
      # So the template determines the Repo and the ServiceAccount, and a claim cannot change them.
      volumes:
        - name: vitrine
          csi: {driver: imports.vitrine.dev, readOnly: true, volumeAttributes: {repo: app}}
      containers:
        - name: main
          image: busybox
          command: [sh, -ec, 'ls -l /vitrine/imports/lib/; trap exit TERM; sleep infinity & wait']
          volumeMounts:
            - {name: vitrine, mountPath: /vitrine, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
