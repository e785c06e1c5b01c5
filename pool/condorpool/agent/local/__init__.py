"""Runs the jobs of the local and scheduler universes on the machine that submitted them.

In the agent, `jobs` reports to the schedd and carries out its orders. Each attempt has a `starter`
process, which outlasts the agent, and with which the agent shares only the files of `attempt`.
"""
