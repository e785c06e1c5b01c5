# A series moves to another pod when the leader changes. `without (pod, instance)` keeps it one alert,
# and within a subquery keeps a schedd's counter one counter.
groups:
  - name: condorpool.failures
    rules:
      - alert: CondorPoolUpdatesLost
        expr: |
          sum by (namespace, pool) (rate(condorpool_shard_udp_updates_lost_total[5m]))
            > 0.05 * sum by (namespace, pool) (rate(condorpool_shard_udp_updates_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.namespace }}/{{ $labels.pool }} loses over 5% of its UDP updates
          description: They are repaired, but late. Set UPDATE_COLLECTOR_WITH_TCP to true.
      - alert: CondorPoolWorkerSaturated
        expr: max without (pod, instance) (condorpool_worker_duty_cycle_max) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A worker of group {{ $labels.group }} in {{ $labels.namespace }}/{{ $labels.pool }} cannot keep up with its claims
          description: Use more and smaller workers, or longer jobs.
      - alert: CondorPoolNegotiationSlow
        expr: max without (pod, instance) (condorpool_negotiator_cycle_seconds) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A negotiation cycle in {{ $labels.namespace }}/{{ $labels.pool }} takes {{ $value | humanizeDuration }}
          description: Give the negotiator more CPU, or submit jobs with fewer distinct requirements.
      - alert: CondorPoolScheddUnreachable
        expr: max without (pod, instance) (condorpool_schedd_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.schedd }} of {{ $labels.namespace }}/{{ $labels.pool }} does not answer"
          description: Its running jobs stop when their lease ends. Run `kubectl condor doctor`.
      - alert: CondorPoolCollectorSaturated
        expr: max without (pod, instance) (condorpool_daemon_duty_cycle{role=~"collector|shard"}) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} of {{ $labels.namespace }}/{{ $labels.pool }} is saturated"
          description: Look for queries or invalidations by constraint, or raise the collector's CPU and shards.
      - alert: CondorPoolBrokerOverloaded
        expr: |
          sum by (namespace, pool) (rate(condorpool_shard_connections_shed_total[5m])) > 0
            or sum by (namespace, pool) (rate(condorpool_shard_reverse_connections_failed_total[5m])) > 0.1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The shards of {{ $labels.namespace }}/{{ $labels.pool }} shed connections, or cannot reach workers
          description: Raise collector.shards or COLLECTOR_MAX_FILE_DESCRIPTORS, or leave both to the tuner.
  - name: condorpool.jobs
    rules:
      - alert: CondorPoolJobsFailing
        expr: |
          sum by (namespace, pool) (increase(max without (pod, instance) (condorpool_jobs_finished_total{outcome=~"failed|killed"})[30m:1m])) >= 20
            and sum by (namespace, pool) (increase(max without (pod, instance) (condorpool_jobs_finished_total{outcome=~"failed|killed"})[30m:1m]))
              > sum by (namespace, pool) (increase(max without (pod, instance) (condorpool_jobs_finished_total{outcome="succeeded"})[30m:1m]))
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Most jobs in {{ $labels.namespace }}/{{ $labels.pool }} fail
          description: condorpool_user_jobs_finished_total shows whose they are, and `condor_why CLUSTER` why.
      - alert: CondorPoolJobsBeingHeld
        expr: |
          sum by (namespace, pool, reason) (increase(max without (pod, instance) (condorpool_jobs_held_total{reason!~"user_request|submitted_on_hold|job_policy"})[30m:1m])) >= 20
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Many jobs in {{ $labels.namespace }}/{{ $labels.pool }} are held for {{ $labels.reason }}
          description: Run `condor_q -allusers -hold-codes`.
      - alert: CondorPoolJobsNotStarting
        expr: |
          sum by (namespace, pool) (max without (pod, instance) (condorpool_jobs{status="idle"})) > 0
            and sum by (namespace, pool) (max without (pod, instance) (condorpool_jobs{status="running"})) == 0
            and sum by (namespace, pool) (increase(max without (pod, instance) (condorpool_job_wait_seconds_count)[30m:1m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs wait in {{ $labels.namespace }}/{{ $labels.pool }}, and none runs or starts
          description: Run `condor_why`.
  - name: condorpool.schedds
    rules:
      - alert: CondorPoolSpoolAlmostFull
        expr: |
          max without (pod, instance) (condorpool_spool_available_bytes)
            < 0.05 * max without (pod, instance) (condorpool_schedd_volume_size_bytes)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedd }} of {{ $labels.namespace }}/{{ $labels.pool }} has room for only {{ $value | humanize1024 }}B of new jobs"
          description: Raise spec.schedd.storage. condorpool_user_spool_bytes shows who uses the spool.
      - alert: CondorPoolScheddCannotWrite
        expr: max without (pod, instance) (condorpool_schedd_can_write) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.schedd }} of {{ $labels.namespace }}/{{ $labels.pool }} cannot write its queue"
          description: No job starts or ends. Its log says why.
      - alert: CondorPoolScheddMemoryHigh
        expr: |
          max without (pod, instance) (condorpool_schedd_memory_bytes)
            / max without (pod, instance) (condorpool_schedd_memory_limit_bytes) > 0.65
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedd }} of {{ $labels.namespace }}/{{ $labels.pool }} uses {{ $value | humanizePercentage }} of its memory"
          description: From 70% it refuses large submissions. Raise spec.schedd.resources.
      - alert: CondorPoolBackupLate
        expr: time() - max without (pod, instance) (condorpool_backup_due_timestamp_seconds) > 90 * 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The backup of {{ $labels.namespace }}/{{ $labels.pool }} is {{ $value | humanizeDuration }} late
          description: See the CronJob {{ $labels.pool }}-backup, and the last line in the log of its Job.
  - name: condorpool.health
    rules:
      - alert: CondorPoolNotReady
        expr: max without (pod, instance) (condorpool_ready) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.namespace }}/{{ $labels.pool }} is not ready
          description: Run `kubectl condor doctor`.
      - alert: CondorPoolSpecRefused
        expr: max without (pod, instance) (condorpool_valid) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The latest spec of pool {{ $labels.namespace }}/{{ $labels.pool }} was refused
          description: It runs with the last valid one. The condition Valid says why.
      - alert: CondorPoolOperatorHasNoLeader
        expr: |
          max without (pod, instance) (condorpool_operator_leader) == 0
            or absent(condorpool_operator_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of the operator leads, so no pool is reconciled or reported
          description: See the operator's pods and their logs.
      - alert: CondorPoolReconcileFailing
        expr: max without (pod, instance) (rate(condorpool_operator_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing to reconcile
          description: See the pools' Reconciled condition, and the operator's log.
