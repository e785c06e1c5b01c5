"""Read DAG files. Statements may come in any order, and keywords in any letter case.

Files are read only through the function that the caller gives.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count
from os.path import join, normpath
from typing import cast

from condorpool.classad.quoting import read_environment
from condorpool.dag.graph import Dag, DagError, Dependency, Kind, Node, Script, When, check_acyclic
from condorpool.dag.lines import Statement, statements
from condorpool.errors import Error
from condorpool.util.suggest import nearest

MAX_DEPTH = 20
"""Of includes and splices within one another."""
MAX_STATEMENTS = 2_000_000
MAX_FILES = 100_000

_NODE_KINDS: dict[str, Kind] = {
    "JOB": "job",
    "NODE": "job",
    "SUBDAG": "subdag",
    "FINAL": "final",
    "SERVICE": "service",
}
_RESERVED = {"PARENT", "CHILD", "ALL_NODES"}
_UNSUPPORTED = {"PROVISIONER", "TOLERANCE", "CONNECT", "PIN-IN", "PIN-OUT", "DATA"}
_WITHOUT_EFFECT = {"JOBSTATE-LOG", "SAVE-POINT-FILE"}
_VARIABLE = re.compile(r'\s*(\+?[\w.]+)\s*=\s*"((?:[^"\\]|\\.)*+)"', re.A)
_ESCAPE = re.compile(r'\\(["\\])')
_MAX_SUGGESTED_AMONG = 2000


class Parser:
    """Collects one DAG from any number of files."""

    def __init__(self, read: Callable[[str], str], *, append_vars: bool = False) -> None:
        self.dag = Dag()
        self.append_vars = append_vars
        """Whether `VARS` with neither PREPEND nor APPEND means the latter."""
        self.warnings: list[str] = []
        self._read = lru_cache(64)(read)  # thousands of splices may name one file
        self._statements = count(1)
        self._files = count(1)

    def parse(self, file: str, prefix: str = "", directory: str = "") -> None:
        """Add a file's nodes, with `prefix` before their names and `directory` as their base."""
        _Scope(self, prefix, directory, ()).read(file, None)

    def parse_rescue(self, file: str) -> None:
        """Apply a rescue file. Nodes that the DAG no longer has are passed over."""
        for statement in statements(self._read(file), file):
            if statement.keyword not in ("DONE", "RETRY"):
                statement.fail("a rescue file has only DONE and RETRY lines")
            name = statement.word("a node name")
            if name not in self.dag.nodes:
                self.warnings.append(f"{statement.place}: the DAG no longer has a node {name}")
            elif statement.keyword == "DONE":
                self.dag.nodes[name].done = True

    def finish(self) -> Dag:
        check_acyclic(self.dag)
        return self.dag

    def statements(self, path: str, cause: Statement | None) -> Iterator[Statement]:
        try:
            if next(self._files) > MAX_FILES:
                raise Error(f"this DAG has more than {MAX_FILES} includes and splices")
            text = self._read(path)
        except Error as error:
            raise DagError(f"{cause.place}: {error}" if cause else str(error)) from None
        for statement in statements(text, path):
            if next(self._statements) > MAX_STATEMENTS:
                statement.fail(f"this DAG has more than {MAX_STATEMENTS} statements")
            yield statement


