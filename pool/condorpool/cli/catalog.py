"""The list of commands: each one's name, which is that of its module, and its summary."""

TOOLS = {
    "submit": "Queue the jobs of a submit file",
    "submit_dag": "Run a DAG of jobs",
    "q": "Show the queue",
    "watch_q": "Watch jobs' progress",
    "why": "Say why a job is not running",
    "wait": "Wait for the jobs in a user log",
    "history": "Show jobs that have left the queue",
    "status": "Show the pool's slots and daemons",
    "rm": "Remove jobs",
    "hold": "Put jobs on hold",
    "release": "Release held jobs",
    "vacate_job": "Stop running jobs, and queue them again",
    "prio": "Change jobs' priority",
    "qedit": "Change jobs' attributes",
    "reschedule": "Accepted for old scripts; matching needs no prompting",
    "tail": "Show the end of a running job's output",
    "ssh_to_job": "Run a shell or a command in a running job's sandbox",
    "chirp": "From within a job, set its attributes or write to its log",
    "transfer_data": "Fetch outputs that were not delivered",
    "userprio": "Show and set users' shares",
    "drain": "Have a worker take no more jobs",
    "advertise": "Add or remove ads in the collector",
    "config_val": "Show a knob's value",
    "version": "Show the release",
}
"""These also answer to HTCondor's spelling, `condor_NAME`."""

OTHERS = {
    "classad_eval": "Evaluate ClassAd expressions",
    "htcondor": "Run HTCondor's noun-verb command, as in `htcondor job status 12.0`",
    "shell": "Run a shell or a command on your access point, a pod with a lasting home",
    "dashboard": "Serve a web page of the pool",
    "doctor": "Find what is wrong with a pool",
    "validate": "Check pool files as the operator would, with no cluster",
    "backup": "Copy a schedd's queue, history and spool",
    "local": "Run a pool on this machine",
    "worker": "Join a pool from outside its cluster",
    "join_file": "Write out the file with which a site's workers join",
    "env": "Put the tools on PATH under HTCondor's names",
    "completion": "Have bash or zsh complete commands and flags",
}

COMMANDS = TOOLS | OTHERS

PROGRAMS = {f"condor_{name}": name for name in TOOLS} | {
    name: name for name in ("classad_eval", "htcondor")
}
"""What `condorpool env` puts on PATH, and the command that each is."""
