# One ModelCache for each node, named after it. Whatever downloads the models keeps it current.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelcaches.example.com
spec:
  group: example.com
  scope: Cluster
  names: {kind: ModelCache, plural: modelcaches}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            properties:
              models:
                type: array
                items: {type: string}
