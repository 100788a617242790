"""Runs one cell: parse it, show it, and hand its variables to the notebook."""

from __future__ import annotations

import argparse
from typing import Any

from lmmagic.api.exploration import Explorer
from lmmagic.api.queries import Query
from lmmagic.language.parser import parse
from lmmagic.models import registry
from lmmagic.notebook.display import Display, cell_id
from lmmagic.notebook.options import model_named
from lmmagic.notebook.tables import run_over
from lmmagic.trace import Result


class Cell:
    def __init__(
        self,
        shell: Any,
        header: str,
        body: str,
        options: argparse.Namespace,
        defaults: dict[str, Any],
    ) -> None:
        self._shell, self._options = shell, options
        # In IPython's cache, the cell's own lines appear in tracebacks and to `inspect`.
        filename = shell.compile.cache(f"{header}\n{body}", shell.execution_count - 1)
        program = parse(body, filename=filename, first_line=2)
        chosen = {k: v for k, v in defaults.items() if k not in program.decoder_arguments}
        chosen |= {k: getattr(options, k) for k in defaults if getattr(options, k) is not None}
        chosen |= {k: v for k in ("literal", "thinking") if (v := getattr(options, k)) is not None}
        chosen["model"] = model_named(options.model, shell.user_ns)
        given = {key: value for key, value in chosen.items() if value is not None}
        self.query = Query(program, shell.user_ns, given, options.NAME or "cell")
        self.identity = cell_id(shell) or body  # the same each time that the cell is run
        self.value: Any = None
        self.explorer: Explorer | None = None

    def run(self) -> None:
        """The notebook's variables change last, and only if nothing has failed."""
        options = self._options
        variables: dict[str, Any] = {}
        if not options.define:
            display = Display(self._shell, options.view)
            outer = registry.on_load.set(display.loading)
            try:
                variables = self._run_rows(display) if options.over else self._run_once(display)
            finally:
                registry.on_load.reset(outer)
        named = {options.NAME: self.query, options.out: self.value}
        self._shell.user_ns.update(variables | {k: v for k, v in named.items() if k})

    def _run_once(self, display: Display) -> dict[str, Any]:
        self.explorer = explorer = Explorer(self.query, {})
        try:
            self.value = explorer.run(display.frame if display.streams else None)
        finally:
            results = explorer.shown.results if explorer.runs else []
            display.expression = self._expression(display.number, results)
            if not any(result.attempts[-1].segments for result in results):
                display.results([])
            elif display.is_live:
                from lmmagic.notebook.inspectors import connect  # brings ipywidgets

                connect(self.identity, explorer, display, has_view=self._options.view == "widget")
            else:
                display.results(results)
        return explorer.execution.variables

    def _expression(self, number: int | None, results: list[Result]) -> str:
        """`Out` has no run that failed, and of a program that returns a value it has that."""
        first = self.value[0] if isinstance(self.value, list) and self.value else self.value
        if not (number and results):
            return ""
        return f"Out[{number}]" if first is results[0] else f"result = %lm run {number}"

    def _run_rows(self, display: Display) -> dict[str, Any]:
        self.value = batch = run_over(self.query, self._options, self._shell, display)
        if batch.was_interrupted:
            raise KeyboardInterrupt("The finished rows are kept. `rows = %lm last` gets them.")
        return batch.variables
