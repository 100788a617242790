"""Finds the `%%lmql` or `%%assert` line of a cell."""

from __future__ import annotations

import re
import tokenize
from typing import NamedTuple

_HEADER = re.compile(r"\s*%%(lmql|assert)(?:\s+(.*))?", re.DOTALL)


class MagicCell(NamedTuple):
    magic: str
    options: str
    body: str


def magic_cell(lines: list[str]) -> MagicCell | None:
    lines = [line.removeprefix("\ufeff") for line in lines[:1]] + lines[1:]
    first = next((i for i, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), None)
    header = None if first is None else _HEADER.fullmatch(lines[first].rstrip())
    if first is None or header is None:
        return None
    # Blank lines stand for those above the header, so that line numbers stay the cell's.
    return MagicCell(header[1], header[2] or "", "\n" * first + "".join(lines[first + 1 :]) or "\n")


def late_header(lines: list[str]) -> tuple[int, str] | None:
    """The number and the text of a header that has code above it, and so cannot work."""
    if "".join(lines).lstrip().startswith("%%"):  # another cell magic, such as %%writefile
        return None
    for index, line in enumerate(lines):
        if _HEADER.fullmatch(line.rstrip()) and not _ends_in_string(lines[:index]):
            return index + 1, line.rstrip()
    return None


def _ends_in_string(lines: list[str]) -> bool:
    try:
        list(tokenize.generate_tokens(iter([*lines, ""]).__next__))
    except (tokenize.TokenError, SyntaxError):
        return True
    return False
