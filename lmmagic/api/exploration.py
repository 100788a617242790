"""A run that can be taken up again: from another token, an edited hole or other settings."""

from __future__ import annotations

import contextlib
import copy
import importlib
import io
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from numbers import Integral
from typing import Any

from lmmagic.api.execution import Execution
from lmmagic.api.isolation import DataSnapshot
from lmmagic.api.queries import Query
from lmmagic.decoding.labels import label
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.scheduler import drive
from lmmagic.decoding.settings import Decoding
from lmmagic.errors import OptionError
from lmmagic.interrupts import uninterrupted
from lmmagic.runtime.branch import Progress
from lmmagic.runtime.branching import Bookmark, Choice, picking, writing
from lmmagic.trace import Hole, Match, Result, Segment, Usage, Variant

MAX_RUNS = 12
MAX_BOOKMARKS = 256
_SECONDS_OF_COPYING = 0.25  # a bookmark copies the program's variables, which may be huge
SECONDS_BETWEEN_FRAMES = 0.15

Watcher = Callable[[Result], None]


@dataclass(frozen=True)
class _Place:
    """A hole that a run can branch off, with the notebook's data as it was there."""

    bookmark: Bookmark
    data: DataSnapshot


@dataclass
class _Origin:
    """A call of the query. The runs that branch off it share its settings and bookmarks."""

    execution: Execution
    inputs: dict[str, Any]
    options: dict[str, Any]
    snapshot: Callable[[], DataSnapshot]
    places: dict[int, _Place] = field(default_factory=dict)  # by `_key`
    copying: float = 0.0  # seconds, in the latest run

    def bookmark(self, progress: Progress) -> None:
        if progress.found and self.copying < _SECONDS_OF_COPYING:
            (opened, filled), started = progress.found, time.thread_time()
            if not isinstance(filled.writer, LocalWriter):
                return
            fork = progress.branch.fork()
            bookmark = Bookmark(filled.hole, filled.writer, filled.cursor, fork, opened)
            self.places[_key(filled.hole)] = _Place(bookmark, self.snapshot())
            self.copying += time.thread_time() - started
            if len(self.places) > MAX_BOOKMARKS:
                del self.places[next(iter(self.places))]


class _Printed(io.StringIO):
    """Keeps what a run prints, and passes it on."""

    def __init__(self) -> None:
        super().__init__()
        self._outer = sys.stdout

    def write(self, text: str) -> int:
        self._outer.write(text)
        return super().write(text)


