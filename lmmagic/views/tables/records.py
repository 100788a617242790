"""A row, opened: its record, and the form that corrects its answer."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from lmmagic.errors import OptionError
from lmmagic.tables.gold import matches
from lmmagic.tables.rows import Row
from lmmagic.tables.values import as_text, plain
from lmmagic.views import html, text, wording
from lmmagic.views.markup import (
    RED,
    Content,
    Markup,
    faint,
    folded,
    join,
    note,
    tag,
    textarea,
    verbatim,
)
from lmmagic.views.tables import cells
from lmmagic.views.tables.sheets import Sheet

_CHARACTERS, _COLUMNS, _SUGGESTIONS = 4000, 40, 300


def brief_record(sheet: Sheet, position: int) -> Markup:
    """What a saved notebook has room for: the prompt and the attempts, without tokens."""

    def body(row: Row) -> Content:
        written = text.render(row.results[:8]) if row.results else ""
        if len(written) > _CHARACTERS:  # the answer is at the end
            written = f"{written[: _CHARACTERS // 4]}\n…\n{written[-_CHARACTERS * 3 // 4 :]}"
        return tag("div.lmm-written", verbatim(written)) if written else None

    return join(_inputs(sheet, position, 600), _each(sheet, position, body))


def full_record(sheet: Sheet, position: int) -> Markup:
    def body(row: Row) -> Content:
        if hasattr(type(row.value), "to_html") and hasattr(type(row.value), "toDict"):
            return Markup(row.value.to_html())  # a pipeline's prediction, stage by stage
        return html.render(row.results) if row.results else None

    parts = _inputs(sheet, position, _CHARACTERS), _each(sheet, position, body)
    return join(_form(sheet, position), parts)


def _each(sheet: Sheet, position: int, body: Any) -> Content:
    records = []
    for name, table in sheet.tables.items():
        row = table.rows[position]
        is_told = row.results and row.results[0].error
        records.append(
            [
                tag("div", tag("b", name)) if len(sheet.tables) > 1 else None,
                note(row.error, colour=RED) if row.error and not is_told else None,
                body(row) if row.is_finished else faint("This row was not run."),
            ]
        )
    return records


def _inputs(sheet: Sheet, position: int, limit: int) -> Content:
    inputs = list(sheet.rows[position].inputs.items())
    lines = [
        tag("div.lmm-written", faint(str(name)), " ", cells.text(held, limit))
        for name, held in inputs[:_COLUMNS]
    ]
    return folded(faint(wording.counted(len(inputs), "column")), lines) if lines else None


def _form(sheet: Sheet, position: int) -> Markup | None:
    row, fields = sheet.rows[position], []
    for number, name in enumerate(sheet.table.correctable(row)):
        shown, listing = (
            as_text(_present(row, name)).strip(),
            f"lmm-{id(sheet)}-{position}-{number}",
        )
        options = (tag("option", value=label) for label in _labels(sheet, name))
        is_long = "\n" in shown or len(shown) > 80
        box = (
            textarea(shown, name=name)
            if is_long
            else tag("input", name=name, value=shown, list=listing, autocomplete="off")
        )
        fields.append(tag("label", verbatim(name), box, tag("datalist", options, id=listing)))
    button = tag("button", "Keep as the right answer")
    return tag("form.lmm-correction", fields, button, tag("output")) if fields else None


def _present(row: Row, name: str) -> Any:
    """The gold comes before the answer, so that one click does not put a mistake in its place."""
    return {**({} if row.error else row.outputs), **row.expected, **row.corrected}.get(name)


def _labels(sheet: Sheet, name: str) -> dict[str, Any]:
    """The values that this hole has had or should have had, if they are few."""
    found: dict[str, Any] = {}
    for row in (row for table in sheet.tables.values() for row in table.rows[:2000]):
        holes = [hole for r in row.results[:1] for hole in r.holes if hole.name == name]
        options = [option for hole in holes for option, _ in hole.distribution]
        for held in (*options, _present(row, name), None if row.error else row.outputs.get(name)):
            if isinstance(plain(held), str) and 0 < len(label := plain(held).strip()) < 80:
                found.setdefault(label, held)
        if len(found) > _SUGGESTIONS:
            return {}
    return dict(sorted(found.items()))


def correct(sheet: Sheet, position: int, typed: Mapping[str, str]) -> None:
    values = {name: _read(sheet, position, name, words.strip()) for name, words in typed.items()}
    sheet.table.correct(position, **values)
    sheet.note_correction(position)


def _read(sheet: Sheet, position: int, name: str, words: str) -> Any:
    """What was typed, as a value of the kind that the hole has."""
    present = _present(sheet.rows[position], name)
    if not words:
        raise OptionError(f"Type the right value of {name}.")
    if words == as_text(present).strip():
        return present
    if words in (labels := _labels(sheet, name)):
        return labels[words]
    answers = (plain(held) for held in cells.answers_of(sheet.rows, name))
    model = next((held for held in answers if held is not None), "")
    kinds = {bool: "true or false", int: "a number", float: "a number", dict: "JSON", list: "JSON"}
    if type(model) not in kinds:
        return words
    if isinstance(model, bool) and (truths := [t for t in (True, False) if matches(t, words)]):
        return truths[0]
    try:
        value = json.loads(words)
    except ValueError:
        value = None
    if kinds.get(type(value)) != kinds[type(model)]:
        raise OptionError(f"{name} is {kinds[type(model)]}, as in {as_text(model):.80}.")
    return value
