"""A pool's children as manifests. Rendering is pure: it needs no cluster and no clock."""
