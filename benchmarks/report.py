"""The figures of a run, as a table and as a chart."""

from math import log10
from statistics import median
from typing import NamedTuple


class Measure(NamedTuple):
    title: str
    target: float | None
    """How many times better than HTCondor."""
    more_is_better: bool = False


MEASURES = {
    "rate 8": Measure("`/bin/true` jobs a second, 8 slots", 40, True),
    "rate 64": Measure("`/bin/true` jobs a second, 64 slots", 20, True),
    "files 8": Measure("With a file in and out, 8 slots", 20, True),
    "files 64": Measure("With a file in and out, 64 slots", 20, True),
    "many outputs": Measure("A job that returns 8,000 files of 200 bytes, s", 1.5),
    "many inputs": Measure("The same as inputs, s", 1.5),
    "large file": Measure("1 GB in and out again, s", 1.5),
    "start": Measure("Submit to start, s", 10),
    "queue": Measure("`queue 100000`, s", 20),
    "q summary": Measure("`condor_q` with 100,000 jobs, s", 10),
    "restart": Measure("Schedd restart with 100,000 jobs, s", 3),
    "match": Measure("Match 10,000 jobs to 20,000 slots, CPU s", 20),
    "crowd's update": Measure("Updates a CPU second, from 100 workers", None, True),
    "update": Measure("The same, all on one connection", 3, True),
    "crowd's first ad": Measure("First ads a CPU second, 200 new workers", None, True),
    "first ad": Measure("The same, all on one connection", 1, True),
    "invalidate": Measure("Keyed invalidation, CPU µs", 3),
    "collector memory": Measure("Collector memory for 20,000 slots, MiB", 3),
    "submit memory": Measure("A running job, submit side, KiB", 50),
    "execute memory": Measure("A running job, execute side, KiB", 50),
    "submit process": Measure("One `condor_submit`, s", 1 / 3),
    "q process": Measure("One `condor_q`, s", 1 / 3),
}

OWN_MEASURES = {
    "far rate": Measure("`/bin/true` jobs on a worker 50 ms away, share of the rate", 0.7, True),
    "q round trips": Measure("Round trips of one `condor_q`", 2),
    "submit round trips": Measure("Round trips of one `condor_submit`", 2),
    "submit round trips with inputs": Measure("The same, with a new script and input", 2),
}
"""These have no side of HTCondor's, and their targets are for the figures themselves."""


class Row(NamedTuple):
    measure: Measure
    theirs: list[float]
    ours: list[float]

    @property
    def ratio(self) -> float:
        ratio = median(self.ours) / median(self.theirs)
        return ratio if self.measure.more_is_better else 1 / ratio

    @property
    def is_missed(self) -> bool:
        return self.ratio < (self.measure.target or 0)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def spread(values: list[float]) -> str:
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def table(rows: list[Row]) -> str:
    lines = ["| Work | HTCondor | condorpool | Times better | Target |", "|---|---|---|---|---|"]
    for row in rows:
        target = f"{row.measure.target:.2g}" if row.measure.target else "none"
        target += ", missed" * row.is_missed
        cells = row.measure.title, spread(row.theirs), spread(row.ours), number(row.ratio), target
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def own_table(figures: dict[str, list[float]]) -> str:
    lines = ["| Work | condorpool | Target |", "|---|---|---|"]
    for key in filter(figures.__contains__, OWN_MEASURES):
        (title, target, more_is_better), usual = OWN_MEASURES[key], median(figures[key])
        is_missed = usual < target if more_is_better else usual > target
        lines.append(f"| {title} | {spread(figures[key])} | {target:g}{', missed' * is_missed} |")
    return "\n".join(lines)


def chart(rows: list[Row]) -> str:
    """SVG: a bar for each ratio on a logarithmic scale, and a tick for its target."""
    pitch, top = 24, 34
    bottom = top + pitch * len(rows)

    def x(ratio: float) -> int:
        return round(400 + 115 * log10(ratio))

    parts = ['<text x="400" y="18">times better than HTCondor; a tick marks the target</text>']
    for ratio in (0.1, 1, 10, 100, 1000):
        parts.append(f'<path d="M{x(ratio)} {top - 6}V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(ratio)}" y="{bottom + 16}" text-anchor="middle">{ratio}</text>')
    for index, row in enumerate(rows):
        y, (left, right) = top + pitch * index, sorted((x(1), x(row.ratio)))
        title = row.measure.title.replace("`", "")
        colour = "#d98a2b" if row.is_missed else "#2a7ab9"
        tick = x(row.measure.target) if row.measure.target else 0
        parts += [
            f'<text x="275" y="{y + 12}" text-anchor="end">{title}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left}" height="16" fill="{colour}"/>',
            f'<text x="{max(right, tick) + 6}" y="{y + 12}">{number(row.ratio)}</text>',
        ]
        if tick:
            parts.append(f'<path d="M{tick} {y - 2}v20" stroke="#222" stroke-width="2"/>')
    size = f'width="800" height="{bottom + 26}"'
    style = 'font-family="sans-serif" font-size="12" fill="#222"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
