# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
            description: The repository's URL and credential, and what Runs may read and push.
            properties:
              forge:
                description: >-
                  Settings of the host's API, with which the Runs of this Repo read issues, and
                  open and update pull requests.
                nullable: true
                properties:
                  apiURL:
                    description: >-
                      Base URL of the forge's REST API. By default it is derived from the
                      repository's URL.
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
                    description: If true, Runs open their pull requests as drafts. Defaults to true.
                    nullable: true
                    type: boolean
                  kind:
                    description: "Type of the forge's API: GitHub, GitLab or Gitea. Use Gitea for Forgejo."
                    enum:
                    - GitHub
                    - GitLab
                    - Gitea
                    type: string
                  secretRef:
                    description: >-
                      Secret that holds a token for the forge's API. Needed only if the git
                      credential cannot authenticate to the API.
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
                description: If true, the credential may be sent over unencrypted HTTP.
                type: boolean
              lfs:
                description: >-
                  If true, snapshots and a Run's clone contain the content of Git LFS files
                  instead of pointer files.
                type: boolean
              push:
                description: Push policy for the Runs that work on this Repo. If absent, they cannot push.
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
                    description: >-
                      Patterns of the branches that Runs may create or fast-forward. `*` matches any
                      text, including slashes.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  force:
                    description: If true, Runs may also force-push to the allowed branches.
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
                    description: Name of the referenced object, which must be in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              serviceAccounts:
                description: >-
                  Names of the service accounts whose pods may mount this Repo's imports without
                  being part of a Run.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 256
                type: array
              snapshot:
                description: >-
                  Restricts the files that importers of this Repo receive. If absent, a snapshot
                  contains the whole repository.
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
                description: "URL of the git remote: https://, http://, ssh:// or user@host:path. It must not contain a password or token."
                maxLength: 2048
                minLength: 1
                type: string
            required:
            - url
            type: object
            x-kubernetes-validations:
            - message: >-
                the URL must not hold a password or token; store the credential in a Secret and
                set secretRef
              rule: "!self.url.matches('^([a-z]+://[^/]*|[^/@]*):[^/@]*@')"
            - message: >-
                the URL must be https://, http://, ssh:// or user@host:path, with no spaces,
                query or fragment; a local path works only with the host runner
              rule: >-
                self.url.matches('^((https?|ssh)://[^-/][^/]*(/.*)?|[^-/:][^/:]*:([^-:/]|/[^/]).*)$') && !self.url.matches('[[:space:][:cntrl:]?#]|^(?i:https?|ssh):/?[^/]')
          status:
            default:
              observedGeneration: -1
            description: Observed state of the Repo, written by the operator.
            nullable: true
            properties:
              commit:
                description: >-
                  Commit id of the default branch at the last successful probe. Absent if the
                  remote is empty.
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
              defaultBranch:
                description: Branch that the remote's HEAD pointed to at the last successful probe.
                nullable: true
                type: string
              importers:
                description: Repos that import this Repo.
                items:
                  description: A reference to an object in the same namespace.
                  properties:
                    name:
                      description: Name of the referenced object, which must be in the same namespace.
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
                      description: Name of the referenced object, which must be in the same namespace.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  required:
                  - name
                  type: object
                type: array
              observedGeneration:
                description: >-
                  The metadata.generation that this status describes. It is -1 until the operator
                  first reconciles the object.
                format: int64
                nullable: true
                type: integer
              observedRequestedAt:
                description: >-
                  Value of the annotation vitrine.dev/requested-at when the operator last probed
                  the remote.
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
