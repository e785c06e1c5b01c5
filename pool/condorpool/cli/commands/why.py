"""`condor_why`: says in a few plain lines why a job is not running, and tells its story."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from condorpool.cli.options import Command, Option
from condorpool.cli.selection_flags import CONSTRAINT, NAME, chosen_pool, constraint_of
from condorpool.client.explaining import explain_each
from condorpool.client.pool import Pool
from condorpool.client.selection import Selection, select
from condorpool.errors import Error
from condorpool.job import JobId
from condorpool.util.text import printable
from condorpool.views.outcomes import named_batch_lines, outcomes
from condorpool.views.stories import stderr_lines, story_lines
from condorpool.wire.errors import Refused

COMMAND = Command(
    "condor_why [options] [CLUSTER | CLUSTER.PROCESS | OWNER]...",
    "Say why jobs are not running. One of a cluster's jobs stands for all with its status.",
    (
        NAME,
        CONSTRAINT,
        Option("b|atch", "NAME", "How your batch of this name has fared, or OWNER's"),
        Option("s|tory", "", "Each job's attempts and events, as a single job gets unasked"),
    ),
    ("condor_why 12.3", "condor_why 12", "condor_why -story 12", "condor_why"),
)


def main(argv: list[str]) -> int:
    arguments = COMMAND.parse(argv)
    with chosen_pool(arguments) as pool:
        if arguments.has("batch"):
            return _report_batch(pool, arguments.words or [pool.user], arguments.value("batch"))
        constraint = constraint_of(arguments)
        selection = select(arguments.words, constraint, mine=not (arguments.words or constraint))
        report(pool, selection, arguments.has("story"))
    return 0


def _report_batch(pool: Pool, owners: list[str], name: str) -> int:
    for owner in owners:
        if not (lines := named_batch_lines(pool, owner, name)):
            raise Error(f"{pool.schedd} has no batch {name!r} of {owner}; for a DAG, give its id")
        print("\n  ".join(map(printable, lines)))
    return 0


def report(pool: Pool, selection: Selection, all_stories: bool = False) -> None:
    answers = explain_each(pool, selection)
    if all_stories or len(answers) == 1:
        answers = [(id, [*lines, *_story(pool, id, all_stories)]) for id, lines in answers]
    gap = ""
    for lines in chain((lines for _, lines in answers), outcomes(pool, selection)):
        print(gap + "\n  ".join(map(printable, lines)), flush=True)  # a large batch takes seconds
        gap = "\n"
    if not gap:
        print(f"There are no jobs in the queue of {pool.schedd} to explain.")


def _story(pool: Pool, job: JobId, is_asked_for: bool) -> Iterator[str]:
    """A schedd refuses the stderr of another's job, and an older one has no stories."""
    with suppress(Refused):
        story = pool.story(job)
        if is_asked_for or story.events[1:] or story.attempts or story.gaps:
            yield "Its story:"
            yield from (f"  {line}" for line in story_lines(story))
        last = story.attempts[-1] if story.attempts else None
        has_failed = last and last.outcome in ("exited", "held")
        if last and has_failed and (tail := pool.stderr_tail(job)).attempt == last.number:
            yield from stderr_lines(tail)
