"""The submitter's side of a pool: finding it, asking it, submitting, and the courier.

Nothing is imported here, so that a command pays only for the parts it uses.
"""
