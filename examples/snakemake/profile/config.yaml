executor: cluster-generic
cluster-generic-submit-cmd: sh profile/submit.sh {rule} {threads} {resources.mem_mb}
cluster-generic-status-cmd: sh profile/status.sh
cluster-generic-cancel-cmd: condor_rm
jobs: 20
default-resources: [mem_mb=512]
# All but source-cache, which is in your home, and workers do not see that.
shared-fs-usage: [input-output, persistence, software-deployment, sources, storage-local-copies]
