"""The worker: it offers slots, and runs the jobs that schedds start on them.

`state` decides and has no I/O. `server` feeds it events, and carries out its instructions through
`links` (schedds) and `runner` (files and processes).
"""
