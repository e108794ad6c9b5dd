"""A Kubernetes scheduler extender."""
