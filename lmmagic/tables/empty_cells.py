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

    def check(
        self, text: str, source: str, variables: Mapping[str, Any], computed: Collection[str]
    ) -> None:
        """Refuse `text`, of the placeholder `source`, if it spells a missing value of the row.

        `variables` are what it reads. The `computed` ones may have been built from any cell.
        """
        if not _SPELT.search(text):
            return
        empty = [name for name, cell in self.values.items() if is_missing(cell)]
        if not empty or not (computed or any(map(is_missing, variables.values()))):
            return
        given = (held for name, held in variables.items() if name not in computed)
        meant = [*_quoted(self.program if computed else source), *given, *self.values.values()]
        texts = (one for one in meant if isinstance(one, str) and _SPELT.search(one))
        for innocent in sorted(texts, key=len, reverse=True):
            text = text.replace(innocent, "")
        if _SPELT.search(text):
            raise EmptyCell.of(next((name for name in empty if name in variables), empty[0]))


def _quoted(code: str) -> Iterable[str]:
    """The text of string literals, between their placeholders."""
    for _, literal in re.findall(r"""(["'])(.*?)\1""", code):
        yield from re.split(r"\{.*?\}", literal)


running: ContextVar[Cells | None] = ContextVar("lmmagic_cells", default=None)
