"""The schedd: a durable queue, its history and spool, and the claims on which its jobs run.

`state` decides, without I/O. The modules beside it carry its decisions to disk and to the network,
in that order: nothing is acknowledged, and no job is started, before its commit.
"""
