"""A table as columns and groups of rows, which can be filtered, sorted and paged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from lmmagic.tables.comparisons import Comparison
from lmmagic.tables.evaluations import Evaluation
from lmmagic.tables.rows import Row
from lmmagic.tables.table import Table
from lmmagic.tables.values import as_text, plain
from lmmagic.views.markup import GREEN, LEFT, RED, Content, Markup, badge, bar, faint, tag
from lmmagic.views.page import Page
from lmmagic.views.tables import cells

PAGE_ROWS = 15
_INPUTS, _OUTPUTS, _OTHER_COLUMNS = 3, 6, 2
_GRAVITY = {name: rank for rank, name in enumerate(cells.FLAGS) if name != "right"}


@dataclass(frozen=True)
class Column:
    title: Content
    cell: Callable[[int], Content]  # both by the row's position
    key: Callable[[int], Any]
    kind: str = "plain"


class Sheet:
    """Of a comparison, `table` is the baseline. `sampled` are rows that show what outputs exist."""

    def __init__(self, shown: Table | Comparison, sampled: Sequence[int] | None = None) -> None:
        self.shown = shown
        self.tables: dict[str, Table] = (
            dict(shown.evaluations) if isinstance(shown, Comparison) else {shown.name: shown}
        )
        self.table = next(iter(self.tables.values()))
        self.rows = self.table.rows
        self._sampled = range(len(self.rows)) if sampled is None else sampled
        self._orders: dict[tuple[int, bool], list[int]] = {}

    @cached_property
    def labels(self) -> Sequence[Any]:
        return self.table.labels

    @cached_property
    def differences(self) -> dict[str, Any]:
        return self.shown.differences if isinstance(self.shown, Comparison) else {}

    @cached_property
    def columns(self) -> list[Column]:
        """The first is the row's label, and the last its status."""
        label = Column("Row", lambda p: cells.text(self.labels[p], 40), lambda p: p, "label")
        read = dict.fromkeys(name for one in self.tables.values() for name in one.heading.read)
        inputs = map(self._input, list(read)[:_INPUTS])
        if isinstance(self.shown, Comparison):
            answers = [self._variant(name, one) for name, one in self.tables.items()]
            change = Column("Change", self._change, self._gravity)
            return [label, *inputs, *self._references(), *answers, change]
        page, rows = Page(), self.rows
        answers = [
            Column(
                page.label(name),
                partial(lambda name, p: cells.answer(rows[p], name), name),
                partial(self._answer_key, self.table, name),
                "answer",
            )
            for name in self._outputs(self.table)
        ]
        columns = [label, *inputs, *answers, *self._references()]
        if any(rows[p].confidence is not None for p in self._sampled):
            columns.append(self._measure("Confidence", "confidence", bar))
        if self.table.heading.metric:
            columns.append(self._measure("Score", "score", cells.score))
        return [*columns, Column("Status", lambda p: cells.status(rows[p]), self._gravity)]

    def _measure(self, title: str, name: str, draw: Callable[[Any], Content]) -> Column:
        def held(position: int) -> Any:
            return getattr(self.rows[position], name)

        return Column(title, lambda position: draw(held(position)), held)

    def _input(self, name: Any) -> Column:
        def held(position: int) -> Any:
            return self.rows[position].inputs.get(name)

        is_prose = any(len(as_text(held(position))) > 60 for position in self._sampled[:50])
        kind = "prose" if is_prose else "input"
        return Column(
            str(name), lambda p: cells.text(held(p)), lambda p: cells.sort_key(held(p)), kind
        )

    def _references(self) -> Iterator[Column]:
        """The gold values, or else the columns that a metric or a reader may compare with."""
        heading, rows = self.table.heading, self.rows
        for path in list(heading.gold)[:_OUTPUTS]:
            yield Column(
                "Expected" if len(heading.gold) == 1 else f"Expected {path}",
                partial(lambda path, p: cells.expected(rows[p], path), path),
                partial(lambda path, p: cells.sort_key(rows[p].expected.get(path)), path),
                "answer",
            )
        if not heading.gold and rows:
            outputs = {name.casefold() for name in self._outputs(self.table)}
            unread = [name for name in rows[0].inputs if name not in heading.read]
            unread.sort(key=lambda name: str(name).casefold() not in outputs)
            yield from map(self._input, unread[:_OTHER_COLUMNS])

    def _outputs(self, table: Table) -> list[str]:
        """A module may give every stage's state. Of that, the table shows the answer."""
        rows = [row for p in self._sampled[:1000] if not (row := table.rows[p]).error]
        judged = [path.partition(".")[0] for path in table.heading.gold]
        names = dict.fromkeys([*table.heading.holes, *(n for row in rows for n in row.outputs)])
        if not table.heading.holes and rows:
            first = next((row for row in rows if row.outputs), rows[0])
            fresh = [name for name in names if name not in table.heading.read] or list(names)
            short = [n for n in fresh if not isinstance(plain(first.outputs.get(n)), list | dict)]
            names = dict.fromkeys(
                judged or [n for n in fresh if n in first.inputs] or short or fresh
            )
        kept = list(dict.fromkeys([*judged, *reversed(names)]))[:_OUTPUTS]
        return [name for name in names if name in kept]

    def _answer_key(self, table: Table, name: str, position: int) -> Any:
        return cells.sort_key(next(iter(cells.answers_of([table.rows[position]], name))))

    def _variant(self, title: str, table: Table) -> Column:
        judged = dict.fromkeys(path.partition(".")[0] for path in table.heading.gold)
        names = list(judged) or self._outputs(table)[-1:]

        def cell(position: int) -> Content:
            row = table.rows[position]
            flags = [[cells.flag(f), " "] for f in row.flags if f not in ("right", "wrong")]
            sign = {True: "✓ ", False: "✗ ", None: ""}[None if row.error else row.right]
            score = faint(f" {cells.score(row.score)}") if table.heading.metric else None
            return [sign, [[cells.answer(row, name), " "] for name in names], score, flags]

        def key(position: int) -> Any:
            row = table.rows[position]
            return row.score or 0, row.confidence or 0

        return Column(title, cell, key, "answer")

    def _change(self, position: int) -> Content:
        changes = [
            badge(f"{name} {verb}" if len(self.differences) > 1 else verb, colour)
            for number, name in enumerate(self.differences)
            for verb, colour in (("fixed", GREEN), ("broke", RED))
            if f"{verb} {number}" in self.groups[position]
        ]
        return [[change, " "] for change in changes] or faint("same score")

    def _gravity(self, position: int) -> tuple[Any, ...]:
        """The rows that matter come first: by what is amiss, and then the least confident."""
        row, groups = self.rows[position], self.groups[position]
        changes = [group[:5] for group in groups if group.startswith(("broke ", "fixed "))]
        gravest = min((_GRAVITY[g] for g in groups if g in _GRAVITY), default=len(cells.FLAGS))
        confidence = 1.0 if row.confidence is None else row.confidence
        return min(changes, default="same"), gravest, row.score or 0, confidence

    @cached_property
    def groups(self) -> list[list[str]]:
        """For each row, the filters that show it."""
        groups = [self._flags(position) for position in range(len(self.rows))]
        for number, difference in enumerate(self.differences.values()):
            for verb in ("fixed", "broke"):
                for position in getattr(difference, verb):
                    groups[position].append(f"{verb} {number}")
        if isinstance(self.shown, Evaluation):
            for path in self.shown.heading.gold:
                for position, pair in (self.shown.label_pairs(path) or {}).items():
                    groups[position].append(confusion_group(path, *pair))
            for own, row in zip(groups, self.rows, strict=True):
                own += [f"wrong {path}" for path, is_right in row.marks.items() if not is_right]
        return groups

    def _flags(self, position: int) -> list[str]:
        return list(dict.fromkeys(f for t in self.tables.values() for f in t.rows[position].flags))

    def words(self, position: int) -> str:
        """What a search looks through."""
        rows: list[Row] = [table.rows[position] for table in self.tables.values()]
        held = [self.labels[position], *rows[0].inputs.values()]
        for row in rows:
            held += [row.error, *(v for sample in row.samples for v in sample.outputs.values())]
        return "\n".join(one if isinstance(one, str) else as_text(one) for one in held).lower()

    @cached_property
    def _all_words(self) -> list[str]:
        return [self.words(position) for position in range(len(self.rows))]

    @property
    def first_sort(self) -> int:
        return len(self.columns) - 1 if len(self.rows) > PAGE_ROWS else 0

    def order(self, column: int, descending: bool = False) -> list[int]:
        if (column, descending) not in self._orders:
            keys = list(map(self.columns[column].key, range(len(self.rows))))
            known = [position for position, key in enumerate(keys) if key is not None]
            known.sort(key=keys.__getitem__, reverse=descending)
            self._orders[column, descending] = known + [p for p, k in enumerate(keys) if k is None]
        return self._orders[column, descending]

    def select(self, column: int, descending: bool, group: str = "", search: str = "") -> list[int]:
        chosen = self.order(column, descending)
        if group:
            chosen = [position for position in chosen if group in self.groups[position]]
        if wanted := search.lower():
            chosen = [position for position in chosen if wanted in self._all_words[position]]
        return chosen

    def note_correction(self, position: int) -> None:
        if "corrected" not in self.groups[position]:
            self.groups[position].append("corrected")
        self._orders.clear()

    def line(self, position: int) -> Markup:
        shown = (tag(f"td.lmm-{c.kind}", c.cell(position), style=LEFT) for c in self.columns)
        return tag("tr", shown, data_row=position)

    def grid(self, positions: Sequence[int]) -> Markup:
        head = tag("tr", (tag("th", column.title, style=LEFT) for column in self.columns))
        body = tag("tbody", map(self.line, positions))
        return tag("div.lmm-scroll", tag("table.lmm-sheet", tag("thead", head), body))


def confusion_group(path: str, expected: str, given: str) -> str:
    return f"{path}: {expected} → {given}"
