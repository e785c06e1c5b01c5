apiVersion: condorpool.dev/v1alpha1
kind: CondorPool
metadata:
  name: demo
spec:
  collector:
    shards: 2
  workers:
    default:
      replicas: 2
      resources:  # a worker offers its limits to jobs
        requests: {cpu: 50m, memory: 128Mi}
        limits: {cpu: 4, memory: 2Gi}
  config:  # HTCondor's knobs, for all daemons
    UPDATE_COLLECTOR_WITH_TCP: true
    WANT_UDP_COMMAND_SOCKET: false
