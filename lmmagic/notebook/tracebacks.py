"""Shows an error without lmmagic's own frames."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

from lmmagic.errors import LMMagicError
from lmmagic.language.code import SETTLE

_PACKAGE = Path(__file__).parents[1]


@contextlib.contextmanager
def short_errors(shell: Any) -> Iterator[None]:
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if lines := _lines(shell, error):
            vars(error)["_render_traceback_"] = lines.copy
        raise


def _lines(shell: Any, error: BaseException) -> list[str]:
    """Nothing for an error that no user's code led to: that is our bug, so its frames stay."""
    if isinstance(error, LMMagicError | KeyboardInterrupt):
        message = f"\x1b[31m{type(error).__name__}\x1b[0m: {error}".removesuffix(": ")
        return [message, *getattr(error, "__notes__", ())]
    entries = itertools.dropwhile(_is_outside_program, _entries(error.__traceback__))
    kept = None
    for entry in reversed(list(entries)):
        if not Path(entry.tb_frame.f_code.co_filename).is_relative_to(_PACKAGE):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    if kept is None:
        return []
    lines: list[str] = shell.InteractiveTB.structured_traceback(type(error), error, kept, 0)
    return lines


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry:
        yield entry
        entry = entry.tb_next


def _is_outside_program(entry: TracebackType) -> bool:
    return SETTLE not in entry.tb_frame.f_builtins
