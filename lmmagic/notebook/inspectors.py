"""The widgets that keep cells' records connected to the kernel."""

from __future__ import annotations

from typing import Any

from IPython.display import display

from lmmagic.api.exploration import Explorer
from lmmagic.interrupts import uninterrupted
from lmmagic.notebook.display import Display
from lmmagic.trace import Variant
from lmmagic.views import text, tools
from lmmagic.views.markup import Content, Markup
from lmmagic.views.page import Page
from lmmagic.views.widgets import Inspector

MAX_LIVE_CELLS = 8

_open: dict[str, CellInspector] = {}


class CellInspector(Inspector):
    """The cell's output is its own run, as HTML, and that is what a notebook saves.

    Later runs go into the widget's state, and each page that is open draws them over that output.
    The widget needs no view: a saved one would be "model not found" once the kernel has gone.
    """

    def __init__(self, explorer: Explorer, output: Display, has_view: bool) -> None:
        self._output, self.has_view = output, has_view
        super().__init__(explorer)

    def _contents(self, page: Page) -> Content:
        expression = self._output.expression if self.version == 1 else ""  # else it stands above
        return [super()._contents(page), tools.footer(expression, MAX_LIVE_CELLS)]

    def _standing(self, run: Variant) -> Content:
        return tools.standing_in_cell(run, self._output.number)

    def _publish(self, record: Markup) -> None:
        if self.version == 1:
            self._output.show(text.render(self.results), record)
        if self.version > 1 or self.has_view:
            super()._publish(record)

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options)
        return data | {"text/plain": "", "text/html": ""}, metadata  # the output above has both


def connect(cell: str, explorer: Explorer, output: Display, has_view: bool) -> None:
    """Close the inspector of the cell's earlier run, and the oldest if there are many."""
    passing = [key for key, inspector in _open.items() if not inspector.has_view and key != cell]
    with uninterrupted():  # a widget that is open and not listed here would never be freed
        for key in {cell, *passing[: 1 - MAX_LIVE_CELLS]} & _open.keys():
            _open.pop(key).close()
        _open[cell] = inspector = CellInspector(explorer, output, has_view)
    if has_view:
        display(inspector)
