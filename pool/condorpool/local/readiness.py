"""Whether a local pool's daemons have all reported to the collector."""

from collections.abc import Iterable

from condorpool.local.layout import Layout
from condorpool.wire.address import Address
from condorpool.wire.blocking import BlockingConnection
from condorpool.wire.errors import WireError
from condorpool.wire.identity import Role, tls_context
from condorpool.wire.messages.collector import QueryAds
from condorpool.wire.settings import CLUSTER

_TYPES = ["Collector", "Negotiator", "Scheduler", "Machine"]
_TIMEOUT = 2.0


def missing_daemons(layout: Layout, names: Iterable[str]) -> set[str]:
    address = Address.parse(layout.settings.networks[CLUSTER].collector)
    tls = tls_context(layout.profile, server=False)
    missing = set(names)
    try:
        with BlockingConnection(address, tls, Role.COLLECTOR, _TIMEOUT) as collector:
            query = QueryAds(_TYPES, projection=["Name", "Machine"])
            pages = list(collector.stream(query, _TIMEOUT))
    except WireError:
        return missing
    if not any(page.missing for page in pages):
        missing.discard("collector")
    listed = {str(name) for page in pages for ad in page.ads for name in ad.values()}
    return missing - (listed - {"collector"})
