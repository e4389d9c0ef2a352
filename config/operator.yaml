# Generated from charts/vitrine by make generate. Do not edit.
---
# Source: vitrine/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: vitrine
  namespace: "vitrine-system"
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: vitrine
      app.kubernetes.io/instance: "vitrine"
      app.kubernetes.io/component: operator
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8443, protocol: TCP}
        - {port: 15008, protocol: TCP}
        - {port: 4143, protocol: TCP}
      from:
        - namespaceSelector: {}
          podSelector: {matchExpressions: [{key: vitrine.dev/run, operator: Exists}]}
        - namespaceSelector: {}
          podSelector: {matchExpressions: [{key: vitrine.dev/imports, operator: Exists}]}
    - ports:
        - {port: 8080, protocol: TCP}
        - {port: 15008, protocol: TCP}
        - {port: 4143, protocol: TCP}
---
# Source: vitrine/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: vitrine
  namespace: "vitrine-system"
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
---
# Source: vitrine/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: vitrine
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/version: 0.2.0
  name: vitrine
rules:
  # Watch Repos. The operator uses patch only to add and remove its finalizer.
  - apiGroups: [vitrine.dev]
    resources: [repos]
    verbs: [get, list, watch, patch]
  # Watch RepoImports. Access is read-only, so the operator cannot grant or revoke an import.
  - apiGroups: [vitrine.dev]
    resources: [repoimports]
    verbs: [get, list, watch]
  # Watch RunTemplates.
  - apiGroups: [vitrine.dev]
    resources: [runtemplates]
    verbs: [get, list, watch]
  # Watch Runs, and create Runs for a RunTemplate's whenChanged. Patch a Run to park it, if it has a PersistentVolumeClaim
  # and has lost its pod. Delete Runs for ttlSecondsAfterFinished and keepRuns.
  - apiGroups: [vitrine.dev]
    resources: [runs]
    verbs: [get, list, watch, create, patch, delete]
  # Update the status of these four resources.
  - apiGroups: [vitrine.dev]
    resources: [repos/status, repoimports/status, runtemplates/status, runs/status]
    verbs: [patch]
  # Set blockOwnerDeletion in the owner references of a Run's Job and PersistentVolumeClaim.
  - apiGroups: [vitrine.dev]
    resources: [runs/finalizers]
    verbs: [update]
  # Create and watch a Run's Job, and delete the Job to park or stop the Run.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, delete]
  # Read a Run's outcome and its cause from the pod's status, and find the Run of the pod that a token belongs to.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Set activeDeadlineSeconds to stop a pod that keeps running after its workload has ended. Unlike a deletion, that
  # preserves the pod's logs. An admission policy restricts the operator to this change.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # Read the last lines of the log of a failed or parked Run, to store them.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Detect a quota on limits.cpu, or a default limit on ephemeral storage. In either case, the init container and the
  # sidecar need an explicit limit.
  - apiGroups: [""]
    resources: [resourcequotas, limitranges]
    verbs: [list]
  # Create the PersistentVolumeClaim of a Run that sets volume.claim. Kubernetes garbage-collects it with the Run.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create]
  # Read the Secret that a Repo references, each time the credential is used. Secrets are never listed or watched.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Store a Run's checkpoints and log in Secrets, and delete superseded checkpoints. An admission policy restricts the
  # operator to Secrets of that type.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
  # Find out why a Job cannot create its pod. Kubernetes reports the cause only in an event.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Create events, and update the count of a repeated event.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
# Source: vitrine/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: vitrine
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/version: 0.2.0
  name: vitrine-tokens
rules:
  # Authenticate the tokens of the pods that connect to the operator. A Role cannot grant this permission, so with
  # watchNamespaces the operator verifies the tokens' signatures itself.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
---
# Source: vitrine/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vitrine-edit
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  # The status subresources are excluded, because a Run's status determines which repositories its pod may read.
  - apiGroups: [vitrine.dev]
    resources: [repos, repoimports, runs, runtemplates, githosts]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Source: vitrine/templates/user-roles.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: vitrine-view
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  # The status subresources are excluded, because a Run's status determines which repositories its pod may read.
  - apiGroups: [vitrine.dev]
    resources: [repos, repoimports, runs, runtemplates, githosts]
    verbs: [get, list, watch]
---
# Source: vitrine/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: vitrine
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/version: 0.2.0
  name: vitrine
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vitrine}
subjects:
  - {kind: ServiceAccount, name: vitrine, namespace: "vitrine-system"}
---
# Source: vitrine/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: vitrine
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/version: 0.2.0
  name: vitrine-tokens
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: vitrine-tokens}
subjects:
  - {kind: ServiceAccount, name: vitrine, namespace: "vitrine-system"}
---
# Source: vitrine/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: vitrine
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/version: 0.2.0
  name: vitrine-own
  namespace: vitrine-system
