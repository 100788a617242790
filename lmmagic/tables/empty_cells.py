"""Keeps a row's missing values out of its prompt, where a model would read "None" or "nan".

The values themselves stay as they are, so that a program can test for them in any usual way.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from lmmagic.errors import LMMagicError
from lmmagic.tables.values import is_missing

_SPELT = re.compile(r"\b(?:None|NONE|nan|NaN|NAN|NaT|NAT)\b|<NA>")
_LITERAL = re.compile(r"""("{3}|'{3}|["'])((?s:(?<=["']{3}).*?)|.*?)\1""")


class EmptyCell(LMMagicError):
    """A row's missing value was about to become text."""

    @classmethod
    def of(cls, name: str) -> EmptyCell:
        return cls(f"{name} is empty in this row. Fill it, or test for it.")


@dataclass(frozen=True)
class Cells:
    """What the program reads of the row that is running."""

    values: Mapping[str, Any]
    program: str  # its source, in which the author may have written "None" on purpose

    def spelt_in(self, text: str) -> list[str]:
        """The empty cells whose value, as text, is a word of this one."""
        words = {word.lower() for word in _SPELT.findall(text)}
        cells = self.values.items() if words else ()
        return [name for name, cell in cells if is_missing(cell) and str(cell).lower() in words]

    def check(
        self,
        text: str,
        source: str,
        variables: Mapping[str, Any],
        computed: Collection[str],
        is_traced: bool,
    ) -> None:
        """Refuse `text`, of the placeholder `source`, if it spells a missing value of the row.

        `variables` are what it was built from. Unless it is traced back to the row, the `computed`
        ones may have been built from any cell.
        """
        given = [held for name, held in variables.items() if name not in computed]
        meant = [*_quoted(self.program if computed else source), *given, *self.values.values()]
        texts = (one for held in meant for one in _texts(held) if _SPELT.search(one))
        for innocent in sorted(texts, key=len, reverse=True):
            text = text.replace(innocent, "")
        spelt = self.spelt_in(text)
        read = [name for name in spelt if name in variables]
        if suspects := read or (spelt if computed and not is_traced else []):
            raise EmptyCell.of(suspects[0])


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple | set | dict) else [value]
    items = [*items, *value.values()] if isinstance(value, dict) else items
    return [item for item in items if isinstance(item, str)]


def _quoted(code: str) -> Iterable[str]:
    """The text of string literals, between their placeholders."""
    for quote, literal in _LITERAL.findall(code):
        for line in literal.splitlines() if len(quote) > 1 else [literal]:
            yield from re.split(r"\{.*?\}|\\.", line)


running: ContextVar[Cells | None] = ContextVar("lmmagic_cells", default=None)
