"""The agent: one background process for each user, machine, pool and schedd.

Its `loop` fetches events from the schedd. The `courier` delivers them: outputs, user logs and the
event files of DAGs. The `supervisor` keeps a runner process alive for each DAG, and `local` runs
the jobs of the local and scheduler universes. The `relay` lends open connections to tools, which
find and start the agent through `client.agent_state`.
"""
