# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
        description: >-
          A GitHost lets Repos in other namespaces use a git credential without access to
          its Secret. It takes effect only in the operator's namespace.
        properties:
          spec:
            description: >-
              The git host's URL, its credential, and the rules for which namespaces may use
              the credential.
            properties:
              access:
                description: >-
                  Access rules. A namespace has the union of the permissions of all rules that
                  match it, and no other access.
                items:
                  properties:
                    namespaces:
                      description: Patterns of the namespaces that this rule applies to. `*` matches any text.
                      items:
                        maxLength: 63
                        minLength: 1
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                    push:
                      description: >-
                        Upper limit on what the namespaces may push. A push must satisfy both this
                        limit and the Repo's spec.push.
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
                description: >-
                  Settings of the host's API for issues and pull requests. They apply to the
                  Repos that use this GitHost.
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
              secretRef:
                description: >-
                  Secret in the GitHost's namespace that holds the git credential. It has the
                  same keys as a Repo's Secret.
                properties:
                  name:
                    description: Name of the referenced object, which must be in the same namespace.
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
            - message: >-
                the URL must not hold a password or token; store the credential in a Secret and
                set secretRef
              rule: "!self.url.matches('^([a-z]+://[^/]*|[^/@]*):[^/@]*@')"
            - message: >-
                the URL must be https://host, http://host, ssh://user@host or user@host:, with
                or without a path
              rule: >-
                self.url.matches('^((https?|ssh)://[^-/][^/]*(/.*)?|[^-/:][^/:]*:(([^-:/]|/[^/]).*|/)?)$') && !self.url.matches('[[:space:][:cntrl:]?#]|^(?i:https?|ssh):/?([^/]|$)')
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
              observedGeneration:
                description: >-
                  The metadata.generation that this status describes. It is -1 until the operator
                  first reconciles the object.
                format: int64
                nullable: true
                type: integer
              readyRepos:
                default: 0
                description: Number of Repos that use this GitHost and are Ready.
                format: int32
                type: integer
              refused:
                description: >-
                  Up to 50 Repos that are not Ready because no access rule allows them, each as
                  namespace/name.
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
