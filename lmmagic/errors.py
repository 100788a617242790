"""Every error and warning that lmmagic raises."""

from __future__ import annotations

import difflib
import os
import traceback
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Location:
    """A place in a program. Lines count from 1 and columns from 0."""

    line: int
    column: int
    text: str

    def __str__(self) -> str:
        start = max(self.column - 60, 0)
        shown = self.text[start : start + 120].expandtabs(1)
        indent = len(shown) - len(shown.lstrip())
        caret = " " * sum(map(_width, shown[indent : self.column - start])) + "^"
        return f"  line {self.line}\n    {shown.strip()}\n    {caret}"


def _width(character: str) -> int:
    """In a monospaced font, where a Chinese character takes two cells and an accent none."""
    if unicodedata.category(character) in ("Mn", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


class LMMagicError(Exception):
    """The root of lmmagic's errors. `result` is the trace up to the error, once a run began."""

    result: Any = None
    advice = ""  # the next step, which a table of many errors leaves out

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return "\n".join(map(str, filter(None, (self.message, self.location, self.advice))))


class QuerySyntaxError(LMMagicError):
    """The text is not a valid program."""

    @property
    def lineno(self) -> int | None:
        return self.location.line if self.location else None

    @property
    def offset(self) -> int | None:
        return self.location.column + 1 if self.location else None


class UnknownNameError(QuerySyntaxError, NameError, TypeError):
    """A program reads a name that nothing defines. LMQL raises a TypeError for this."""


class OptionError(LMMagicError, ValueError):
    """An option is unknown, or its value is out of range."""


class ModelError(LMMagicError):
    """A model cannot be loaded, or cannot take the prompt."""


class ConstraintError(LMMagicError):
    """A hole has no value that satisfies its clauses, or a clause cannot be used."""


class AssertionFailed(LMMagicError, AssertionError):
    """An `assert` was still false after its last retry."""

    @property
    def attempts(self) -> list[Any]:
        return list(self.result.attempts) if self.result else []


class SuggestionWarning(UserWarning):
    """A `suggest` was still false after its last retry."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to a message, or nothing if no known name is close."""
    by_lowercase = {other.lower(): other for other in known if other != name}
    close = difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.65)
    close = close or [other for other in by_lowercase if len(name) > 3 and other.startswith(name)]
    return f" Did you mean {by_lowercase[close[0]]}?" if close else ""


def warn_user(message: str) -> None:
    """A RuntimeWarning that points at the user's line, however deep in lmmagic it arises."""
    package = os.path.dirname(__file__) + os.sep
    files = [frame.filename for frame in reversed(traceback.extract_stack())]
    depth = next((i for i, file in enumerate(files) if not file.startswith(package)), 1)
    warnings.warn(message, RuntimeWarning, stacklevel=depth + 1)


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {getattr(error, 'message', error)}".removesuffix(": ")


def half_character(error: UnicodeEncodeError) -> ModelError:
    return ModelError(f"The prompt holds {error.object[error.start]!r}, which is half a character.")
