"""Connects a table that is on the page to its rows in the kernel."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from lmmagic.errors import LMMagicError, summary
from lmmagic.views import wording
from lmmagic.views.markup import join
from lmmagic.views.page import asset
from lmmagic.views.tables import records
from lmmagic.views.tables.sheets import PAGE_ROWS, Sheet


class TableLink(anywidget.AnyWidget):
    """It has no view: a saved view would hide the table behind "model not found"."""

    _esm = str(asset("table_link.js"))
    key = traitlets.Unicode().tag(sync=True)

    def __init__(self, sheet: Sheet, variable: Callable[[], str]) -> None:
        """`variable` gives the name by which the user's code reaches the table."""
        super().__init__(key=uuid.uuid4().hex)
        self.sheet, self._variable = sheet, variable
        self.on_msg(self._receive)

    def close(self) -> None:
        if self.comm is not None:
            self.layout.close()
        super().close()

    def _receive(self, widget: Any, request: dict[str, Any], buffers: Any) -> None:
        try:
            reply = answer(self.sheet, request)
            if request["action"] == "correct":
                rows = wording.counted(reply["count"], "row")
                reply["remark"] = f"Kept. {self._variable()}.corrections() now has {rows}."
        except Exception as error:  # a user's value may raise anything as it is shown
            reply = {"error": error.message if isinstance(error, LMMagicError) else summary(error)}
        self.send({"id": request.get("id"), **reply})


def answer(sheet: Sheet, request: dict[str, Any]) -> dict[str, Any]:
    match request:
        case {"action": "page", "page": page, "sort": sort, "descending": descending}:
            chosen = sheet.select(sort, descending, request["group"], request["search"])
            shown = chosen[page * PAGE_ROWS : (page + 1) * PAGE_ROWS]
            return {"html": str(join(map(sheet.line, shown))), "count": len(chosen)}
        case {"action": "open", "row": position}:
            return {"html": str(records.full_record(sheet, position))}
        case {"action": "correct", "row": position, "fields": fields}:
            records.correct(sheet, position, fields)
            count = sum("corrected" in groups for groups in sheet.groups)
            return {"html": str(sheet.line(position)), "count": count}
    return {}
