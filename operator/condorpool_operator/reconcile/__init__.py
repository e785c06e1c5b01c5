"""The one reconcile, in `pool`, and its steps. They do the I/O for what `decide` decides."""
