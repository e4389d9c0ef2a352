# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runtemplates.vitrine.dev
spec:
  group: vitrine.dev
  names:
    categories:
    - vitrine
    kind: RunTemplate
    plural: runtemplates
    singular: runtemplate
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.whenChanged.name
      name: Watches
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.summary
      name: Runs
      type: string
    - jsonPath: .status.lastSeen.commit
      name: Commit
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A RunTemplate is a reusable Run spec. It can watch a Repo, and create a Run for
          each importer of that Repo when its default branch changes.
        properties:
          spec:
            description: The spec of the Runs to create, and the Repo whose changes trigger them.
            properties:
              intervalSeconds:
                description: Seconds between polls of the watched Repo's remote. Defaults to 60.
                format: int32
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              keepRuns:
                description: Number of finished triggered Runs of this template to keep. Defaults to 10.
                format: int32
                maximum: 2147483647.0
                minimum: 0.0
                nullable: true
                type: integer
              maxConcurrent:
                description: |-
                  Maximum number of triggered Runs of this template that are active at the same time. A parked Run does not count,
                  nor does a Run that is blocked by its own Repo. Defaults to 4.
                format: int32
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              repoSelector:
                description: >-
                  Label selector for the importers that get a Run when the watched Repo changes.
                  By default all importers do.
                properties:
                  matchExpressions:
                    description: Label requirements, all of which a Repo must satisfy.
                    items:
                      properties:
                        key:
                          description: Label key that the requirement applies to.
                          type: string
                        operator:
                          description: "Relation between the label and the values: In, NotIn, Exists or DoesNotExist."
                          pattern: ^(In|NotIn|Exists|DoesNotExist)$
                          type: string
                        values:
                          description: >-
                            Label values. Required for In and NotIn, and not allowed for Exists and
                            DoesNotExist.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a Repo must have, with exactly these values.
                    type: object
                type: object
              run:
                description: |-
                  Spec of the Runs that are created from this template. It has the fields of a Run's spec, except suspend. repoRef
                  is optional; if set, a change triggers a Run only for that Repo.
                properties:
                  activeDeadlineSeconds:
                    description: |-
                      Seconds that the pod may run before it is terminated. The deadline restarts when the Run is resumed. By default
                      there is no deadline.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  expectImports:
                    description: >-
                      The Run waits until a RepoImport exists for each Repo in this list. The list
                      neither adds nor removes imports.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 256
                    type: array
                  push:
                    description: >-
                      Restricts the Repo's push policy for this Run. If absent, the Run may push
                      whatever the Repo allows.
                    nullable: true
                    properties:
                      branches:
                        description: |-
                          Patterns of the branches that this Run may push. A branch must also match the Repo's spec.push.branches. An
                          empty list makes the Run read-only.
                        items:
                          maxLength: 255
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                    required:
                    - branches
                    type: object
                  repoRef:
                    description: The Repo that the Run clones and works on.
                    properties:
                      name:
                        description: Name of the referenced object, which must be in the same namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  startTimeoutSeconds:
                    description: |-
                      Seconds within which the workload must start, or the Run is Refused. Time spent waiting for a queue or a node,
                      or in the template's init containers, does not count. Defaults to 600.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  template:
                    description: >-
                      Pod template of the workload, as in a Job. Vitrine adds its own containers,
                      volumes and environment variables.
                    properties:
                      metadata:
                        description: Labels and annotations of the workload's pod.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      spec:
                        description: Spec of the workload's pod. See `kubectl explain pod.spec`.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - spec
                    type: object
                  ttlSecondsAfterFinished:
                    description: |-
                      Seconds after which a finished Run is deleted. A Run with unpushed work may be retained longer. By default the
                      Run is not deleted.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  volume:
                    description: >-
                      Settings of the volume that holds the clone and the snapshots. Defaults to an
                      emptyDir with no size limit.
                    nullable: true
                    properties:
                      claim:
                        description: |-
                          Spec of a PersistentVolumeClaim to use instead of an emptyDir. The claim is created and deleted with the Run.
                          accessModes defaults to ReadWriteOnce, and the storage request to volume.sizeLimit or 10Gi.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      sizeLimit:
                        description: |-
                          Maximum size of the run directory, such as 20Gi. A Run whose initial files exceed it is Refused. It is also the
                          default storage request of volume.claim.
                        nullable: true
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[kMGTPE]|[eE]\+?[0-9]{1,2})?$
                        x-kubernetes-int-or-string: true
                    type: object
                  work:
                    description: "Settings of work/, the Run's clone of its Repo: the revision to check out, and how unpushed work is stored."
                    nullable: true
                    properties:
                      base:
                        description: |-
                          Branch that `vitrine pull-base` merges into the clone. If absent, it is the first of these that applies: the
                          base branch of work.pullRequest; work.ref, if that is a branch that the Repo's Runs may not push; the default
                          branch.
                        maxLength: 255
                        minLength: 1
                        nullable: true
                        type: string
                      checkpointIntervalSeconds:
                        description: |-
                          Seconds between uploads of unpushed work while the workload runs. With 0, the work is uploaded only when the pod
                          stops. Defaults to 60.
                        format: int32
                        maximum: 2147483647.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      keep:
                        description: >-
                          If true, unpushed work and the log of a failed or parked Run are stored in
                          Secrets. Defaults to true.
                        nullable: true
                        type: boolean
                      pullRequest:
                        description: |-
                          Number of the pull request whose head is checked out. If the pull request comes from a fork, the Run cannot
                          push. Cannot be combined with ref.
                        format: int32
                        maximum: 2147483647.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      ref:
                        description: |-
                          Branch, tag, full ref name or commit id to check out. Defaults to the Repo's default branch. Cannot be combined
                          with pullRequest.
                        maxLength: 255
                        minLength: 1
                        nullable: true
                        type: string
                    type: object
                required:
                - template
                type: object
              suspend:
                description: |-
                  If true, changes of the watched Repo trigger no Runs. When it is set to false again, all changes in the meantime
                  count as one change.
                type: boolean
              whenChanged:
                description: >-
                  The Repo to watch. When its default branch changes, the operator creates a Run
                  for each Repo that imports it.
                nullable: true
                properties:
                  name:
                    description: Name of the referenced object, which must be in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
            required:
            - run
            type: object
            x-kubernetes-validations:
            - message: work.pullRequest conflicts with work.ref; set only one of them
              rule: "!has(self.run.work) || !has(self.run.work.pullRequest) || !has(self.run.work.ref)"
          status:
            default:
              observedGeneration: -1
            description: Observed state of the RunTemplate, written by the operator.
            nullable: true
            properties:
              changes:
                default: 0
                description: Number of changes of the watched Repo that have triggered this template.
                format: int64
                type: integer
              conditions:
                default: []
                description: |-
                  Conditions of the RunTemplate. Ready is False if the template is invalid, the watched Repo cannot be polled, or
                  a Run cannot be created.
                items:
                  properties:
                    lastTransitionTime:
                      description: Time at which the condition's status last changed.
                      format: date-time
                      type: string
                    message:
                      description: Human-readable explanation of the condition's status.
                      type: string
                    observedGeneration:
                      description: The metadata.generation that the condition describes.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: Machine-readable reason for the condition's status, in CamelCase.
                      type: string
                    status:
                      description: "Status of the condition: True, False or Unknown."
                      type: string
                    type:
                      description: Type of the condition, such as Ready.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              importers:
                description: >-
                  The last triggered Run and the pending changes of each importer of the watched
                  Repo.
                items:
                  properties:
                    lastRun:
                      description: >-
                        The last Run that this template triggered for the importer. The record remains
                        after the Run is deleted.
                      nullable: true
                      properties:
                        from:
                          description: Commit id of the watched Repo before the change. Absent if the remote was empty.
                          nullable: true
                          pattern: ^[0-9a-f]{40}$
                          type: string
                        name:
                          description: Name of the Run.
                          type: string
                        phase:
                          description: |-
                            Phase of the Run, or Deleted if the Run was deleted before it finished. Absent until the Run's creation is
                            recorded.
                          nullable: true
                          type: string
                        reason:
                          description: Reason of the Run's failure, from its status.failure.reason.
                          nullable: true
                          type: string
                        to:
                          description: Commit id of the watched Repo after the change.
                          pattern: ^[0-9a-f]{40}$
                          type: string
                      required:
                      - name
                      - to
                      type: object
                    name:
                      description: Name of the importing Repo.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    waiting:
                      description: >-
                        Changes of the watched Repo for which the importer has no Run yet. They are
                        combined into one Run.
                      nullable: true
                      properties:
                        change:
                          description: >-
                            Sequence number of the first pending change. The importer with the lowest
                            number gets the next Run.
                          format: int64
                          type: integer
                        from:
                          description: >-
                            Commit id of the watched Repo before the first pending change. Absent if the
                            remote was empty.
                          nullable: true
                          pattern: ^[0-9a-f]{40}$
                          type: string
                        to:
                          description: Commit id of the watched Repo after the last pending change.
                          pattern: ^[0-9a-f]{40}$
                          type: string
                      required:
                      - change
                      - to
                      type: object
                  required:
                  - name
                  type: object
                type: array
              lastSeen:
                description: Last observed state of the watched Repo's default branch.
                nullable: true
                properties:
                  commit:
                    description: Commit id of the watched Repo's default branch. Absent if the remote is empty.
                    nullable: true
                    pattern: ^[0-9a-f]{40}$
                    type: string
                  content:
                    description: |-
                      Hash of the commit's content within the watched Repo's spec.snapshot.paths. Absent if the Repo has no such
                      paths.
                    nullable: true
                    type: string
                  paths:
                    description: >-
                      The watched Repo's spec.snapshot.paths. A commit that changes nothing in these
                      paths does not trigger Runs.
                    items:
                      type: string
                    type: array
                  repoUID:
                    description: UID of the watched Repo. Replacing the Repo does not trigger Runs.
                    type: string
                  time:
                    description: Time of the first poll that returned this commit.
                    format: date-time
                    type: string
                  url:
                    description: URL of the watched Repo. Changing the URL does not trigger Runs.
                    type: string
                required:
                - repoUID
                - time
                - url
                type: object
              observedGeneration:
                description: >-
                  The metadata.generation that this status describes. It is -1 until the operator
                  first reconciles the object.
                format: int64
                nullable: true
                type: integer
              summary:
                description: >-
                  Number of importers by the phase of their last Run, such as "3 Succeeded, 1
                  waiting".
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: RunTemplate
        type: object
        x-kubernetes-validations:
        - message: a RunTemplate's name must have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
