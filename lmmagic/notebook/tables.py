"""Tables in a notebook: `--over`, progress while rows run, and the link to the kernel."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from lmmagic.api.batches import map_rows, warn_of_errors
from lmmagic.api.examples import Mappable
from lmmagic.errors import AssertionFailed, OptionError, did_you_mean, summary
from lmmagic.interrupts import uninterrupted
from lmmagic.notebook.display import Display
from lmmagic.tables.comparisons import Comparison
from lmmagic.tables.progress import TableProgress, Watch, text_bar
from lmmagic.tables.table import Batch, Table
from lmmagic.views.tables import card
from lmmagic.views.tables.sheets import Sheet

MAX_LIVE_TABLES = 8
SECONDS_BETWEEN_FRAMES = 0.4
_FRAMES_SAVED_UP = 16  # during a pause, since slow rows end in bursts and the last must show

_links: deque[Any] = deque()


def run_over(query: Mappable, options: argparse.Namespace, shell: Any, display: Display) -> Batch:
    rows = _rows(options.over, shell.user_ns)
    try:
        batch = map_rows(query, rows, {}, partial(_filling_in, display), options.checkpoint)
    except Exception:
        display.results([])
        raise
    if mistake := _common_mistake(batch):
        display.results([])
        raise mistake
    if options.out:  # the one variable that an interrupt sets too: finished rows stay
        shell.user_ns[options.out] = batch
    if options.view == "none":
        warn_of_errors(batch, batch.errors)
    else:
        markup = "" if options.view == "text" else _markup(shell, batch, display)
        display.show(card.as_plain_text(batch), markup)
    return batch


def _common_mistake(batch: Batch) -> Exception | None:
    """An error that every row gave alike is the cell's, and is shown once with its line."""
    errors = {row.error for row in batch.rows}
    if len(batch) < 2 or len(errors) > 1 or None in errors:
        return None
    return None if isinstance(batch[0], AssertionFailed) else batch[0]


def _rows(expression: str, namespace: dict[str, Any]) -> Any:
    if expression.isidentifier() and expression not in namespace:
        hint = did_you_mean(expression, namespace)
        raise OptionError(f"--over {expression}: no such variable.{hint}")
    try:
        return eval(expression, namespace)
    except Exception as error:
        raise OptionError(f"--over {expression}: {summary(error)}") from None


@contextlib.contextmanager
def _filling_in(display: Display, progress: TableProgress) -> Iterator[Watch]:
    due = time.monotonic() + SECONDS_BETWEEN_FRAMES

    def watch() -> None:
        nonlocal due
        if display.streams and (now := time.monotonic()) >= due:
            display.show(card.pace(progress), card.streaming(progress))
            due = max(due, now - _FRAMES_SAVED_UP * SECONDS_BETWEEN_FRAMES) + SECONDS_BETWEEN_FRAMES

    if display.streams and display.is_live:  # the first row may take a while
        display.show(card.pace(progress), card.streaming(progress))
    yield watch


@contextlib.contextmanager
def viewer(shell: Any, progress: TableProgress) -> Iterator[Watch]:
    """For `map` and `evaluate`. It goes when they end, since their value shows itself."""
    display = Display(shell, None)
    if not display.is_live or threading.current_thread() is not threading.main_thread():
        with text_bar(progress) as watch:
            yield watch
        return
    try:
        with _filling_in(display, progress) as watch:
            yield watch
    finally:
        display.results([])


def html_of(shell: Any, shown: Table | Comparison) -> str:
    return _markup(shell, shown, Display(shell, None))


def _variable(namespace: dict[str, Any], shown: Table | Comparison) -> str:
    """A table that has no name gets one, or its corrections would be out of reach."""
    names = [name for name, held in namespace.items() if held is shown and name[0] != "_"]
    if not names:
        names = [next(n for i in itertools.count(1) if (n := f"table_{i}") not in namespace)]
        namespace[names[0]] = shown
    return names[0]


def _markup(shell: Any, shown: Table | Comparison, display: Display) -> str:
    sheet = Sheet(shown)
    if not display.is_live:
        return str(card.render_sheet(sheet))
    from lmmagic.views.tables.link import TableLink  # brings ipywidgets

    with uninterrupted():  # a widget that is open and not listed here would never be freed
        _links.append(TableLink(sheet, partial(_variable, shell.user_ns, shown)))
        if len(_links) > MAX_LIVE_TABLES:
            _links.popleft().close()
    return str(card.render_sheet(sheet, _links[-1].key))
