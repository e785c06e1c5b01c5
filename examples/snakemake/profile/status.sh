# status.sh JOB: prints running, success or failed. While the schedd does not answer, a job runs.
if ! queued=$(condor_q "$1" -af JobStatus) || [ -n "$queued" ]; then
  echo running
elif ! ended=$(condor_history "$1" -limit 1 -af JobStatus ExitCode); then
  echo running
elif [ "$ended" = "4 0" ]; then
  echo success
else
  echo failed
fi
