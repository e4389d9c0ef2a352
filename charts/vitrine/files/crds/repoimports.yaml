# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
        description: >-
          A RepoImport gives every Run of one Repo a read-only snapshot of the default
          branch of another Repo.
        properties:
          spec:
            description: The importing Repo and the imported Repo. Immutable, except for history.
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
                    description: Name of the referenced object, which must be in the same namespace.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              targetRef:
                description: The imported Repo, whose default branch is copied into the snapshot.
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
            - repoRef
            - targetRef
            type: object
            x-kubernetes-validations:
            - message: a Repo cannot import itself
              rule: self.repoRef.name != self.targetRef.name
            - message: >-
                a RepoImport's spec is immutable, except for history; delete the RepoImport and
                create a new one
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
