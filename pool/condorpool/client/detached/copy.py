"""A directory's copy on the access point: bringing its changes home, and bringing it up to date.

The agent's state directory has, for each copy:

    detached/NAME          what both sides were when they last agreed
    detached/NAME.lock     held while files move
    detached/NAME.submit   shared from before the copy until its jobs are queued
    retrievals/NAME        results are still to come; the retriever holds a lock on it
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from io import BufferedWriter
from itertools import chain, count, islice, product
from pathlib import Path
from typing import NamedTuple

import msgspec

from condorpool.classad import unparse
from condorpool.client.agent_state.state_dir import StateDir, state_dirs
from condorpool.client.detached import changes, protocol
from condorpool.client.detached.changes import NEVER, Agreed
from condorpool.client.detached.remote import Remote
from condorpool.client.detached.tree import DIRECTORY, IGNORE_FILE, Entry, Tree
from condorpool.client.pool import Pool
from condorpool.errors import Error
from condorpool.job import Status
from condorpool.job.detached import DETACHED
from condorpool.util import locks
from condorpool.util.durable import replace_file
from condorpool.util.formats import require_format

FORMAT = 1
RECORDS, RETRIEVALS = "detached", "retrievals"
MAX_FILES, MAX_BYTES = 50_000, 1 << 30
"""More than this is sent only when the user insists."""
ASIDE = b".detached"
_GET_AT_ONCE = 10_000

Progress = Callable[[int, int], None]


class Record(msgspec.Struct):
    format: int
    directory: str
    root: str = ""
    """The copy's path on the access point."""
    agreed: dict[bytes, Agreed] = {}
    sent: dict[bytes, Entry] = {}
    """What was sent, until the access point has confirmed it or been scanned again."""


class Fetched(NamedTuple):
    files: int
    notes: list[str]
    """Of files that were put aside or left out, on purpose."""
    problems: list[str]
    """Of those that are still to come."""
    is_settled: bool


