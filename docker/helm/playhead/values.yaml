# docs/install.md explains each value.
image:
  repository: playhead
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

schedulerNames: [] # playhead; in shadow mode, any
routeNamespaces: [] # "*" is all but kube-system, the release's, Kafka's and excludeNamespaces
excludeNamespaces: [] # of what Playhead depends on, such as storage, network and DNS; "*" requires it
shadow: false

queues: null # a queue file; without one, YuniKorn's ConfigMaps
configNamespace: "" # the release's

replicas: 0 # one on SQLite, two on Kafka
sqlite:
  size: 20Gi
  storageClass: ""
  existingClaim: ""
  prune:
    enabled: true
    maxSize: 60% # of the volume, or a quantity
    resources:
      requests: {cpu: 50m, memory: 128Mi}
kafka:
  log: "" # kafka://HOST:PORT[,HOST:PORT]/NAME
  credentialsSecret: "" # username, password
  caSecret: "" # ca.crt
  clientCertSecret: "" # tls.crt, tls.key
  username: "" # where credentialsSecret has only a password
  usernameKey: "" # these replace the names of the Secrets' keys
  passwordKey: ""
  caKey: ""
  clientCertKey: ""
  clientPrivateKeyKey: ""
  saslMechanism: ""
  securityProtocol: ""

api:
  auth: true
  existingSecret: "" # token
  publicQueueMetrics: false

admission:
  enabled: true
  replicas: 2
  failurePolicy: Fail
  port: 10250 # the kubelet's, which firewalls open to the control plane
  externalUsers: []
  externalGroups: []
  url: "" # a webhook that runs outside the cluster
  caBundle: "" # with url: the PEM of the CA that signed its certificate
  resources:
    requests: {cpu: 50m, memory: 128Mi}

ipv6: false # true where a pod's first address is IPv6
logFormat: json
extraArgs: []
resources:
  requests: {cpu: "1", memory: 1Gi}
podAnnotations: {}
podSecurityContext: # on OpenShift, set all three to null
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
priorityClassName: ""
nodeSelector: {}
tolerations: []
