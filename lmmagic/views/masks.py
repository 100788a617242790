"""The masks along a hole: a strip, the tokens at which they mattered most, and a row for each."""

from __future__ import annotations

import math
from collections.abc import Iterator

from lmmagic.trace import Attempt, Hole, Step
from lmmagic.views import panel, wording
from lmmagic.views.characters import spelt, step_label
from lmmagic.views.markup import LEFT, RED, Content, Markup, faint, folded, section, table, tag
from lmmagic.views.page import Page

_LEVELS = "▁▂▃▄▅▆▇█"
_MAX_BARS = 120
_PANELS_SHOWN = 3
_FAVOURITES_IN_A_ROW = 3  # and the others that were masked
_NO_MASKS = (
    "A server wrote these holes, and each value was checked here. "
    "Masks and probabilities show only for a model in the kernel."
)


def strip(hole: Hole, number: int) -> Markup:
    """Block characters, which the style sheet redraws. In a long hole each is a stretch's peak."""
    masses = [step.masked_mass or 0 for step in hole.steps]
    indices, stretch = range(len(masses)), math.ceil(len(masses) / _MAX_BARS) or 1
    peaks = (max(indices[i : i + stretch], key=masses.__getitem__) for i in indices[::stretch])
    bars = (
        tag(
            "span",
            _LEVELS[round(masses[index] * (len(_LEVELS) - 1))],
            data_at=f"{number}.{index}",
            style=f"--m:{masses[index]:.0%}" if masses[index] >= 0.005 else None,
        )
        for index in peaks
    )
    style = f"color:rgb({RED});word-break:break-all;font-size:70%"
    return tag("div.lmm-strip", bars, style=style) if hole.steps else Markup("–")


def telling(attempt: Attempt) -> list[tuple[Hole, int]]:
    """The places at which the mask changed the choice, the most telling first."""

    def rank(place: tuple[Hole, int]) -> tuple[bool, bool, float]:
        step = place[0].steps[place[1]]
        return step.forced, not wording.is_flagged(step), -(step.masked_mass or 0)

    places = ((hole, index) for hole in attempt.holes for index in range(len(hole.steps)))
    return sorted(((hole, i) for hole, i in places if hole.steps[i].overruled), key=rank)


def masks(page: Page, attempt: Attempt) -> Markup | None:
    decoded = [hole for hole in attempt.holes if hole.steps]
    if not decoded:
        is_served = any(hole.is_served and not hole.distribution for hole in attempt.holes)
        return tag("p", faint(_NO_MASKS)) if is_served else None
    places, total = telling(attempt), sum(len(hole.steps) for hole in decoded)
    how_often = f"masked at {len(places)} of {wording.counted(total, 'step')}"
    summary = f"the model’s favourite was {how_often if places else 'never masked'}"
    panels = (panel.panel(page, hole, index) for hole, index in places[:_PANELS_SHOWN])
    return section("Masks", summary, panels, (_steps(page, hole) for hole in decoded))


def _steps(page: Page, hole: Hole) -> Markup:
    header = ["#", "Token", "Before", "After", "Allowed", "Masked mass", "The model’s favourites"]
    rows = (_row(hole, index) for index in range(len(hole.steps)))
    return folded(["Every step of ", page.label(hole.name)], table(header, rows, "steps"))


def _row(hole: Hole, index: int) -> Markup:
    """Bare cells, since a saved notebook holds a row for every token."""
    step, label = hole.steps[index], step_label(hole.steps, index)
    shares = [step.probability, panel.after(step), step.masked_mass]
    before, after, masked = ("–" if s is None else wording.percent(s) for s in shares)
    token = [label, " (forced)" * step.forced, " ⚠" * wording.is_flagged(step)]
    cells: list[Content] = [str(index + 1), token, before, after, f"{step.allowed:,}", masked]
    favourites = tag("td", _favourites(step), style=LEFT)
    return tag("tr", (tag("td", cell) for cell in cells), favourites)


def _favourites(step: Step) -> Iterator[Content]:
    named = None
    for rank, other in enumerate(step.alternatives):
        if rank >= _FAVOURITES_IN_A_ROW and not other.removed_by:
            continue
        text = spelt(other.text)
        yield tag("del" if other.removed_by else "b", text)
        yield f" {wording.percent(other.probability)}"
        if other.removed_by and other.removed_by != named:
            named = other.removed_by
            yield tag("i", f" ({wording.brief(named, 60)})")
        yield "\u2003"
