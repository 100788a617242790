"""What `%load_ext lmmagic` does."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from lmmagic.notebook import help, stages
from lmmagic.notebook.completion import matcher_for
from lmmagic.notebook.failures import note_outcome
from lmmagic.notebook.header import late_header, magic_cell
from lmmagic.notebook.magics import LMMagics
from lmmagic.tables import progress


def load(shell: InteractiveShell) -> None:
    shell.register_magics(LMMagics(shell))
    if (transformer := _Transformer(shell)) not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, transformer)
        shell.Completer.custom_matchers.append(matcher_for(shell))
        shell.events.register("post_run_cell", note_outcome)
        _show_tables(shell)
        stages.watch(shell)


def _show_tables(shell: Any) -> None:
    """Their modules load when the first table is shown, so that the extension loads quickly."""

    def lazily(name: str, shown: Any) -> Any:
        from lmmagic.notebook import tables

        return getattr(tables, name)(shell, shown)

    progress.viewers[1:] = [partial(lazily, "viewer")]
    formatter = shell.display_formatter.formatters["text/html"]
    formatter.for_type("lmmagic.tables.table.Saved", partial(lazily, "html_of"))


@dataclass(frozen=True)
class _Transformer:
    shell: InteractiveShell

    def __call__(self, lines: list[str]) -> list[str]:
        """Hand our cells over untouched. IPython would strip `>>>` and blank lines from prompts."""
        if cell := magic_cell(lines):
            return [f"get_ipython().run_cell_magic{tuple(cell)!r}\n"]
        if late := late_header(lines):
            return [f"get_ipython().magics_manager.registry['LMMagics'].refuse_late{late!r}\n"]
        if word := help.asked_about("".join(lines), self.shell.user_ns):
            return [f"%lm help {word}\n"]
        return lines
