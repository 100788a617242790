"""How far a table has come, and who is shown that."""

from __future__ import annotations

import contextlib
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from lmmagic.tables.table import Table

_RECENT_ROWS = 10


class TableProgress:
    def __init__(self, table: Table) -> None:
        self.table, self.labels = table, table.labels
        self.done = self.reused = 0
        self.flags: Counter[str] = Counter()
        self.recent: deque[int] = deque(maxlen=_RECENT_ROWS)  # positions
        self._started = time.perf_counter()

    def count(self, position: int) -> None:
        row = self.table.rows[position]
        self.done, self.reused = self.done + 1, self.reused + row.reused
        self.flags.update(row.flags)
        self.recent.append(position)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def seconds_left(self) -> float | None:
        """Rows from a checkpoint, and rows that failed at once, say nothing of the pace."""
        computed = self.done - self.reused
        if computed <= self.flags["failed"]:
            return None
        return self.seconds / computed * (len(self.table.rows) - self.done)


Watch = Callable[[], None]  # called after each row
Viewer = Callable[[TableProgress], AbstractContextManager[Watch]]


@contextlib.contextmanager
def unseen(progress: TableProgress) -> Iterator[Watch]:
    yield lambda: None


@contextlib.contextmanager
def text_bar(progress: TableProgress) -> Iterator[Watch]:
    from tqdm import tqdm

    table = progress.table
    with tqdm(desc=table.name, total=len(table.rows), unit="row", delay=0.5, leave=False) as bar:
        yield bar.update


# The last one shows `map` and `evaluate`. A notebook adds its own.
viewers: list[Viewer] = [text_bar]
