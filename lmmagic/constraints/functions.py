"""The operators as plain functions, for assertions and for Python inside `where`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

INTEGER = r"0|-?[1-9][0-9]*"


class Counted(str):
    """A hole's text that knows how many tokens it took."""

    tokens = 0

    @classmethod
    def of(cls, text: str, tokens: int) -> Counted:
        counted = cls(text)
        counted.tokens = tokens
        return counted


Counted.__name__ = "str"  # as Python's own errors should call it in a user's clause


def words(text: str) -> list[str]:
    return text.split()


def sentences(text: str) -> list[str]:
    return re.findall(r"[^.]*\.|[^.]+", text) or [""]


def tokens(text: str) -> range:
    if not isinstance(text, Counted):
        raise TypeError("TOKENS counts the tokens of a hole, and this text is not one")
    return range(text.tokens)


def is_integer(text: object) -> bool:
    return re.fullmatch(INTEGER, str(text).strip()) is not None


def matches(text: str, pattern: str | re.Pattern[str]) -> bool:
    return re.fullmatch(pattern, text) is not None


def starts_with(text: str, prefixes: str | Iterable[str]) -> bool:
    return text.startswith(prefixes if isinstance(prefixes, str) else tuple(prefixes))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "WORDS": words,
    "SENTENCES": sentences,
    "TOKENS": tokens,
    "INT": is_integer,
    "REGEX": matches,
    "STARTS_WITH": starts_with,
}