class Copy:
    """The copy of one directory. With no `state_dir`, nothing is known or kept of earlier moves."""

    def __init__(self, pool: Pool, name: str, directory: str, state_dir: StateDir | None) -> None:
        self.name, self.state_dir, self._pool = name, state_dir, pool
        self.record = Record(FORMAT, directory)
        self.waiting: Callable[[str], None] = lambda _: None
        self.progress: Progress = lambda *_: None
        self._load()
        self._tree = Tree(self.record.directory, name, follows=True)

    @classmethod
    def of(cls, pool: Pool, directory: str) -> "Copy":
        """The same directory of the same machine always has the same copy."""
        if known := next(cls._made_of(pool, [directory]), None):
            return known
        state_dir = StateDir(pool.profile, pool.schedd)
        name = _name_of(state_dir.mailbox(), directory)
        for part in (RECORDS, RETRIEVALS):
            os.makedirs(state_dir.path(part), mode=0o700, exist_ok=True)
        return cls(pool, name, directory, state_dir)

    @classmethod
    def named(cls, pool: Pool, state_dir: StateDir, name: str) -> "Copy | None":
        """None unless it was made from this state directory."""
        is_known = os.path.isfile(state_dir.path(RECORDS, name))
        return cls(pool, name, "", state_dir) if is_known else None

    @classmethod
    def holding(cls, pool: Pool, file: str) -> Iterator[tuple["Copy", str]]:
        """This machine's copies of the directories above a file, and its path in each."""
        given = Path(os.path.abspath(file))
        for path in dict.fromkeys([given, given.parent.resolve() / given.name]):
            for copy in cls._made_of(pool, map(str, path.parents)):
                yield copy, str(path.relative_to(copy.record.directory))

    @classmethod
    def _made_of(cls, pool: Pool, directories: Iterable[str]) -> Iterator["Copy"]:
        for state_dir, directory in product(state_dirs_with_copies(pool), directories):
            if copy := cls.named(pool, state_dir, _name_of(state_dir.mailbox(), directory)):
                yield copy

    def is_awaited(self) -> bool:
        """Whether results are still to come."""
        assert self.state_dir
        return os.path.exists(self.state_dir.path(RETRIEVALS, self.name))

    def has_jobs(self) -> bool:
        """Whether any is still to end that was detached, or that such a job submitted there."""
        root, below = unparse(self.record.root), unparse(f"{self.record.root}/")
        is_here = f'{DETACHED} =?= {root} || substr(strcat(Iwd, "/"), 0, size({below})) =?= {below}'
        wanted = f"({is_here}) && JobStatus != {Status.COMPLETED:d}"
        ads = self._pool.jobs(self._pool.user, constraint=wanted, attributes="ClusterId", limit=1)
        return bool(list(ads))

    def fetch(self, *, also_missing: bool = False) -> Fetched:
        """Bring home what has changed in the copy."""
        with self._talking() as remote:
            there, scanned = remote.scan()
            return self._fetch(remote, there, also_missing)._replace(is_settled=scanned.is_settled)

    def update(self, *, any_size: bool = False) -> list[str]:
        """Fetch, and then make the copy like the directory. Returns the notes of the fetch."""
        if not any_size and not self.record.agreed:  # before a pod is started for nothing
            _require_modest(self._list(any_size))
        with self._talking() as remote:
            there, scanned = remote.scan()
            self.record.root = scanned.root
            fetched = self._fetch(remote, there, also_missing=False)
            if fetched.problems:
                raise Error(f"earlier results must come home first: {fetched.problems[0]}")
            listed = self._list(any_size)
            sending = changes.to_send(self.record.agreed, listed, there, self._tree.entry)
            new = {path: listed[path] for path in sending.put}
            if not any_size:
                _require_modest(new)
            size = sum(each.size for each in new.values())
            if size - sum(there.get(path, DIRECTORY).size for path in new) > scanned.free:
                raise Error(
                    f"the home on your access point has {_amount(scanned.free)} free, and this "
                    f"directory needs {_amount(size)}. The copies in ~/detached whose results are "
                    "home can be deleted: `kubectl condor shell -- 'du -sh detached/*'`"
                )
            self._send(remote, sending, there, size)
        return fetched.notes

    def lock(self, suffix: str) -> str:
        assert self.state_dir
        return self.state_dir.path(RECORDS, f"{self.name}.{suffix}")

    @contextmanager
    def _talking(self) -> Iterator[Remote]:
        """What has moved is recorded however it ends, but only once it is on disk."""
        if not self.state_dir:
            with Remote(self._pool.access_point, self.name, self.waiting) as remote:
                yield remote
            return self._tree.sync()
        with (
            locks.exclusive(self.lock("lock")),
            Remote(self._pool.access_point, self.name, self.waiting) as remote,
        ):
            self._load()
            before = msgspec.msgpack.encode(self.record)
            try:
                yield remote
            finally:
                self._tree.sync()
                if (after := msgspec.msgpack.encode(self.record)) != before:
                    replace_file(self.state_dir.path(RECORDS, self.name), after)

    def _load(self) -> None:
        if self.state_dir and os.path.exists(path := self.state_dir.path(RECORDS, self.name)):
            with open(path, "rb") as file:
                try:
                    self.record = msgspec.msgpack.decode(file.read(), type=Record)
                except msgspec.DecodeError as error:
                    raise Error(f"{path} is damaged ({error}); it can be deleted") from error
            require_format(path, self.record.format, FORMAT)

    def _list(self, any_size: bool) -> dict[bytes, Entry]:
        most = None if any_size else len(self.record.agreed) + MAX_FILES + 1
        listed = dict(islice(self._tree.scan(self._tree.ignored()), most))
        if len(listed) == most:
            _require_modest(listed)
        return listed

    def _fetch(self, remote: Remote, there: dict[bytes, Entry], also_missing: bool) -> Fetched:
        tree, agreed = self._tree, self.record.agreed
        if not os.path.isdir(tree.root):
            raise Error(f"there is no directory {self.record.directory}")
        agreed |= changes.arrived(self.record.sent, there)
        self.record.sent = {}
        wanted = changes.to_fetch(agreed, there, tree.entry if also_missing else None)
        total, done, files = sum(there[path].size for path in wanted), 0, 0
        notes: list[str] = []
        problems: list[str] = []
        for start in range(0, len(wanted), _GET_AT_ONCE):
            remote.send([protocol.Get(wanted[start : start + _GET_AT_ONCE])])
            for put in remote.puts():
                try:
                    notes += self._receive(remote, put)
                    files += put.entry != DIRECTORY
                except OSError as error:
                    problems.append(f"{os.fsdecode(put.path)}: {error.strerror or error}")
                self.progress(done := done + put.entry.size, total)
            problems += remote.problems
        for path in changes.outdated_rescue_files(agreed, there, tree.entry):
            tree.remove(path)
            del agreed[path]
        return Fetched(files, notes, problems, False)

    def _receive(self, remote: Remote, put: protocol.Put) -> list[str]:
        tree, path, entry = self._tree, put.path, put.entry
        if entry.kind == "file":
            with tree.draft(path) as draft:
                if not protocol.receive_file(remote.frames, draft):
                    raise OSError("it was being rewritten")
                tree.finish(draft, entry)
                return self._place(path, entry, draft)
        if entry.kind == "link" and entry != tree.entry(path):
            if not tree.keeps_inside(path, entry.target):
                self._agree(path, self.record.agreed.get(path, NEVER).here, entry)
                name, target = map(os.fsdecode, (path, entry.target))
                return [f"{name} was left out: it is a link to {target}"]
        elif entry == DIRECTORY:
            was, here = self.record.agreed.get(path, NEVER), tree.entry(path)
            if here != DIRECTORY and not changes.may_replace(was, here):
                raise OSError("it is a directory on the access point, and something else here")
        return self._place(path, entry, None)

    def _place(self, path: bytes, entry: Entry, draft: BufferedWriter | None) -> list[str]:
        tree, was = self._tree, self.record.agreed.get(path, NEVER)
        here = tree.entry(path)
        if changes.may_replace(was, here):
            tree.place(path, entry, draft)
            self._agree(path, tree.entry(path), entry)
            return []
        if self._is_the_same(path, entry, draft):
            self._agree(path, here, entry)
            return []
        for aside in chain(was.aside[:1] if was.aside else (), _names_beside(path)):
            found = tree.entry(aside)
            is_free = not found or (aside, found.outline) == was.aside
            if is_free or self._is_the_same(aside, entry, draft):
                break
        tree.place(aside, entry, draft)
        placed = tree.entry(aside) or entry
        self.record.agreed[path] = Agreed(was.here, entry, (aside, placed.outline))
        name, other = map(os.fsdecode, (path, aside))
        return [f"{name} has changed here too, and was kept; the access point's is in {other}"]

    def _is_the_same(self, path: bytes, entry: Entry, draft: BufferedWriter | None) -> bool:
        return self._tree.has_content(path, draft) if draft else self._tree.entry(path) == entry

    def _agree(self, path: bytes, here: Entry | None, there: Entry) -> None:
        self.record.agreed[path] = Agreed(here, there)

    def _send(
        self, remote: Remote, sending: changes.Sending, there: dict[bytes, Entry], size: int
    ) -> None:
        sent, agreed = self.record.sent, self.record.agreed

        def frames() -> Iterator[protocol.Frame]:
            done = 0
            yield from (protocol.Remove(path, there[path]) for path in sending.remove)
            for path in sending.put:
                expected = agreed.get(path, NEVER).there if path in there else None
                for frame in protocol.frames_of(self._tree, path, expected):
                    if isinstance(frame, protocol.Put):
                        sent[path] = frame.entry
                    elif isinstance(frame, protocol.Data):
                        self.progress(done := done + len(frame.data), size)
                    yield frame
            yield protocol.Done()

        try:
            remote.send(frames())
        except OSError as error:
            name = os.fsdecode(error.filename or b"a file")
            raise Error(
                f"cannot read {name}: {error.strerror}; {IGNORE_FILE} can leave it out"
            ) from error
        written, last = remote.listing()
        for path in sending.remove:
            del agreed[path]
        for path in written.keys() & sent.keys():
            self._agree(path, sent.pop(path), written[path])
        if not isinstance(last, protocol.Done) or last.problems:
            cause = last.problems[0] if isinstance(last, protocol.Done) else "it was cut off"
            raise Error(f"the directory was not copied whole, and nothing was submitted: {cause}")


