"""Two runs side by side."""

from __future__ import annotations

import itertools
import os.path

from lmmagic.trace import Hole, Result
from lmmagic.views import wording
from lmmagic.views.diffs import word_diff
from lmmagic.views.markup import Content, Markup, bar, faint, note, table, tag
from lmmagic.views.page import Page

_CONTEXT = 80  # characters
_LONGEST_DIFFERENCE = 2000


def side_by_side(page: Page, left: Result, right: Result, titles: tuple[str, str]) -> Markup:
    rows: list[list[Content]] = []
    inserted = [[s for s in r.attempts[-1].segments if s.kind == "inserted"] for r in (left, right)]
    for old, new in zip(*inserted, strict=False):
        if old.source == new.source and old.text != new.text:
            rows.append([faint(f"{{{old.source}}}"), *_sides(*_differing(old.text, new.text))])
    for name in dict.fromkeys(hole.name for result in (left, right) for hole in result.holes):
        turns = ([hole for hole in result.holes if hole.name == name] for result in (left, right))
        for pair in itertools.zip_longest(*turns):
            sides = _sides(*(hole.text if hole else "" for hole in pair))
            rows.append([page.label(name), *zip(sides, map(_facts, pair), strict=True)])
    rows.append(["", _totals(left), _totals(right)])
    return table(["", *titles], rows, "comparison")


def _differing(old: str, new: str) -> tuple[str, str]:
    """Long texts, cut down to where they differ."""
    if max(len(old), len(new)) <= wording.FOLD_AT:
        return old, new
    head = len(os.path.commonprefix([old, new]))
    tail = len(os.path.commonprefix([old[head:][::-1], new[head:][::-1]]))
    head, tail = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)

    def middle(text: str) -> str:
        kept = wording.brief(text[head : len(text) - tail], _LONGEST_DIFFERENCE)
        return "… " * bool(head) + kept + " …" * bool(tail)

    return middle(old), middle(new)


def _sides(old: str, new: str) -> tuple[Markup, Markup]:
    return word_diff(old, new, added=False), word_diff(old, new, removed=False)


def _facts(hole: Hole | None) -> Markup:
    if hole is None:
        return faint("not reached")
    return tag("div", faint(bar(hole.confidence), f" confidence · {wording.ENDINGS[hole.ended]}"))


def _totals(result: Result) -> Content:
    parts = (
        wording.score(result) * (not result.error),
        wording.counted(len(result.attempts), "attempt"),
    )
    totals = " · ".join(filter(None, parts))
    return [faint(totals), note(result.error) if result.error else None]
