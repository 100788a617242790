"""What stands in a table's cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from lmmagic.tables.gold import value_at
from lmmagic.tables.rows import Row
from lmmagic.tables.values import as_text, is_missing, leaves, plain
from lmmagic.views import wording
from lmmagic.views.markup import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    RED,
    Content,
    Markup,
    badge,
    bidi,
    faint,
    tag,
    tint,
)

# The gravest first.
FLAGS = {
    "failed": ("✗", RED),
    "wrong": ("✗", RED),
    "unmet": ("⚠", AMBER),
    "cut": ("✂", AMBER),
    "repaired": ("↩", BLUE),
    "unfinished": ("–", GREY),
    "corrected": ("✎", BLUE),
    "right": ("✓", GREEN),
}
_CHARACTERS, _FIELDS, _SAMPLES = 160, 8, 4


def flag(name: str, text: str = "") -> Markup:
    sign, colour = FLAGS[name]
    return badge(f"{sign} {text or name}", colour)


def choice(group: str, *contents: Content) -> Markup:
    """Once the script runs, a click on it shows the rows of that group alone."""
    return tag("span", *contents, data_group=group)


def tally(counts: Counter[str], suffix: str = "") -> Content:
    return [
        [choice(name, flag(name, f"{counts[name]:,} {name}{suffix}")), " "]
        for name in FLAGS
        if counts[name]
    ]


def text(value: Any, limit: int = _CHARACTERS) -> Content:
    return faint("empty") if is_missing(value) else bidi(wording.brief(as_text(value), limit))


def value(path: str, held: Any, row: Row) -> Content:
    """A record has a line for each field that is filled or wrong."""
    fields = leaves(path, plain(held))
    if list(fields) == [path]:
        return _marked(text(held), row.marks.get(path) is False)
    shown = [(p, v) for p, v in fields.items() if v is not None or row.marks.get(p) is False]
    lines = [
        tag("div", faint(p[len(path) + 1 :]), " ", _marked(text(v, 60), row.marks.get(p) is False))
        for p, v in shown[:_FIELDS]
    ]
    return [lines or faint("empty"), _more(len(shown) - _FIELDS)]


def answer(row: Row, name: str) -> Content:
    if name not in row.outputs or row.error:
        return _correction(row, name)
    if len(row.samples) == 1:
        return [value(name, row.outputs[name], row), _correction(row, name)]
    counts = Counter(as_text(sample.outputs.get(name)) for sample in row.samples)
    lines = [
        tag("div.lmm-sample", text(shown, 80), faint(f" ×{count}") if count > 1 else None)
        for shown, count in list(counts.items())[:_SAMPLES]
    ]
    return [lines, _more(len(counts) - _SAMPLES), _correction(row, name)]


def expected(row: Row, path: str) -> Content:
    if path not in row.expected:
        return faint("no gold")
    return value(path, row.expected[path], Row({}))


def status(row: Row) -> Content:
    is_partial = row.score is not None and 0 < row.score < 1
    badges = [
        [flag(name, "partly right" if name == "wrong" and is_partial else ""), " "]
        for name in row.flags
    ]
    unmet = " ".join(f.text for attempt in row.attempts[-1:] for f in attempt.failures)
    return [badges or faint("done"), remark(row.error or row.remark or unmet)]


def remark(words: str | None) -> Markup | None:
    return tag("div", faint(wording.brief(words, 200))) if words else None


def score(number: float | None) -> str:
    return "–" if number is None else f"{number:.3g}"


def sort_key(held: Any) -> tuple[int, Any] | None:
    """Numbers come before text. None is for what is missing, which comes last."""
    held = plain(held)
    if held is None:
        return None
    return (0, held) if isinstance(held, int | float) else (1, as_text(held).strip().casefold())


def answers_of(rows: Iterable[Row], path: str) -> Iterable[Any]:
    return (None if row.error else value_at(row.outputs, path) for row in rows)


def _marked(content: Content, is_wrong: bool) -> Content:
    style = f"{tint(RED, 0.16)};border-radius:3px;padding:0 3px"
    return tag("span.lmm-miss", content, style=style) if is_wrong else content


def _correction(row: Row, name: str) -> Content:
    return tag("div", "✎ ", tag("b", text(row.corrected[name]))) if name in row.corrected else None


def _more(count: int) -> Markup | None:
    return faint(f"and {count:,} more") if count > 0 else None
