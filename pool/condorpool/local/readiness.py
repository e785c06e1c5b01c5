"""Whether a local pool's daemons have all found each other."""

from collections.abc import Iterable

from condorpool.local.layout import Layout
from condorpool.wire.address import Address
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role, tls_context
from condorpool.wire.messages.collector import QueryAds
from condorpool.wire.messages.negotiator import FindUnknown
from condorpool.wire.settings import CLUSTER

_TYPES = ["Collector", "Negotiator", "Scheduler", "Machine"]
_TIMEOUT = 2.0


def unknown_to_collector(layout: Layout, names: Iterable[str]) -> set[str]:
    address = layout.settings.networks[CLUSTER].collector
    missing = set(names)
    try:
        with _connect(layout, address, Role.COLLECTOR) as collector:
            query = QueryAds(_TYPES, projection=["Name", "Machine"])
            pages = list(collector.stream(query, _TIMEOUT))
    except WireError:
        return missing
    if not any(page.missing for page in pages):
        missing.discard("collector")
    listed = {str(name) for page in pages for ad in page.ads for name in ad.values()}
    return missing - (listed - {"collector"})


def unknown_to_negotiator(layout: Layout, names: Iterable[str]) -> set[str]:
    """It hears of them after the collector does, and until then cannot judge or match a job."""
    address = layout.settings.networks[CLUSTER].negotiator
    wanted = set(names) - {"collector", "negotiator"}
    try:
        with _connect(layout, address, Role.NEGOTIATOR) as negotiator:
            return set(negotiator.call(FindUnknown(sorted(wanted)), _TIMEOUT))
    except WireError:
        return {"negotiator"}


def _connect(layout: Layout, address: str, role: Role) -> BlockingConnection:
    tls = tls_context(layout.profile, server=False)
    return BlockingConnection(Address.parse(address), tls, role, _TIMEOUT)
