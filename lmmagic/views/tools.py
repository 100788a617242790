"""The controls around a run. Those marked `lmm-live` stay hidden unless a kernel listens."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from lmmagic.errors import OptionError
from lmmagic.trace import Variant
from lmmagic.views import wording
from lmmagic.views.comparison import side_by_side
from lmmagic.views.markup import (
    BLUE,
    Content,
    Markup,
    faint,
    note,
    section,
    tag,
    textarea,
    verbatim,
)
from lmmagic.views.page import Page

PICK = tag("button.lmm-live", "Branch", title="Take this instead, and decode on from it")
NO_EXPLORER = "To search, branch or edit, run this as a cell of a notebook, or in lmmagic.explore."
_EFFECTS = (
    "Explore runs all of the cell’s Python again, and Branch and Edit run it from the hole on. "
    "They see the notebook’s data as it was then, and undo their changes to it, but not to files."
)
_LONGEST_PRINT = 5000
_KEYS = (("ArrowLeft", "←", "Previous token"), ("ArrowRight", "→", "Next token"))


def dock() -> Markup:
    """The frame in which the script shows the selected token's panel."""
    keys = [*_KEYS, ("Escape", "✕", "Close")]
    search = tag("input", name="text", required="", aria_label="Token to look for")
    value = tag("textarea", name="value", rows=1, aria_label="New value")
    return tag(
        "div.lmm-dock",
        tag("nav", (tag("button", sign, data_key=k, aria_label=label) for k, sign, label in keys)),
        tag("div", data_part="panel", aria_live="polite"),
        faint("Masked mass along the hole"),
        tag("div", data_part="strip"),
        tag("p", faint(tag("span", data_part="obstacle"))),
        tag("div.lmm-offline", faint("To search, branch or edit, run the cell again.")),
        tag(
            "div.lmm-live",
            _form("search", faint("Was it allowed here?"), search, tag("button", "Search")),
            tag("div", data_part="found", aria_live="polite"),
            _form("edit", faint("Edit the hole"), value, tag("button", "Decode on")),
            faint(_EFFECTS),
            tag("div", data_part="answer", aria_live="polite"),
        ),
    )


def runs_bar(runs: Sequence[Variant], shown: Variant, standing: Content, limit: int) -> Content:
    """Once there are several runs, says which of them the record shows."""
    if len(runs) == 1:
        return None
    buttons = (
        tag("button", run.title, data_show=run.number, aria_pressed=str(run is shown).lower())
        for run in runs
    )
    dropped = runs[1].number - 2
    room = f"{limit} runs are kept, so the next one drops Run {runs[1].number}."
    room += f" {wording.counted(dropped, 'earlier run')} had to go." * bool(dropped)
    return [
        tag("div.lmm-live", tag("div.lmm-runs", buttons), hidden="hidden"),
        tag("div", faint(room)) if len(runs) == limit else None,
        tag("div.lmm-standing", note(tag("b", f"Showing {shown.title}. "), standing, colour=BLUE)),
        _printed(shown.printed),
    ]


def standing_in_cell(run: Variant, cell: int | None) -> Content:
    told = "It is the cell’s own run."
    if run.number > 1:
        told = "The notebook’s variables and its saved output are still those of Run 1."
    code = f"result = %lm run {cell}.{run.number}" if cell else "run = %lm explorer"
    return [told, " In Python: ", tag("code", code)]


def standing_in_widget() -> Content:
    return ["In Python it is the explorer’s ", tag("code", ".shown.results"), "."]


def footer(expression: str, live_cells: int | None = None) -> Markup:
    """Says how to get a cell's own run in Python, and how to get the tools where they are absent.

    `live_cells` is None for a run that never had them.
    """
    absent = "Run the cell in a live notebook to search, branch and edit."
    if live_cells:
        absent = (
            "Search, Branch and Edit are off. They need the kernel that ran this cell, which keeps "
            f"them for its last {live_cells} cells. Run the cell again, or else lmmagic doctor."
        )
    waiting = "The tools appear once the kernel is idle. If it was restarted, run the cell again."
    return tag(
        "div.lmm-footer",
        tag("div", faint("In Python: ", tag("code", expression))) if expression else None,
        tag("div.lmm-offline", faint(absent)),
        tag("div.lmm-connecting", faint(waiting), hidden="hidden") if live_cells else None,
    )


def _printed(text: str) -> Content:
    shown = verbatim(wording.brief(text.removesuffix("\n"), _LONGEST_PRINT))
    return tag("div.lmm-printed", tag("div", faint("It printed:")), shown) if text else None


def exploration(
    page: Page, compared: tuple[Variant, Variant] | None, unprotected: Sequence[str]
) -> Content:
    """The controls are fetched when they are opened, so that no input is saved with the record."""
    form, effects = tag("div", data_controls=""), tag("div", faint(_EFFECTS))
    controls = section("Explore", "change inputs, temperature or seed", form, effects)
    comparison = None
    if compared:
        left, right = compared
        sides = side_by_side(page, left.results[0], right.results[0], (left.title, right.title))
        comparison = section("Comparison", "", sides, is_open=True)
    status = tag("div", data_status="", aria_live="polite")
    names = tag("b", ", ".join(unprotected))
    lasting = faint(
        "The tools run the cell’s Python again, and cannot undo a change to ", names, "."
    )
    live = [controls, tag("div", lasting) if unprotected else None, status]
    return [comparison, tag("div.lmm-live", live, hidden="hidden")]


def controls(inputs: Mapping[str, Any], options: Mapping[str, Any]) -> Markup:
    fields = [_field(f"input.{name}", name, value) for name, value in inputs.items()]
    if "temperature" in options:
        value = options["temperature"]
        box = tag("input", name="temperature", type="number", min=0, step="any", value=value)
        fields.append(tag("label", "temperature", box))
    seed = tag("input", name="seed", type="number", min=0, value=options["seed"], placeholder="any")
    fields.append(tag("label", "seed", seed))
    return tag("form.lmm-settings", fields, tag("button", "Run again"), data_action="rerun")


def read_controls(
    fields: Mapping[str, str], inputs: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and options in a form that was sent. Each input keeps its type."""
    given: dict[str, Any] = {}
    for name, old in inputs.items():
        written = fields.get(f"input.{name}", "")  # a box without a tick is not sent
        if not isinstance(old, str):
            given[name] = bool(written) if type(old) is bool else _number(name, written, type(old))
        else:  # browsers rewrite line ends, which is no change of the user's
            given[name] = old if written.splitlines() == old.splitlines() else written
    options = {"seed": _number("seed", fields["seed"], int) if fields.get("seed") else None}
    if fields.get("temperature"):
        options["temperature"] = _number("temperature", fields["temperature"], float)
    return given, options


def _number(name: str, written: str, kind: type) -> Any:
    """A browser's box for numbers also takes 1e3 and 2.0 as whole ones."""
    with contextlib.suppress(ValueError):
        return kind(written)
    with contextlib.suppress(ValueError):
        if float(written).is_integer():
            return int(float(written))
    raise OptionError(f"{name} is a {'whole ' * (kind is int)}number, not {written!r:.40}.")


def _form(action: str, *contents: Content) -> Markup:
    return tag("form", *contents, data_action=action)


def _field(name: str, label: str, value: Any) -> Markup:
    if isinstance(value, bool):
        box = tag("input", name=name, type="checkbox", checked="" if value else None)
    elif isinstance(value, str):
        box = textarea(value, name=name, rows=1)
    else:
        step = 1 if isinstance(value, int) else "any"
        box = tag("input", name=name, type="number", value=value, step=step, required="")
    return tag("label", label, box)
