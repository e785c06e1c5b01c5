"""A read-only web page of a pool, served on loopback with the user's own credential."""
