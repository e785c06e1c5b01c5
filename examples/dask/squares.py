"""Adds up squares on two Dask workers, each a job. Run it on a shared volume of an access point."""

import socket

from dask_jobqueue import HTCondorCluster
from distributed import Client

if __name__ == "__main__":
    cluster = HTCondorCluster(
        cores=1,
        memory="500MB",
        disk="100MB",
        nanny=False,
        log_directory="logs",
        security=True,  # else any job that reaches the scheduler can run code as you
        shared_temp_directory=".",
        scheduler_options={"host": socket.gethostbyname(socket.gethostname()), "dashboard": False},
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        print(sum(client.gather(client.map(lambda x: x * x, range(20)))))
