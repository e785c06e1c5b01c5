# submit.sh RULE CPUS MEGABYTES SCRIPT: queues Snakemake's script for a job, and prints the job's id.
set -e
mkdir -p logs
ids=$(condor_submit -terse - <<END
executable      = $4
batch_name      = $1
request_cpus    = $2
request_memory  = $3
getenv          = PATH
output          = logs/$1.\$(Cluster).txt
error           = logs/$1.\$(Cluster).txt
log             = logs/jobs.log
periodic_remove = JobStatus == 5
queue
END
)
echo "${ids%% *}"
