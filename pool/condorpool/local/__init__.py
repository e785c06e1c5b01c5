"""A pool of local processes on loopback, from the same pool.yaml and with the same daemons."""
