apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- kube-extender.yaml
images:
# No image is published: build the Dockerfile, push it, and name it here or in an overlay.
- name: kube-extender
  newTag: 0.1.0
# Keep this at your cluster's version.
- name: registry.k8s.io/kube-scheduler
  newTag: v1.34.3
