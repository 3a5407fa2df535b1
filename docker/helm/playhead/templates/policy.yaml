{{- /* The API server applies these itself, so they hold while the webhook is down. */}}
{{- if and .Values.admission.enabled (not .Values.shadow) }}
{{- $key := "yunikorn.apache.org/user.info" }}
{{- $stamp := printf "?metadata.?annotations[?'%s'].orValue('')" $key }}
{{- range $kind := list "pods" "bindings" "workloads" }}
{{- $name := print $kind "." (include "playhead.globalName" $) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $name }}}
spec: {policyName: {{ $name }}, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $name }}}
spec:
  failurePolicy: Fail
  {{- if eq $kind "bindings" }}
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [bindings, pods/binding]}]
  validations: # a binding's annotations are copied to its pod
    - expression: "!object.?metadata.?annotations[?'{{ $key }}'].hasValue()"
      message: a binding may not carry {{ $key }}
      reason: Forbidden
  {{- else }}
  variables:
    - name: caller # as kube/admission.py writes it
      expression: >-
        '{"user":"' + request.userInfo.username.replace('\\', '\\\\').replace('"', '\\"') + '","groups":['
        + request.userInfo.?groups.orValue([]).map(g, '"' + g.replace('\\', '\\\\').replace('"', '\\"') + '"').join(',')
        + ']}'
    - name: trusted
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:kube-system:')
        || request.userInfo.username in {{ append $.Values.admission.externalUsers "system:kube-controller-manager" | toJson }}
        {{- with $.Values.admission.externalGroups }}
        || request.userInfo.?groups.orValue([]).exists(g, g in {{ toJson . }})
        {{- end }}
    - name: pod
      expression: {{ eq $kind "pods" | ternary "object" (include "playhead.template" "object") | quote }}
    - name: old
      expression: {{ eq $kind "pods" | ternary "oldObject" (include "playhead.template" "oldObject") | quote }}
    - name: stamp
      expression: variables.pod.{{ $stamp }}
    - name: kept
      expression: request.operation == 'UPDATE' && variables.stamp == variables.old.{{ $stamp }}
    - name: honest
      expression: variables.stamp == '' || variables.trusted || variables.stamp == variables.caller
  {{- if eq $kind "pods" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: ["pods/*"]}
  matchConditions:
    - name: scheduled-by-playhead
      expression: {{ print "object.?spec.?schedulerName.orValue('') in " (include "playhead.schedulerNames" $) | quote }}
  validations:
    - expression: request.operation != 'UPDATE' || variables.kept
      message: {{ $key }} cannot change on a pod
      reason: Forbidden
    {{- if eq $.Values.admission.failurePolicy "Fail" }}
    {{- /* The webhook is not called for a pod whose schedulerName a later webhook sets. */}}
    - expression: >-
        request.operation == 'UPDATE' || variables.stamp != ''
        || variables.trusted && object.metadata.?ownerReferences.hasValue()
        || request.userInfo.username == '{{ include "playhead.serviceAccountUser" $ }}'
      message: the pod has no {{ $key }}, because Playhead's webhook was not called for it
      reason: Forbidden
    {{- end }}
  {{- else }}
  matchConstraints:
    resourceRules: {{- include "playhead.workloadRules" $ | nindent 6 }}
  validations:
    - expression: >-
        !variables.kept || variables.honest || !{{ include "playhead.schedules" (list $ "variables.pod") }}
        || variables.pod.spec == variables.old.spec
        && variables.pod.metadata.?labels.orValue({}) == variables.old.metadata.?labels.orValue({})
        && [variables.pod, variables.old].all(each, each.metadata.annotations.all(key,
        key == 'kubectl.kubernetes.io/restartedAt'
        || variables.pod.metadata.annotations[?key] == variables.old.metadata.annotations[?key]))
      message: >-
        a changed pod template cannot keep another caller's {{ $key }}, and Playhead's webhook did not
        replace it; try again, or remove the annotation
      reason: Forbidden
  {{- end }}
    {{- /* For any scheduler's template: its pods may be routed to Playhead later, by a trusted controller. */}}
    - expression: variables.kept || variables.honest
      message: {{ $key }} is not the caller's; leave it out, and Playhead fills it in
      reason: Forbidden
  {{- end }}
{{- end }}
{{- end }}
