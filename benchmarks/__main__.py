"""Tuned HTCondor and condorpool, in turn on the same work. It takes root, and a quiet machine."""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks.peer import find_prefix
from benchmarks.report import MEASURES, Row, chart, own_table, spread, table
from benchmarks.sides import Ours, Theirs
from benchmarks.work import WORKLOADS, spawn_floor


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("work", nargs="*", help=f"by default all: {', '.join(WORKLOADS)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ours", action="store_true", help="leave HTCondor out, for tuning")
    parser.add_argument("--chart", type=Path, help="write an SVG chart to this file")
    given = parser.parse_args()
    if unknown := set(given.work) - WORKLOADS.keys():
        parser.error(f"there is no workload {unknown.pop()!r}")
    theirs, ours, floors = defaultdict(list), defaultdict(list), []
    for run in range(1, given.runs + 1):
        floors.append(spawn_floor(len(os.sched_getaffinity(0))))
        for name in given.work or WORKLOADS:
            cpus, work, has_peer = WORKLOADS[name]
            is_compared = has_peer and not given.ours
            peer_figures = Theirs.host(work, cpus, find_prefix()) if is_compared else {}
            for measure, value in Ours.host(work, cpus).items():
                ours[measure].append(value)
                theirs[measure].append(peer := peer_figures.get(measure, float("nan")))
                print(f"run {run}: {measure}: {value:.4g}; HTCondor {peer:.4g}", file=sys.stderr)
    print(f"Bare spawning of /bin/true: {spread(floors)} a second\n")
    print(f"{own_table(ours)}\n")
    if not given.ours:
        rows = [Row(each, theirs[key], ours[key]) for key, each in MEASURES.items() if key in ours]
        print(table(rows))
        if given.chart:
            given.chart.write_text(chart(rows))


if __name__ == "__main__":
    main()
