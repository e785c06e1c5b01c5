# The operator's image. An empty tag means the chart's appVersion.
image:
  repository: localhost/condorpool-operator
  tag: ""
  pullPolicy: IfNotPresent

# The image of the pools' daemons, unless a pool or a worker group names another.
poolImage:
  repository: localhost/condorpool
  tag: ""
  pullPolicy: IfNotPresent

# Pull secrets for both, as `- name: SECRET`. Each must also exist in every pool's namespace.
imagePullSecrets: []

# The namespaces whose pools the operator runs. Empty means all. With a list, the operator gets
# Roles in those namespaces and no right on the cluster, so it cannot see nodes.
watchNamespaces: []

crds:
  # Install and upgrade the CRD. Only one release in a cluster may; uninstalling keeps it.
  install: true

rbac:
  # Let the built-in roles `view`, `edit` and `admin` cover pools. Ignored with watchNamespaces.
  aggregate: true

logFormat: text  # or json

resources:
  requests: {cpu: 50m, memory: 192Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}

monitoring:
  # Labels by which your Prometheus selects PodMonitors and rules.
  labels: {}
  podMonitor:
    enabled: false  # needs the Prometheus operator
    interval: 30s
  alerts:
    enabled: false  # needs the Prometheus operator
  dashboard:
    enabled: false  # a ConfigMap for Grafana's sidecar
    labels: {grafana_dashboard: "1"}
