apiVersion: v2
name: playhead
description: A batch scheduler for Kubernetes whose whole state is a fold over an event log
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0" # for ValidatingAdmissionPolicy
