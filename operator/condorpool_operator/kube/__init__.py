"""Kubernetes as the operator sees and changes it. `api`, `reflector` and `writer` do the I/O."""
