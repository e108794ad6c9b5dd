apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
# For the chart's namespaceRouting. MutatingAdmissionPolicy is beta, and off, in Kubernetes 1.34.
featureGates:
  MutatingAdmissionPolicy: true
runtimeConfig:
  admissionregistration.k8s.io/v1beta1: "true"
nodes:
- role: control-plane
- role: worker
- role: worker
