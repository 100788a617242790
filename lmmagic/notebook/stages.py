"""Shows a RAG pipeline's stages while they run, and makes way for its result when they end."""

from __future__ import annotations

from typing import Any

from lmmagic import progress
from lmmagic.notebook.display import Display


def watch(shell: Any) -> None:
    """All the calls in one cell share one output, so that a loop leaves no trail of empty ones."""
    displays: list[Display] = []

    def show(state: Any) -> None:
        displays[:] = displays or [Display(shell, None)]
        if not displays[0].is_live:
            return
        if state is None:
            displays[0].results([])
        else:
            displays[0].show("", state.to_html())

    shell.events.register("pre_run_cell", lambda _: displays.clear())
    progress.watchers[:] = [show]
