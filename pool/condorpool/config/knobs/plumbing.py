"""HTCondor's knobs that a pool accepts but does not use, by the reason that it gives.

A knob in the table proper wins over a pattern here.
"""

NO_EFFECT = {
    "the operator decides which daemons run, and where they find each other": (
        "DAEMON_LIST DC_DAEMON_LIST CONDOR_HOST COLLECTOR_HOST COLLECTOR_NAME COLLECTOR_PORT "
        "NEGOTIATOR_HOST SCHEDD_HOST SCHEDD_NAME STARTD_NAME CONDOR_VIEW_HOST CONDOR_ADMIN "
        "MASTER_* *_ARGS *_ENVIRONMENT *_ADDRESS_FILE"
    ),
    "the operator lays out the network": (
        "USE_SHARED_PORT SHARED_PORT_* CCB_* USE_CCB NETWORK_* PRIVATE_NETWORK_* "
        "TCP_FORWARDING_HOST BIND_ALL_INTERFACES ENABLE_IPV4 ENABLE_IPV6 PREFER_IPV4 NO_DNS "
        "DEFAULT_DOMAIN_NAME LOWPORT HIGHPORT IN_*PORT OUT_*PORT"
    ),
    "every connection is mutual TLS, and users are named in `spec.users`": (
        "SEC_* ALLOW_* DENY_* HOSTALLOW_* HOSTDENY_* AUTH_SSL_* GSI_* KERBEROS_* SCITOKENS_* "
        "CERTIFICATE_MAPFILE TRUST_DOMAIN TRUST_UID_DOMAIN SOFT_UID_DOMAIN QUEUE_SUPER_USERS "
        "CONDOR_IDS"
    ),
    "the operator chooses the folders": (
        "RELEASE_DIR LOCAL_DIR LOCAL_CONFIG_* REQUIRE_LOCAL_CONFIG_FILE LOG LOCK RUN SPOOL EXECUTE "
        "BIN SBIN LIB LIBEXEC HISTORY"
    ),
    "daemons log to standard error; see `LOG_LEVEL`": "*_DEBUG *_LOG MAX_NUM_*_LOG",
    "workers track and confine their jobs themselves": (
        "USE_PROCD PROCD_* BASE_CGROUP CGROUP_* SLOT*_USER DEDICATED_EXECUTE_ACCOUNT_REGEXP "
        "STARTER_ALLOW_RUNAS_OWNER USE_PID_NAMESPACES MOUNT_UNDER_SCRATCH"
    ),
    "jobs are matched as soon as something changes": (
        "NEGOTIATOR_INTERVAL NEGOTIATOR_CYCLE_DELAY NEGOTIATOR_MIN_INTERVAL SCHEDD_INTERVAL"
    ),
    "that feature of HTCondor is not supported": (
        "FLOCK_* JOB_ROUTER_* JOB_TRANSFORM_* SUBMIT_REQUIREMENT_* STARTD_CRON_* SCHEDD_CRON_* "
        "BENCHMARKS_* RUNBENCHMARKS DOCKER DOCKER_* SINGULARITY SINGULARITY_* DEFRAG_* HIBERNATE* "
        "CLASSAD_USER_* USER_JOB_WRAPPER WANT_SUSPEND SUSPEND CONTINUE WANT_VACATE KILL "
        "WANT_HOLD WANT_HOLD_* MAIL SMTP_SERVER"
    ),
}
