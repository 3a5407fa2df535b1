{{- define "playhead.name" -}}
{{ contains "playhead" .Release.Name | ternary .Release.Name (print .Release.Name "-playhead") | trunc 53 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the namespace, where two releases may have one name. */}}
{{- define "playhead.globalName" -}}
{{ include "playhead.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{/* Takes (list . COMPONENT). */}}
{{- define "playhead.labels" -}}
{{ dict "app.kubernetes.io/name" "playhead" "app.kubernetes.io/instance" (first .).Release.Name "app.kubernetes.io/component" (last .) | toJson }}
{{- end }}

{{- define "playhead.schedulerNames" -}}
{{ .Values.schedulerNames | default (list "playhead") | toJson }}
{{- end }}

{{- define "playhead.replicas" -}}
{{ .Values.replicas | default (empty .Values.kafka.log | ternary 1 2) }}
{{- end }}

{{- define "playhead.tokenSecret" -}}
{{ .Values.api.existingSecret | default (print (include "playhead.name" .) "-token") }}
{{- end }}

{{/* Takes (list . COMPONENT). */}}
{{- define "playhead.pod" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false # they would set PLAYHEAD_* variables
priorityClassName: {{ quote $values.priorityClassName }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
imagePullSecrets: [{{ range $values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- $context := dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
securityContext: {{ mergeOverwrite $context ($values.podSecurityContext | default dict) | toJson }}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{ include "playhead.labels" . }}
{{- end }}

{{- define "playhead.anyAddress" -}}
{{ .Values.ipv6 | ternary "[::]" "0.0.0.0" }}
{{- end }}

{{- define "playhead.container" -}}
{{- /* A values file gives a number as a float, which would print as 2.0270102e+07. */ -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
image: "{{ .Values.image.repository }}:{{ kindIs "float64" $tag | ternary (int64 $tag) $tag }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "playhead.serviceAccountUser" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "playhead.name" . }}
{{- end }}

{{- define "playhead.configNamespace" -}}
{{ .Values.configNamespace | default .Release.Namespace }}
{{- end }}

{{/* JSON: the namespaces that the brokers in kafka.log name, as in SERVICE, SERVICE.NAMESPACE or *.NAMESPACE.svc. */}}
{{- define "playhead.kafkaNamespaces" -}}
{{- $namespaces := list }}
{{- range .Values.kafka.log | trimPrefix "kafka://" | splitList "/" | first | splitList "," | compact }}
{{- $host := regexReplaceAll ":[0-9]+$" (lower .) "" }}
{{- if regexMatch "^[a-z0-9-]+$" $host }}
{{- $namespaces = append $namespaces $.Release.Namespace }}
{{- else if regexMatch "^[^.]+\\.[^.]+$|\\.svc(\\.|$)" $host }}
{{- $namespaces = append $namespaces (regexReplaceAll "\\.svc(\\..*)?$" $host "" | splitList "." | last) }}
{{- end }}
{{- end }}
{{- toJson $namespaces }}
{{- end }}

{{/* JSON: the namespaces that "*" leaves out, because Playhead cannot start without their pods. */}}
{{- define "playhead.excludedNamespaces" -}}
{{- $own := has .Release.Namespace .Values.routeNamespaces | ternary list (list .Release.Namespace) }}
{{- concat (list "kube-system") $own .Values.excludeNamespaces (include "playhead.kafkaNamespaces" . | fromJsonArray) | uniq | toJson }}
{{- end }}

{{/* CEL: whether Playhead will schedule a pod, or a template's pods. Takes (list . EXPRESSION). */}}
{{- define "playhead.schedules" -}}
{{- $top := first . }}{{ $pod := last . -}}
({{ $pod }}.?spec.?schedulerName.orValue('') in {{ include "playhead.schedulerNames" $top }}
{{- with $top.Values.routeNamespaces }} || (
{{- if has "*" . }}!(request.namespace in {{ include "playhead.excludedNamespaces" $top }}){{ else }}request.namespace in {{ toJson . }}{{ end }} && {{ $pod }}.?spec.?nodeName.orValue('') == '' && !(request.namespace == '{{ $top.Release.Namespace }}' && {{ $pod }}.?metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'playhead'))
{{- end }})
{{- end }}

{{/* CEL: the pod template of the workload that it is given. */}}
{{- define "playhead.template" -}}
(request.kind.kind == 'CronJob' ? dyn({{ . }}).spec.jobTemplate : dyn({{ . }})).spec.template
{{- end }}

{{- define "playhead.workloadRules" -}}
- apiGroups: ["", apps, batch]
  apiVersions: [v1]
  operations: [CREATE, UPDATE]
  resources: [deployments, replicasets, statefulsets, daemonsets, jobs, cronjobs, replicationcontrollers]
{{- end }}
