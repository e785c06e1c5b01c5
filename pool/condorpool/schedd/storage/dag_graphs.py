"""The graphs of DAGs in the queue file. One goes when the history drops its DAG's job."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator

from condorpool.schedd.storage.writes import Write

_PARTS_AT_ONCE = 10

Row = tuple[int, bool, bytes]
"""A part's number, whether it has a failed node, and the part."""


class DagGraphs:
    """The read-only queries about graphs."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def header(self, dag: int) -> bytes | None:
        row = self._db.execute("SELECT header FROM dag_graphs WHERE dag = ?", (dag,)).fetchone()
        return row[0] if row else None

    def size_of(self, dag: int, numbers: list[int]) -> int:
        query = (
            "SELECT total(length(body)) FROM dag_parts "
            "WHERE dag = ? AND number IN (SELECT value FROM json_each(?))"
        )
        return int(self._db.execute(query, (dag, json.dumps(numbers))).fetchone()[0])

    def parts(self, dag: int, only_failed: bool) -> Iterator[bytes]:
        """In order. No cursor is open at a yield."""
        query = (
            "SELECT number, body FROM dag_parts WHERE dag = ? AND number > ? "
            f"{'AND has_failed' * only_failed} ORDER BY number LIMIT {_PARTS_AT_ONCE}"
        )
        last = -1
        while rows := self._db.execute(query, (dag, last)).fetchall():
            yield from (body for _, body in rows)
            last = rows[-1][0]

    def excess(self, budget: int) -> list[int]:
        """What to drop so that ended DAGs' graphs fit: the oldest of whoever has most."""
        if self._db.execute("SELECT total(size) FROM dag_graphs").fetchone()[0] <= budget:
            return []
        query = (
            "SELECT g.owner, dag, g.size FROM dag_graphs AS g JOIN clusters ON id = dag "
            "WHERE NOT open ORDER BY dag DESC"
        )
        graphs: dict[str, list[tuple[int, int]]] = {}
        used, dropped = Counter[str](), []
        for owner, dag, size in self._db.execute(query):
            graphs.setdefault(owner, []).append((dag, size))
            used[owner] += size
        while used.total() > budget:
            [(owner, _)] = used.most_common(1)
            dag, size = graphs[owner].pop()
            used[owner] -= size
            dropped.append(dag)
        return dropped


def update_writes(dag: int, header: bytes, rows: list[Row]) -> list[Write]:
    """They do nothing if the history has just dropped the DAG."""
    return [
        Write(
            "INSERT INTO dag_graphs SELECT id, owner, length(?1), ?1 FROM clusters WHERE id = ?2 "
            "ON CONFLICT (dag) DO UPDATE "
            "SET header = ?1, size = size + length(?1) - length(header)",
            [(header, dag)],
        ),
        Write(
            "INSERT INTO dag_parts SELECT dag, ?1, ?2, ?3 FROM dag_graphs WHERE dag = ?4 "
            "ON CONFLICT (dag, number) DO UPDATE SET has_failed = ?2, body = ?3",
            [(*row, dag) for row in rows],
        ),
    ]


def drop_writes(dag: int) -> list[Write]:
    return [Write("DELETE FROM dag_graphs WHERE dag = ?", [(dag,)])]