rules:
  # Create the Lease for leader election at the first startup. RBAC cannot restrict create to a resource name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  # Acquire, renew and release that Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [vitrine]
    verbs: [get, patch, update]
  # Create the Secret of the CA that pods trust, at the first startup.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  # Read the CA, from which each replica issues its own certificate, and read a GitHost's Secret each time it is used.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Watch GitHosts, which take effect only in this namespace. The operator cannot change their access rules.
  - apiGroups: [vitrine.dev]
    resources: [githosts]
    verbs: [get, list, watch]
  # Update the status of GitHosts, and create events for them.
  - apiGroups: [vitrine.dev]
    resources: [githosts/status]
    verbs: [patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
# Source: vitrine/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: vitrine
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/version: 0.2.0
  name: vitrine-own
  namespace: vitrine-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: vitrine-own}
subjects:
  - {kind: ServiceAccount, name: vitrine, namespace: "vitrine-system"}
---
# Source: vitrine/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: vitrine
  namespace: "vitrine-system"
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/component: operator
  ports:
    - {name: runs, port: 443, targetPort: runs, appProtocol: tls}
    - {name: metrics, port: 8080, targetPort: metrics, appProtocol: http}
---
# Source: vitrine/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vitrine
  namespace: "vitrine-system"
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: vitrine
      app.kubernetes.io/instance: "vitrine"
      app.kubernetes.io/component: operator
  strategy:
    # A new pod becomes ready before an old pod stops.
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/instance: vitrine
        app.kubernetes.io/name: vitrine
      annotations:
        # The operator's --image argument comes from this annotation, which Kustomize's images field can rewrite.
        vitrine.dev/image: "localhost/vitrine:0.2.0"
    spec:
      serviceAccountName: vitrine
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: vitrine
              app.kubernetes.io/instance: "vitrine"
              app.kubernetes.io/component: operator
      containers:
        - name: operator
          image: "localhost/vitrine:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            limits:
              memory: 1Gi
            requests:
              cpu: 50m
              ephemeral-storage: 8Gi
              memory: 64Mi
          args:
            - operator
            - --namespace=$(POD_NAMESPACE)
            - --identity=$(POD_NAME)
            - --name=vitrine
            - --address=vitrine.$(POD_NAMESPACE).svc:443
            - --cache-dir=/var/cache/vitrine
            - "--state-dir=/var/tmp/vitrine"
            - --memory-limit=$(MEMORY_LIMIT)
            - --log-level=info
            - --image=$(POD_IMAGE)
            - --image-pull-policy=IfNotPresent
            - '--step-resources={"limits":{"memory":"128Mi"},"requests":{"cpu":"10m","memory":"16Mi"}}'
            - --cache-budget=5Gi
            - --certificate-lifetime=86400
            - --fetch-timeout=1800
            - --fs-group=65532
            - --keep-unpushed=604800
            - --maintenance-interval=60
            - --max-checkpoint-bytes-per-second=256Ki
            - --max-fetch-bytes=16Gi
            - --max-fetches=8
            - --max-imports=64
            - --max-kept-bytes=512Mi
            - --max-kept-bytes-per-namespace=64Mi
            - --max-snapshot-bytes=8Gi
            - --max-snapshot-depth=128
            - --max-snapshot-files=500000
            - --remote-timeout=30
            - --step-cpu-limit-under-quota=500m
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            - name: POD_IMAGE
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vitrine.dev/image']"}}
          ports:
            - {name: runs, containerPort: 8443}
            - {name: metrics, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: mirrors, mountPath: /var/cache/vitrine}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: mirrors
          emptyDir: {}
        # A tmpfs, so that the private key files that ssh reads are never written to disk.
        - name: tmp
          emptyDir: {medium: Memory}
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vitrine-created-by
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [vitrine.dev], apiVersions: ["*"], resources: [runs], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: has-created-by-annotation
      expression: has(object.metadata.annotations) && 'vitrine.dev/created-by' in object.metadata.annotations
  validations:
    - expression: >-
        object.metadata.annotations['vitrine.dev/created-by'] == (oldObject == null ? request.userInfo.username :
        oldObject.metadata.?annotations[?'vitrine.dev/created-by'].orValue(''))
      messageExpression: >-
        oldObject == null ?
        'the annotation vitrine.dev/created-by must name the user who creates the Run, ' + request.userInfo.username + ', or be omitted' :
        'the annotation vitrine.dev/created-by cannot be added or changed after the Run is created'
      reason: Forbidden
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vitrine-delete-guard
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  # The finalizer protects an imported Repo anyway, so an error in this policy does not need to block the request.
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [vitrine.dev], apiVersions: ["*"], resources: [repos], operations: [DELETE]}
  variables:
    - name: importers
      expression: "has(oldObject.status) && has(oldObject.status.importers) ? oldObject.status.importers.map(i, string(i.name)) : []"
  validations:
    # A terminating namespace is exempt, so that its deletion can complete.
    - expression: size(variables.importers) == 0 || has(namespaceObject.metadata.deletionTimestamp)
      messageExpression: >-
        'Repo ' + oldObject.metadata.name + ' is imported by ' + variables.importers.join(', ') +
        ' and cannot be deleted while those RepoImports exist; remove each with: vitrine import remove IMPORTER ' + oldObject.metadata.name
      message: the Repo cannot be deleted while it is imported; status.importers lists the importers
      reason: Forbidden
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vitrine-operator-writes
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, DELETE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: is-operator
      expression: request.userInfo.username == 'system:serviceaccount:vitrine-system:vitrine'
  variables:
    - name: subject
      expression: "object == null ? oldObject : object"
  validations:
    - expression: >-
        request.resource.resource != 'secrets' || variables.subject.type == 'vitrine.dev/kept-work' ||
        (request.namespace == 'vitrine-system' && request.name == 'vitrine-ca')
      message: the operator may write only Secrets of type vitrine.dev/kept-work
      reason: Forbidden
    - expression: >-
        request.resource.resource != 'pods' ||
        ('vitrine.dev/run' in oldObject.metadata.?labels.orValue({}) && object.spec.?activeDeadlineSeconds.orValue(0) == 1 &&
        object.spec.containers == oldObject.spec.containers && object.spec.?initContainers == oldObject.spec.?initContainers &&
        object.metadata.labels == oldObject.metadata.labels)
      message: the operator may update only the pod of a Run, and only to stop it
      reason: Forbidden
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vitrine-repo-secret
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [vitrine.dev], apiVersions: ["*"], resources: [repos, githosts], operations: [CREATE, UPDATE]}
  matchConditions:
    # Matches any change to the spec, because a new URL would send the credential to another host.
    # Changes to the metadata, such as finalizers and labels, do not match.
    - name: changes-spec
      expression: has(object.spec) && (oldObject == null || object.spec != oldObject.spec)
  variables:
    - name: secrets
      expression: "[object.spec.?secretRef.?name.orValue(''), object.spec.?forge.?secretRef.?name.orValue('')]"
  validations:
    - expression: >-
        variables.secrets[0] == '' ||
        authorizer.group('').resource('secrets').namespace(request.namespace).name(variables.secrets[0]).check('get').allowed()
      messageExpression: >-
        request.kind.kind + ' ' + object.metadata.name + ' uses Secret ' + variables.secrets[0] + ', which ' +
        request.userInfo.username + ' may not read; request permission to get that Secret'
      reason: Forbidden
    - expression: >-
        variables.secrets[1] == '' ||
        authorizer.group('').resource('secrets').namespace(request.namespace).name(variables.secrets[1]).check('get').allowed()
      messageExpression: >-
        request.kind.kind + ' ' + object.metadata.name + ' uses Secret ' + variables.secrets[1] + ', which ' +
        request.userInfo.username + ' may not read; request permission to get that Secret'
      reason: Forbidden
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vitrine-run-creator
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [vitrine.dev], apiVersions: ["*"], resources: [runs], operations: [CREATE]}
  validations:
    - expression: authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
      messageExpression: >-
        'a Run creates a Job, and ' + request.userInfo.username + ' may not create Jobs in namespace ' + request.namespace +
        '; request that permission'
      reason: Forbidden
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: vitrine-template-writer
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [vitrine.dev], apiVersions: ["*"], resources: [runtemplates], operations: [CREATE, UPDATE]}
  matchConditions:
    # A change to the labels also matches, because the RunTemplate's Runs inherit its labels.
    - name: changes-spec-or-labels
      expression: oldObject == null || object.spec != oldObject.spec || object.metadata.?labels != oldObject.metadata.?labels
  validations:
    - expression: authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
      messageExpression: >-
        'a RunTemplate creates Runs and Jobs, and ' + request.userInfo.username + ' may not create Jobs in namespace ' +
        request.namespace + '; request that permission'
      reason: Forbidden
    - expression: authorizer.group('vitrine.dev').resource('runs').namespace(request.namespace).check('create').allowed()
      messageExpression: >-
        'a RunTemplate creates Runs and Jobs, and ' + request.userInfo.username + ' may not create Runs in namespace ' +
        request.namespace + '; request that permission'
      reason: Forbidden
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vitrine-created-by
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: vitrine-created-by
  validationActions: [Deny]
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vitrine-delete-guard
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: vitrine-delete-guard
  validationActions: [Warn]
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vitrine-operator-writes
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: vitrine-operator-writes
  validationActions: [Deny]
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vitrine-repo-secret
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: vitrine-repo-secret
  validationActions: [Deny]
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vitrine-run-creator
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: vitrine-run-creator
  validationActions: [Deny]
---
# Source: vitrine/templates/admission.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: vitrine-template-writer
  labels:
    app.kubernetes.io/name: vitrine
    app.kubernetes.io/instance: "vitrine"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: vitrine-template-writer
  validationActions: [Deny]
