"""The doctor and the pool's conditions name the dead node of a schedd, before Kubernetes knows."""

import time
from concurrent.futures import ThreadPoolExecutor

from e2e.harness import needs_embedded, wait_for
from e2e.test_nodes import node, placed


@needs_embedded
def test_the_node_of_a_schedd_dies(namespace):
    def seconds_until(condition):
        wait_for(condition)
        return time.monotonic() - began

    def doctor_names_it():
        print(report := pool.condor("doctor", check=False).stdout)
        assert "node node-2" in report and "ok       the nodes are alive" not in report
        return True

    def ready_names_it():
        return "node node-2" in pool.condition("Ready")["message"]

    node("up", "node-2")
    try:
        here = placed("node-1")
        pool = namespace.pool(collector=here, negotiator=here, schedd=placed("node-2"), workers={})
        pool.ready().condor("q")
        node("kill", "node-2")
        began = time.monotonic()
        with ThreadPoolExecutor() as threads:
            seconds = list(threads.map(seconds_until, (doctor_names_it, ready_names_it)))
        print("named by the doctor after {:.0f} s, and by Ready after {:.0f} s".format(*seconds))
    finally:
        node("remove", "node-2")
