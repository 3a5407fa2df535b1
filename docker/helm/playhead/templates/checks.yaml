{{- with .Values }}
{{- if and (not .kafka.log) (gt (int .replicas) 1) }}
{{- fail "a SQLite log has one replica; set kafka.log to run more" }}
{{- end }}
{{- range $key, $value := .kafka }}
{{- if and $value (not $.Values.kafka.log) }}
{{- fail (print "kafka." $key " needs kafka.log") }}
{{- end }}
{{- end }}
{{- if and .kafka.log (or .sqlite.existingClaim .sqlite.storageClass) }}
{{- fail "set kafka.log or a volume under sqlite, not both" }}
{{- end }}
{{- range $key, $secret := dict "saslMechanism" "credentialsSecret" "username" "credentialsSecret" "usernameKey" "credentialsSecret" "passwordKey" "credentialsSecret" "caKey" "caSecret" "clientCertKey" "clientCertSecret" "clientPrivateKeyKey" "clientCertSecret" }}
{{- if and (get $.Values.kafka $key) (not (get $.Values.kafka $secret)) }}
{{- fail (print "kafka." $key " needs kafka." $secret) }}
{{- end }}
{{- end }}
{{- if and .kafka.username .kafka.usernameKey }}
{{- fail "set kafka.username or kafka.usernameKey, not both" }}
{{- end }}
{{- if and .queues .configNamespace }}
{{- fail "set queues or configNamespace, not both" }}
{{- end }}
{{- if and .api.existingSecret (not .api.auth) }}
{{- fail "api.existingSecret needs api.auth" }}
{{- end }}
{{- if and .routeNamespaces (or .shadow (not .admission.enabled)) }}
{{- fail "routeNamespaces needs the webhook: admission.enabled, and no shadow" }}
{{- end }}
{{- if has "kube-system" .routeNamespaces }}
{{- fail "routeNamespaces may not hold kube-system: the cluster must start without Playhead" }}
{{- end }}
{{- if and (has "*" .routeNamespaces) (not .excludeNamespaces) }}
{{- fail "routeNamespaces \"*\" needs excludeNamespaces: list the namespaces of what Playhead depends on (storage, network, DNS, Kafka), or only kube-system if all are there" }}
{{- end }}
{{- range .routeNamespaces }}
{{- if has . $.Values.excludeNamespaces }}
{{- fail (print "namespace " . " is in both routeNamespaces and excludeNamespaces") }}
{{- end }}
{{- if has . (include "playhead.kafkaNamespaces" $ | fromJsonArray) }}
{{- fail (print "routeNamespaces may not hold " . ": the brokers of kafka.log run there, and must start without Playhead") }}
{{- end }}
{{- end }}
{{- if and .admission.caBundle (not .admission.url) }}
{{- fail "admission.caBundle needs admission.url" }}
{{- end }}
{{- if and (has "default-scheduler" .schedulerNames) (not .shadow) }}
{{- fail "schedulerNames may not hold default-scheduler, which starts Playhead itself; use routeNamespaces" }}
{{- end }}
{{- end }}
