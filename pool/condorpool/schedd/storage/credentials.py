"""Users' credentials, in a file of their own, which no backup includes. All of this blocks."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from condorpool.errors import Error
from condorpool.wire.errors import Refusal

CREDENTIALS_FILE = "credentials.db"
MAX_BYTES = 64 << 20
"""Of one owner."""

_SCHEMA = """CREATE TABLE IF NOT EXISTS credentials (
    owner TEXT, courier TEXT, cluster INTEGER, name TEXT, content BLOB, stored REAL,
    PRIMARY KEY (owner, courier, cluster, name))"""
_OF_HOLDER = "owner = ? AND courier = ? AND cluster = ?"


class Holder(NamedTuple):
    """The jobs that some credentials serve."""

    owner: str
    courier: str
    cluster: int = 0
    """0 for all clusters."""


class CredentialStore:
    """The file exists only once a credential has been stored. One thread may use it at a time."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / CREDENTIALS_FILE

    def put(self, holder: Holder, contents: dict[str, bytes], now: float) -> None:
        with self._transaction() as db:
            rows = ((*holder, name, content, now) for name, content in contents.items())
            db.executemany("REPLACE INTO credentials VALUES (?, ?, ?, ?, ?, ?)", rows)
            size = "sum(length(content) + length(name) + length(courier) + 100)"
            used = db.execute(f"SELECT {size} FROM credentials WHERE owner = ?", [holder.owner])
            if (used.fetchone()[0] or 0) > MAX_BYTES:
                raise Error(
                    f"a user's credentials and signed URLs may take at most {MAX_BYTES >> 20} MiB"
                )

    def get(self, wanted: dict[str, tuple[Holder, str]]) -> dict[str, bytes]:
        """Given a holder and a name for each key: the content of those that are stored."""
        query = f"SELECT content FROM credentials WHERE {_OF_HOLDER} AND name = ?"
        with self._transaction() as db:
            return {
                key: content
                for key, (holder, name) in wanted.items()
                for (content,) in db.execute(query, (*holder, name))
            }

    def holders(self, before: float) -> list[Holder]:
        """Those for which nothing has been stored since."""
        if not self._path.exists():
            return []
        with self._transaction() as db:
            query = "SELECT owner, courier, cluster FROM credentials GROUP BY 1, 2, 3"
            return [Holder(*row) for row in db.execute(f"{query} HAVING max(stored) < ?", [before])]

    def delete(self, holders: Iterable[Holder], before: float) -> None:
        with self._transaction() as db:
            rows = ((*holder, before) for holder in holders)
            db.executemany(f"DELETE FROM credentials WHERE {_OF_HOLDER} AND stored < ?", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            if is_new := not self._path.exists():
                self._path.touch(0o600)
            with closing(sqlite3.connect(self._path)) as db, db:
                if is_new:
                    db.execute("PRAGMA auto_vacuum = FULL")
                db.execute("PRAGMA secure_delete = ON")
                db.execute(_SCHEMA)
                yield db
        except (OSError, sqlite3.OperationalError) as error:
            raise Refusal(f"the schedd cannot use {CREDENTIALS_FILE}: {error}") from error
        except sqlite3.Error as error:
            raise Error(f"{self._path} is damaged, and an admin must delete it: {error}") from error
