"""The table of a compilation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from lmmagic.reports import Compilation, ConsideredExample
from lmmagic.trace import Attempt
from lmmagic.views import wording
from lmmagic.views.attempts import attempts
from lmmagic.views.markup import (
    GREEN,
    RED,
    Content,
    Markup,
    badge,
    faint,
    table,
    tag,
)
from lmmagic.views.page import Page, card
from lmmagic.views.tables import cells


def render_compilation(compilation: Compilation) -> Markup:
    page, examples = Page(), compilation.examples
    has_scores = any(one.score is not None for one in examples)
    lines = []
    for index in _worth_showing(examples):
        one = examples[index]
        kind = "✓ mended demo" if len(one.attempts) > 1 else "✓ demo"
        choice = badge(kind, GREEN) if one.kept else badge("✗ left out", RED)
        lines.append(
            [
                str(index),
                _fields(one.inputs),
                _fields(one.outputs),
                *[cells.score(one.score)] * has_scores,
                [choice, cells.remark(one.reason), _history(page, one.attempts)],
            ]
        )
    scores = compilation.candidate_scores
    candidates = (
        [str(index + 1), cells.score(score), "◀ best" * (index == scores.index(max(scores)))]
        for index, score in enumerate(scores)
    )
    kept, omitted = sum(one.kept for one in examples), len(examples) - len(lines)
    return card(
        tag("b", f"Compilation kept {kept} of {wording.counted(len(examples), 'example')}"),
        table(["#", "Inputs", "Outputs", *["Score"] * has_scores, "Choice"], lines, "rows"),
        faint(f"and {omitted:,} more") if omitted else None,
        table(["Candidate", "Score", ""], candidates, "distribution") if scores else None,
    )


def _worth_showing(examples: Sequence[ConsideredExample]) -> list[int]:
    """In a long table, those that were left out give way to the demonstrations."""
    by_interest = sorted(range(len(examples)), key=lambda index: not examples[index].kept)
    return sorted(by_interest[: wording.ROWS_SHOWN])


def _history(page: Page, made: Sequence[Attempt]) -> Markup | None:
    if not any(attempt.failures for attempt in made):
        return None
    return attempts(page, made, is_brief=True)


def _fields(record: Mapping[str, Any]) -> Content:
    return [tag("div", faint(str(name)), " ", cells.text(held)) for name, held in record.items()]
