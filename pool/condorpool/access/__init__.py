"""The daemon of an access point: a user's own submitting machine in the cluster.

It runs its owner's shells, starts the agent again after the pod was replaced, and tells the
collector whether anything is going on. It has only its owner's credential.
"""
