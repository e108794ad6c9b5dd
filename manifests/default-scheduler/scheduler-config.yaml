# Goes to /etc/kubernetes/kube-extender/ on every control-plane node.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  # kube-scheduler ignores its --kubeconfig flag once it has --config.
  kubeconfig: /etc/kubernetes/scheduler.conf
podInitialBackoffSeconds: 5
podMaxBackoffSeconds: 25 # 10 before Kubernetes 1.33
profiles:
- schedulerName: default-scheduler
extenders:
- urlPrefix: https://127.0.0.1:8888
  enableHTTPS: true
  tlsConfig:
    certFile: /run/kube-extender/tls.crt
    keyFile: /run/kube-extender/tls.key
    caFile: /run/kube-extender/tls.crt
  filterVerb: filter
  prioritizeVerb: prioritize
  bindVerb: bind
  preemptVerb: preempt
  weight: 5
  nodeCacheCapable: true
  ignorable: false
  httpTimeout: 50s
