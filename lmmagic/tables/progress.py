"""How far a table has come, and who is shown that."""

from __future__ import annotations

import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from lmmagic.progress import text_progress
from lmmagic.tables.table import Table

_RECENT_ROWS = 10
_WAVE = 16  # rows that run at once


class TableProgress:
    def __init__(self, table: Table) -> None:
        self.table, self.labels = table, table.labels
        self.done = self._computed = 0
        self._first_wave = 0.0  # when it ended
        self.flags: Counter[str] = Counter()
        self.recent: deque[int] = deque(maxlen=_RECENT_ROWS)  # positions
        self._started = time.perf_counter()

    def count(self, position: int) -> None:
        row = self.table.rows[position]
        self.done += 1
        if not row.reused and (row.generated_tokens or not row.error):  # the others took no time
            self._computed += 1
            self._first_wave = self.seconds if self._computed == _WAVE else self._first_wave
        self.flags.update(row.flags)
        self.recent.append(position)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def seconds_left(self) -> float | None:
        """None until the first wave of rows has ended, since they all began together."""
        if self._computed < _WAVE:
            return None
        pace = self.seconds / self._computed
        if self._computed >= 2 * _WAVE:  # without the model's loading, and the shared prefill
            pace = (self.seconds - self._first_wave) / (self._computed - _WAVE)
        return pace * (len(self.table.rows) - self.done)


Watch = Callable[[], None]  # called after each row
Viewer = Callable[[TableProgress], AbstractContextManager[Watch]]


@contextlib.contextmanager
def unseen(progress: TableProgress) -> Iterator[Watch]:
    yield lambda: None


@contextlib.contextmanager
def text_bar(progress: TableProgress) -> Iterator[Watch]:
    with text_progress(len(progress.table.rows), "row", progress.table.name) as bar:
        yield bar.update


# The last one shows `map` and `evaluate`. A notebook adds its own.
viewers: list[Viewer] = [text_bar]
