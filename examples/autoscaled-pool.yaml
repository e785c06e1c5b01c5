# No workers until jobs wait, and none again after they are done.
apiVersion: condorpool.dev/v1alpha1
kind: CondorPool
metadata:
  name: elastic
spec:
  workers:
    small:
      autoscale: {min: 0, max: 3, calmPeriod: 20s}  # minutes suit a real cluster better
      resources:
        requests: {cpu: 50m, memory: 128Mi}
        limits: {cpu: 2, memory: 1Gi}
    large:  # grows only for jobs that do not fit the small ones
      autoscale: {min: 0, max: 1, calmPeriod: 20s}
      resources:
        requests: {cpu: 50m, memory: 128Mi}
        limits: {cpu: 8, memory: 8Gi}
      config:
        START: TARGET.RequestCpus > 2 || TARGET.RequestMemory > 1024