class _Scope:
    """The names of one file with its includes. Each splice has a scope of its own."""

    def __init__(
        self, parser: Parser, prefix: str, directory: str, within: tuple[str, ...]
    ) -> None:
        self._parser = parser
        self._dag = parser.dag
        self._prefix = prefix
        self._directory = directory
        self._within = within
        self._nodes: dict[str, Node] = {}
        self._splices: dict[str, _Scope] = {}
        self._descriptions: set[str] = set()
        self._as_parents: set[str] = set()
        self._as_children: set[str] = set()
        self._known_ends: dict[bool, list[str]] = {}

    def read(self, file: str, cause: Statement | None) -> None:
        # First all that declares a name, so that the rest can use any of them.
        for statement in list(self._declare(file, cause, self._within)):
            _STATEMENTS[statement.keyword](self, statement)
            statement.end()
        for node in self._nodes.values():
            if node.kind != "subdag" and node.source in self._descriptions:
                node.source = self._description_key(node.source)

    def _declare(
        self, file: str, cause: Statement | None, within: tuple[str, ...]
    ) -> Iterator[Statement]:
        """Take in the declarations of a file and its includes, and yield the other statements."""
        path = normpath(join(self._directory, file))
        if cause and path in within:
            cause.fail(f"{path} would contain itself")
        if cause and len(within) >= MAX_DEPTH:
            cause.fail(f"includes and splices are nested more than {MAX_DEPTH} deep")
        for statement in self._parser.statements(path, cause):
            if statement.keyword in _STATEMENTS:
                yield statement
                continue
            if statement.keyword == "INCLUDE":
                yield from self._declare(statement.word("a file"), statement, (*within, path))
            elif statement.keyword == "SPLICE":
                self._splice(statement, (*within, path))
            elif statement.keyword == "SUBMIT-DESCRIPTION":
                self._description(statement, statement.word("a name"))
            elif statement.keyword in _NODE_KINDS:
                self._node(statement)
            else:
                self._unknown(statement)
            statement.end()

    def _unknown(self, statement: Statement) -> None:
        keyword = statement.keyword
        if keyword in _WITHOUT_EFFECT:
            name, _ = keyword.replace("-", "_"), statement.rest()
            self._parser.warnings.append(f"{statement.place}: {name} has no effect here")
        elif keyword in _UNSUPPORTED:
            statement.fail(f"{keyword} is not supported here")
        elif statement.rest().startswith("="):
            statement.fail("this looks like a submit file; use condor_submit")
        else:
            meant = nearest(keyword, [*_STATEMENTS, *_NODE_KINDS, "INCLUDE", "SPLICE"])
            statement.fail(f"{keyword[:80]} is no DAG command{_suggestion(meant)}")

    def _new_name(self, statement: Statement) -> str:
        name = statement.word("a name")
        if name.upper() in _RESERVED or "+" in name or name.split() != [name]:
            statement.fail(f"{name!r} cannot be the name of a node")
        if name in self._nodes or name in self._splices:
            statement.fail(f"the name {name} is taken already")
        return name

    def _node(self, statement: Statement) -> None:
        kind = _NODE_KINDS[statement.keyword]
        if kind == "subdag":
            statement.choice("EXTERNAL")
        if kind == "final" and self._within:
            statement.fail("a splice cannot have a FINAL node")
        if kind == "final" and any(node.kind == "final" for node in self._dag.nodes.values()):
            statement.fail("a DAG can have only one FINAL node")
        name = self._new_name(statement)
        if statement.inline:
            self._description(statement, source := f"node {name}")
        else:
            source = statement.word("the node's file")
        node = Node(self._prefix + name, source, kind, self._directory)
        while statement.has_more():
            option = statement.choice("DIR", "NOOP", "DONE")
            if option == "DIR":
                node.directory = join(self._directory, statement.word("a directory"))
            node.noop |= option == "NOOP"
            node.done |= option == "DONE"
        self._nodes[name] = self._dag.nodes[node.name] = node

    def _description(self, statement: Statement, name: str) -> None:
        if not statement.inline:
            statement.fail("the line must end in { or @=TAG, with the description below it")
        if name in self._descriptions:
            statement.fail(f"the name {name} is taken already")
        self._descriptions.add(name)
        self._dag.descriptions[self._description_key(name)] = statement.inline

    def _description_key(self, name: str) -> str:
        return f"{{{self._prefix}{name}}}"

    def _splice(self, statement: Statement, within: tuple[str, ...]) -> None:
        name, file = self._new_name(statement), statement.word("a file")
        directory = statement.word("a directory") if statement.accept("DIR") else ""
        directory = join(self._directory, directory) if directory else self._directory
        self._splices[name] = _Scope(self._parser, f"{self._prefix}{name}+", directory, within)
        self._splices[name].read(file, statement)

    def _ends(self, as_parent: bool) -> list[str]:
        """The nodes that stand for this scope as a splice: its last ones, or its first."""
        if as_parent not in self._known_ends:
            self._known_ends[as_parent] = self._find_ends(as_parent)
        return self._known_ends[as_parent]

    def _find_ends(self, as_parent: bool) -> list[str]:
        inner = self._as_parents if as_parent else self._as_children
        own = [node.name for node in self._nodes.values() if node.kind != "service"]
        spliced = (name for splice in self._splices.values() for name in splice._ends(as_parent))
        return [name for name in (*own, *spliced) if name not in inner]

    def _named(self, statement: Statement, name: str) -> Node:
        if name in self._splices:
            statement.fail(f"{statement.keyword} is for nodes, and {name} is a splice")
        if name not in self._nodes:
            known = self._nodes if len(self._nodes) < _MAX_SUGGESTED_AMONG else {}
            statement.fail(f"there is no node {name}{_suggestion(nearest(name, known))}")
        return self._nodes[name]

    def _targets(self, statement: Statement, *, final_too: bool = False) -> list[Node]:
        if statement.accept("ALL_NODES"):
            return [node for node in self._nodes.values() if node.kind in ("job", "subdag")]
        node = self._named(statement, statement.word("a node name"))
        if node.kind == "final" and not final_too:
            statement.fail(f"{statement.keyword} cannot be used for the FINAL node")
        return [node]

    def _related(self, statement: Statement, names: list[str], as_parent: bool) -> list[str]:
        related: list[str] = []
        for name in names:
            if name in self._splices:
                related += self._splices[name]._ends(as_parent)
            elif (node := self._named(statement, name)).kind in ("final", "service"):
                statement.fail(f"a {node.kind.upper()} node cannot be a parent or child")
            else:
                related.append(node.name)
        (self._as_parents if as_parent else self._as_children).update(related)
        return list(dict.fromkeys(related))

    def _parent(self, statement: Statement) -> None:
        if weak := statement.keyword == "WEAK":
            statement.choice("PARENT")
        words = list(statement.words())
        middle = next((i for i, word in enumerate(words) if word.upper() == "CHILD"), 0)
        if not 0 < middle < len(words) - 1:
            statement.fail("expected PARENT NODE... CHILD NODE...")
        parents = self._related(statement, words[:middle], as_parent=True)
        children = self._related(statement, words[middle + 1 :], as_parent=False)
        if parents and children:  # A splice may be empty.
            self._dag.dependencies.append(Dependency(parents, children, statement.place, weak))

    def _vars(self, statement: Statement) -> None:
        nodes = self._targets(statement, final_too=True)
        append = not statement.accept("PREPEND") and (
            statement.accept("APPEND") or self._parser.append_vars
        )
        text, position = statement.rest(), 0
        variables: dict[str, str] = {}
        while position < len(text) or not variables:
            variable = _VARIABLE.match(text, position)
            if not variable:
                statement.fail(f'expected NAME="VALUE", not {text[position:].strip()[:80]!r}')
            if variable[1].lower().startswith("queue"):
                statement.fail("a variable's name cannot begin with 'queue'")
            variables[variable[1].replace("+", "MY.")] = _ESCAPE.sub(r"\1", variable[2])
            position = variable.end()
        for node in nodes:
            for name in variables:
                (node.prepended if append else node.appended).pop(name, None)
            (node.appended if append else node.prepended).update(variables)

    def _script(self, statement: Statement) -> None:
        status, seconds, file, streams = None, 0, "", ""
        if statement.accept("DEFER"):
            status, seconds = statement.integer("the status"), statement.integer("the time", 0)
        if statement.accept("DEBUG"):
            file, streams = statement.word("a file"), statement.choice("STDOUT", "STDERR", "ALL")
        when = cast(When, statement.choice("PRE", "POST", "HOLD"))
        nodes = self._targets(statement, final_too=True)
        argv = [statement.word("the script"), *statement.rest().split()]
        for node in nodes:
            node.scripts[when] = Script(argv, status, seconds, file, streams)

    def _retry(self, statement: Statement) -> None:
        nodes, retries = self._targets(statement), statement.integer("the number of retries", 0)
        unless = statement.integer("the exit code") if statement.accept("UNLESS-EXIT") else None
        for node in nodes:
            node.retries, node.unless_exit = retries, unless

    def _abort(self, statement: Statement) -> None:
        nodes, code = self._targets(statement), statement.integer("the exit code")
        returned = statement.integer("the value", 0) if statement.accept("RETURN") else None
        for node in nodes:
            node.abort_on, node.abort_return = code, returned

    def _pre_skip(self, statement: Statement) -> None:
        nodes = self._targets(statement, final_too=True)
        code = statement.integer("the exit code", 1)
        for node in nodes:
            node.pre_skip = code

    def _priority(self, statement: Statement) -> None:
        nodes, priority = self._targets(statement), statement.integer("the priority")
        for node in nodes:
            node.priority = priority

    def _done(self, statement: Statement) -> None:
        for node in self._targets(statement):
            node.done = True

    def _category_name(self, statement: Statement) -> str:
        name = statement.word("a category")
        return name if name.startswith("+") else self._prefix + name

    def _category(self, statement: Statement) -> None:
        nodes, category = self._targets(statement), self._category_name(statement)
        for node in nodes:
            node.category = category

    def _max_jobs(self, statement: Statement) -> None:
        # Splices are read before this, so the outer file has the last word.
        category = self._category_name(statement)
        self._dag.category_limits[category] = statement.integer("the limit", 1)

    def _job_attribute(self, statement: Statement) -> None:
        name, equals, value = statement.rest().partition("=")
        if not equals:
            statement.fail("expected SET_JOB_ATTR NAME = VALUE")
        self._dag.job_attributes[name.strip()] = value.strip()

    def _env(self, statement: Statement) -> None:
        # GET asks for nothing more: a DAG has the whole environment of its submitter.
        verb, text = statement.choice("GET", "SET"), statement.rest()
        try:
            self._dag.environment.update(read_environment(text) if verb == "SET" else {})
        except Error as error:
            statement.fail(str(error))

    def _config(self, statement: Statement) -> None:
        file = join(self._directory, statement.word("a file"))
        if self._dag.config_file not in ("", file):
            statement.fail(f"the DAG has the config file {self._dag.config_file} already")
        self._dag.config_file = file

    def _dot(self, statement: Statement) -> None:
        self._dag.dot_file = join(self._directory, statement.word("a file"))
        if {"UPDATE", "INCLUDE"} & {word.upper() for word in statement.words()}:
            self._parser.warnings.append(f"{statement.place}: the file is written once, and plain")

    def _status_file(self, statement: Statement) -> None:
        self._dag.status_file = join(self._directory, statement.word("a file"))
        for word in statement.words():
            self._dag.status_always |= word.upper() == "ALWAYS-UPDATE"
            if re.fullmatch("[0-9]{1,9}", word):
                self._dag.status_interval = int(word)

    def _reject(self, statement: Statement) -> None:
        statement.fail("this file is marked as not to be run")


_STATEMENTS: dict[str, Callable[[_Scope, Statement], None]] = {
    "PARENT": _Scope._parent,
    "WEAK": _Scope._parent,
    "VARS": _Scope._vars,
    "SCRIPT": _Scope._script,
    "RETRY": _Scope._retry,
    "ABORT-DAG-ON": _Scope._abort,
    "PRE-SKIP": _Scope._pre_skip,
    "PRIORITY": _Scope._priority,
    "DONE": _Scope._done,
    "CATEGORY": _Scope._category,
    "MAXJOBS": _Scope._max_jobs,
    "SET-JOB-ATTR": _Scope._job_attribute,
    "ENV": _Scope._env,
    "CONFIG": _Scope._config,
    "DOT": _Scope._dot,
    "NODE-STATUS-FILE": _Scope._status_file,
    "REJECT": _Scope._reject,
}
"""The statements that declare no name."""


def _suggestion(meant: str | None) -> str:
    return f". Did you mean {meant}?" if meant else ""
