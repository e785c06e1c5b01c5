"""Job ads as `condor_submit -dry-run` prints them."""

from collections.abc import Iterator

from condorpool.classad import Attrs, unparse
from condorpool.submit.expansion import Cluster


def dry_run_text(clusters: list[Cluster], *, full: bool) -> Iterator[str]:
    """A block for each job: its whole ad if `full`, else what it adds to its cluster's."""
    for cluster in clusters:
        common = _lines(cluster.ad, full)
        for number, proc in enumerate(cluster.procs):
            own = _lines({"ProcId": number, **proc}, full)
            if full:
                lines = common | own
                hidden = {name for name, value in proc.items() if value is None}
                names = sorted(lines.keys() - hidden, key=str.lower)
                yield "".join(lines[name] for name in names) + "\n"
            else:
                yield "".join((own if number else common | own).values()) + "\n"


def _lines(attrs: Attrs, spaced: bool) -> dict[str, str]:
    equals = " = " if spaced else "="
    return {name: f"{name}{equals}{unparse(value, old=True)}\n" for name, value in attrs.items()}
