"""Shows an error without lmmagic's own frames."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Any

import regex

from lmmagic.errors import LMMagicError, Location
from lmmagic.language.code import SETTLE

_PACKAGE = Path(__file__).parents[1]
_CONTEXT = 60  # characters on each side of the place of an error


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
        if isinstance(error, LMMagicError) and error.location:
            message = message.replace(str(error.location), _pointed_out(error.location))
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


def _pointed_out(place: Location) -> str:
    """A browser gives other scripts widths and directions of their own, so a caret would miss."""
    before, rest = place.text[: place.column], place.text[place.column :]
    word = regex.match(r"\w+|\X", rest)
    if before.isascii() or not word:
        return str(place)
    marked = f"\x1b[1;4;30;103m{word[0]}\x1b[0m{rest[word.end() :][:_CONTEXT]}"
    return f"  line {place.line}\n    {before[-_CONTEXT:].lstrip()}{marked}"


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry:
        yield entry
        entry = entry.tb_next


def _is_outside_program(entry: TracebackType) -> bool:
    return SETTLE not in entry.tb_frame.f_builtins
