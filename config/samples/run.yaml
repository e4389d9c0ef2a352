# A Run that prints the context file and lists the snapshot of lib. Its pod complies with Pod Security "restricted".
apiVersion: vitrine.dev/v1alpha1
kind: Run
metadata:
  name: look-around
spec:
  repoRef: {name: app}
  # The Run waits until a RepoImport for lib exists, in case that RepoImport is applied after the Run.
  expectImports: [lib]
  template:
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: main
          image: busybox
          command: [sh, -c, 'cat "$VITRINE_CONTEXT" && ls -l "$VITRINE_IMPORTS/lib"']
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
