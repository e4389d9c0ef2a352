# The Pod and the Service of the demo's Gitea, at http://gitea.<namespace>.svc.
# hack/demo copies the Gitea binary into the pod and starts it.
apiVersion: v1
kind: Pod
metadata:
  name: gitea
  labels: {app: gitea}
spec:
  terminationGracePeriodSeconds: 0
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: gitea
      image: localhost/workload:dev
      command: [sleep, infinity]
      workingDir: /tmp
      env:
        - {name: HOME, value: /tmp}
        - {name: USER, value: git}
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: gitea
spec:
  selector: {app: gitea}
  ports:
    - {port: 80, targetPort: 3000}
