apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schedulingrules.kube-extender.dev
  labels:
    app.kubernetes.io/name: kube-extender
spec:
  group: kube-extender.dev
  scope: Cluster
  names:
    kind: SchedulingRule
    listKind: SchedulingRuleList
    plural: schedulingrules
    singular: schedulingrule
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - {name: Plugin, type: string, jsonPath: .spec.plugin}
    - {name: Mode, type: string, jsonPath: .spec.mode}
    - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
    - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
    - name: Message
      type: string
      jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      priority: 1
    - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: One placement rule, for a kube-extender that runs with --rule-objects.
        type: object
        required: [spec]
        properties:
          apiVersion: {type: string}
          kind: {type: string}
          metadata:
            type: object
            properties:
              name: {type: string, maxLength: 63}
          spec:
            description: A rule as in the policy file, without its name.
            type: object
            required: [plugin]
            # Unknown fields are kept, so that the extender can reject them. If the API server
            # dropped them, a misspelt `mode: audit` would be enforced, and a misspelt selector
            # would match every pod.
            x-kubernetes-preserve-unknown-fields: true
            properties:
              plugin:
                description: The name of a built-in or loaded plugin, such as GroupCap.
                type: string
              mode:
                description: >-
                  Whether a node that breaks the rule is refused (enforce), scored lower (prefer)
                  or only reported (audit).
                type: string
                enum: [enforce, prefer, audit]
                default: enforce
              weight:
                description: The rule's share in a node's score. Without it, an enforced cap, throttle or fit does not score.
                type: integer
                minimum: 0
                maximum: 100
              match:
                description: The pods and nodes that the rule governs. The default is all.
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  podSelector: &selector
                    description: A label selector.
                    type: object
                    nullable: true  # or one with nothing under it would be dropped, unnoticed
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties: {type: string}
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required: [key, operator]
                          x-kubernetes-preserve-unknown-fields: true
                          properties:
                            key: {type: string}
                            operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                            values: {type: array, items: {type: string}}
                  namespaceSelector: *selector
                  nodeSelector: *selector
              maxWait:
                description: A duration, such as 5m, after which a refused pod is let through.
                type: string
              preempt:
                description: Lets a pod that only such rules refuse evict pods of lower priority.
                type: boolean
              scaleUp:
                description: Has the autoscaler add a node for a pod that the rule refuses everywhere.
                type: boolean
              move:
                description: Moves other pods out of the way of a waiting pod that the rule governs.
                type: boolean
              repair:
                description: Moves running pods that break the rule to where they keep it.
                type: boolean
              shortlist:
                description: Gives kube-scheduler only this many nodes, those that the rule scores best.
                type: integer
                minimum: 1
              args:
                description: The plugin's arguments, which the extender checks.
                type: object
                x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            # So that a new object counts as in progress, and not as healthy, until it is seen.
            default: {observedGeneration: -1}
            properties:
              observedGeneration: {type: integer, format: int64}
              conditions:
                description: Ready says whether this generation is in force, and if not, why.
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [type]
                items:
                  type: object
                  required: [type, status, reason, message, lastTransitionTime]
                  properties:
                    type: {type: string}
                    status: {type: string, enum: ["True", "False", Unknown]}
                    reason: {type: string}
                    message: {type: string}
                    observedGeneration: {type: integer, format: int64}
                    lastTransitionTime: {type: string, format: date-time}
