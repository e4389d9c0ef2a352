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
          A Run's spec under a name. It can start a Run of each importer when a Repo
          changes.
        properties:
          spec:
            description: A Run's spec under a name.
            properties:
              intervalSeconds:
                description: How often that Repo's remote is asked. 60 by default.
                format: int32
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              keepRuns:
                description: How many of them are kept once they have finished. 10 by default.
                format: int32
                maximum: 2147483647.0
                minimum: 0.0
                nullable: true
                type: integer
              maxConcurrent:
                description: How many of those Runs are live at once. 4 by default.
                format: int32
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              repoSelector:
                description: Only the importers with these labels.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          pattern: ^(In|NotIn|Exists|DoesNotExist)$
                          type: string
                        values:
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
                    type: object
                type: object
              run:
                description: A Run's spec, with no suspend. With repoRef, it is for that Repo alone.
                properties:
                  activeDeadlineSeconds:
                    description: How long the pod may live. A resumed Run gets the whole time again.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  expectImports:
                    description: >-
                      Targets whose grants must exist before the Run launches. It grants nothing and
                      hides nothing.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 256
                    type: array
                  push:
                    description: Narrows what the Repo lets its Runs push.
                    nullable: true
                    properties:
                      branches:
                        description: >-
                          Of the branches that the Repo allows, those that this Run may push. Empty makes
                          it read-only.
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
                    description: The Repo to work on.
                    properties:
                      name:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  startTimeoutSeconds:
                    description: >-
                      How long the Run may take to start, not counting the wait for a node. 600 by
                      default.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                  template:
                    description: A pod template, as in a Job.
                    properties:
                      metadata:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      spec:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - spec
                    type: object
                  ttlSecondsAfterFinished:
                    description: Deletes the Run this long after it has finished.
                    format: int32
                    maximum: 2147483647.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                  volume:
                    nullable: true
                    properties:
                      claim:
                        description: The spec of a PersistentVolumeClaim that the Run owns, in place of an emptyDir.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      sizeLimit:
                        description: >-
                          The most that the run directory may hold, and the size of a claim that names
                          none.
                        nullable: true
                        pattern: ^[0-9]+(\.[0-9]+)?([KMGTPE]i|[kMGTPE])?$
                        x-kubernetes-int-or-string: true
                    type: object
                  work:
                    nullable: true
                    properties:
                      base:
                        description: |-
                          The branch that pull-base merges. If absent: the base of pullRequest, or ref if that is a branch which the
                          Repo's Runs may not push, or else the default branch.
                        maxLength: 255
                        minLength: 1
                        nullable: true
                        type: string
                      checkpointIntervalSeconds:
                        description: >-
                          Seconds between checkpoints of unpushed work while the workload runs. 60 by
                          default; 0 uploads only at the end.
                        format: int32
                        maximum: 2147483647.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      keep:
                        description: >-
                          Whether unpushed work, and the log of a failed or parked Run, are stored in
                          Secrets. True by default.
                        nullable: true
                        type: boolean
                      pullRequest:
                        description: >-
                          The pull request on whose head work/ starts, in place of ref. A Run of one from
                          a fork cannot push.
                        format: int32
                        maximum: 2147483647.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                      ref:
                        description: >-
                          The branch, tag, other ref or commit id at which work/ starts. The default
                          branch if absent.
                        maxLength: 255
                        minLength: 1
                        nullable: true
                        type: string
                    type: object
                required:
                - template
                type: object
              suspend:
                description: Starts no Runs for changes. Those that come meanwhile count as one afterwards.
                type: boolean
              whenChanged:
                description: When this Repo's default branch moves, each of its importers gets a Run.
                nullable: true
                properties:
                  name:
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
            - message: work.pullRequest takes the place of work.ref; give one of them
              rule: "!has(self.run.work) || !has(self.run.work.pullRequest) || !has(self.run.work.ref)"
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              changes:
                default: 0
                description: How many changes it has fired for.
                format: int64
                type: integer
              conditions:
                default: []
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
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
                items:
                  properties:
                    lastRun:
                      nullable: true
                      properties:
                        from:
                          nullable: true
                          pattern: ^[0-9a-f]{40}$
                          type: string
                        name:
                          type: string
                        phase:
                          description: >-
                            The Run's phase, or Deleted if it went before it had finished. Absent until it
                            has been created.
                          nullable: true
                          type: string
                        reason:
                          description: That of its failure.
                          nullable: true
                          type: string
                        to:
                          pattern: ^[0-9a-f]{40}$
                          type: string
                      required:
                      - name
                      - to
                      type: object
                    name:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    waiting:
                      description: Changes for which it has had no Run yet.
                      nullable: true
                      properties:
                        change:
                          description: The number of the first of them. The lowest goes first.
                          format: int64
                          type: integer
                        from:
                          nullable: true
                          pattern: ^[0-9a-f]{40}$
                          type: string
                        to:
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
                description: Where the watched Repo's default branch stood.
                nullable: true
                properties:
                  commit:
                    description: Absent for an empty remote.
                    nullable: true
                    pattern: ^[0-9a-f]{40}$
                    type: string
                  content:
                    description: Stands for all that the commit has within them.
                    nullable: true
                    type: string
                  paths:
                    description: The Repo's snapshot.paths.
                    items:
                      type: string
                    type: array
                  repoUID:
                    type: string
                  time:
                    description: When the remote was asked, the first time that it gave this answer.
                    format: date-time
                    type: string
                  url:
                    type: string
                required:
                - repoUID
                - time
                - url
                type: object
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              summary:
                description: The importers' last Runs, counted by how they stand.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: RunTemplate
        type: object
        x-kubernetes-validations:
        - message: a RunTemplate's name has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
