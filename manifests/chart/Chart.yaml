apiVersion: v2
name: kube-extender
description: A second kube-scheduler, with kube-extender beside it to enforce a placement policy
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
