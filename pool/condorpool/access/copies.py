"""The access point's end of a detached directory's copy: `python -m condorpool.access.copies NAME`.

It speaks `client.detached.protocol` on its standard input and output.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from condorpool.client.agent_state.state_dir import StateDir, state_dirs, touch
from condorpool.client.detached import protocol
from condorpool.client.detached.protocol import AnyFrame, Done, Frame, Listed, Put, Remove
from condorpool.client.detached.tree import DIRECTORY, Entry, Tree, lock_of
from condorpool.client.locating import find_profile
from condorpool.dag.journal import Journal
from condorpool.errors import Error
from condorpool.util import locks

COPIES = "~/detached"
AGENT_TIMEOUT = 10.0
MAX_PROBLEMS = 20
_LISTED_AT_ONCE = 5000


class Server:
    """Answers one submitter."""

    def __init__(self, root: str, frames: Iterator[AnyFrame]) -> None:
        self._root, self._frames = root, frames
        self._tree = Tree(root, os.path.basename(root), follows=False)
        self._written: dict[bytes, Entry] = {}
        self._problems: list[str] = []

    def answers(self, frame: AnyFrame) -> Iterator[Frame]:
        match frame:
            case protocol.Scan():
                yield from self._scan()
            case protocol.Get():
                for path in frame.paths:
                    try:
                        yield from protocol.frames_of(self._tree, path)
                    except OSError as error:
                        self._note(path, error)
                        yield protocol.End(is_whole=False)
                yield self._done()
            case Put() | Remove():
                try:
                    self._change(frame)
                except OSError as error:
                    self._note(frame.path, error)
            case Done():
                self._tree.sync()
                yield from _listed(self._written.items())
                yield self._done()

    def _scan(self) -> Iterator[Frame]:
        """Whether it has settled is found out first, so that the listing is the later."""
        states = state_dirs(find_profile())
        with locks.claim(lock_of(self._root, "submit")) as no_submit:
            is_settled = no_submit is not None
        is_settled = is_settled and all(map(_has_caught_up, states))
        dags = {os.path.basename(path) for each in states for path in each.entries("dags")}
        if dags and is_settled:
            list(self._tree.scan())
            plans = (Journal.plan_in(os.fsdecode(self._tree.full(j))) for j in self._tree.journals)
            is_settled = not any(plan and str(plan.cluster) in dags for plan in plans)
        yield from _listed(self._tree.scan())
        free = shutil.disk_usage(os.path.expanduser("~")).free
        yield protocol.Scanned(os.fsdecode(self._tree.root), free, is_settled)

    def _change(self, frame: Put | Remove) -> None:
        tree, path = self._tree, frame.path
        if isinstance(frame, Remove):
            if tree.entry(path) == frame.expected:
                with suppress(OSError):  # a directory that has results in it stays
                    tree.remove(path)
            return
        if frame.entry.kind != "file":
            self._require_unchanged(frame)
            tree.place(path, frame.entry)
        else:
            with tree.draft(path) as draft:
                if not protocol.receive_file(self._frames, draft):
                    raise OSError("it was rewritten while it was copied")
                tree.finish(draft, frame.entry)
                # A file that is the same stays, as a job may have it open.
                is_alike = frame.expected and frame.expected.outline == frame.entry.outline
                is_the_same = is_alike and tree.has_content(path, draft)
                self._require_unchanged(frame)
                if not is_the_same:
                    tree.place(path, frame.entry, draft)
        self._written[path] = tree.entry(path) or frame.entry

    def _require_unchanged(self, put: Put) -> None:
        found = self._tree.entry(put.path)
        if found not in (None, put.expected) and not found == put.entry == DIRECTORY:
            raise OSError("it has just changed on the access point; try again")

    def _note(self, path: bytes, error: OSError) -> None:
        if len(self._problems) < MAX_PROBLEMS:
            self._problems.append(f"{path.decode(errors='replace')}: {error.strerror or error}")

    def _done(self) -> Done:
        done, self._problems, self._written = Done(self._problems), [], {}
        return done


def _listed(entries: Iterable[tuple[bytes, Entry]]) -> Iterator[Listed]:
    rest = iter(entries)
    while page := dict(islice(rest, _LISTED_AT_ONCE)):
        yield Listed(page)


def _has_caught_up(state_dir: StateDir) -> bool:
    """Wait until the agent has written all the events that the schedd has for it now."""
    deadline, mark = time.monotonic() + AGENT_TIMEOUT, state_dir.path("unlogged", "0")
    if not os.path.exists(state_dir.path("busy")):
        return True
    try:
        touch(mark)
    except OSError:
        return False
    while os.path.exists(mark) and os.path.exists(state_dir.path("busy")):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def main(name: str) -> None:
    if name != os.path.basename(name) or name.startswith("."):
        raise Error(f"{name!r} is not the name of a copy")
    root = os.path.join(os.path.expanduser(COPIES), name)
    with locks.exclusive(lock_of(root, "copy")):
        frames = protocol.decode(sys.stdin.buffer.read)
        server = Server(root, frames)
        for frame in frames:
            for answer in server.answers(frame):
                sys.stdout.buffer.write(protocol.encode(answer))
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (Error, OSError) as error:
        sys.exit(f"on your access point: {error}")
