# Creates a Run of the Repo app every night. Each Run gets current snapshots, and is deleted a week after it finishes.
apiVersion: vitrine.dev/v1alpha1
kind: RunTemplate
metadata:
  name: nightly
spec:
  run:
    ttlSecondsAfterFinished: 604800
    template:
      spec:
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: main
            image: busybox
            command: [sh, -c, 'ls -l "$VITRINE_IMPORTS"']
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: "0 3 * * *"
  jobTemplate:
    spec:
      # A retry could create a second Run.
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: run-creator
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: create-run
              # The operator's image. Its entrypoint is the vitrine command.
              image: localhost/vitrine:0.2.0
              args: [run, app, --from, nightly, --detach]
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: run-creator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: run-creator
rules:
  - apiGroups: [vitrine.dev]
    resources: [runtemplates]
    verbs: [get]
  - apiGroups: [vitrine.dev]
    resources: [runs]
    verbs: [create]
  # An admission policy requires permission to create Jobs from every user who creates a Run.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: run-creator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: run-creator}
subjects:
  - {kind: ServiceAccount, name: run-creator}
