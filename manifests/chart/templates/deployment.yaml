{{- $name := include "kube-extender.fullname" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "kube-extender.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  # All new replicas start at once, and an old one leaves only when a new one is ready. Old
  # replicas, which cannot load a plan that names a new plugin, are then gone within seconds.
  strategy:
    rollingUpdate:
      maxSurge: 100%
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "kube-extender.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kube-extender.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: extender
        checksum/scheduler-config: {{ include "kube-extender.schedulerConfig" . | sha256sum | quote }}
        {{- /*
        Plugin files travel in the pod, not in a ConfigMap. An upgrade would rewrite a ConfigMap
        under the old replicas, and a broken file would then stop them at their next restart.
        */}}
        {{- range $module, $source := .Values.plugins }}
        plugins.kube-extender/{{ $module }}.py: {{ toJson $source }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "kube-extender.serviceAccountName" . }}
      priorityClassName: {{ .Values.priorityClassName | default $name | quote }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
      - name: extender
        image: {{ include "kube-extender.image" . | quote }}
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - serve
        - --listen=127.0.0.1:8888
        - --health-listen=:8081
        - --policy-configmap={{ .Release.Namespace }}/{{ $name }}-policy
        - --binder-lease={{ .Release.Namespace }}/{{ $name }}-binder
        - --scheduler-name={{ .Values.schedulerName }}
        - --peer-selector=app.kubernetes.io/name=kube-extender,app.kubernetes.io/instance={{ .Release.Name }}
        {{- if .Values.ruleObjects.enabled }}
        - --rule-objects
        {{- end }}
        - --placeholder-namespace={{ include "kube-extender.placeholderNamespace" . }}
        - --placeholder-form={{ .Values.scaleUp.form }}
        {{- if not .Values.scaleUp.scaleDownProtection }}
        - --no-scale-down-protection
        {{- end }}
        {{- range $module, $_ := .Values.plugins }}
        - --plugin=/etc/extender/plugins/{{ $module }}.py
        {{- end }}
        {{- with .Values.extender.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        env:
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        {{- with .Values.extender.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - name: health
          containerPort: 8081
        readinessProbe:
          httpGet: {path: /readyz, port: 8081}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /livez, port: 8081}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          {{- toYaml .Values.extender.resources | nindent 10 }}
        securityContext:
          {{- toYaml .Values.extender.securityContext | nindent 10 }}
        {{- if .Values.plugins }}
        volumeMounts:
        - name: plugins
          mountPath: /etc/extender/plugins
          readOnly: true
        {{- end }}
      - name: kube-scheduler
        image: "{{ .Values.scheduler.image.repository }}:{{ include "kube-extender.schedulerTag" . }}"
        imagePullPolicy: {{ .Values.scheduler.image.pullPolicy }}
        command: [kube-scheduler]
        args:
        - --config=/etc/kube-scheduler/config.yaml
        # Tokens still authenticate a scrape. Client certificates would need a role in kube-system.
        - --authentication-skip-lookup=true
        {{- with .Values.scheduler.extraArgs }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - name: scheduler
          containerPort: 10259
        readinessProbe:
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          periodSeconds: 2
          timeoutSeconds: 5
        livenessProbe:
          {{- if gt (int .Values.replicas) 1 }}
          # This asks the extender. It fails when this kube-scheduler leads while the gate stays
          # closed and a peer is ready. The restart hands the leadership to that peer.
          httpGet: {path: /readyz/leadership, port: 8081}
          {{- else }}
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          {{- end }}
          initialDelaySeconds: 20
          periodSeconds: 5
          timeoutSeconds: 5
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          {{- toYaml .Values.scheduler.resources | nindent 10 }}
        securityContext:
          {{- toYaml .Values.scheduler.securityContext | nindent 10 }}
        volumeMounts:
        - name: scheduler-config
          mountPath: /etc/kube-scheduler
          readOnly: true
      volumes:
      - name: scheduler-config
        configMap:
          name: {{ $name }}-scheduler
      {{- if .Values.plugins }}
      - name: plugins
        downwardAPI:
          items:
          {{- range $module, $_ := .Values.plugins }}
          - path: {{ $module }}.py
            fieldRef:
              fieldPath: metadata.annotations['plugins.kube-extender/{{ $module }}.py']
          {{- end }}
      {{- end }}
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        matchLabelKeys: [pod-template-hash]
        labelSelector:
          matchLabels:
            {{- include "kube-extender.selectorLabels" . | nindent 12 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
