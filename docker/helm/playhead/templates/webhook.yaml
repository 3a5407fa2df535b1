{{- if and .Values.admission.enabled (not .Values.shadow) }}
{{- $admission := .Values.admission }}
{{- $name := print (include "playhead.name" .) "-admission" }}
{{- $namespace := quote .Release.Namespace }}
{{- $labels := include "playhead.labels" (list . "admission") }}
{{- $global := include "playhead.globalName" . }}
{{- $client := dict }}
{{- if $admission.caBundle }}
{{- $client = dict "caBundle" (b64enc $admission.caBundle) }}
{{- else if $admission.url }}
{{- $host := (urlParse $admission.url).hostname }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $tls := $kept.data }}
{{- if ne (dig "metadata" "annotations" "playhead/host" "" $kept) $host }}
{{- $ca := genCA $name 3650 }}
{{- $isAddress := regexMatch "^[0-9.]+$|:" $host }}
{{- $cert := genSignedCert $name (ternary (list $host) list $isAddress) (ternary list (list $host) $isAddress) 3650 $ca }}
{{- $tls = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
{{- $client = dict "caBundle" (get $tls "ca.crt") }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {name: {{ $name }}, namespace: {{ $namespace }}, annotations: {playhead/host: {{ quote $host }}}}
data: {{ toJson $tls }}
{{- end }}
{{- /* Without admission.url, the webhook sets caBundle itself. */}}
{{- $service := dict "name" $name "namespace" .Release.Namespace }}
{{- $clients := dict }}
{{- range $path := list "/mutate" "/validate" }}
{{- $target := empty $admission.url | ternary (dict "service" (merge (dict "path" $path) $service)) (dict "url" (print $admission.url $path)) }}
{{- $_ := set $clients $path (merge $target $client | toJson) }}
{{- end }}
---
# The conditions choose what Playhead will schedule. Nothing else is sent, so nothing else can be held up.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: {{ $global }}}
webhooks:
  {{- range $kind := list "pods" "workloads" }}
  - name: {{ $kind }}.admission.playhead
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ $admission.failurePolicy }}
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    clientConfig: {{ get $clients "/mutate" }}
    {{- if eq $kind "pods" }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    matchConditions:
      - name: scheduled-by-playhead
        expression: {{ include "playhead.schedules" (list $ "object") | quote }}
      - name: not-a-pause-pod
        expression: request.userInfo.username != '{{ include "playhead.serviceAccountUser" $ }}'
    {{- else }}
    rules: {{- include "playhead.workloadRules" $ | nindent 6 }}
    matchConditions:
      - name: scheduled-by-playhead
        expression: {{ include "playhead.schedules" (list $ (include "playhead.template" "object")) | quote }}
      - name: template-changed # scaling and deletion do not depend on the webhook
        expression: {{ print "request.operation == 'CREATE' || " (include "playhead.template" "object") " != " (include "playhead.template" "oldObject") | quote }}
    {{- end }}
  {{- end }}
{{- if not .Values.queues }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ $global }}}
webhooks:
  - name: queues.admission.playhead
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore # the scheduler refuses an invalid configuration too
    timeoutSeconds: 20
    clientConfig: {{ get $clients "/validate" }}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ include "playhead.configNamespace" . | quote }}}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [configmaps]}]
    matchConditions:
      - name: queue-configuration
        expression: object.metadata.name in ['yunikorn-defaults', 'yunikorn-configs']
{{- end }}
{{- if not $admission.url }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}, namespace: {{ $namespace }}, labels: {{ $labels }}}
spec:
  replicas: {{ $admission.replicas }}
  selector:
    matchLabels: {{ $labels }}
  template:
    metadata:
      labels: {{ $labels }}
      annotations: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: tmp}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "playhead.pod" (list . "admission") | nindent 6 }}
      containers:
        - name: admission
          {{- include "playhead.container" . | nindent 10 }}
          args:
            - admit
            - --listen={{ include "playhead.anyAddress" . }}:{{ $admission.port }}
            - --service={{ .Release.Namespace }}/{{ $name }}
            - --webhook-configuration={{ $global }}
            {{- range .Values.schedulerNames }}
            - --scheduler-name={{ . }}
            {{- end }}
            {{- range $admission.externalUsers }}
            - {{ print "--external-user=" . | quote }}
            {{- end }}
            {{- range $admission.externalGroups }}
            - {{ print "--external-group=" . | quote }}
            {{- end }}
          ports: [{name: https, containerPort: {{ $admission.port }}}]
          startupProbe: # it listens once it has read its Secret
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle: {preStop: {sleep: {seconds: 5}}} # until the Service has dropped it
          resources: {{ toJson $admission.resources }}
          volumeMounts: [{name: tmp, mountPath: /tmp}]
      volumes: [{name: tmp, emptyDir: {medium: Memory, sizeLimit: 1Mi}}] # briefly holds the private key
---
# The webhook fills it in. A certificate generated here would differ at each render.
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}-tls, namespace: {{ $namespace }}}
---
apiVersion: v1
kind: Service
metadata: {name: {{ $name }}, namespace: {{ $namespace }}, labels: {{ $labels }}}
spec:
  selector: {{ $labels }}
  ports: [{name: https, port: 443, targetPort: https}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ $name }}, namespace: {{ $namespace }}}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $labels }}
{{- end }}
{{- end }}
