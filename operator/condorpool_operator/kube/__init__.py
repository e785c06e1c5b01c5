"""Kubernetes as the operator sees and changes it. Only `api` and `writer` do I/O."""
