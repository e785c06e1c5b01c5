"""The Kubernetes operator that turns a CondorPool resource into a running pool."""
