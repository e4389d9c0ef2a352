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
          A Run is one job on one Repo. It starts with a clone of that Repo, and a fresh
          read-only snapshot of each Repo that it imports.
        properties:
          spec:
            description: >-
              The Repo to work on, the pod to run, and the Run's limits. Immutable, except
              for suspend.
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
              suspend:
                description: |-
                  If true, the Run is parked: its pod is stopped and its volume is kept. Set it to false to resume the Run.
                  Requires volume.claim.
                type: boolean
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
            - repoRef
            - template
            type: object
            x-kubernetes-validations:
            - message: a Run's spec is immutable, except for suspend
              rule: "self.repoRef == oldSelf.repoRef && self.template == oldSelf.template && (has(self.work) ? has(oldSelf.work) && self.work == oldSelf.work : !has(oldSelf.work)) && (has(self.push) ? has(oldSelf.push) && self.push == oldSelf.push : !has(oldSelf.push)) && (has(self.volume) ? has(oldSelf.volume) && self.volume == oldSelf.volume : !has(oldSelf.volume)) && self.?startTimeoutSeconds.orValue(0) == oldSelf.?startTimeoutSeconds.orValue(0) && self.?activeDeadlineSeconds.orValue(0) == oldSelf.?activeDeadlineSeconds.orValue(0) && self.?ttlSecondsAfterFinished.orValue(-1) == oldSelf.?ttlSecondsAfterFinished.orValue(-1) && (has(self.expectImports) ? has(oldSelf.expectImports) && self.expectImports == oldSelf.expectImports : !has(oldSelf.expectImports))"
            - message: suspend needs volume.claim, because an emptyDir is deleted with the pod
              rule: "!has(self.suspend) || !self.suspend || (has(self.volume) && has(self.volume.claim))"
            - message: work.pullRequest conflicts with work.ref; set only one of them
              rule: "!has(self.work) || !has(self.work.pullRequest) || !has(self.work.ref)"
          status:
            default:
              observedGeneration: -1
            description: Observed state of the Run, written by the operator.
            nullable: true
            properties:
              attempt:
                default: {}
                description: >-
                  The operator's internal state for the current attempt. Each start or resumption
                  of the Run is one attempt.
                properties:
                  ending:
                    description: >-
                      How the workload terminated. Present while the operator waits for the pod's
                      remaining containers to stop.
                    nullable: true
                    properties:
                      exitCode:
                        description: Exit code of the first workload container that failed, or 0 if all succeeded.
                        format: int32
                        nullable: true
                        type: integer
                      failure:
                        description: Cause of the termination. Absent if the workload succeeded.
                        nullable: true
                        properties:
                          message:
                            description: Human-readable description of the failure.
                            type: string
                          next:
                            description: |-
                              Retry policy: Retry (retried immediately), BackOff (retried after a delay), NeedsPerson (retried, but fails
                              until a person fixes the cause) or Stop (not retried).
                            nullable: true
                            type: string
                          origin:
                            description: |-
                              Who must act: the administrator of the cluster or git host (Infra), the author of the manifests (Config), or the
                              author of the workload (Workload).
                            enum:
                            - Infra
                            - Config
                            - Workload
                            type: string
                          reason:
                            description: >-
                              Machine-readable cause of the failure, such as CredentialRejected or
                              WorkloadFailed.
                            type: string
                          subject:
                            description: |-
                              The object or operation that failed: `import NAME`, `Repo NAME`, `git fetch`, `git push`, `git lfs`, `forge` or
                              `pod`.
                            nullable: true
                            type: string
                        required:
                        - message
                        - origin
                        - reason
                        type: object
                      kind:
                        description: |-
                          Type of termination. Exited: the workload itself ended. Lost: the pod or Job was evicted, deleted or lost with
                          its node. Unstarted: the workload could not start.
                        enum:
                        - Exited
                        - Lost
                        - Unstarted
                        type: string
                      time:
                        description: Time at which the operator observed the termination.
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
                    description: UID of the Job of the current attempt.
                    nullable: true
                    type: string
                  packing:
                    description: >-
                      True while status.unpushedWork is a checkpoint, and the sidecar's final upload
                      is outstanding.
                    type: boolean
                  parking:
                    description: |-
                      True while the pod is being stopped in order to park the Run. The pod's termination then does not finish the
                      Run.
                    type: boolean
                  podUID:
                    description: UID of the only pod that is authorized to start the workload.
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
                      Time at which the Run was resumed. The start timeout counts from this time, or
                      else from the Run's creation.
                    format: date-time
                    nullable: true
                    type: string
                  uploadSequence:
                    description: >-
                      Sequence number of the last recorded upload of unpushed work. An upload with a
                      lower number is ignored.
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
                description: "Conditions of the Run: Started, Finished, Ready, Stalled, UnpushedWork and GrantsChanged."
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
              createdBy:
                description: >-
                  User who created the Run, copied from the original value of the annotation
                  vitrine.dev/created-by.
                nullable: true
                type: string
              exitCode:
                description: Exit code of the first workload container that failed, or 0 if all succeeded.
                format: int32
                nullable: true
                type: integer
              failure:
                description: The Run's current failure, or the failure that ended the Run.
                nullable: true
                properties:
                  message:
                    description: Human-readable description of the failure.
                    type: string
                  next:
                    description: |-
                      Retry policy: Retry (retried immediately), BackOff (retried after a delay), NeedsPerson (retried, but fails
                      until a person fixes the cause) or Stop (not retried).
                    nullable: true
                    type: string
                  origin:
                    description: |-
                      Who must act: the administrator of the cluster or git host (Infra), the author of the manifests (Config), or the
                      author of the workload (Workload).
                    enum:
                    - Infra
                    - Config
                    - Workload
                    type: string
                  reason:
                    description: >-
                      Machine-readable cause of the failure, such as CredentialRejected or
                      WorkloadFailed.
                    type: string
                  subject:
                    description: |-
                      The object or operation that failed: `import NAME`, `Repo NAME`, `git fetch`, `git push`, `git lfs`, `forge` or
                      `pod`.
                    nullable: true
                    type: string
                required:
                - message
                - origin
                - reason
                type: object
              finishTime:
                description: Time at which the Run entered the phase Succeeded, Failed or Refused.
                format: date-time
                nullable: true
                type: string
              forgeWrites:
                description: >-
                  Number of the Run's writes to the forge's API, including those in progress or
                  with an unknown outcome.
                format: int32
                nullable: true
                type: integer
              imports:
                description: State of each Repo that the Run imports.
                items:
                  properties:
                    branch:
                      description: Default branch of the imported Repo, from which the snapshot was taken.
                      nullable: true
                      type: string
                    commit:
                      description: |-
                        Commit id of the current snapshot, updated by each refresh. Absent before the launch, and if the remote is
                        empty.
                      nullable: true
                      pattern: ^[0-9a-f]{40}$
                      type: string
                    gitHost:
                      description: |-
                        Name of the GitHost that authorized access to the repository at the launch. If set, a GitHost must also
                        authorize each later access.
                      nullable: true
                      type: string
                    history:
                      description: True if the Run may fetch the imported Repo with git.
                      type: boolean
                    launchCommit:
                      description: Commit id of the snapshot at the launch.
                      nullable: true
                      pattern: ^[0-9a-f]{40}$
                      type: string
                    lfs:
                      description: >-
                        True if the snapshot contains the content of Git LFS files instead of pointer
                        files.
                      type: boolean
                    message:
                      description: >-
                        Human-readable description of why the import blocks the Run, or why its last
                        refresh failed.
                      nullable: true
                      type: string
                    missingPaths:
                      description: >-
                        Entries of the imported Repo's spec.snapshot.paths that do not exist in the
                        snapshot's commit.
                      items:
                        type: string
                      type: array
                    name:
                      description: Name of the imported Repo.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    offeredCommit:
                      description: >-
                        Commit id that the operator sent for a refresh, and that the sidecar has not
                        yet confirmed.
                      nullable: true
                      pattern: ^[0-9a-f]{40}$
                      type: string
                    path:
                      description: Path of the snapshot's directory in the workload's containers.
                      type: string
                    paths:
                      description: >-
                        Paths that the snapshot is restricted to, from the imported Repo's
                        spec.snapshot.paths at the launch.
                      items:
                        type: string
                      type: array
                    reason:
                      description: >-
                        Machine-readable reason why the import blocks the Run, or why its last refresh
                        failed.
                      nullable: true
                      type: string
                    refreshCommits:
                      description: The last 20 commit ids that the snapshot was refreshed to, oldest first.
                      items:
                        pattern: ^[0-9a-f]{40}$
                        type: string
                      type: array
                    repoUID:
                      description: UID of the imported Repo at the launch.
                      nullable: true
                      type: string
                    url:
                      description: URL of the imported Repo at the launch.
                      nullable: true
                      type: string
                  required:
                  - name
                  - path
                  type: object
                type: array
              launchTime:
                description: Time at which the operator recorded the commits of the Repo and its imports.
                format: date-time
                nullable: true
                type: string
              log:
                description: >-
                  Location of the tail of the workload's log, which is stored when the Run fails
                  or is parked.
                nullable: true
                properties:
                  bytes:
                    description: Size of the stored log in bytes, at most 256 KiB.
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
                description: >-
                  The metadata.generation that this status describes. It is -1 until the operator
                  first reconciles the object.
                format: int64
                nullable: true
                type: integer
              phase:
                default: Pending
                description: |-
                  Lifecycle phase of the Run. Pending: the operator is resolving commits. Blocked: the Repo or an import is
                  unavailable, and the launch is retried. Starting: the pod is being created. Running: the workload has started.
                  Suspended: the Run is parked. Succeeded: all containers exited with 0. Failed: the workload failed, or its pod
                  was lost. Refused: the workload never started, because the spec is invalid or the start timeout expired.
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
                description: >-
                  Name of the Run's current pod. Set once the pod has begun its setup, or is
                  unable to start.
                nullable: true
                type: string
              pullRequest:
                description: >-
                  Pull request that the Run last opened or updated, or else the pull request in
                  spec.work.pullRequest.
                nullable: true
                properties:
                  number:
                    description: Number of the pull request on the forge.
                    format: int64
                    type: integer
                  url:
                    description: URL of the pull request's web page.
                    type: string
                required:
                - number
                - url
                type: object
              pushes:
                description: The last 100 branch updates that the Run pushed and the remote accepted.
                items:
                  properties:
                    branch:
                      description: Name of the branch that was pushed.
                      type: string
                    commit:
                      description: Commit id that the branch was updated to.
                      pattern: ^[0-9a-f]{40}$
                      type: string
                  required:
                  - branch
                  - commit
                  type: object
                type: array
              refusedPushes:
                description: >-
                  The last 20 ref updates that the Run pushed and that Vitrine or the remote
                  refused.
                items:
                  properties:
                    message:
                      description: Explanation of why the push was refused.
                      type: string
                    ref:
                      description: >-
                        The ref whose update was refused. Absent if the push was refused as a whole,
                        such as when the Run is read-only.
                      nullable: true
                      type: string
                  required:
                  - message
                  type: object
                type: array
              startTime:
                description: Time at which the workload first started.
                format: date-time
                nullable: true
                type: string
              unpushedWork:
                description: >-
                  Work that the workload had not pushed at the last checkpoint, or when the
                  workload last ended.
                nullable: true
                properties:
                  commits:
                    default: 0
                    description: Number of commits that the workload created and that are not on the remote.
                    format: int64
                    type: integer
                  files:
                    default: 0
                    description: Number of files with uncommitted changes, including untracked files.
                    format: int64
                    type: integer
                  kept:
                    description: |-
                      The stored copy of the unpushed work, which `vitrine diff` and `vitrine fetch` read. Absent if nothing is
                      stored.
                    nullable: true
                    properties:
                      base:
                        description: >-
                          Commit id that the patch applies to. Absent if the work has no ancestor on the
                          remote.
                        nullable: true
                        pattern: ^[0-9a-f]{40}$
                        type: string
                      bundleBytes:
                        default: 0
                        description: Size of the git bundle in bytes.
                        format: int64
                        type: integer
                      patchBytes:
                        default: 0
                        description: Size of the compressed patch in bytes, or 0 if the patch was too large to store.
                        format: int64
                        type: integer
                      secrets:
                        default: []
                        description: >-
                          Names of the Secrets, in order. Their concatenated data is a git bundle
                          followed by an LZ4-compressed patch.
                        items:
                          type: string
                        type: array
                      sha256:
                        default: ""
                        description: SHA-256 digest of the concatenated data of the Secrets, in hexadecimal.
                        type: string
                      time:
                        description: Time at which the checkpoint or the final upload was stored.
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                  leftOut:
                    description: Descriptions of the unpushed work that was found but not stored.
                    items:
                      type: string
                    type: array
                  stashes:
                    default: 0
                    description: Number of git stashes.
                    format: int64
                    type: integer
                  trackedLeftOut:
                    description: >-
                      True if the work that was not stored may include a commit, a stash or a change
                      to a tracked file.
                    type: boolean
                  unread:
                    description: >-
                      Descriptions of the parts of the clone that could not be scanned, and that may
                      contain more unpushed work.
                    items:
                      type: string
                    type: array
                  untrackedFiles:
                    default: 0
                    description: >-
                      Number of untracked files. They alone do not retain a Run whose workload exited
                      by itself.
                    format: int64
                    type: integer
                type: object
              volumeBytes:
                description: Estimated disk usage of the run directory after setup, in bytes.
                format: int64
                nullable: true
                type: integer
              work:
                description: >-
                  Initial state of work/, the Run's clone of its own Repo. Absent before the
                  launch.
                nullable: true
                properties:
                  base:
                    description: Branch that `vitrine pull-base` merges into the clone.
                    nullable: true
                    type: string
                  baseCommit:
                    description: |-
                      Commit id of the base branch at the launch. A push may contain the versions of protected files that the base
                      branch has had since this commit.
                    nullable: true
                    pattern: ^[0-9a-f]{40}$
                    type: string
                  branch:
                    description: >-
                      Branch that was checked out at the launch. Absent if the clone started with a
                      detached HEAD.
                    nullable: true
                    type: string
                  commit:
                    description: Commit id that was checked out at the launch. Absent if the remote was empty.
                    nullable: true
                    pattern: ^[0-9a-f]{40}$
                    type: string
                  gitHost:
                    description: |-
                      Name of the GitHost that authorized access to the repository at the launch. If set, a GitHost must also
                      authorize each later access.
                    nullable: true
                    type: string
                  lfs:
                    description: >-
                      True if the clone started with the content of Git LFS files instead of pointer
                      files.
                    type: boolean
                  path:
                    description: Path of the clone in the workload's containers.
                    type: string
                  pullRequest:
                    description: The pull request in spec.work.pullRequest, as resolved at the launch.
                    nullable: true
                    properties:
                      fork:
                        description: True if the pull request comes from a fork, in which case the Run cannot push.
                        type: boolean
                      number:
                        description: Number of the pull request on the forge.
                        format: int64
                        type: integer
                      ref:
                        description: Ref on the remote that points to the pull request's head commit.
                        type: string
                      url:
                        description: URL of the pull request's web page.
                        type: string
                    required:
                    - number
                    - ref
                    - url
                    type: object
                  repoUID:
                    description: UID of the Run's Repo at the launch.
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
        - message: a Run's name must have at most 63 characters
          rule: size(self.metadata.name) <= 63
    selectableFields:
    - jsonPath: .spec.repoRef.name
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
