"""What an exercise's check found."""

from __future__ import annotations

import re
from dataclasses import dataclass

from lmmagic.views import wording
from lmmagic.views.markup import AMBER, GREEN, note, tag, verbatim

PASSED, NOT_YET = "✓ Solved.", "✗ Not yet."
_CODE = re.compile(r"`([^`\n]+)`")


@dataclass(frozen=True, repr=False)
class ExerciseOutcome:
    is_solved: bool
    hint: str = ""
    printed: str = ""

    @property
    def heading(self) -> str:
        return PASSED if self.is_solved else NOT_YET

    def __repr__(self) -> str:
        lines = f"{self.heading} {self.hint}".rstrip(), self.printed.rstrip("\n")
        return "\n".join(filter(None, lines)).translate(wording.VISIBLE_CONTROLS)

    def _repr_html_(self) -> str:
        colour = GREEN if self.is_solved else AMBER
        style = f"background-color:rgb({colour});color:black;padding:2px 8px;border-radius:4px"
        printed = tag("div", verbatim(self.printed.rstrip("\n"))) if self.printed else None
        heading = tag("b", self.heading, style=style)
        parts = enumerate(_CODE.split(self.hint))
        hint = (tag("code", part) if index % 2 else part for index, part in parts)
        return str(note(heading, " ", hint, printed, colour=colour))
