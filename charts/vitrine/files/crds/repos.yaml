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
        description: A git repository that Runs work on or import.
        properties:
          spec:
            description: A git repository that Runs work on or import.
            properties:
              forge:
                description: Lets its Runs read issues, and open and follow pull requests.
                nullable: true
                properties:
                  apiURL:
                    description: Worked out from the Repo's URL if absent.
                    maxLength: 2048
                    nullable: true
                    pattern: ^https?://[^/@?#\s]+(/[^@?#\s]*)?$
                    type: string
                  authors:
                    description: "Whose text a Run is shown: that of Members, who have write access, or of Anyone. Members by default."
                    enum:
                    - Members
                    - Anyone
                    type: string
                  draft:
                    description: Whether a Run's pull requests are opened as drafts. True by default.
                    nullable: true
                    type: boolean
                  kind:
                    enum:
                    - GitHub
                    - GitLab
                    - Gitea
                    type: string
                  secretRef:
                    description: >-
                      A Secret with a token for the API, if the Repo's own credential does not open
                      it.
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
                - kind
                type: object
              insecureHTTP:
                description: Allows the credential to be sent over plain HTTP.
                type: boolean
              lfs:
                description: >-
                  Snapshots and work/ start with the content of Git LFS files, and not with their
                  pointers.
                type: boolean
              push:
                description: What this Repo's own Runs may push. Absent, nothing.
                nullable: true
                properties:
                  branches:
                    description: >-
                      Branches that may be created or fast-forwarded. `*` matches any text, slashes
                      included.
                    items:
                      maxLength: 255
                      minLength: 1
                      type: string
                    maxItems: 64
                    type: array
                  force:
                    description: Allows those branches to be rewritten too.
                    type: boolean
                  protectedPaths:
                    description: |-
                      Paths from the repository's root that no pushed commit may change. `*` stays within one name, and `**` crosses
                      directories. If absent, the usual CI definitions and CODEOWNERS; if empty, none.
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
                description: >-
                  A Secret with the credential, host keys or certificates. Only the operator
                  reads it.
                nullable: true
                properties:
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              serviceAccounts:
                description: >-
                  The service accounts whose pods may have this Repo's imports without being a
                  Run.
                items:
                  maxLength: 253
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                  type: string
                maxItems: 256
                type: array
              snapshot:
                description: All that importers get of this Repo. Absent, everything.
                nullable: true
                properties:
                  paths:
                    description: >-
                      Directories and files, from the repository's root and with no wildcards.
                      Importers get nothing else.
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
                description: "The remote: https, http, ssh or scp style."
                maxLength: 2048
                minLength: 1
                type: string
            required:
            - url
            type: object
            x-kubernetes-validations:
            - message: >-
                the URL must not hold a password or token; put it in a Secret and name that in
                secretRef
              rule: "!self.url.matches('^([a-z]+://[^/]*|[^/@]*):[^/@]*@')"
            - message: >-
                the URL must be https://, http://, ssh:// or user@host:path, with no spaces,
                query or fragment; a local path works on the host runner only
              rule: >-
                self.url.matches('^((https?|ssh)://[^-/][^/]*(/.*)?|[^-/:][^/:]*:([^-:/]|/[^/]).*)$') && !self.url.matches('[[:space:][:cntrl:]?#]|^(?i:https?|ssh):/?[^/]')
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              commit:
                nullable: true
                pattern: ^[0-9a-f]{40}$
                type: string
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
              defaultBranch:
                description: The branch that the remote's HEAD named when it was last asked.
                nullable: true
                type: string
              importers:
                description: The Repos that may read this one.
                items:
                  description: An object of the same namespace.
                  properties:
                    name:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  required:
                  - name
                  type: object
                type: array
              imports:
                description: The Repos that this one may read.
                items:
                  description: An object of the same namespace.
                  properties:
                    name:
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                  required:
                  - name
                  type: object
                type: array
              observedGeneration:
                format: int64
                nullable: true
                type: integer
              observedRequestedAt:
                description: >-
                  The value of the annotation vitrine.dev/requested-at when the remote was last
                  asked.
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
