{{- $name := include "playhead.name" . }}
{{- $labels := include "playhead.labels" (list . "scheduler") }}
{{- $kafka := .Values.kafka }}
{{- /* A shadow's log would refuse a scheduler. */}}
{{- $log := $kafka.log | default (ternary "/data/shadow.db" "/data/playhead.db" .Values.shadow) | quote }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, labels: {{ $labels }}}
spec:
  replicas: {{ include "playhead.replicas" . }}
  {{- if $kafka.log }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations: {{ merge dict .Values.podAnnotations (dict "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "tmp,cache") | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "playhead.pod" (list . "scheduler") | nindent 6 }}
      {{- if and .Values.sqlite.prune.enabled (not $kafka.log) }}
      initContainers:
        # A sidecar, because a CronJob's pod on another node could not mount the volume.
        - name: prune
          restartPolicy: Always
          {{- include "playhead.container" . | nindent 10 }}
          args: [prune, "--max-size={{ .Values.sqlite.prune.maxSize }}", --every=1m]
          env: [{name: PLAYHEAD_LOG, value: {{ $log }}}]
          resources: {{ toJson .Values.sqlite.prune.resources }}
          volumeMounts: [{name: tmp, mountPath: /tmp}, {name: log, mountPath: /data}]
      {{- end }}
      containers:
        - name: playhead
          {{- include "playhead.container" . | nindent 10 }}
          args:
            - run
            - --in-cluster
            - --listen={{ include "playhead.anyAddress" . }}:9080
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.queues }}
            - --queues=/etc/playhead/queues/queues.yaml
            {{- else }}
            - --config-namespace={{ include "playhead.configNamespace" . }}
            {{- end }}
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- if not .Values.api.auth }}
            - --no-auth
            {{- end }}
            {{- if .Values.api.publicQueueMetrics }}
            - --public-queue-metrics
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: XDG_CACHE_HOME, value: /cache}
            # A variable, so that `kubectl exec` finds the log too.
            - name: PLAYHEAD_LOG
              value: {{ $log }}
            {{- if .Values.api.auth }}
            - name: PLAYHEAD_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "playhead.tokenSecret" . | quote }}, key: token}}
            {{- end }}
            {{- with $kafka.credentialsSecret }}
            - name: PLAYHEAD_KAFKA_USERNAME
              {{- if $kafka.username }}
              value: {{ quote $kafka.username }}
              {{- else }}
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ $kafka.usernameKey | default "username" | quote }}}}
              {{- end }}
            - name: PLAYHEAD_KAFKA_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: {{ $kafka.passwordKey | default "password" | quote }}}}
            {{- end }}
            {{- with $kafka.saslMechanism }}
            - {name: PLAYHEAD_KAFKA_SASL_MECHANISM, value: {{ . }}}
            {{- end }}
            {{- with $kafka.securityProtocol }}
            - {name: PLAYHEAD_KAFKA_SECURITY_PROTOCOL, value: {{ . }}}
            {{- end }}
            {{- if $kafka.caSecret }}
            - {name: PLAYHEAD_KAFKA_CA_FILE, value: /etc/playhead/kafka-ca/ca.crt}
            {{- end }}
            {{- if $kafka.clientCertSecret }}
            - {name: PLAYHEAD_KAFKA_CERT_FILE, value: /etc/playhead/kafka-client/tls.crt}
            - {name: PLAYHEAD_KAFKA_KEY_FILE, value: /etc/playhead/kafka-client/tls.key}
            {{- end }}
          ports: [{name: http, containerPort: 9080}]
          # /healthz answers while Playhead catches up, and only ten minutes of silence restart it.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 25
            failureThreshold: 20
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 20
            failureThreshold: 3
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: cache, mountPath: /cache}
            {{- if not $kafka.log }}
            - {name: log, mountPath: /data}
            {{- end }}
            {{- if .Values.queues }}
            - {name: queues, mountPath: /etc/playhead/queues, readOnly: true}
            {{- end }}
            {{- if $kafka.caSecret }}
            - {name: kafka-ca, mountPath: /etc/playhead/kafka-ca, readOnly: true}
            {{- end }}
            {{- if $kafka.clientCertSecret }}
            - {name: kafka-client, mountPath: /etc/playhead/kafka-client, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        {{- if not $kafka.log }}
        - name: log
          persistentVolumeClaim: {claimName: {{ .Values.sqlite.existingClaim | default $name | quote }}}
        {{- end }}
        {{- if .Values.queues }}
        - {name: queues, configMap: {name: {{ $name }}-queues}}
        {{- end }}
        {{- with $kafka.caSecret }}
        - {name: kafka-ca, secret: {secretName: {{ quote . }}, items: [{key: {{ $kafka.caKey | default "ca.crt" | quote }}, path: ca.crt}]}}
        {{- end }}
        {{- with $kafka.clientCertSecret }}
        - name: kafka-client
          secret:
            secretName: {{ quote . }}
            items:
              - {key: {{ $kafka.clientCertKey | default "tls.crt" | quote }}, path: tls.crt}
              - {key: {{ $kafka.clientPrivateKeyKey | default "tls.key" | quote }}, path: tls.key}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}, labels: {{ $labels }}}
spec:
  selector: {{ $labels }}
  ports: [{name: http, port: 9080, targetPort: http}]
{{- if gt (include "playhead.replicas" . | int) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $labels }}
{{- end }}
{{- if not (or $kafka.log .Values.sqlite.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ quote .Release.Namespace }}
  annotations: {helm.sh/resource-policy: keep} # the log outlives the release
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ quote .Values.sqlite.size }}}}
{{- end }}
{{- with .Values.queues }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}-queues, namespace: {{ quote $.Release.Namespace }}}
data:
  queues.yaml: {{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}
{{- if and .Values.api.auth (not .Values.api.existingSecret) }}
{{- $secret := include "playhead.tokenSecret" . }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $secret }}, namespace: {{ quote .Release.Namespace }}}
data:
  token: {{ lookup "v1" "Secret" .Release.Namespace $secret | dig "data" "token" (randAlphaNum 43 | b64enc) | quote }}
{{- end }}
