"""One output area for a run: it streams, and ends as a record that needs no kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from IPython.display import DisplayHandle

from lmmagic.notebook.history import cell_number
from lmmagic.trace import Result
from lmmagic.views import html, text, tools
from lmmagic.views.markup import faint


def _request(shell: Any) -> Any:
    kernel = getattr(shell, "kernel", None)
    return kernel.get_parent() if kernel else {}


def cell_id(shell: Any) -> str | None:
    """The front end's name for the cell that is running."""
    name: str | None = _request(shell).get("metadata", {}).get("cellId")
    return name


class Display:
    """Updates its own output in place and clears nothing, so the user's prints survive."""

    def __init__(self, shell: Any, view: str | None) -> None:
        kernel = getattr(shell, "kernel", None)
        request = _request(shell)
        # nbclient, papermill and their kin cannot answer input(), and say so in each request.
        has_user = bool(request.get("content", {}).get("allow_stdin"))
        self.is_live = has_user and view in (None, "widget")
        self.number = cell_number(shell)
        self.expression = ""  # the Python that gives the run, once it has ended
        self.streams = kernel is not None and view != "none"
        self._view = view or ("html" if kernel else "text")
        self._colour = kernel is None
        self._handle: DisplayHandle | None = None

    def loading(self, name: str) -> None:
        if self.streams:
            self.show(f"Loading {name}…", faint(f"Loading {name}…"))

    def frame(self, result: Result) -> None:
        self.show(text.render([result]), html.streaming(result))

    def results(self, results: Sequence[Result]) -> None:
        if results and self._view != "none":
            footer = tools.footer(self.expression)
            markup = "" if self._view == "text" else html.render(results, footer)
            self.show(text.render(results, self._colour), markup)
        elif self._handle:
            self.show("", "")

    def show(self, plain: str, markup: str) -> None:
        if self._view == "none":
            return
        bundle = {"text/plain": plain} | ({} if self._view == "text" else {"text/html": markup})
        if self._handle is None:
            self._handle = DisplayHandle()
            self._handle.display(bundle, raw=True)
        else:
            self._handle.update(bundle, raw=True)
