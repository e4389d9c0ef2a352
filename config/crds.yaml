# Generated from charts/vitrine by make generate. Do not edit.
---
# Source: vitrine/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: githosts.vitrine.dev
spec:
  group: vitrine.dev
  names:
    categories:
    - vitrine
    kind: GitHost
    plural: githosts
    singular: githost
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.repos
      name: Repos
      type: integer
    - jsonPath: .spec.url
      name: URL
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A GitHost lets Repos in other namespaces use a git credential
          without access to its Secret. It takes effect only in the operator's namespace.
        properties:
          spec:
            description: The git host's URL, its credential, and the rules for which
              namespaces may use the credential.
            properties:
              access:
                description: Access rules. A namespace has the union of the permissions
                  of all rules that match it, and no other access.
                items:
                  properties:
                    namespaces:
                      description: Patterns of the namespaces that this rule applies
                        to. `*` matches any text.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                    push:
                      description: Upper limit on what the namespaces may push. A
                        push must satisfy both this limit and the Repo's spec.push.
                      nullable: true
                      properties:
                        additionalProtectedPaths:
                          description: |-
                            Patterns of further paths that a pushed commit may not change, in addition to protectedPaths or its default.
                            They are relative to the repository's root. `*` matches within one path segment, and `**` matches across
                            directories.
                          items:
                            maxLength: 255
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                        branches:
                          description: Patterns of the branches that Runs may create
                            or fast-forward. `*` matches any text, including slashes.
                          items:
                            maxLength: 255
                            minLength: 1
                            type: string
                          maxItems: 64
                          type: array
                        force:
                          description: If true, Runs may also force-push to the allowed
                            branches.
                          type: boolean
                        protectedPaths:
                          description: |-
                            Patterns of the paths that a pushed commit may not change, relative to the repository's root. `*` matches within
                            one path segment, and `**` matches across directories. The list replaces the default, which is CODEOWNERS, the
                            common CI configuration files and the files that they include. An empty list protects nothing.
                          items:
                            maxLength: 255
                            minLength: 1
                            type: string
                          maxItems: 64
                          nullable: true
                          type: array
                        repositories:
                          description: |-
                            Patterns of the repositories that the namespaces may push to and read, as paths relative to spec.url. `*`
                            matches within one path segment, and `**` matches across segments.
                          items:
                            maxLength: 255
                            minLength: 1
                            type: string
                          maxItems: 1024
                          type: array
                      required:
                      - branches
                      - repositories
                      type: object
                    read:
                      description: |-
                        Patterns of the repositories that the namespaces may read, as paths relative to spec.url. `*` matches within one
                        path segment, and `**` matches across segments.
                      items:
                        maxLength: 255
                        minLength: 1
                        type: string
                      maxItems: 1024
                      type: array
                  required:
                  - namespaces
                  type: object
                maxItems: 1024
                type: array
              forge:
                description: Settings of the host's API for issues and pull requests.
                  They apply to the Repos that use this GitHost.
                nullable: true
                properties:
                  apiURL:
                    description: Base URL of the forge's REST API. By default it is
                      derived from the repository's URL.
                    maxLength: 2048
                    nullable: true
                    pattern: ^https?://[^/@?#\s]+(/[^@?#\s]*)?$
                    type: string
                  authors:
                    description: |-
                      Authors whose issues, pull request descriptions and comments are shown to a Run: Members (users with write
                      access) or Anyone. Defaults to Members.
                    enum:
                    - Members
                    - Anyone
                    type: string
                  draft:
                    description: If true, Runs open their pull requests as drafts.
                      Defaults to true.
                    nullable: true
                    type: boolean
                  kind:
                    description: 'Type of the forge''s API: GitHub, GitLab or Gitea.
                      Use Gitea for Forgejo.'
                    enum:
                    - GitHub
                    - GitLab
                    - Gitea
                    type: string
                  secretRef:
                    description: Secret that holds a token for the forge's API. Needed
                      only if the git credential cannot authenticate to the API.
                    nullable: true
                    properties:
                      name:
                        description: Name of the referenced object, which must be
                          in the same namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  trustedAuthors:
                    description: |-
                      Logins of further accounts whose text is shown to a Run, such as a review bot's. Letter case is ignored. The
                      lists of a Repo and its GitHost are combined.
                    items:
                      maxLength: 255
                      minLength: 1
                      pattern: ^[^@*\s]+$
                      type: string
                    maxItems: 256
                    type: array
                required:
                - kind
                type: object
              insecureHTTP:
                description: If true, the credential may be sent over unencrypted
                  HTTP.
                type: boolean
              secretRef:
                description: Secret in the GitHost's namespace that holds the git
                  credential. It has the same keys as a Repo's Secret.
                properties:
                  name:
                    description: Name of the referenced object, which must be in the
                      same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              url:
                description: |-
                  URL prefix of the repositories that this GitHost serves, such as https://git.example.com/acme or
                  git@git.example.com:acme. A Repo uses this GitHost if its URL has this prefix and it has no secretRef.
                maxLength: 1024
                minLength: 1
                type: string
            required:
            - secretRef
            - url
            type: object
            x-kubernetes-validations:
            - message: the URL must not hold a password or token; store the credential
                in a Secret and set secretRef
              rule: '!self.url.matches(''^([a-z]+://[^/]*|[^/@]*):[^/@]*@'')'
            - message: the URL must be https://host, http://host, ssh://user@host
                or user@host:, with or without a path
              rule: self.url.matches('^((https?|ssh)://[^-/][^/]*(/.*)?|[^-/:][^/:]*:(([^-:/]|/[^/]).*|/)?)$')
                && !self.url.matches('[[:space:][:cntrl:]?#]|^(?i:https?|ssh):/?([^/]|$)')
          status:
            default:
              observedGeneration: -1
            description: Observed state of the GitHost, written by the operator.
            nullable: true
            properties:
              conditions:
                default: []
                description: |-
                  Conditions of the GitHost. Ready is False if its Secret is unusable, or if the host accepts the credential for
                  none of the Repos that use it.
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
                      description: Machine-readable reason for the condition's status,
                        in CamelCase.
                      type: string
                    status:
                      description: 'Status of the condition: True, False or Unknown.'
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
              observedGeneration:
                description: The metadata.generation that this status describes. It
                  is -1 until the operator first reconciles the object.
                format: int64
                nullable: true
                type: integer
              readyRepos:
                default: 0
                description: Number of Repos that use this GitHost and are Ready.
                format: int32
                type: integer
              refused:
                description: Up to 50 Repos that are not Ready because no access rule
                  allows them, each as namespace/name.
                items:
                  type: string
                type: array
              repos:
                default: 0
                description: Number of Repos that use this GitHost.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: GitHost
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: vitrine/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: repoimports.vitrine.dev
spec:
  group: vitrine.dev
  names:
    categories:
    - vitrine
    kind: RepoImport
    plural: repoimports
    singular: repoimport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.repoRef.name
      name: Repo
      type: string
    - jsonPath: .spec.targetRef.name
      name: Target
      type: string
    - jsonPath: .spec.history
      name: History
      priority: 1
      type: boolean
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A RepoImport gives every Run of one Repo a read-only snapshot
          of the default branch of another Repo.
        properties:
          spec:
            description: The importing Repo and the imported Repo. Immutable, except
              for history.
            properties:
              history:
                description: |-
                  If true, Runs may also fetch the imported Repo with git, which submodules and git dependencies require. They can
                  never push to it. A change applies only to Runs that launch afterwards.
                type: boolean
              repoRef:
                description: The importing Repo, whose Runs receive the snapshot.
                properties:
                  name:
                    description: Name of the referenced object, which must be in the
                      same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              targetRef:
                description: The imported Repo, whose default branch is copied into
                  the snapshot.
                properties:
                  name:
                    description: Name of the referenced object, which must be in the
                      same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
            required:
            - repoRef
            - targetRef
            type: object
            x-kubernetes-validations:
            - message: a Repo cannot import itself
              rule: self.repoRef.name != self.targetRef.name
            - message: a RepoImport's spec is immutable, except for history; delete
                the RepoImport and create a new one
              rule: self.repoRef == oldSelf.repoRef && self.targetRef == oldSelf.targetRef
          status:
            default:
              observedGeneration: -1
            description: Observed state of the RepoImport, written by the operator.
            nullable: true
            properties:
              conditions:
                default: []
                description: |-
                  Conditions of the RepoImport. Ready is True if both Repos exist and the imported Repo's settings allow the
                  import.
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
                      description: Machine-readable reason for the condition's status,
                        in CamelCase.
                      type: string
                    status:
                      description: 'Status of the condition: True, False or Unknown.'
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
              observedGeneration:
                description: The metadata.generation that this status describes. It
                  is -1 until the operator first reconciles the object.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: RepoImport
        type: object
    selectableFields:
    - jsonPath: .spec.repoRef.name
    - jsonPath: .spec.targetRef.name
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: vitrine/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: repos.vitrine.dev
spec:
  group: vitrine.dev
  names:
    categories:
    - vitrine
    kind: Repo
    plural: repos
    singular: repo
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.defaultBranch
      name: Branch
      type: string
    - jsonPath: .spec.url
      name: URL
      type: string
    - jsonPath: .status.commit
      name: Commit
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A Repo registers a git repository that Runs work on or import.
        properties:
          spec:
            description: The repository's URL and credential, and what Runs may read
              and push.
            properties:
              forge:
                description: Settings of the host's API, with which the Runs of this
                  Repo read issues, and open and update pull requests.
                nullable: true
                properties:
                  apiURL:
                    description: Base URL of the forge's REST API. By default it is
                      derived from the repository's URL.
                    maxLength: 2048
                    nullable: true
                    pattern: ^https?://[^/@?#\s]+(/[^@?#\s]*)?$
                    type: string
                  authors:
                    description: |-
                      Authors whose issues, pull request descriptions and comments are shown to a Run: Members (users with write
                      access) or Anyone. Defaults to Members.
                    enum:
                    - Members
                    - Anyone
                    type: string
                  draft:
                    description: If true, Runs open their pull requests as drafts.
                      Defaults to true.
                    nullable: true
                    type: boolean
                  kind:
                    description: 'Type of the forge''s API: GitHub, GitLab or Gitea.
                      Use Gitea for Forgejo.'
                    enum:
                    - GitHub
                    - GitLab
                    - Gitea
                    type: string
                  secretRef:
                    description: Secret that holds a token for the forge's API. Needed
                      only if the git credential cannot authenticate to the API.
                    nullable: true
                    properties:
                      name:
                        description: Name of the referenced object, which must be
                          in the same namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  trustedAuthors:
                    description: |-
                      Logins of further accounts whose text is shown to a Run, such as a review bot's. Letter case is ignored. The
                      lists of a Repo and its GitHost are combined.
                    items:
                      maxLength: 255
                      minLength: 1
                      pattern: ^[^@*\s]+$
                      type: string
                    maxItems: 256
                    type: array
                required:
                - kind
                type: object
              insecureHTTP:
                description: If true, the credential may be sent over unencrypted
                  HTTP.
                type: boolean
              lfs:
                description: If true, snapshots and a Run's clone contain the content
                  of Git LFS files instead of pointer files.
                type: boolean
              push:
                description: Push policy for the Runs that work on this Repo. If absent,
                  they cannot push.
                nullable: true
                properties:
                  additionalProtectedPaths:
                    description: |-
                      Patterns of further paths that a pushed commit may not change, in addition to protectedPaths or its default.
                      They are relative to the repository's root. `*` matches within one path segment, and `**` matches across
                      directories.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  branches:
                    description: Patterns of the branches that Runs may create or
                      fast-forward. `*` matches any text, including slashes.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  force:
                    description: If true, Runs may also force-push to the allowed
                      branches.
                    type: boolean
                  protectedPaths:
                    description: |-
                      Patterns of the paths that a pushed commit may not change, relative to the repository's root. `*` matches within
                      one path segment, and `**` matches across directories. The list replaces the default, which is CODEOWNERS, the
                      common CI configuration files and the files that they include. An empty list protects nothing.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 64
                    nullable: true
                    type: array
                required:
                - branches
                type: object
              secretRef:
                description: |-
                  Secret that holds the git credential, SSH host keys or TLS certificates. Only the operator reads the Secret. If
                  absent, a GitHost that matches the URL may supply the credential.
                nullable: true
                properties:
                  name:
                    description: Name of the referenced object, which must be in the
                      same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              serviceAccounts:
                description: Names of the service accounts whose pods may mount this
                  Repo's imports without being part of a Run.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 256
                type: array
              snapshot:
                description: Restricts the files that importers of this Repo receive.
                  If absent, a snapshot contains the whole repository.
                nullable: true
                properties:
                  paths:
                    description: |-
                      Directories and files to include in snapshots, relative to the repository's root. Wildcards are not supported.
                      Importers receive no other files.
                    items:
                      maxLength: 1024
                      minLength: 1
                      pattern: ^(\.?/)?((\.?[^./*?]|\.\.[^/*?])[^/*?]*/)*(\.?[^./*?]|\.\.[^/*?])[^/*?]*/?$
                      type: string
                    maxItems: 256
                    minItems: 1
                    type: array
                required:
                - paths
                type: object
              url:
                description: 'URL of the git remote: https://, http://, ssh:// or
                  user@host:path. It must not contain a password or token.'
                maxLength: 2048
                minLength: 1
                type: string
            required:
            - url
            type: object
            x-kubernetes-validations:
            - message: the URL must not hold a password or token; store the credential
                in a Secret and set secretRef
              rule: '!self.url.matches(''^([a-z]+://[^/]*|[^/@]*):[^/@]*@'')'
            - message: the URL must be https://, http://, ssh:// or user@host:path,
                with no spaces, query or fragment; a local path works only with the
                host runner
              rule: self.url.matches('^((https?|ssh)://[^-/][^/]*(/.*)?|[^-/:][^/:]*:([^-:/]|/[^/]).*)$')
                && !self.url.matches('[[:space:][:cntrl:]?#]|^(?i:https?|ssh):/?[^/]')
          status:
            default:
              observedGeneration: -1
            description: Observed state of the Repo, written by the operator.
            nullable: true
            properties:
              commit:
                description: Commit id of the default branch at the last successful
                  probe. Absent if the remote is empty.
                nullable: true
                pattern: ^[0-9a-f]{40}$
                type: string
              conditions:
                default: []
                description: |-
                  Conditions of the Repo. Ready is True if the last probe of the remote succeeded. Held is present while an
                  importer or a Run blocks the Repo's deletion.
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
                      description: Machine-readable reason for the condition's status,
                        in CamelCase.
                      type: string
                    status:
                      description: 'Status of the condition: True, False or Unknown.'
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
              defaultBranch:
                description: Branch that the remote's HEAD pointed to at the last
                  successful probe.
                nullable: true
                type: string
              importers:
                description: Repos that import this Repo.
                items:
                  description: A reference to an object in the same namespace.
                  properties:
                    name:
                      description: Name of the referenced object, which must be in
                        the same namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  required:
                  - name
                  type: object
                type: array
              imports:
                description: Repos that this Repo imports.
                items:
                  description: A reference to an object in the same namespace.
                  properties:
                    name:
                      description: Name of the referenced object, which must be in
                        the same namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  required:
                  - name
                  type: object
                type: array
              observedGeneration:
                description: The metadata.generation that this status describes. It
                  is -1 until the operator first reconciles the object.
                format: int64
                nullable: true
                type: integer
              observedRequestedAt:
                description: Value of the annotation vitrine.dev/requested-at when
                  the operator last probed the remote.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: Repo
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: vitrine/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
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
        description: A Run is one job on one Repo. It starts with a clone of that
          Repo, and a fresh read-only snapshot of each Repo that it imports.
        properties:
          spec:
            description: The Repo to work on, the pod to run, and the Run's limits.
              Immutable, except for suspend.
            properties:
              activeDeadlineSeconds:
                description: |-
                  Seconds that the pod may run before it is terminated. The deadline restarts when the Run is resumed. By default
                  there is no deadline.
                format: int32
                maximum: 2147483647
                minimum: 1
                nullable: true
                type: integer
              expectImports:
                description: The Run waits until a RepoImport exists for each Repo
                  in this list. The list neither adds nor removes imports.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 256
                type: array
              push:
                description: Restricts the Repo's push policy for this Run. If absent,
                  the Run may push whatever the Repo allows.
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
                    description: Name of the referenced object, which must be in the
                      same namespace.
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
                maximum: 2147483647
                minimum: 1
                nullable: true
                type: integer
              suspend:
                description: |-
                  If true, the Run is parked: its pod is stopped and its volume is kept. Set it to false to resume the Run.
                  Requires volume.claim.
                type: boolean
              template:
                description: Pod template of the workload, as in a Job. Vitrine adds
                  its own containers, volumes and environment variables.
                properties:
                  metadata:
                    description: Labels and annotations of the workload's pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    description: Spec of the workload's pod. See `kubectl explain
                      pod.spec`.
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
                maximum: 2147483647
                minimum: 0
                nullable: true
                type: integer
              volume:
                description: Settings of the volume that holds the clone and the snapshots.
                  Defaults to an emptyDir with no size limit.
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
                description: 'Settings of work/, the Run''s clone of its Repo: the
                  revision to check out, and how unpushed work is stored.'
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
                    maximum: 2147483647
                    minimum: 0
                    nullable: true
                    type: integer
                  keep:
                    description: If true, unpushed work and the log of a failed or
                      parked Run are stored in Secrets. Defaults to true.
                    nullable: true
                    type: boolean
                  pullRequest:
                    description: |-
                      Number of the pull request whose head is checked out. If the pull request comes from a fork, the Run cannot
                      push. Cannot be combined with ref.
                    format: int32
                    maximum: 2147483647
                    minimum: 1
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
              rule: 'self.repoRef == oldSelf.repoRef && self.template == oldSelf.template
                && (has(self.work) ? has(oldSelf.work) && self.work == oldSelf.work
                : !has(oldSelf.work)) && (has(self.push) ? has(oldSelf.push) && self.push
                == oldSelf.push : !has(oldSelf.push)) && (has(self.volume) ? has(oldSelf.volume)
                && self.volume == oldSelf.volume : !has(oldSelf.volume)) && self.?startTimeoutSeconds.orValue(0)
                == oldSelf.?startTimeoutSeconds.orValue(0) && self.?activeDeadlineSeconds.orValue(0)
                == oldSelf.?activeDeadlineSeconds.orValue(0) && self.?ttlSecondsAfterFinished.orValue(-1)
                == oldSelf.?ttlSecondsAfterFinished.orValue(-1) && (has(self.expectImports)
                ? has(oldSelf.expectImports) && self.expectImports == oldSelf.expectImports
                : !has(oldSelf.expectImports))'
            - message: suspend needs volume.claim, because an emptyDir is deleted
                with the pod
              rule: '!has(self.suspend) || !self.suspend || (has(self.volume) && has(self.volume.claim))'
            - message: work.pullRequest conflicts with work.ref; set only one of them
              rule: '!has(self.work) || !has(self.work.pullRequest) || !has(self.work.ref)'
          status:
            default:
              observedGeneration: -1
            description: Observed state of the Run, written by the operator.
            nullable: true
            properties:
              attempt:
                default: {}
                description: The operator's internal state for the current attempt.
                  Each start or resumption of the Run is one attempt.
                properties:
                  ending:
                    description: How the workload terminated. Present while the operator
                      waits for the pod's remaining containers to stop.
                    nullable: true
                    properties:
                      exitCode:
                        description: Exit code of the first workload container that
                          failed, or 0 if all succeeded.
                        format: int32
                        nullable: true
                        type: integer
                      failure:
                        description: Cause of the termination. Absent if the workload
                          succeeded.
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
                            description: Machine-readable cause of the failure, such
                              as CredentialRejected or WorkloadFailed.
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
                    description: Seconds that the replaced Jobs waited for a queue
                      or a node. They do not count against the start timeout.
                    format: int64
                    nullable: true
                    type: integer
                  jobUID:
                    description: UID of the Job of the current attempt.
                    nullable: true
                    type: string
                  packing:
                    description: True while status.unpushedWork is a checkpoint, and
                      the sidecar's final upload is outstanding.
                    type: boolean
                  parking:
                    description: |-
                      True while the pod is being stopped in order to park the Run. The pod's termination then does not finish the
                      Run.
                    type: boolean
                  podUID:
                    description: UID of the only pod that is authorized to start the
                      workload.
                    nullable: true
                    type: string
                  replacedJobs:
                    description: Number of Jobs that were replaced because their pod
                      was lost before the workload started.
                    format: int32
                    nullable: true
                    type: integer
                  resumeTime:
                    description: Time at which the Run was resumed. The start timeout
                      counts from this time, or else from the Run's creation.
                    format: date-time
                    nullable: true
                    type: string
                  uploadSequence:
                    description: Sequence number of the last recorded upload of unpushed
                      work. An upload with a lower number is ignored.
                    format: int64
                    nullable: true
                    type: integer
                  withoutNodeCache:
                    description: True if the node cache was unavailable on the first
                      pod's node, so that the next pod writes its own files.
                    type: boolean
                type: object
              conditions:
                default: []
                description: 'Conditions of the Run: Started, Finished, Ready, Stalled,
                  UnpushedWork and GrantsChanged.'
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
                      description: Machine-readable reason for the condition's status,
                        in CamelCase.
                      type: string
                    status:
                      description: 'Status of the condition: True, False or Unknown.'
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
                description: User who created the Run, copied from the original value
                  of the annotation vitrine.dev/created-by.
                nullable: true
                type: string
              exitCode:
                description: Exit code of the first workload container that failed,
                  or 0 if all succeeded.
                format: int32
                nullable: true
                type: integer
              failure:
                description: The Run's current failure, or the failure that ended
                  the Run.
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
                    description: Machine-readable cause of the failure, such as CredentialRejected
                      or WorkloadFailed.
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
                description: Time at which the Run entered the phase Succeeded, Failed
                  or Refused.
                format: date-time
                nullable: true
                type: string
              forgeWrites:
                description: Number of the Run's writes to the forge's API, including
                  those in progress or with an unknown outcome.
                format: int32
                nullable: true
                type: integer
              imports:
                description: State of each Repo that the Run imports.
                items:
                  properties:
                    branch:
                      description: Default branch of the imported Repo, from which
                        the snapshot was taken.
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
                      description: True if the Run may fetch the imported Repo with
                        git.
                      type: boolean
                    launchCommit:
                      description: Commit id of the snapshot at the launch.
                      nullable: true
                      pattern: ^[0-9a-f]{40}$
                      type: string
                    lfs:
                      description: True if the snapshot contains the content of Git
                        LFS files instead of pointer files.
                      type: boolean
                    message:
                      description: Human-readable description of why the import blocks
                        the Run, or why its last refresh failed.
                      nullable: true
                      type: string
                    missingPaths:
                      description: Entries of the imported Repo's spec.snapshot.paths
                        that do not exist in the snapshot's commit.
                      items:
                        type: string
                      type: array
                    name:
                      description: Name of the imported Repo.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    offeredCommit:
                      description: Commit id that the operator sent for a refresh,
                        and that the sidecar has not yet confirmed.
                      nullable: true
                      pattern: ^[0-9a-f]{40}$
                      type: string
                    path:
                      description: Path of the snapshot's directory in the workload's
                        containers.
                      type: string
                    paths:
                      description: Paths that the snapshot is restricted to, from
                        the imported Repo's spec.snapshot.paths at the launch.
                      items:
                        type: string
                      type: array
                    reason:
                      description: Machine-readable reason why the import blocks the
                        Run, or why its last refresh failed.
                      nullable: true
                      type: string
                    refreshCommits:
                      description: The last 20 commit ids that the snapshot was refreshed
                        to, oldest first.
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
                description: Time at which the operator recorded the commits of the
                  Repo and its imports.
                format: date-time
                nullable: true
                type: string
              log:
                description: Location of the tail of the workload's log, which is
                  stored when the Run fails or is parked.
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
                description: The metadata.generation that this status describes. It
                  is -1 until the operator first reconciles the object.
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
                description: Name of the Run's current pod. Set once the pod has begun
                  its setup, or is unable to start.
                nullable: true
                type: string
              pullRequest:
                description: Pull request that the Run last opened or updated, or
                  else the pull request in spec.work.pullRequest.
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
                description: The last 100 branch updates that the Run pushed and the
                  remote accepted.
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
                description: The last 20 ref updates that the Run pushed and that
                  Vitrine or the remote refused.
                items:
                  properties:
                    message:
                      description: Explanation of why the push was refused.
                      type: string
                    ref:
                      description: The ref whose update was refused. Absent if the
                        push was refused as a whole, such as when the Run is read-only.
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
                description: Work that the workload had not pushed at the last checkpoint,
                  or when the workload last ended.
                nullable: true
                properties:
                  commits:
                    default: 0
                    description: Number of commits that the workload created and that
                      are not on the remote.
                    format: int64
                    type: integer
                  files:
                    default: 0
                    description: Number of files with uncommitted changes, including
                      untracked files.
                    format: int64
                    type: integer
                  kept:
                    description: |-
                      The stored copy of the unpushed work, which `vitrine diff` and `vitrine fetch` read. Absent if nothing is
                      stored.
                    nullable: true
                    properties:
                      base:
                        description: Commit id that the patch applies to. Absent if
                          the work has no ancestor on the remote.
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
                        description: Size of the compressed patch in bytes, or 0 if
                          the patch was too large to store.
                        format: int64
                        type: integer
                      secrets:
                        default: []
                        description: Names of the Secrets, in order. Their concatenated
                          data is a git bundle followed by an LZ4-compressed patch.
                        items:
                          type: string
                        type: array
                      sha256:
                        default: ""
                        description: SHA-256 digest of the concatenated data of the
                          Secrets, in hexadecimal.
                        type: string
                      time:
                        description: Time at which the checkpoint or the final upload
                          was stored.
                        format: date-time
                        nullable: true
                        type: string
                    type: object
                  leftOut:
                    description: Descriptions of the unpushed work that was found
                      but not stored.
                    items:
                      type: string
                    type: array
                  stashes:
                    default: 0
                    description: Number of git stashes.
                    format: int64
                    type: integer
                  trackedLeftOut:
                    description: True if the work that was not stored may include
                      a commit, a stash or a change to a tracked file.
                    type: boolean
                  unread:
                    description: Descriptions of the parts of the clone that could
                      not be scanned, and that may contain more unpushed work.
                    items:
                      type: string
                    type: array
                  untrackedFiles:
                    default: 0
                    description: Number of untracked files. They alone do not retain
                      a Run whose workload exited by itself.
                    format: int64
                    type: integer
                type: object
              volumeBytes:
                description: Estimated disk usage of the run directory after setup,
                  in bytes.
                format: int64
                nullable: true
                type: integer
              work:
                description: Initial state of work/, the Run's clone of its own Repo.
                  Absent before the launch.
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
                    description: Branch that was checked out at the launch. Absent
                      if the clone started with a detached HEAD.
                    nullable: true
                    type: string
                  commit:
                    description: Commit id that was checked out at the launch. Absent
                      if the remote was empty.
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
                    description: True if the clone started with the content of Git
                      LFS files instead of pointer files.
                    type: boolean
                  path:
                    description: Path of the clone in the workload's containers.
                    type: string
                  pullRequest:
                    description: The pull request in spec.work.pullRequest, as resolved
                      at the launch.
                    nullable: true
                    properties:
                      fork:
                        description: True if the pull request comes from a fork, in
                          which case the Run cannot push.
                        type: boolean
                      number:
                        description: Number of the pull request on the forge.
                        format: int64
                        type: integer
                      ref:
                        description: Ref on the remote that points to the pull request's
                          head commit.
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
---
# Source: vitrine/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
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
        description: A RunTemplate is a reusable Run spec. It can watch a Repo, and
          create a Run for each importer of that Repo when its default branch changes.
        properties:
          spec:
            description: The spec of the Runs to create, and the Repo whose changes
              trigger them.
            properties:
              intervalSeconds:
                description: Seconds between polls of the watched Repo's remote. Defaults
                  to 60.
                format: int32
                maximum: 2147483647
                minimum: 1
                nullable: true
                type: integer
              keepRuns:
                description: Number of finished triggered Runs of this template to
                  keep. Defaults to 10.
                format: int32
                maximum: 2147483647
                minimum: 0
                nullable: true
                type: integer
              maxConcurrent:
                description: |-
                  Maximum number of triggered Runs of this template that are active at the same time. A parked Run does not count,
                  nor does a Run that is blocked by its own Repo. Defaults to 4.
                format: int32
                maximum: 2147483647
                minimum: 1
                nullable: true
                type: integer
              repoSelector:
                description: Label selector for the importers that get a Run when
                  the watched Repo changes. By default all importers do.
                properties:
                  matchExpressions:
                    description: Label requirements, all of which a Repo must satisfy.
                    items:
                      properties:
                        key:
                          description: Label key that the requirement applies to.
                          type: string
                        operator:
                          description: 'Relation between the label and the values:
                            In, NotIn, Exists or DoesNotExist.'
                          pattern: ^(In|NotIn|Exists|DoesNotExist)$
                          type: string
                        values:
                          description: Label values. Required for In and NotIn, and
                            not allowed for Exists and DoesNotExist.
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
                    description: Labels that a Repo must have, with exactly these
                      values.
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
                    maximum: 2147483647
                    minimum: 1
                    nullable: true
                    type: integer
                  expectImports:
                    description: The Run waits until a RepoImport exists for each
                      Repo in this list. The list neither adds nor removes imports.
                    items:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    maxItems: 256
                    type: array
                  push:
                    description: Restricts the Repo's push policy for this Run. If
                      absent, the Run may push whatever the Repo allows.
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
                        description: Name of the referenced object, which must be
                          in the same namespace.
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
                    maximum: 2147483647
                    minimum: 1
                    nullable: true
                    type: integer
                  template:
                    description: Pod template of the workload, as in a Job. Vitrine
                      adds its own containers, volumes and environment variables.
                    properties:
                      metadata:
                        description: Labels and annotations of the workload's pod.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      spec:
                        description: Spec of the workload's pod. See `kubectl explain
                          pod.spec`.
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
                    maximum: 2147483647
                    minimum: 0
                    nullable: true
                    type: integer
                  volume:
                    description: Settings of the volume that holds the clone and the
                      snapshots. Defaults to an emptyDir with no size limit.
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
                    description: 'Settings of work/, the Run''s clone of its Repo:
                      the revision to check out, and how unpushed work is stored.'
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
                        maximum: 2147483647
                        minimum: 0
                        nullable: true
                        type: integer
                      keep:
                        description: If true, unpushed work and the log of a failed
                          or parked Run are stored in Secrets. Defaults to true.
                        nullable: true
                        type: boolean
                      pullRequest:
                        description: |-
                          Number of the pull request whose head is checked out. If the pull request comes from a fork, the Run cannot
                          push. Cannot be combined with ref.
                        format: int32
                        maximum: 2147483647
                        minimum: 1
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
                description: The Repo to watch. When its default branch changes, the
                  operator creates a Run for each Repo that imports it.
                nullable: true
                properties:
                  name:
                    description: Name of the referenced object, which must be in the
                      same namespace.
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
              rule: '!has(self.run.work) || !has(self.run.work.pullRequest) || !has(self.run.work.ref)'
          status:
            default:
              observedGeneration: -1
            description: Observed state of the RunTemplate, written by the operator.
            nullable: true
            properties:
              changes:
                default: 0
                description: Number of changes of the watched Repo that have triggered
                  this template.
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
                      description: Machine-readable reason for the condition's status,
                        in CamelCase.
                      type: string
                    status:
                      description: 'Status of the condition: True, False or Unknown.'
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
                description: The last triggered Run and the pending changes of each
                  importer of the watched Repo.
                items:
                  properties:
                    lastRun:
                      description: The last Run that this template triggered for the
                        importer. The record remains after the Run is deleted.
                      nullable: true
                      properties:
                        from:
                          description: Commit id of the watched Repo before the change.
                            Absent if the remote was empty.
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
                      description: Changes of the watched Repo for which the importer
                        has no Run yet. They are combined into one Run.
                      nullable: true
                      properties:
                        change:
                          description: Sequence number of the first pending change.
                            The importer with the lowest number gets the next Run.
                          format: int64
                          type: integer
                        from:
                          description: Commit id of the watched Repo before the first
                            pending change. Absent if the remote was empty.
                          nullable: true
                          pattern: ^[0-9a-f]{40}$
                          type: string
                        to:
                          description: Commit id of the watched Repo after the last
                            pending change.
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
                    description: Commit id of the watched Repo's default branch. Absent
                      if the remote is empty.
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
                    description: The watched Repo's spec.snapshot.paths. A commit
                      that changes nothing in these paths does not trigger Runs.
                    items:
                      type: string
                    type: array
                  repoUID:
                    description: UID of the watched Repo. Replacing the Repo does
                      not trigger Runs.
                    type: string
                  time:
                    description: Time of the first poll that returned this commit.
                    format: date-time
                    type: string
                  url:
                    description: URL of the watched Repo. Changing the URL does not
                      trigger Runs.
                    type: string
                required:
                - repoUID
                - time
                - url
                type: object
              observedGeneration:
                description: The metadata.generation that this status describes. It
                  is -1 until the operator first reconciles the object.
                format: int64
                nullable: true
                type: integer
              summary:
                description: Number of importers by the phase of their last Run, such
                  as "3 Succeeded, 1 waiting".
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