def state_dirs_with_copies(pool: Pool) -> list[StateDir]:
    """There are several once the pool has been deleted and applied again, or the host renamed."""
    ours = (each for each in state_dirs(pool.profile) if each.schedd == pool.schedd)
    return [each for each in ours if os.path.isdir(each.path(RECORDS))]


def _name_of(mailbox: str, directory: str) -> str:
    label = re.sub(r"[^A-Za-z0-9_]+", "-", os.path.basename(directory)).strip("-")[:40]
    return f"{label or 'work'}-{sha256(os.fsencode(mailbox + directory)).hexdigest()[:10]}"


def _names_beside(path: bytes) -> Iterator[bytes]:
    return (path + ASIDE + (b".%d" % number if number > 1 else b"") for number in count(1))


def _require_modest(entries: dict[bytes, Entry]) -> None:
    size, is_many = sum(each.size for each in entries.values()), len(entries) > MAX_FILES
    if size <= MAX_BYTES and not is_many:
        return
    shares = Counter[bytes]()
    for path, entry in entries.items():
        shares[path.partition(b"/")[0]] += 1 if is_many else entry.size
    amount = f"over {MAX_FILES} files" if is_many else _amount(size)
    raise Error(
        f"--detach would copy {amount}, most of it in {os.fsdecode(shares.most_common(1)[0][0])}. "
        f"Name what the jobs do not need in {IGNORE_FILE}, or copy it all with --detach:all"
    )


def _amount(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"
