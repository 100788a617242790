"""Puts a run's views together. The same markup is streamed, saved and shown in the widgets."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from lmmagic.trace import Hole, Result
from lmmagic.views import masks, panel, tools, wording
from lmmagic.views.attempts import attempts
from lmmagic.views.holes import holes, shares
from lmmagic.views.markup import RED, Content, Markup, faint, folded, note, section, tag, verbatim
from lmmagic.views.page import Page, bare, card
from lmmagic.views.prompt import legend, prompt
from lmmagic.views.tree import tree

_RESULTS_LISTED = 100
_RESULTS_IN_FULL = 8  # at least, and more while they have few tokens between them
_TOKENS_IN_FULL = 1000


def render(results: Sequence[Result], *footer: Content) -> Markup:
    page = Page()
    return finished(page, everything(page, results), usage(results[0]), footer)


def finished(
    page: Page,
    *contents: Content,
    obstacle: Callable[[Hole], str] = lambda hole: tools.NO_EXPLORER,
    **data: str | int | None,
) -> Markup:
    """The card, with a panel for each token of each hole that the contents show.

    `obstacle` says why a hole has no tools, or gives nothing if it has.
    """
    body = tag("div", *contents)
    shown = {
        str(number): {
            "text": hole.text.lstrip(" "),
            "obstacle": obstacle(hole),
            "strip": masks.strip(hole, number),
            "panels": [panel.panel(page, hole, index) for index in range(len(hole.steps))],
        }
        for number, hole in enumerate(page.holes)
        if hole.steps
    }
    chosen = {n: h.text for n, h in enumerate(page.holes) if h.distribution and not obstacle(h)}
    packed = {"holes": shown, "chosen": chosen, "dock": tools.dock(), "pick": tools.PICK}
    return card(body, packed=packed, **data)


def streaming(result: Result) -> Markup:
    earlier = result.attempts[:-1]
    messages = [f.text for attempt in earlier[-1:] for f in attempt.failures]
    retrying = note(f"Attempt {len(result.attempts)}, after: ", " ".join(messages))
    written = wording.counted(result.usage.generated_tokens, "token")
    return bare(
        prompt(Page(), result.attempts[-1], is_plain=True),
        retrying if messages else None,
        faint(f"Writing… {written}"),
    )


def everything(page: Page, results: Sequence[Result]) -> Content:
    first = results[0]
    return [
        _rank(first, 1, len(results)),
        _filled(page, first),
        tree(page, results),
        attempts(page, first.attempts),
        masks.masks(page, first.attempts[-1]),
        _others(page, results),
    ]


def holes_only(page: Page, results: Sequence[Result]) -> Content:
    return [_filled(page, results[0]), tree(page, results)]


def masks_only(page: Page, results: Sequence[Result]) -> Content:
    """With a panel open from the start, at the token where the mask mattered most."""
    attempt = results[0].attempts[-1]
    page.include(results[0])
    firsts = ((hole, 0) for hole in attempt.holes if hole.steps)
    places = [*masks.telling(attempt), *firsts]
    start = [tag("span", data_start=f"{page.number(attempt, h)}.{i}") for h, i in places[:1]]
    return [prompt(page, attempt), legend(page, attempt), start, masks.masks(page, attempt)]


def attempts_only(page: Page, results: Sequence[Result]) -> Content:
    page.include(results[0])
    return attempts(page, results[0].attempts) or faint("This run judged no assertion.")


def usage(result: Result) -> Markup:
    *first, last = wording.usage_parts(result)
    return tag(
        "div.lmm-usage",
        faint([tag("span", f"{p} ·"), " "] for p in first),
        faint(tag("span", last)),
    )


def _filled(page: Page, result: Result) -> Content:
    attempt = result.attempts[-1]
    page.include(result)
    return [
        prompt(page, attempt),
        legend(page, attempt),
        note(tag("b", "Stopped. "), result.error, colour=RED) if result.error else None,
        holes(page, attempt),
        shares("Value", "Share of the votes", result.votes) if result.votes else None,
    ]


def _rank(result: Result, rank: int, count: int) -> Markup | None:
    facts = " · ".join(filter(None, [f"Result {rank} of {count:,}", wording.weight(result)]))
    return tag("div", faint(facts)) if count > 1 else None


def _others(page: Page, results: Sequence[Result]) -> Markup | None:
    if len(results) == 1:
        return None
    listed = results[:_RESULTS_LISTED]
    tokens = itertools.accumulate(sum(len(hole.steps) for hole in r.holes) for r in listed)
    in_full = max(sum(total <= _TOKENS_IN_FULL for total in tokens), _RESULTS_IN_FULL)
    entries = [_other(page, r, rank, rank <= in_full) for rank, r in enumerate(listed[1:], 2)]
    summary = f"{len(results) - 1:,}"
    if len(listed) < len(results):
        summary = f"{len(entries)} of {summary}; the list in Python has them all"
    return section("Other results", summary, entries)


def _other(page: Page, result: Result, rank: int, is_full: bool) -> Markup:
    heading = [f"Result {rank} ", faint(wording.weight(result)), " "]
    body: Content
    if is_full:
        body = everything(page, [replace(result, pruned=[], votes=[])])
    else:
        hint = f"To keep the notebook small, its tokens are left out. See results[{rank - 1}]."
        body = [prompt(page, result.attempts[-1], is_plain=True), faint(hint)]
    return folded([heading, verbatim(wording.brief(wording.variables(result)))], body)
