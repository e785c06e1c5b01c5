# The Grafana dashboard's panels. A series is `legend: query`; POOL selects the chosen pool.
# When the leader changes, two pods' series overlap for a moment: `max` counts them once.
- title: Jobs
  series:
    "{{status}}": sum by (status) (max without (pod, instance) (condorpool_jobs{POOL}))
- title: CPUs
  series:
    "{{group}} {{state}}": max without (pod, instance) (condorpool_cpus{POOL})
- title: Workers
  series:
    "{{group}} {{state}}": max without (pod, instance) (condorpool_workers{POOL})
- title: Jobs that end
  unit: ops
  series:
    "{{outcome}}": sum by (outcome) (rate(max without (pod, instance) (condorpool_jobs_finished_total{POOL})[$__rate_interval:]))
    "held for {{reason}}": sum by (reason) (rate(max without (pod, instance) (condorpool_jobs_held_total{POOL})[$__rate_interval:])) > 0
- title: Wait before a start
  unit: s
  series:
    median: histogram_quantile(0.5, sum by (le) (rate(max without (pod, instance) (condorpool_job_wait_seconds_bucket{POOL})[$__rate_interval:])))
    90th percentile: histogram_quantile(0.9, sum by (le) (rate(max without (pod, instance) (condorpool_job_wait_seconds_bucket{POOL})[$__rate_interval:])))
- title: CPUs by user and group
  series:
    "{{user}}": topk(10, sum by (user) (max without (pod, instance) (condorpool_user_cpus{POOL})) > 0)
    "group {{accounting_group}}": sum by (accounting_group) (max without (pod, instance) (condorpool_group_cpus{POOL})) > 0
- title: Spool
  unit: bytes
  series:
    "{{schedd}} {{kind}}": max without (pod, instance) (condorpool_spool_bytes{POOL})
    "{{schedd}} available": max without (pod, instance) (condorpool_spool_available_bytes{POOL})
- title: Memory of the schedds
  unit: percentunit
  series:
    "{{schedd}}": max without (pod, instance) (condorpool_schedd_memory_bytes{POOL}) / max without (pod, instance) (condorpool_schedd_memory_limit_bytes{POOL})
- title: Age of the last backup
  unit: s
  series:
    age: time() - max without (pod, instance) (condorpool_backup_last_success_timestamp_seconds{POOL})
- title: Duty cycle of the daemons
  unit: percentunit
  series:
    "{{name}}": max without (pod, instance) (condorpool_daemon_duty_cycle{POOL})
    "busiest worker of {{group}}": max without (pod, instance) (condorpool_worker_duty_cycle_max{POOL})
- title: Shards
  series:
    wanted: max without (pod, instance) (condorpool_shards{POOL})
    silent: max without (pod, instance) (condorpool_shards_missing{POOL})
- title: Descriptors in use
  unit: percentunit
  series:
    "shard {{shard}}": max without (pod, instance) (condorpool_shard_connections{POOL}) / max without (pod, instance) (condorpool_shard_descriptor_limit{POOL})
- title: Ad updates
  unit: ops
  series:
    all: sum(rate(condorpool_shard_updates_total{POOL}[$__rate_interval]))
    by UDP: sum(rate(condorpool_shard_udp_updates_total{POOL}[$__rate_interval]))
    lost: sum(rate(condorpool_shard_udp_updates_lost_total{POOL}[$__rate_interval]))
- title: Connections that failed
  unit: ops
  series:
    shed: sum(rate(condorpool_shard_connections_shed_total{POOL}[$__rate_interval]))
    reverse: sum(rate(condorpool_shard_reverse_connections_failed_total{POOL}[$__rate_interval]))
- title: Negotiation cycle
  unit: s
  series:
    duration: max without (pod, instance) (condorpool_negotiator_cycle_seconds{POOL})
- title: Daemons on the current config
  unit: percentunit
  series:
    "{{role}}": max without (pod, instance) (condorpool_daemon_config_current{POOL})
- title: Certificates expire in
  unit: s
  series:
    earliest: min(condorpool_certificate_expiry_timestamp_seconds{POOL}) - time()
- title: Operator, for all pools
  unit: ops
  series:
    reconciles: sum(rate(condorpool_operator_reconcile_seconds_count[$__rate_interval]))
    errors: sum(rate(condorpool_operator_reconcile_errors_total[$__rate_interval]))
    "{{method}} requests": sum by (method) (rate(condorpool_operator_api_requests_total[$__rate_interval]))
