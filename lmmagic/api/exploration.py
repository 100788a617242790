"""A run that can be taken up again: from another token, an edited hole or other settings."""

from __future__ import annotations

import copy
import importlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from lmmagic.api.execution import Execution
from lmmagic.api.queries import Query
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.scheduler import drive
from lmmagic.decoding.settings import Decoding
from lmmagic.errors import OptionError
from lmmagic.runtime.branch import Progress
from lmmagic.runtime.branching import Bookmark, Choice, picking, writing
from lmmagic.trace import Alternative, Hole, Result, Usage, Variant

MAX_RUNS = 12
MAX_BOOKMARKS = 256
_SECONDS_OF_COPYING = 0.25  # a bookmark copies the program's variables, which may be huge
SECONDS_BETWEEN_FRAMES = 0.15

Watcher = Callable[[Result], None]


@dataclass
class _Origin:
    """A call of the query. The runs that branch off it share its settings and bookmarks."""

    execution: Execution
    inputs: dict[str, Any]
    options: dict[str, Any]
    bookmarks: dict[int, Bookmark] = field(default_factory=dict)  # by the id of the hole's steps
    copying: float = 0.0  # seconds, in the latest run

    def bookmark(self, progress: Progress) -> None:
        if progress.found and self.copying < _SECONDS_OF_COPYING:
            (opened, filled), started = progress.found, time.thread_time()
            if not isinstance(filled.writer, LocalWriter):
                return
            self.bookmarks[id(filled.hole.steps)] = Bookmark(
                filled.hole, filled.writer, filled.cursor, progress.branch.fork(), opened.spec
            )
            self.copying += time.thread_time() - started
            if len(self.bookmarks) > MAX_BOOKMARKS:
                del self.bookmarks[next(iter(self.bookmarks))]


