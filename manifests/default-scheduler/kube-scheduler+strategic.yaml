# A patch that adds the extender to kubeadm's static pod for kube-scheduler. No scheduler places a
# static pod, so the extender never waits for itself. `kubeadm --patches` needs this file name.
metadata:
  annotations:
    kubectl.kubernetes.io/default-container: kube-scheduler
spec:
  containers:
  - name: kube-scheduler
    args:
    - --config=/etc/kubernetes/kube-extender/scheduler-config.yaml
    # This asks the extender. It fails when this kube-scheduler leads while the gate stays closed,
    # and the restart hands the leadership to a peer. With one control-plane node, remove it.
    livenessProbe:
      httpGet: {host: 127.0.0.1, path: /readyz/leadership, port: 8888, scheme: HTTP}
      initialDelaySeconds: 20
      periodSeconds: 5
      timeoutSeconds: 5
      failureThreshold: 3
    volumeMounts:
    - name: kube-extender
      mountPath: /etc/kubernetes/kube-extender
      readOnly: true
  - name: extender
    # No image is published: build the Dockerfile, push it, and name it here.
    image: kube-extender:0.1.0
    args:
    - serve
    - --kubeconfig=/etc/kubernetes/scheduler.conf
    - --listen=127.0.0.1:8888
    - --policy-configmap=kube-system/kube-extender-policy
    - --binder-lease=kube-system/kube-extender-binder
    readinessProbe:
      httpGet: {host: 127.0.0.1, path: /readyz, port: 8888}
      periodSeconds: 2
      timeoutSeconds: 5
    livenessProbe:
      httpGet: {host: 127.0.0.1, path: /livez, port: 8888}
      periodSeconds: 10
      timeoutSeconds: 5
      failureThreshold: 6
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 1Gi}
    securityContext:
      # Only root may read scheduler.conf, and a static pod cannot have a service account.
      runAsUser: 0
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]
    volumeMounts:
    - name: kubeconfig
      mountPath: /etc/kubernetes/scheduler.conf
      readOnly: true
    - name: kube-extender
      mountPath: /etc/kubernetes/kube-extender
      readOnly: true
    # The API client unpacks the kubeconfig's certificates into temporary files.
    - name: tmp
      mountPath: /tmp
  volumes:
  - name: kube-extender
    hostPath: {path: /etc/kubernetes/kube-extender, type: Directory}
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 1Mi}
