# Routes the pods of labelled namespaces to the extender's scheduler, as the chart's
# namespaceRouting does, on clusters that do not serve MutatingAdmissionPolicy.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: route-to-kube-extender
  annotations:
    # Change pods, and leave their Deployments alone, so that removing the label undoes it.
    pod-policies.kyverno.io/autogen-controllers: none
spec:
  background: false
  failurePolicy: Ignore
  rules:
  - name: set-scheduler-name
    match:
      any:
      - resources:
          kinds: [Pod]
          operations: [CREATE]
          namespaceSelector:
            matchLabels: {kube-extender/scheduler: extender-scheduler}
    exclude:
      any:
      - resources:
          namespaces: [kube-system, kube-extender, kyverno]
    preconditions:
      all:
      - key: "{{ request.object.spec.schedulerName || 'default-scheduler' }}"
        operator: Equals
        value: default-scheduler
    mutate:
      patchStrategicMerge:
        spec: {schedulerName: extender-scheduler}