class Explorer:
    """Keeps a snapshot of the program at each hole, so that a run can branch off there.

    Each later run joins `runs`, and is `shown` `against` the one that it came from.
    """

    shown: Variant

    def __init__(self, query: Query, keywords: Mapping[str, Any]) -> None:
        self.runs: list[Variant] = []
        self.against: Variant | None = None
        self.listeners: list[Callable[[], None]] = []
        self._query, self._keywords = query, dict(keywords)
        self._origins: dict[Variant, _Origin] = {}
        self._first = self._begin({}, {})
        self._count = 0

    def __repr__(self) -> str:
        return f"<Explorer of {self._query!r} with {len(self.runs)} runs>"

    def _repr_html_(self) -> str:
        return str(importlib.import_module("lmmagic.views.html").render(self.shown.results))

    @property
    def execution(self) -> Execution:
        """That of the first run."""
        return self._first.execution

    @property
    def result(self) -> Result:
        return self.shown.results[0]

    def run(self, watch: Watcher | None = None) -> Any:
        """The first run. It is kept even if it fails, since that may be the thing to explore."""
        return self._call(self._first, "original", watch)

    def settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The inputs and the options of the run shown that a control can change."""
        origin = self._origins[self.shown]
        return dict(origin.inputs), dict(origin.options)

    def show(self, run: Variant) -> None:
        """Show a run against the one that was shown before it."""
        self.shown, self.against = run, None if run is getattr(self, "shown", run) else self.shown
        for listener in list(self.listeners):
            listener()

    def search(self, hole: Hole, index: int, text: str) -> list[Alternative]:
        """Whether tokens like this text were allowed at a step, and which clause masked them."""
        return drive(self._bookmark(hole, index).search(index, text))

    def pick(self, hole: Hole, index: int, token: int, watch: Watcher | None = None) -> Variant:
        """Take another token at a step, and decode on from there."""
        bookmark = self._bookmark(hole, index)
        vocabulary = bookmark.decoder.vocabulary
        if token not in range(len(vocabulary)):
            raise OptionError(f"A token is an id below {len(vocabulary)}, not {token!r}.")
        title = f"{vocabulary.label(token)!r} in {hole.name}"
        return self._branch(bookmark, picking(bookmark.before(index), token), title, watch)

    def edit(self, hole: Hole, text: str, watch: Watcher | None = None) -> Variant:
        """Give a hole another text, and decode on from there."""
        return self._branch(self._bookmark(hole), writing(text), f"{hole.name} edited", watch)

    def rerun(
        self,
        inputs: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        watch: Watcher | None = None,
    ) -> Variant:
        """Run the whole program again, with changes to the settings of the run shown."""
        old_inputs, old_options = self.settings()
        inputs, options = {**old_inputs, **(inputs or {})}, {**old_options, **(options or {})}
        changes = [f"other {k}" for k, v in inputs.items() if repr(old_inputs.get(k)) != repr(v)]
        changes += [f"{k} {v}" for k, v in options.items() if old_options.get(k) != v]
        count = self._count
        try:
            self._call(self._begin(inputs, options), ", ".join(changes) or "again", watch)
        except Exception:
            if self._count == count:  # else the new run shows its own error
                raise
        return self.shown

    def _begin(self, inputs: dict[str, Any], options: dict[str, Any]) -> _Origin:
        query = copy.copy(self._query)
        query.options = {**query.options, **options}
        keywords = {k: v for k, v in self._keywords.items() if k not in options} | inputs
        known = {name: keywords.get(name, query.names.get(name)) for name in query.input_variables}
        simple = {k: v for k, v in known.items() if type(v) in (str, int, float, bool)}
        return _Origin(query.start((), keywords), simple | inputs, options)

    def _call(self, origin: _Origin, title: str, watch: Watcher | None) -> Any:
        execution = origin.execution
        execution.observers += [origin.bookmark, _frames(execution, watch)]
        try:
            value = drive(execution.task())
        except (Exception, KeyboardInterrupt) as error:
            if trace := execution.trace_so_far(error):
                self._add(title, [trace], origin)
            raise
        self._add(title, execution.results, origin)
        return value

    def _bookmark(self, hole: Hole, index: int | None = None) -> Bookmark:
        if index is not None and index not in range(len(hole.steps)):
            raise OptionError(f"[{hole.name}] has {len(hole.steps)} steps, and no step {index}.")
        for origin in self._origins.values() if hole.steps else ():
            if bookmark := origin.bookmarks.get(id(hole.steps)):
                return bookmark
        raise OptionError(
            f"There is no snapshot of [{hole.name}]. The program's own holes have one, "
            "if they were decoded in the kernel to a value and its variables were quick to copy."
        )

    def _branch(
        self, bookmark: Bookmark, choice: Choice, title: str, watch: Watcher | None
    ) -> Variant:
        run = bookmark.branch.run
        origin = next(o for o in self._origins.values() if o.execution.run is run)
        run.pruned, run.decoding = [], _single(run.decoding)
        for counter in fields(Usage):  # in place, since the assertions count in it too
            setattr(run.usage, counter.name, 0)
        origin.copying, has_value = 0.0, False

        def notice(progress: Progress) -> None:
            nonlocal has_value
            has_value = has_value or bool(progress.found)

        run.observers = [notice, origin.bookmark, _frames(origin.execution, watch)]
        # Functions that the cell defined read the variables of whichever branch ran last.
        variables = origin.execution.scope.active
        try:
            result: Result | None = drive(run.metered(bookmark.resume(choice))).result()
        except Exception as error:
            if not has_value:
                raise
            result = origin.execution.trace_so_far(error)
        finally:
            origin.execution.scope.activate(variables)
        assert result is not None
        self._add(title, [result], origin)
        return self.shown

    def _add(self, title: str, results: list[Result], origin: _Origin) -> None:
        if (run := origin.execution.run) and not origin.options:
            how = run.decoding
            origin.options["seed"] = how.seed
            if how.samples or not (self._query.program.decoder or how.searches):
                origin.options["temperature"] = how.temperature
        usage = replace(results[0].usage)  # the run's own goes on counting
        for result in results:
            result.usage = usage
        self._count += 1
        added = Variant(f"Run {self._count}: {title}", results)
        self.runs.append(added)
        self._origins[added] = origin
        if len(self.runs) > MAX_RUNS:
            del self._origins[self.runs.pop(1)]
        self.show(added)


def _single(how: Decoding) -> Decoding:
    """A branch is one line of text, even where the run had beams or several samples."""
    return replace(how, decoder="sample" if how.samples else "argmax", n=1)


def _frames(execution: Execution, watch: Watcher | None) -> Callable[[Progress], None]:
    """Shows the run so far now and then, in at most a fiftieth of the time."""
    due = earliest = time.monotonic() + SECONDS_BETWEEN_FRAMES

    def observe(progress: Progress) -> None:
        nonlocal due, earliest
        started = time.monotonic()
        # A finished hole does not wait its turn, since the program may now pause for input.
        if watch is None or started < (earliest if progress.found else due):
            return
        if progress.found:
            watch(progress.branch.result(progress.found[2]))
        elif trace := execution.trace_so_far():
            watch(trace)
        now = time.monotonic()
        earliest = now + 50 * (now - started)
        due = max(earliest, now + SECONDS_BETWEEN_FRAMES)

    return observe


def explore(query: Query | str, /, **keywords: Any) -> Explorer:
    """Run a query with these inputs and options, and keep it open for the widgets to explore."""
    explorer = Explorer(query if isinstance(query, Query) else Query.of(query), keywords)
    explorer.run()
    return explorer
