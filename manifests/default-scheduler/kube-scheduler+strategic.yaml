# A patch that adds the extender to kubeadm's static pod for kube-scheduler. No scheduler places a
# static pod, so the extender never waits for itself. `kubeadm --patches` needs this file name.
metadata:
  annotations:
    kubectl.kubernetes.io/default-container: kube-scheduler
spec:
  # The pod shares its loopback with every process and hostNetwork pod on the node. So its two
  # containers know each other by a certificate, whose key exists only in the pod's memory.
  initContainers:
  - name: certificate
    # No image is published: build the Dockerfile, push it, and name it here and below.
    image: kube-extender:0.1.0
    command: [openssl, req, -x509, -nodes, -days, "36500", -subj, /CN=kube-extender]
    args: [
      -newkey, ec, -pkeyopt, "ec_paramgen_curve:P-256", -addext, "subjectAltName=IP:127.0.0.1",
      -keyout, /run/kube-extender/tls.key, -out, /run/kube-extender/tls.crt]
    securityContext:
      runAsUser: 0
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]
    volumeMounts:
    - name: tls
      mountPath: /run/kube-extender
  containers:
  - name: kube-scheduler
    args:
    - --config=/etc/kubernetes/kube-extender/scheduler-config.yaml
    # This asks the extender. It fails when this kube-scheduler leads while the gate stays closed
    # and a peer is ready. The restart hands the leadership to that peer.
    livenessProbe:
      httpGet: {host: 127.0.0.1, path: /readyz/leadership, port: 8889, scheme: HTTP}
      initialDelaySeconds: 20
      periodSeconds: 5
      timeoutSeconds: 5
      failureThreshold: 3
    volumeMounts:
    - name: kube-extender
      mountPath: /etc/kubernetes/kube-extender
      readOnly: true
    - name: tls
      mountPath: /run/kube-extender
      readOnly: true
  - name: extender
    image: kube-extender:0.1.0
    args:
    - serve
    - --kubeconfig=/etc/kubernetes/scheduler.conf
    - --listen=127.0.0.1:8888
    - --health-listen=127.0.0.1:8889
    - --policy-configmap=kube-system/kube-extender-policy
    - --binder-lease=kube-system/kube-extender-binder
    - --scheduler-name=default-scheduler
    - --peer-selector=component=kube-scheduler
    env:
    - name: POD_NAME
      valueFrom:
        fieldRef: {fieldPath: metadata.name}
    - {name: POD_NAMESPACE, value: kube-system}
    - {name: EXTENDER_TLS_CERT, value: /run/kube-extender/tls.crt}
    - {name: EXTENDER_TLS_KEY, value: /run/kube-extender/tls.key}
    - {name: EXTENDER_CLIENT_CA, value: /run/kube-extender/tls.crt}
    # For `extender status` and `extender explain` under `kubectl exec`.
    - {name: EXTENDER_CLIENT_CERTIFICATE, value: /run/kube-extender/tls.crt}
    - {name: EXTENDER_CLIENT_KEY, value: /run/kube-extender/tls.key}
    - {name: EXTENDER_CERTIFICATE_AUTHORITY, value: /run/kube-extender/tls.crt}
    readinessProbe:
      httpGet: {host: 127.0.0.1, path: /readyz, port: 8889}
      periodSeconds: 2
      timeoutSeconds: 5
    livenessProbe:
      httpGet: {host: 127.0.0.1, path: /livez, port: 8889}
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
    - name: tls
      mountPath: /run/kube-extender
      readOnly: true
    # The API client unpacks the kubeconfig's certificates into temporary files.
    - name: tmp
      mountPath: /tmp
  volumes:
  - name: kube-extender
    hostPath: {path: /etc/kubernetes/kube-extender, type: Directory}
  - name: tls
    emptyDir: {medium: Memory, sizeLimit: 1Mi}
  - name: tmp
    emptyDir: {medium: Memory, sizeLimit: 1Mi}
