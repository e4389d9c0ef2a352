# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: runs.vitrine.dev
spec:
  group: vitrine.dev
  names:
    categories:
    - vitrine
    kind: Run
    plural: runs
    singular: run
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.repoRef.name
      name: Repo
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.failure.reason
      name: Reason
      type: string
    - jsonPath: .status.exitCode
      name: Exit
      type: integer
    - jsonPath: .status.conditions[?(@.type=="UnpushedWork")].status
      name: Unpushed
      type: string
    - jsonPath: .status.failure.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          One job on one Repo, started with fresh read-only snapshots of that Repo's
          imports.
        properties:
          spec:
            description: One job on one Repo. Immutable, but for suspend.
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
              suspend:
                description: "Parks the Run: stops the pod and keeps the volume. Needs volume.claim."
                type: boolean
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
            - repoRef
            - template
            type: object
            x-kubernetes-validations:
            - message: a Run's spec is immutable, but for suspend
              rule: "self.repoRef == oldSelf.repoRef && self.template == oldSelf.template && (has(self.work) ? has(oldSelf.work) && self.work == oldSelf.work : !has(oldSelf.work)) && (has(self.push) ? has(oldSelf.push) && self.push == oldSelf.push : !has(oldSelf.push)) && (has(self.volume) ? has(oldSelf.volume) && self.volume == oldSelf.volume : !has(oldSelf.volume)) && self.?startTimeoutSeconds.orValue(0) == oldSelf.?startTimeoutSeconds.orValue(0) && self.?activeDeadlineSeconds.orValue(0) == oldSelf.?activeDeadlineSeconds.orValue(0) && self.?ttlSecondsAfterFinished.orValue(-1) == oldSelf.?ttlSecondsAfterFinished.orValue(-1) && (has(self.expectImports) ? has(oldSelf.expectImports) && self.expectImports == oldSelf.expectImports : !has(oldSelf.expectImports))"
            - message: suspend needs volume.claim, or the work would go with the pod
              rule: "!has(self.suspend) || !self.suspend || (has(self.volume) && has(self.volume.claim))"
            - message: work.pullRequest takes the place of work.ref; give one of them
              rule: "!has(self.work) || !has(self.work.pullRequest) || !has(self.work.ref)"
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              attempt:
                default: {}
                description: The operator's record of the current start or resumption.
                properties:
                  ending:
                    description: The workload is over, and the operator waits for the rest of the pod.
                    nullable: true
                    properties:
                      exitCode:
                        format: int32
                        nullable: true
                        type: integer
                      failure:
                        nullable: true
                        properties:
                          message:
                            type: string
                          next:
                            description: Retry, BackOff, NeedsPerson or Stop.
                            nullable: true
                            type: string
                          origin:
                            description: "Who has to act: whoever runs the platform, whoever wrote the manifests, or whoever wrote the workload."
                            enum:
                            - Infra
                            - Config
                            - Workload
                            type: string
                          reason:
                            type: string
                          subject:
                            description: "What failed: `import NAME`, `Repo NAME`, `git fetch`, `git push`, `git lfs`, `forge` or `pod`."
                            nullable: true
                            type: string
                        required:
                        - message
                        - origin
                        - reason
                        type: object
                      kind:
                        enum:
                        - Exited
                        - Lost
                        - Unstarted
                        type: string
                      time:
                        format: date-time
                        type: string
                    required:
                    - kind
                    - time
                    type: object
                  excludedSeconds:
                    description: >-
                      Seconds that the replaced Jobs waited for a queue or a node. They do not count
                      against the start timeout.
                    format: int64
                    nullable: true
                    type: integer
                  jobUID:
                    nullable: true
                    type: string
                  packing:
                    description: >-
                      True while status.unpushedWork is a checkpoint, and the sidecar's final upload
                      is outstanding.
                    type: boolean
                  parking:
                    description: The pod is being stopped, and its end is not the Run's.
                    type: boolean
                  podUID:
                    description: The one pod that may start the workload.
                    nullable: true
                    type: string
                  replacedJobs:
                    description: >-
                      Number of Jobs that were replaced because their pod was lost before the
                      workload started.
                    format: int32
                    nullable: true
                    type: integer
                  resumeTime:
                    description: >-
                      When the Run was resumed. The start timeout counts from here, or else from its
                      creation.
                    format: date-time
                    nullable: true
                    type: string
                  uploadSequence:
                    description: >-
                      Sequence number of the last recorded upload. An upload with a lower number is
                      ignored.
                    format: int64
                    nullable: true
                    type: integer
                  withoutNodeCache:
                    description: >-
                      True if the node cache was unavailable on the first pod's node, so that the
                      next pod writes its own files.
                    type: boolean
                type: object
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
              createdBy:
                description: The annotation vitrine.dev/created-by, as the Run was made with it.
                nullable: true
                type: string
              exitCode:
                format: int32
                nullable: true
                type: integer
              failure:
                description: What is wrong now, or what ended the Run.
                nullable: true
                properties:
                  message:
                    type: string
                  next:
                    description: Retry, BackOff, NeedsPerson or Stop.
                    nullable: true
                    type: string
                  origin:
                    description: "Who has to act: whoever runs the platform, whoever wrote the manifests, or whoever wrote the workload."
                    enum:
                    - Infra
                    - Config
                    - Workload
                    type: string
                  reason:
                    type: string
                  subject:
                    description: "What failed: `import NAME`, `Repo NAME`, `git fetch`, `git push`, `git lfs`, `forge` or `pod`."
                    nullable: true
                    type: string
                required:
                - message
                - origin
                - reason
                type: object
              finishTime:
                format: date-time
                nullable: true
                type: string
              forgeWrites:
                description: >-
                  Number of writes to the forge, including those in progress or with an unknown
                  outcome.
                format: int32
                nullable: true
                type: integer
              imports:
                items:
                  properties:
                    branch:
                      nullable: true
                      type: string
                    commit:
                      description: Absent before the launch, and for an empty remote.
                      nullable: true
                      pattern: ^[0-9a-f]{40}$
                      type: string
                    gitHost:
                      description: The GitHost that allowed it at the launch. From then on, one must.
                      nullable: true
                      type: string
                    history:
                      description: The Run's git may fetch the target.
                      type: boolean
                    launchCommit:
                      description: What commit was at the launch.
                      nullable: true
                      pattern: ^[0-9a-f]{40}$
                      type: string
                    lfs:
                      description: The snapshot holds the content of Git LFS files.
                      type: boolean
                    message:
                      nullable: true
                      type: string
                    name:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    offeredCommit:
                      description: A commit that a refresh was sent and has not confirmed yet.
                      nullable: true
                      pattern: ^[0-9a-f]{40}$
                      type: string
                    path:
                      type: string
                    paths:
                      description: "The snapshot holds only these: the target's snapshot.paths at the launch."
                      items:
                        type: string
                      type: array
                    reason:
                      description: Why the import blocks the Run, or why its last refresh failed.
                      nullable: true
                      type: string
                    refreshCommits:
                      description: The last 20 commits that refreshes have brought, the newest last.
                      items:
                        pattern: ^[0-9a-f]{40}$
                        type: string
                      type: array
                    repoUID:
                      nullable: true
                      type: string
                    url:
                      description: The target's URL at the launch.
                      nullable: true
                      type: string
                  required:
                  - name
                  - path
                  type: object
                type: array
              launchTime:
                description: When the commits were recorded.
                format: date-time
                nullable: true
                type: string
              log:
                description: The end of the workload's log, stored when the Run failed or was last parked.
                nullable: true
                properties:
                  bytes:
                    description: Size of the stored log, at most 256 KiB.
                    format: int64
                    type: integer
                  container:
                    description: Name of the container that wrote the log.
                    type: string
                  secret:
                    description: Name of the Secret that holds the log.
                    type: string
                required:
                - bytes
                - container
                - secret
                type: object
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              phase:
                default: Pending
                enum:
                - Pending
                - Blocked
                - Starting
                - Running
                - Suspended
                - Succeeded
                - Failed
                - Refused
                type: string
              podName:
                nullable: true
                type: string
              pullRequest:
                description: The one that the Run last opened or updated, or else that of work.pullRequest.
                nullable: true
                properties:
                  number:
                    format: int64
                    type: integer
                  url:
                    type: string
                required:
                - number
                - url
                type: object
              pushes:
                description: The last 100 branch updates that the remote has taken.
                items:
                  properties:
                    branch:
                      type: string
                    commit:
                      pattern: ^[0-9a-f]{40}$
                      type: string
                  required:
                  - branch
                  - commit
                  type: object
                type: array
              refusedPushes:
                description: The last 20 that Vitrine or the remote has refused.
                items:
                  properties:
                    message:
                      type: string
                    ref:
                      description: Absent if the Run may push nothing, and so never named one.
                      nullable: true
                      type: string
                  required:
                  - message
                  type: object
                type: array
              startTime:
                description: When the workload first started.
                format: date-time
                nullable: true
                type: string
              unpushedWork:
                description: What the workload had not pushed at the last checkpoint, or when it last ended.
                nullable: true
                properties:
                  commits:
                    default: 0
                    description: Commits that the workload made and the remote lacks.
                    format: int64
                    type: integer
                  files:
                    default: 0
                    description: Files that were changed, added or removed, and not committed.
                    format: int64
                    type: integer
                  kept:
                    description: A git bundle and then its patch, end to end, cut into Secrets.
                    nullable: true
                    properties:
                      base:
                        description: The commit to which the patch applies. Absent if the work starts from nothing.
                        nullable: true
                        pattern: ^[0-9a-f]{40}$
                        type: string
                      bundleBytes:
                        default: 0
                        format: int64
                        type: integer
                      patchBytes:
                        default: 0
                        description: 0 if the patch was too large to keep.
                        format: int64
                        type: integer
                      secrets:
                        default: []
                        items:
                          type: string
                        type: array
                      sha256:
                        default: ""
                        type: string
                      time:
                        description: When this checkpoint, or the final upload, was stored.
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                  leftOut:
                    description: What was found and is not in the bundle.
                    items:
                      type: string
                    type: array
                  stashes:
                    default: 0
                    format: int64
                    type: integer
                  trackedLeftOut:
                    description: >-
                      True if leftOut may include a commit, a stash or a change to a tracked file,
                      and not only untracked files.
                    type: boolean
                  unread:
                    description: What could not be looked at, and may hold more.
                    items:
                      type: string
                    type: array
                  untrackedFiles:
                    default: 0
                    description: >-
                      Number of those files that git does not track. Untracked files alone do not
                      retain a Run.
                    format: int64
                    type: integer
                type: object
              volumeBytes:
                description: About how much disk the run directory takes when it has been set up.
                format: int64
                nullable: true
                type: integer
              work:
                nullable: true
                properties:
                  base:
                    description: The branch that pull-base merges.
                    nullable: true
                    type: string
                  branch:
                    description: Absent when work.ref names a commit.
                    nullable: true
                    type: string
                  commit:
                    description: The commit at which work/ started. Absent for an empty remote.
                    nullable: true
                    pattern: ^[0-9a-f]{40}$
                    type: string
                  gitHost:
                    description: The GitHost that allowed it at the launch. From then on, one must.
                    nullable: true
                    type: string
                  lfs:
                    description: work/ started with the content of Git LFS files.
                    type: boolean
                  path:
                    type: string
                  pullRequest:
                    description: What work.pullRequest was at the launch.
                    nullable: true
                    properties:
                      fork:
                        description: It comes from another repository, so the Run cannot push.
                        type: boolean
                      number:
                        format: int64
                        type: integer
                      ref:
                        description: The ref of the remote that has its head.
                        type: string
                      url:
                        type: string
                    required:
                    - number
                    - ref
                    - url
                    type: object
                  repoUID:
                    type: string
                required:
                - path
                - repoUID
                type: object
            type: object
        required:
        - spec
        title: Run
        type: object
        x-kubernetes-validations:
        - message: a Run's name has at most 63 characters
          rule: size(self.metadata.name) <= 63
    selectableFields:
    - jsonPath: .spec.repoRef.name
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