class Explorer:
    """Keeps a snapshot of the program at each hole, so that a run can branch off there.

    Each later run joins `runs`, and is `shown` `against` the one that it came from. It sees the
    notebook's data as the first run did, and what it changes in that data is undone.
    """

    shown: Variant
    max_runs = MAX_RUNS

    def __init__(self, query: Query, keywords: Mapping[str, Any]) -> None:
        self.runs: list[Variant] = []
        self.against: Variant | None = None
        self.listeners: list[Callable[[], None]] = []
        self._query, self._keywords = query, dict(keywords)
        self._origins: dict[Variant, _Origin] = {}
        self._sources: dict[Variant, Result] = {}  # the result that each branch came from
        self._first = self._begin({}, {})
        self._data = self._first.snapshot()
        self._count = 0
        self._printed: _Printed | None = None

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

    @property
    def unprotected(self) -> list[str]:
        """The names of objects that a later run would change for good, such as an open file."""
        return self._data.unprotected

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

    def compared(self) -> tuple[Variant, Variant] | None:
        """`against` and `shown`, each with one result: of several, the one that was branched."""

        def single(run: Variant, other: Variant) -> Variant:
            source = self._sources.get(other)
            index = next((i for i, result in enumerate(run.results) if result is source), 0)
            title = run.title + f", result {index + 1}" * (len(run.results) > 1)
            return replace(run, title=title, results=[run.results[index]])

        left, right = self.against, self.shown
        return (single(left, right), single(right, left)) if left else None

    def obstacle(self, hole: Hole) -> str:
        """Why the hole cannot be searched, branched or edited. Nothing if it can."""
        if self._place(hole):
            return ""
        if hole.ended == "open":
            why = "the run stopped before it had a value"
        elif hole.distribution and not hole.clause:
            why = "its values were scored whole"
        elif hole.is_served:
            why = "a server wrote it"
        elif not hole.steps:
            why = "it was not decoded token by token"
        else:
            why = (
                "it is a field of another query or module, or the run was too long to keep them all"
            )
        return f"There is no snapshot of [{hole.name}] to search, branch or edit: {why}."

    def search(self, hole: Hole, index: int, text: str) -> list[Match]:
        """Whether this text was allowed at a step, and if not, which clause masked which piece."""
        place = self._required(hole, index)
        with place.data.restored():
            return drive(place.bookmark.search(index, text))

    def pick(
        self, hole: Hole, index: int, token: int | Sequence[int], watch: Watcher | None = None
    ) -> Variant:
        """Take another token at a step, or several, and decode on from there."""
        place = self._required(hole, index)
        vocabulary, before = place.bookmark.decoder.vocabulary, place.bookmark.before(index)
        tokens = list(token) if isinstance(token, list | tuple) else [token]
        ids = [int(t) for t in tokens if isinstance(t, Integral) and 0 <= int(t) < len(vocabulary)]
        if not ids or len(ids) < len(tokens):
            raise OptionError(f"A token is an id below {len(vocabulary)}, not {token!r}.")
        title = f"{label(vocabulary.spell(ids), before.data)!r} in {hole.name}"
        return self._branch(place, picking(before, ids), title, watch)

    def edit(self, hole: Hole, text: str, watch: Watcher | None = None) -> Variant:
        """Give a hole another text, and decode on from there."""
        choice = writing(text, dict(hole.distribution).get(text))
        return self._branch(self._required(hole), choice, f"{hole.name} edited", watch)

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
            with self._isolated(self._data):
                self._call(self._begin(inputs, options), ", ".join(changes) or "again", watch)
        except Exception:
            if self._count == count:  # else the new run shows its own error
                raise
        return self.shown

    @contextlib.contextmanager
    def _isolated(self, data: DataSnapshot) -> Iterator[None]:
        self._printed = _Printed()
        with data.restored(), contextlib.redirect_stdout(self._printed):
            yield

    def _begin(self, inputs: dict[str, Any], options: dict[str, Any]) -> _Origin:
        query = copy.copy(self._query)
        query.options = {**query.options, **options}
        keywords = {k: v for k, v in self._keywords.items() if k not in options} | inputs
        known = {name: keywords.get(name, query.names.get(name)) for name in query.input_variables}
        simple = {k: v for k, v in known.items() if type(v) in (str, int, float, bool)}
        snapshot = partial(DataSnapshot, query, keywords)
        return _Origin(query.start((), keywords), simple | inputs, options, snapshot)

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

    def _place(self, hole: Hole) -> _Place | None:
        places = (origin.places.get(_key(hole)) for origin in self._origins.values())
        return next(filter(None, places), None) if _key(hole) else None

    def _required(self, hole: Hole, index: int | None = None) -> _Place:
        if not (place := self._place(hole)):
            raise OptionError(self.obstacle(hole))
        if index is not None and index not in range(len(hole.steps)):
            why = " Its options were scored whole, which --literal turns off." * (not hole.steps)
            raise OptionError(
                f"[{hole.name}] has {len(hole.steps)} steps, and no step {index}.{why}"
            )
        return place

    def _branch(self, place: _Place, choice: Choice, title: str, watch: Watcher | None) -> Variant:
        bookmark, run = place.bookmark, place.bookmark.branch.run
        origin = next(o for o in self._origins.values() if o.execution.run is run)
        run.pruned, run.decoding = [], _single(run.decoding)
        for counter in fields(Usage):  # in place, since the assertions count in it too
            setattr(run.usage, counter.name, 0)
        origin.copying, has_value = 0.0, False

        def notice(progress: Progress) -> None:
            nonlocal has_value
            has_value = has_value or bool(progress.found)

        run.observers = [notice, origin.bookmark, _frames(origin.execution, watch)]
        source = self._source(bookmark.hole)
        # Functions that the cell defined read the variables of whichever branch ran last.
        variables = origin.execution.scope.active
        try:
            with self._isolated(place.data):
                result = drive(run.metered(bookmark.resume(choice))).result()
        except (Exception, KeyboardInterrupt) as error:
            if trace := has_value and origin.execution.trace_so_far(error):
                self._add(title, [trace], origin, source)
            if not trace or isinstance(error, KeyboardInterrupt):
                raise
        else:
            self._add(title, [result], origin, source)
        finally:
            origin.execution.scope.activate(variables)
        return self.shown

    def _source(self, hole: Hole) -> tuple[Variant, Result] | None:
        """The run and the result that have this hole. Runs share holes, so the one shown leads."""
        for run in (self.shown, *self.runs):
            for result in run.results:
                if any(_has(attempt.segments, hole) for attempt in result.attempts):
                    return run, result
        return None

    def _add(
        self,
        title: str,
        results: list[Result],
        origin: _Origin,
        source: tuple[Variant, Result] | None = None,
    ) -> None:
        if (run := origin.execution.run) and not origin.options:
            how = run.decoding
            origin.options["seed"] = how.seed
            if how.samples or not (self._query.program.decoder or how.searches):
                origin.options["temperature"] = how.temperature
        usage = replace(results[0].usage)  # the run's own goes on counting
        for result in results:
            result.usage = usage
        printed = self._printed.getvalue() if self._printed else ""
        with uninterrupted():
            self._count += 1
            added = Variant(f"Run {self._count}: {title}", results, self._count, printed)
            self.runs.append(added)
            self._origins[added] = origin
            if source:
                self.shown, self._sources[added] = source
            if len(self.runs) > MAX_RUNS:
                del self._origins[dropped := self.runs.pop(1)]
                self._sources.pop(dropped, None)
            self.show(added)


def _key(hole: Hole) -> int:
    """Names a hole through the copies that decorators make of it. 0 if nothing was decoded."""
    decoded = hole.steps or hole.distribution
    return id(decoded) if decoded else 0


def _has(segments: Sequence[Segment], hole: Hole) -> bool:
    holes = (segment for segment in segments if isinstance(segment, Hole))
    return any(_key(other) == _key(hole) or _has(other.inner, hole) for other in holes)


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
            watch(progress.branch.result(progress.found[1].hole))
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
