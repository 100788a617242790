"""What became of each hole."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from lmmagic.trace import Attempt, Excerpt, Hole
from lmmagic.views import masks, remarks, wording
from lmmagic.views.markup import (
    AMBER,
    Content,
    Markup,
    bar,
    bidi,
    faint,
    folded,
    join,
    note,
    table,
    tag,
    tint,
    verbatim,
)
from lmmagic.views.page import Page
from lmmagic.views.prompt import prompt

_VALUES_SHOWN = 30
_CONTEXT = 100  # characters of a source on each side of a span


def holes(page: Page, attempt: Attempt) -> Markup:
    if not attempt.holes:
        return join()
    header = ["Hole", "Value", "Type and clause", "Ending", "Confidence", "Masked mass"]
    rows = [_facts(page, attempt, hole) for hole in attempt.holes]
    return join(table(header, rows, "holes"), (_extras(page, attempt, h) for h in attempt.holes))


def _facts(page: Page, attempt: Attempt, hole: Hole) -> list[Content]:
    value = hole.text if hole.ended == "open" else hole.value
    kind = hole.type or ("str" if hole.ended == "open" else type(value).__name__)
    clause = re.sub(rf"^{re.escape(hole.name)}: [\w.]*(?={re.escape(kind)})", "", hole.clause)
    if clause.startswith(f"{kind}("):  # as in Span(text)
        kind = ""
    elif clause != hole.clause:
        clause = clause.removeprefix(kind).removeprefix(" and ")
    is_counted = hole.steps or hole.is_served
    tokens = tag("div", faint(wording.counted(hole.tokens, "token"))) if is_counted else None
    return [
        page.label(hole.name),
        verbatim(bidi(wording.brief(repr(value), 120))),
        [faint(kind), " ", verbatim(wording.brief(clause, 200))],
        [tag("nobr", wording.ENDINGS[hole.ended]), tokens],
        bar(hole.confidence),
        masks.strip(hole, page.number(attempt, hole)),
    ]


def _extras(page: Page, attempt: Attempt, hole: Hole) -> Iterator[Markup]:
    label = page.label(hole.name)
    if flag := remarks.flag(hole):
        yield note("⚠ ", label, " ", flag)
    for remark in hole.notes:
        yield note(label, " ", remark, colour=page.hue(hole.name))
    if hole.distribution:
        number = page.number(attempt, hole)
        yield shares([label], "Probability", hole.distribution, number)
    if hole.distribution and not hole.steps:
        how = remarks.SCORED if remarks.is_scored(hole) else "Each value was scored whole."
        yield tag("div", faint("It has no tokens to click or search. ", how))
    for source in dict.fromkeys(span.source for span in hole.spans):
        found = [span for span in hole.spans if span.source == source]
        yield tag("div.lmm-source", label, faint(" in its source "), verbatim(bidi(_marked(found))))
    if hole.inner:
        inner = Attempt(hole.inner, {})
        yield folded([label, " came from a nested query"], prompt(page, inner), holes(page, inner))


def shares(
    title: Content, measure: str, pairs: Sequence[tuple[Any, float]], hole: int | None = None
) -> Markup:
    """Values with a bar each, as of a distribution or a vote. `hole` is the number of theirs."""
    ranked = sorted(pairs, key=lambda pair: -pair[1])
    shown = pairs if len(ranked) <= _VALUES_SHOWN else ranked[:_VALUES_SHOWN]
    rows = (
        [
            verbatim(bidi(wording.brief(repr(pair[0])))),
            bar(pair[1]),
            [
                tag("nobr", tag("b", "◀ best")) if pair is ranked[0] else None,
                # It becomes a button if the hole can be given another value.
                None if hole is None else tag("span", data_option=pair[0], data_hole=hole),
            ],
        ]
        for pair in shown
    )
    rest = len(ranked) - len(shown)
    return join(
        table([title, measure, ""], rows, "distribution"),
        faint(f"and {rest:,} less likely") if rest else None,
    )


def _marked(spans: Sequence[Excerpt]) -> Iterator[Content]:
    """The source with these spans highlighted, and its long stretches between them left out."""
    source = spans[0].source
    edges = sorted({0, len(source), *(edge for s in spans for edge in (s.start, s.end))})
    for start, end in itertools.pairwise(edges):
        text = source[start:end]
        if within := [span for span in spans if span.start <= start < span.end]:
            yield tag("mark", text, style=f"{tint(AMBER, 0.4)};color:inherit")
            yield (
                tag("sup", bidi(span.path), " ") for span in within if span.path and span.end == end
            )
        elif len(text) <= 3 * _CONTEXT:
            yield text
        else:
            yield text[:_CONTEXT] * (start > 0), " … ", text[-_CONTEXT:] * (end < len(source))
