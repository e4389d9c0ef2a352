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
        description: "A read-only import: every Run of one Repo may read the default branch of another."
        properties:
          spec:
            description: Lets every Run of one Repo read the default branch of another.
            properties:
              history:
                description: >-
                  Also lets the git of later Runs fetch the target, as submodules and git
                  dependencies need. Never to push to it.
                type: boolean
              repoRef:
                description: "The consumer: the Repo whose Runs read."
                properties:
                  name:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - name
                type: object
              targetRef:
                description: "The target: the Repo that is read."
                properties:
                  name:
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
            - message: a RepoImport is immutable, but for history; delete it and create another
              rule: self.repoRef == oldSelf.repoRef && self.targetRef == oldSelf.targetRef
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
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
              observedGeneration:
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
