{{- /* The ValidatingAdmissionPolicies and their bindings. Each vitrine.policy.NAME template is one policy's spec. */}}

{{- define "vitrine.policy.delete-guard" -}}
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
{{- end }}

{{- define "vitrine.policy.run-creator" -}}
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
{{- end }}

{{- define "vitrine.policy.template-writer" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - {apiGroups: [vitrine.dev], apiVersions: ["*"], resources: [runtemplates], operations: [CREATE, UPDATE]}
matchConditions:
  # A change to the labels also matches, because the RunTemplate's Runs inherit its labels.
  - name: changes-spec-or-labels
    expression: oldObject == null || object.spec != oldObject.spec || object.metadata.?labels != oldObject.metadata.?labels
validations:
  {{- range $group, $resource := dict "batch" "jobs" "vitrine.dev" "runs" }}
  - expression: authorizer.group('{{ $group }}').resource('{{ $resource }}').namespace(request.namespace).check('create').allowed()
    messageExpression: >-
      'a RunTemplate creates Runs and Jobs, and ' + request.userInfo.username + ' may not create {{ title $resource }} in namespace ' +
      request.namespace + '; request that permission'
    reason: Forbidden
  {{- end }}
{{- end }}

{{- define "vitrine.policy.repo-secret" -}}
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
  {{- range $index := until 2 }}
  - expression: >-
      variables.secrets[{{ $index }}] == '' ||
      authorizer.group('').resource('secrets').namespace(request.namespace).name(variables.secrets[{{ $index }}]).check('get').allowed()
    messageExpression: >-
      request.kind.kind + ' ' + object.metadata.name + ' uses Secret ' + variables.secrets[{{ $index }}] + ', which ' +
      request.userInfo.username + ' may not read; request permission to get that Secret'
    reason: Forbidden
  {{- end }}
{{- end }}

{{- define "vitrine.policy.created-by" -}}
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
{{- end }}

{{/* Restricts the operator where RBAC cannot: to one type of Secret, and to one field of Runs' pods. */}}
{{- define "vitrine.policy.operator-writes" -}}
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, DELETE]}
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
matchConditions:
  - name: is-operator
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "vitrine.name" . }}'
variables:
  - name: subject
    expression: "object == null ? oldObject : object"
validations:
  - expression: >-
      request.resource.resource != 'secrets' || variables.subject.type == 'vitrine.dev/kept-work' ||
      (request.namespace == '{{ .Release.Namespace }}' && request.name == '{{ include "vitrine.name" . }}-ca')
    message: the operator may write only Secrets of type vitrine.dev/kept-work
    reason: Forbidden
  - expression: >-
      request.resource.resource != 'pods' ||
      ('vitrine.dev/run' in oldObject.metadata.?labels.orValue({}) && object.spec.?activeDeadlineSeconds.orValue(0) == 1 &&
      object.spec.containers == oldObject.spec.containers && object.spec.?initContainers == oldObject.spec.?initContainers &&
      object.metadata.labels == oldObject.metadata.labels)
    message: the operator may update only the pod of a Run, and only to stop it
    reason: Forbidden
{{- end }}

{{- if .Values.admission.enabled }}
{{- range $policy, $action := dict "delete-guard" .Values.deleteGuard "run-creator" "Deny" "template-writer" "Deny" "repo-secret" "Deny" "created-by" "Deny" "operator-writes" "Deny" }}
{{- $name := print (include "vitrine.name" $) "-" $policy }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "vitrine.labels" $ | nindent 4 }}
spec: {{- include (print "vitrine.policy." $policy) $ | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "vitrine.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ $action }}]
  {{- if $.Values.watchNamespaces }}
  matchResources:
    {{- /* repo-secret also covers the release's namespace, which contains the GitHosts. */}}
    {{- $namespaces := eq $policy "repo-secret" | ternary (append $.Values.watchNamespaces $.Release.Namespace | uniq) $.Values.watchNamespaces }}
    namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $namespaces }}}]}
  {{- end }}
{{- end }}
{{- end }}
