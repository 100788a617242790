"""Counterexamples: which assertion failed in which attempt, on what values, and what came next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from lmmagic.trace import Attempt, Verdict
from lmmagic.views import wording
from lmmagic.views.diffs import word_diff
from lmmagic.views.markup import (
    AMBER,
    GREEN,
    MONO,
    RED,
    Content,
    Markup,
    badge,
    bidi,
    faint,
    folded,
    note,
    section,
    table,
    tag,
    verbatim,
)
from lmmagic.views.page import Page
from lmmagic.views.prompt import prompt

_Identity = tuple[int, str, str]


def attempts(page: Page, made: Sequence[Attempt], is_brief: bool = False) -> Markup | None:
    """A brief one, for a table's row, is closed and leaves out the attempts' prompts."""
    if not any(attempt.failures or attempt.passed for attempt in made):
        return None
    has_failed = any(attempt.failures for attempt in made)
    conflicts = dict.fromkeys(sentence for attempt in made for sentence in attempt.conflicts)
    numbered = wording.in_order(made)
    by_number = dict(numbered)
    return section(
        "Attempts",
        _outcome(made),
        _grid(numbered),
        (note(tag("b", "Conflict. "), sentence, colour=RED) for sentence in conflicts),
        (
            _attempt(page, attempt, by_number, number, attempt is made[-1], is_brief)
            for number, attempt in numbered
            if has_failed
        ),
        is_open=has_failed and not is_brief,
    )


def _outcome(made: Sequence[Attempt]) -> str:
    tries = wording.counted(len(made), "attempt")
    if unmet := made[-1].failures:
        return f"{wording.counted(len(unmet), 'check')} still false after {tries}"
    return f"repaired in {tries}" if len(made) > 1 else "every check held at once"


def _grid(numbered: Sequence[tuple[int, Attempt]]) -> Markup:
    made = [attempt for _, attempt in numbered]
    checks = {v.place: v for attempt in made for v in attempt.passed}
    checks |= {v.place: v for attempt in made for v in attempt.failures}
    rows = (
        [
            [faint(verdict.kind), " ", verbatim(wording.brief(verdict.condition, 200))],
            *(_cell(identity, attempt) for attempt in made),
        ]
        for identity, verdict in sorted(checks.items())
    )
    return table(["Check", *(f"Attempt {number}" for number, _ in numbered)], rows, "grid")


def _cell(identity: _Identity, attempt: Attempt) -> Markup:
    if any(verdict.place == identity for verdict in attempt.failures):
        return badge("✗ false", RED)
    if any(verdict.place == identity for verdict in attempt.passed):
        return badge("✓ held", GREEN)
    return faint("not reached")


def _attempt(
    page: Page,
    attempt: Attempt,
    made: Mapping[int, Attempt],
    number: int,
    stands: bool,
    is_brief: bool,
) -> Markup:
    earlier = made.get(mended := attempt.follows or number - 1)
    is_accepted = stands and all(failure.kind == "suggest" for failure in attempt.failures)
    colour = GREEN if not attempt.failures else AMBER if is_accepted else RED
    remarks = [f"changes since attempt {mended} are marked"] * bool(earlier)
    if is_accepted:
        remarks.insert(0, "it stands" + ", as no other did better" * bool(attempt.failures))
    return tag(
        "div.lmm-attempt",
        tag("div", tag("b", f"Attempt {number}"), " ", faint(" · ".join(remarks))),
        _values(page, attempt, earlier),
        map(_failure, attempt.failures),
        _retry(page, attempt),
        None
        if stands or is_brief
        else folded(faint("Its prompt and tokens"), prompt(page, attempt)),
        style=f"border-left:3px solid rgb({colour});padding:2px 10px;margin:10px 0",
    )


def _values(page: Page, attempt: Attempt, earlier: Attempt | None) -> Iterator[Markup]:
    """A hole in a loop has many values, which are compared turn by turn."""
    before = list(earlier.holes) if earlier else []
    for hole in attempt.holes:
        old = next((i for i, other in enumerate(before) if other.name == hole.name), None)
        old_text = hole.text if old is None else before.pop(old).text
        yield tag("div.lmm-value", page.label(hole.name), " ", word_diff(old_text, hole.text))


def _failure(verdict: Verdict) -> Markup:
    where = (f"\n  where {name} = {wording.brief(value, 200)}" for name, value in verdict.values)
    return tag(
        "div.lmm-failure",
        tag("b", "✗ ", bidi(verdict.text)),
        [" ", faint(f"line {verdict.line}")],
        tag(
            "div.lmm-where",
            f"{verdict.kind} {verdict.condition}",
            where,
            style=f"{MONO};white-space:pre-wrap;padding-left:16px",
        ),
    )


def _retry(page: Page, attempt: Attempt) -> Content:
    if attempt.retried is None:
        return None
    style = f"{MONO};white-space:pre-wrap;border:1px dashed gray;border-radius:4px;padding:4px 8px"
    feedback = attempt.feedback and tag("div.lmm-feedback", attempt.feedback, style=style)
    told = ", and the model was told:" if feedback else "."
    return tag(
        "div.lmm-retry", "↩ The program went back to ", page.label(attempt.retried), told, feedback
    )
