# When the default branch of lib changes, runs the tests of each Repo that imports lib.
apiVersion: vitrine.dev/v1alpha1
kind: RunTemplate
metadata:
  name: tests
spec:
  whenChanged: {name: lib}
  run:
    push: {branches: []}
    template:
      spec:
        securityContext:
          runAsNonRoot: true
          runAsUser: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: main
            image: busybox
            command: [sh, -c, 'echo "lib is at $VITRINE_CHANGED_TO"; sh ./test.sh']
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
