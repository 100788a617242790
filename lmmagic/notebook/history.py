"""Keeps each cell's result in `Out`, and finds any run by the numbers on the screen."""

from __future__ import annotations

import functools
import re
import weakref
from collections import defaultdict, deque
from typing import Any

from lmmagic.errors import OptionError

_KEPT_OF_EACH_CELL = 10  # a result holds every token's trace, and cells are run again and again


def cell_number(shell: Any) -> int | None:
    """The n of `In [n]`, for the cell that is running."""
    running = shell.displayhook.exec_result
    return running.execution_count if running and running.info.store_history else None


class History:
    def __init__(self, shell: Any) -> None:
        self.last: Any = None  # the value of the latest cell that had one
        self._latest_explorer: Any = None
        self._out = shell.history_manager.output_hist
        self._first_runs: dict[int, Any] = {}
        self._explorers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._numbers: defaultdict[str, deque[int]] = defaultdict(deque)

    def add(self, cell: str, number: int | None, value: Any, explorer: Any) -> None:
        """`cell` is the same for each execution of a cell, and `number` is this one's."""
        has_run = bool(explorer and explorer.runs)
        self.last = self.last if value is None else value
        self._latest_explorer = explorer if has_run else self._latest_explorer
        if number is None:
            return
        if value is not None:
            self._out[number] = value
        if has_run:
            self._first_runs[number], self._explorers[number] = explorer.runs[0], explorer
        numbers = self._numbers[cell]
        if number not in numbers:
            numbers.append(number)
        if len(numbers) > _KEPT_OF_EACH_CELL:
            self._out.pop(oldest := numbers.popleft(), None)
            self._first_runs.pop(oldest, None)

    def explorer(self, cell: str | None = None) -> Any:
        if cell is None:
            if self._latest_explorer is None:
                raise OptionError("No %%lmql or %%assert cell has run yet.")
            return self._latest_explorer
        if explorer := self._explorers.get(self._known(cell)):
            return explorer
        raise OptionError(f"Cell {cell} has lost its tools and its later runs. Run it again.")

    def run(self, place: str) -> Any:
        """The result of "7.2", which is Run 2 of cell 7, or the list of them if it has several."""
        if not (found := re.fullmatch(r"(\d+)(?:\.(\d+))?", place)):
            raise OptionError("Name a cell and its run by their numbers, as in %lm run 7.2.")
        cell, number = found[1], int(found[2] or 1)
        runs = [self._first_runs[self._known(cell)]] if number == 1 else self.explorer(cell).runs
        for run in runs:
            if run.number == number:
                return run.results if len(run.results) > 1 else run.results[0]
        kept = ", ".join(str(run.number) for run in runs)
        raise OptionError(f"Cell {cell} has no Run {number}. Its runs: {kept}.")

    def _known(self, cell: str) -> int:
        if cell.isdecimal() and int(cell) in self._first_runs:
            return int(cell)
        known = ", ".join(map(str, list(self._first_runs)[-12:])) or "none"
        raise OptionError(f"This kernel has no run of cell {cell}. The latest that have: {known}.")


@functools.cache
def history_of(shell: Any) -> History:
    """One for each shell, since the records on the screen outlast `%reload_ext`."""
    return History(shell)
