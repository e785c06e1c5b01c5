# Generated from the models by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: condorpools.condorpool.dev
spec:
  group: condorpool.dev
  names:
    kind: CondorPool
    plural: condorpools
    singular: condorpool
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Workers
      type: integer
      jsonPath: .status.readyWorkers
    - name: Running
      type: integer
      jsonPath: .status.jobs.running
    - name: Idle
      type: integer
      jsonPath: .status.jobs.idle
    - name: Held
      type: integer
      jsonPath: .status.jobs.held
    - name: Shards
      type: integer
      jsonPath: .status.shards
    - name: Valid
      type: string
      jsonPath: .status.conditions[?(@.type=="Valid")].status
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.workers.default.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.selector
    schema:
      openAPIV3Schema:
        description: 'An HTCondor-style pool: a collector, a negotiator, schedds and groups of workers.'
        properties:
          metadata:
            type: object
          spec:
            properties:
              config:
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                description: HTCondor knobs, by name. Changes are live within seconds.
                maxProperties: 2000
                type: object
              configText:
                maxLength: 200000
                type: string
                description: Text in HTCondor's configuration language, read before `config`.
              collector:
                properties:
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What Kubernetes reserves for the container.
                        type: object
                      limits:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that the container may use.
                        type: object
                    type: object
                    default: {}
                    description: The container's CPU and memory.
                  podTemplate:
                    description: Merged over the pod template that the operator makes. Lists of named things merge by name;
                      the container is named `condor`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  storage:
                    default: 1Gi
                    description: The size of its scratch volume, which goes with its pod.
                    maxLength: 32
                    pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    type: string
                  storageClassName:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: The class of that volume. By default it is on the node's own disk.
                  shards:
                    default: auto
                    description: How many processes hold the workers' ads and connections. With `auto` the operator decides
                      from their duty cycles.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be auto, or a number from 1 to 64
                      rule: 'type(self) == string ? self == ''auto'' : self >= 1 && self <= 64'
                  shardsPerPod:
                    maximum: 64
                    minimum: 1
                    type: integer
                    description: The most shards in one pod. By default a pod has one for each of its CPUs with `auto`, and
                      all of them otherwise.
                  maxPods:
                    default: 4
                    description: The most pods over which the operator spreads shards with `auto`.
                    maximum: 64
                    minimum: 1
                    type: integer
                  maxDutyCycle:
                    default: 60
                    description: The percentage of a CPU above which the operator counts a shard as overloaded.
                    maximum: 95
                    minimum: 1
                    type: integer
                type: object
                default: {}
                description: The collector, and its shards.
              negotiator:
                description: The negotiator.
                properties:
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What Kubernetes reserves for the container.
                        type: object
                      limits:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that the container may use.
                        type: object
                    type: object
                    default: {}
                    description: The container's CPU and memory.
                  podTemplate:
                    description: Merged over the pod template that the operator makes. Lists of named things merge by name;
                      the container is named `condor`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  storage:
                    default: 1Gi
                    description: The size of its scratch volume, which goes with its pod.
                    maxLength: 32
                    pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    type: string
                  storageClassName:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: The class of that volume. By default it is on the node's own disk.
                type: object
                default: {}
              schedd:
                properties:
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What Kubernetes reserves for the container.
                        type: object
                      limits:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that the container may use.
                        type: object
                    type: object
                    default: {}
                    description: The container's CPU and memory.
                  podTemplate:
                    description: Merged over the pod template that the operator makes. Lists of named things merge by name;
                      the container is named `condor`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  replicas:
                    default: 1
                    description: How many schedds. One is removed only when its queue is empty.
                    maximum: 32
                    minimum: 1
                    type: integer
                  storage:
                    default: 10Gi
                    description: The size of each schedd's volume, for queue, history and spool. It can grow, but not shrink.
                    maxLength: 32
                    pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    type: string
                  storageClassName:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: The class of those volumes, by default the cluster's. It cannot change. Choose block storage
                      that other nodes can attach.
                type: object
                x-kubernetes-validations:
                - message: storage can grow, but not shrink
                  rule: '!has(self.storage) || !quantity(self.storage).isLessThan(quantity(oldSelf.storage))'
                - message: storageClassName cannot change
                  rule: '(has(self.storageClassName) ? self.storageClassName : '''') == (has(oldSelf.storageClassName) ? oldSelf.storageClassName
                    : '''')'
                default: {}
                description: The schedds, which hold the queue.
              workers:
                default:
                  default:
                    replicas: 2
                description: 'Groups of alike workers, by name: one StatefulSet for each.'
                maxProperties: 100
                type: object
                x-kubernetes-validations:
                - message: a group's name must be lower-case letters, digits and '-', led by a letter
                  rule: self.all(group, group.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$'))
                additionalProperties:
                  properties:
                    resources:
                      properties:
                        requests:
                          additionalProperties:
                            minimum: 0
                            pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                          description: What Kubernetes reserves for the container.
                          type: object
                        limits:
                          additionalProperties:
                            minimum: 0
                            pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-preserve-unknown-fields: true
                          description: The most that the container may use.
                          type: object
                      type: object
                      default: {}
                      description: Each worker's size. It advertises its limits, or else its requests, or else one CPU and
                        2Gi of memory for each CPU, which it then also requests, as far as a LimitRange allows.
                    podTemplate:
                      description: Merged over the pod template that the operator makes. Lists of named things merge by name;
                        the container is named `condor`.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    config:
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                      description: HTCondor knobs, by name. Changes are live within seconds.
                      maxProperties: 2000
                      type: object
                    configText:
                      maxLength: 200000
                      type: string
                      description: Text in HTCondor's configuration language, read before `config`.
                    replicas:
                      default: 1
                      description: How many workers. Scaling the StatefulSet itself stands until this changes. Ignored with
                        `autoscale`.
                      maximum: 100000
                      minimum: 0
                      type: integer
                    autoscale:
                      properties:
                        min:
                          default: 0
                          description: The fewest workers.
                          maximum: 100000
                          minimum: 0
                          type: integer
                        max:
                          description: The most workers.
                          maximum: 100000
                          minimum: 0
                          type: integer
                        calmPeriod:
                          default: 5m
                          description: How long workers must have been unneeded before they are removed.
                          minimum: 0
                          pattern: ^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$
                          x-kubernetes-preserve-unknown-fields: true
                        maxStarting:
                          minimum: 1
                          type: integer
                          description: The most workers that may be starting at once. By default the operator decides.
                      required:
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: min must not be above max
                        rule: self.min <= self.max
                      description: Size the group from the queue.
                    drainTimeout:
                      default: 1h
                      description: How long a worker that must go lets its jobs finish, before it vacates them.
                      minimum: 0
                      pattern: ^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$
                      x-kubernetes-preserve-unknown-fields: true
                    maxUnavailable:
                      minimum: 1
                      type: integer
                      description: The most workers that an upgrade takes out of service at once. By default a quarter.
                    image:
                      maxLength: 512
                      minLength: 1
                      type: string
                      description: The group's own image. It may be any image.
                    shmSize:
                      maxLength: 32
                      pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                      type: string
                      description: The size of `/dev/shm`, by default half of the worker's memory. What a job puts there counts
                        as its memory.
                    ingressFrom:
                      description: 'Who may connect into this group''s jobs, as peers of a NetworkPolicy: each has a `podSelector`,
                        a `namespaceSelector` or an `ipBlock`. By default nobody can.'
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxItems: 32
                      type: array
                  type: object
              onDemand:
                properties:
                  max:
                    default: 10
                    description: The most on-demand workers in the pool. They are shared fairly among the jobs' owners.
                    maximum: 1000
                    minimum: 0
                    type: integer
                  maxCpus:
                    default: 4
                    description: The most CPUs of a worker that runs several jobs at once. One job may ask for more.
                    minimum: 1
                    type: integer
                  calmPeriod:
                    default: 5m
                    description: How long an idle worker stays, unless another is wanted in its place.
                    minimum: 0
                    pattern: ^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$
                    x-kubernetes-preserve-unknown-fields: true
                  drainTimeout:
                    default: 1h
                    description: How long a worker that is outdated, or whose node is cordoned, lets its jobs finish.
                    minimum: 0
                    pattern: ^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$
                    x-kubernetes-preserve-unknown-fields: true
                  images:
                    default:
                    - '*'
                    description: 'The images that jobs may name, as patterns over full names: `docker.io/library/*`.'
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                    maxItems: 200
                    type: array
                  aliases:
                    additionalProperties:
                      type: string
                    default:
                      /cvmfs/singularity.opensciencegrid.org/: docker.io/
                      /cvmfs/unpacked.cern.ch/: ''
                    description: Beginnings of images' names and paths, each with what stands for it. The longest applies.
                    maxProperties: 200
                    type: object
                  podTemplate:
                    description: Merged over the pod template that the operator makes, as for a group.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                default: {}
                description: Workers that are started for one owner, in the image that their jobs name.
              accessPoints:
                properties:
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What Kubernetes reserves for the container.
                        type: object
                      limits:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that the container may use.
                        type: object
                    type: object
                    default: {}
                    description: The container's CPU and memory. By default it requests 50m and 256Mi, and is limited to 2
                      CPUs and 4Gi.
                  podTemplate:
                    description: Merged over the pod template that the operator makes. Lists of named things merge by name;
                      the container is named `condor`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  max:
                    default: 20
                    description: The most access points that run at once. With 0, none is started.
                    maximum: 2000
                    minimum: 0
                    type: integer
                  calmPeriod:
                    default: 15m
                    description: How long an access point stays after its last process has ended.
                    minimum: 0
                    pattern: ^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$
                    x-kubernetes-preserve-unknown-fields: true
                  storage:
                    default: 10Gi
                    description: The size of each home. Homes grow with it, and never shrink.
                    maxLength: 32
                    pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    type: string
                  storageClassName:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: The class of new homes, by default the cluster's.
                type: object
                default: {}
                description: The pods, one for each user, in which `kubectl condor shell` and detached work run.
              tuning:
                default: Auto
                description: Whether the operator tunes the pool, only advises, or does neither.
                enum:
                - Auto
                - Advise
                - 'Off'
                - false
                x-kubernetes-preserve-unknown-fields: true
              isolation:
                default: BestEffort
                description: With `Required`, a worker that cannot isolate jobs from each other runs none.
                enum:
                - BestEffort
                - Required
                type: string
              users:
                description: Who gets a credential. Removing an entry ends that user's access.
                items:
                  properties:
                    name:
                      description: The owner of this user's jobs. The credential is in the Secret `POOL-user-NAME`, with NAME
                        in lower case, and `-` for `_` and `.`.
                      maxLength: 63
                      pattern: ^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                      type: string
                    admin:
                      default: false
                      description: Whether the user may act on everyone's jobs, and on the pool.
                      type: boolean
                    kubernetesUsers:
                      description: The Kubernetes users who may be this user. The operator makes the Role that they need.
                      items:
                        maxLength: 512
                        minLength: 1
                        type: string
                      maxItems: 100
                      type: array
                    kubernetesGroups:
                      description: The Kubernetes groups whose members may be this user.
                      items:
                        maxLength: 512
                        minLength: 1
                        type: string
                      maxItems: 100
                      type: array
                    uid:
                      maximum: 2147483647
                      minimum: 1
                      type: integer
                      description: The Unix user id of this user's on-demand workers and access point.
                    gid:
                      maximum: 2147483647
                      minimum: 1
                      type: integer
                      description: Their group id, by default the same number as `uid`.
                    groups:
                      description: Their further group ids.
                      items:
                        maximum: 2147483647
                        minimum: 1
                        type: integer
                      maxItems: 100
                      type: array
                    secrets:
                      description: Secrets in the pool's namespace. This user's jobs alone find each in `$_CONDOR_CREDS/NAME`.
                      items:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      maxItems: 32
                      type: array
                    imagePullSecrets:
                      description: Secrets for pulling the images of this user's jobs.
                      items:
                        properties:
                          name:
                            description: A Secret in the pool's namespace.
                            maxLength: 512
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      maxItems: 32
                      type: array
                  required:
                  - name
                  type: object
                maxItems: 2000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              sites:
                description: Places outside the cluster whose workers may join. Removing an entry revokes them.
                items:
                  properties:
                    config:
                      additionalProperties:
                        x-kubernetes-preserve-unknown-fields: true
                      description: HTCondor knobs, by name. Changes are live within seconds.
                      maxProperties: 2000
                      type: object
                    configText:
                      maxLength: 200000
                      type: string
                      description: Text in HTCondor's configuration language, read before `config`.
                    name:
                      description: The site's name. Its join file is in the Secret `POOL-site-NAME`.
                      maxLength: 40
                      pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 200
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              expose:
                properties:
                  type:
                    description: The kind of Service that publishes the collector, its shards and the schedds.
                    enum:
                    - LoadBalancer
                    - NodePort
                    type: string
                  host:
                    maxLength: 253
                    pattern: ^[-A-Za-z0-9.:]+$
                    type: string
                    description: The name or address that outsiders dial. By default the load balancer's, or a node's.
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for all those Services.
                    type: object
                  serviceAnnotations:
                    additionalProperties:
                      additionalProperties:
                        type: string
                      type: object
                    description: 'Further annotations for one of them, such as a static address or a DNS name, by the name
                      of its daemon: `collector`, `collector-1`, `schedd-0`...'
                    type: object
                  sourceRanges:
                    description: The networks (CIDR) that a load balancer lets in. By default all.
                    items:
                      maxLength: 512
                      minLength: 1
                      type: string
                    type: array
                required:
                - type
                type: object
                description: Publish the pool to workers outside the cluster.
              certificates:
                properties:
                  lifetime:
                    default: 90d
                    description: How long a certificate lasts. It is renewed after a third of that.
                    minimum: 0
                    pattern: ^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$
                    x-kubernetes-preserve-unknown-fields: true
                  authorityLifetime:
                    default: 3650d
                    description: How long the pool's CA lasts. It is replaced, with overlap, after half of that.
                    minimum: 0
                    pattern: ^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$
                    x-kubernetes-preserve-unknown-fields: true
                  overlap:
                    default: 1d
                    description: How long an old and a new CA are both trusted, before and again after certificates move to
                      the new one. At most a third of `lifetime` is used.
                    minimum: 0
                    pattern: ^(?:[0-9]{1,9}|(?:[0-9]{1,6}(?:\.[0-9]{1,3})?[smhd]){1,4})$
                    x-kubernetes-preserve-unknown-fields: true
                  rotation:
                    default: 0
                    description: Change this number to replace the CA and every certificate.
                    minimum: 0
                    type: integer
                type: object
                default: {}
                description: The lifetimes of the pool's certificates.
              sharedVolumes:
                description: Volumes mounted in every worker. Their owners and modes are left as they are, and decide what
                  jobs may read and write.
                items:
                  properties:
                    name:
                      description: The volume's name in the pod.
                      maxLength: 40
                      pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    claimName:
                      description: A PersistentVolumeClaim in the pool's namespace that many pods can mount.
                      maxLength: 512
                      minLength: 1
                      type: string
                    mountPath:
                      description: Where jobs see it.
                      maxLength: 512
                      pattern: ^/.+
                      type: string
                    readOnly:
                      default: false
                      description: Whether jobs can only read it.
                      type: boolean
                  required:
                  - name
                  - claimName
                  - mountPath
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              disruptionBudget:
                default: true
                description: Whether a PodDisruptionBudget keeps busy workers from being evicted. It exists only while a worker
                  is busy.
                type: boolean
              backup:
                properties:
                  resources:
                    properties:
                      requests:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: What Kubernetes reserves for the container.
                        type: object
                      limits:
                        additionalProperties:
                          minimum: 0
                          pattern: ^([0-9]{1,20}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-preserve-unknown-fields: true
                        description: The most that the container may use.
                        type: object
                    type: object
                    default: {}
                    description: The container's CPU and memory.
                  podTemplate:
                    description: Merged over the pod template that the operator makes. Lists of named things merge by name;
                      the container is named `condor`.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  claimName:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: A PersistentVolumeClaim in the pool's namespace.
                  url:
                    maxLength: 512
                    pattern: ^s3://[-._A-Za-z0-9]+(/[^$]*)?$
                    type: string
                    description: A bucket and a prefix, as `s3://BUCKET/PREFIX`.
                  secretName:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: A Secret with the variables for S3, such as `AWS_ACCESS_KEY_ID` and `AWS_ENDPOINT_URL`.
                  schedule:
                    default: '@hourly'
                    description: When, as for a CronJob.
                    maxLength: 512
                    minLength: 1
                    type: string
                  keep:
                    default: 24
                    description: How many backups of each schedd are kept. Those of an earlier pool or queue all stay.
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: give either claimName or url
                  rule: has(self.claimName) != has(self.url)
                description: Back up the schedds on a schedule.
              restore:
                properties:
                  claimName:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: A PersistentVolumeClaim in the pool's namespace.
                  url:
                    maxLength: 512
                    pattern: ^s3://[-._A-Za-z0-9]+(/[^$]*)?$
                    type: string
                    description: A bucket and a prefix, as `s3://BUCKET/PREFIX`.
                  secretName:
                    maxLength: 512
                    minLength: 1
                    type: string
                    description: A Secret with the variables for S3, such as `AWS_ACCESS_KEY_ID` and `AWS_ENDPOINT_URL`.
                  pool:
                    maxLength: 128
                    pattern: ^([-a-z0-9]+/)?[-a-z0-9]+$
                    type: string
                    description: The pool that made the backups, as `NAME` or `NAMESPACE/NAME`. By default, this one's.
                  backup:
                    pattern: ^[0-9]{8}T[0-9]{6}Z-[0-9a-f]{6}$
                    type: string
                    description: A backup's name, such as `20261229T030000Z-5f3a9c`. By default, the newest.
                type: object
                x-kubernetes-validations:
                - message: give either claimName or url
                  rule: has(self.claimName) != has(self.url)
                description: Start each schedd that has no queue from a backup.
              image:
                maxLength: 512
                minLength: 1
                type: string
                description: The daemons' image, by default the one that came with the operator.
              imagePullPolicy:
                enum:
                - Always
                - IfNotPresent
                - Never
                type: string
                description: The pull policy of every pod.
              imagePullSecrets:
                description: Secrets for pulling images, for every pod.
                items:
                  properties:
                    name:
                      description: A Secret in the pool's namespace.
                      maxLength: 512
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                type: array
              paused:
                default: false
                description: While true the operator changes nothing in the pool, and only reports on it.
                type: boolean
            type: object
            default: {}
            description: The pool that is wanted. An empty spec gives a working one.
          apiVersion:
            type: string
          kind:
            type: string
          status:
            properties:
              observedGeneration:
                description: The generation of the spec that the operator last saw.
                type: integer
              conditions:
                description: The state of the pool.
                items:
                  properties:
                    type:
                      description: '`Ready`: the collector, its shards, the negotiator and the schedds answer, and a worker
                        has joined if any is wanted. `Valid`: the spec was accepted. `Reconciled`: Kubernetes took every write.
                        `ConfigCurrent`: every daemon runs the current configuration. `PodsCurrent`: scaling and upgrading
                        are done. `VolumesSafe`: no schedd''s claim is being deleted. `MemorySufficient`: no central daemon''s
                        container was killed for its memory in the last hour.'
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: The cause, as one word.
                      type: string
                    message:
                      description: The cause, in full.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it speaks of.
                      type: integer
                    lastTransitionTime:
                      description: When `status` last changed.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              replicas:
                description: The pods of the group `default`, for `kubectl scale` and autoscalers.
                type: integer
              selector:
                description: The label selector of those pods.
                type: string
              readyWorkers:
                description: Workers that have joined, from all groups and sites.
                type: integer
              shards:
                description: The collector's shards.
                type: integer
              address:
                type: string
                description: Where workers outside the cluster reach the collector.
              isolation:
                type: string
                description: The isolation between jobs that workers really achieve; several, if they differ.
              config:
                properties:
                  generation:
                    description: Rises with each change of configuration, shard map or credentials.
                    type: integer
                  daemons:
                    description: How many daemons the collector knows, and shards that it has yet to start.
                    type: integer
                  current:
                    description: How many of them run this generation.
                    type: integer
                  warnings:
                    description: Knobs that look misspelt, or have no effect.
                    items:
                      type: string
                    type: array
                required:
                - generation
                - daemons
                - current
                - warnings
                type: object
                description: How far the configuration has spread.
              workers:
                additionalProperties:
                  properties:
                    replicas:
                      description: The size of its StatefulSet; for a site, 0.
                      type: integer
                    ready:
                      description: Workers that have joined the pool.
                      type: integer
                    busy:
                      description: Workers that hold jobs.
                      type: integer
                    draining:
                      description: Workers that take no new jobs.
                      type: integer
                    outdated:
                      description: Pods that wait to be replaced.
                      type: integer
                    lost:
                      description: Pods on unreachable nodes. Others are added in their place.
                      type: integer
                    problem:
                      type: string
                      description: Why a pod is not starting, or is refused.
                  required:
                  - replicas
                  - ready
                  - busy
                  - draining
                  - outdated
                  type: object
                description: Each group and site, by name.
                type: object
              jobs:
                properties:
                  idle:
                    description: Jobs that wait for a worker.
                    type: integer
                  running:
                    description: Jobs that run.
                    type: integer
                  held:
                    description: Jobs on hold.
                    type: integer
                required:
                - idle
                - running
                - held
                type: object
                description: The jobs of all schedds that answer.
              certificates:
                properties:
                  nextExpiry:
                    description: 'When the first certificate expires: until then the pool runs without the operator.'
                    type: string
                  rotation:
                    description: The last `spec.certificates.rotation` that was completed.
                    type: integer
                  phase:
                    description: Whether a new CA is being introduced, or an old one retired.
                    enum:
                    - Settled
                    - Introducing
                    - Retiring
                    type: string
                required:
                - nextExpiry
                - rotation
                - phase
                type: object
                description: The state of the pool's certificates.
              tuning:
                properties:
                  values:
                    properties:
                      shards:
                        description: The shard count, while `spec.collector.shards` is `auto`.
                        type: integer
                      shardsPerPod:
                        type: integer
                        description: How many of them one of the collector's pods runs, unless the first runs them all.
                      descriptors:
                        description: '`COLLECTOR_MAX_FILE_DESCRIPTORS`, unless the spec sets it.'
                        type: integer
                      updateInterval:
                        type: integer
                        description: '`UPDATE_INTERVAL`, while it is raised above its default, unless the spec sets it.'
                      maxStarting:
                        description: Each autoscaled group's `maxStarting`, unless the spec sets it.
                        type: integer
                    type: object
                    description: What the operator has chosen.
                  decisions:
                    description: The latest changes that it made.
                    items:
                      properties:
                        time:
                          description: When it was made.
                          type: string
                        setting:
                          description: What it is about.
                          type: string
                        value:
                          description: The value chosen, or advised.
                          type: string
                        evidence:
                          description: What was measured.
                          type: string
                      required:
                      - time
                      - setting
                      - value
                      - evidence
                      type: object
                    type: array
                  advice:
                    description: Changes that it would make, were they not the admin's to make.
                    items:
                      properties:
                        time:
                          description: When it was made.
                          type: string
                        setting:
                          description: What it is about.
                          type: string
                        value:
                          description: The value chosen, or advised.
                          type: string
                        evidence:
                          description: What was measured.
                          type: string
                      required:
                      - time
                      - setting
                      - value
                      - evidence
                      type: object
                    type: array
                type: object
                description: The tuner's decisions and advice.
            type: object
            description: What the pool is doing.
        type: object
        x-kubernetes-validations:
        - rule: self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$') && size(self.metadata.name) <= 40
          message: a pool's name must be at most 40 lower-case letters, digits and '-', led by a letter
        - rule: self.spec.workers.all(group, size(self.metadata.name) + size(group) <= 44)
          message: the names of a pool and of a worker group may have 44 characters together
