"""How `condor_q` and `condor_submit` wait for the pool as seldom as they can.

They borrow the agent's connections, and send requests ahead of the code that needs the answers.
That code is the same with or without this module.
"""

from collections.abc import Iterable

from condorpool.client.pool import Pool
from condorpool.wire.messages.queue import CountJobs, ReserveClusters, Selection, SummarizeJobs


def use_agent(pool: Pool) -> None:
    pool._links.asks_agent = True


def prepare_submit(pool: Pool) -> None:
    """Begin on the connections. Over the agent's, a cluster id and the settings are asked for now.

    Of several schedds, the id comes from the last home, while the collector says if it still is.
    """
    links = pool._links
    links.ask_ahead_for_settings()
    links.ask_ahead(pool._schedd or links.memory.home() or pool.schedd, [ReserveClusters()])
    pool.preconnect()


def prepare_listing(pool: Pool, selections: Iterable[Selection]) -> None:
    """Ask for `totals`, `lost_workers`, and the `summaries` of each selection."""
    from condorpool.wire.messages.stories import QueryLostWorkers

    summaries = map(SummarizeJobs, selections)
    pool._links.ask_ahead(pool.schedd, [CountJobs(), QueryLostWorkers(), *summaries])
