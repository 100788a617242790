"""A point in the decoding of a hole. Cursors never change, so searches can keep many."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from lmmagic.constraints.constraint import Constraint
from lmmagic.constraints.matcher import Matcher
from lmmagic.models.protocol import Tokens
from lmmagic.trace import Ending, Step

END = -1  # stands for every token that ends the hole


@dataclass(frozen=True, eq=False, slots=True)
class Cursor:
    matcher: Matcher
    parent: Cursor | None = None
    choice: int | None = None  # the token that led here, or END
    step: Step | None = None
    tokens: Tokens = ()  # all after the prompt's fixed tokens, so a healed one too
    data: bytes = b""  # what they spell
    text: str = ""  # the value so far, in whole characters
    count: int = 0  # the tokens that the value took
    logprob: float = 0.0  # after masking
    regret: float = 0.0  # how far its choices fall short of the best ones
    runner_up: float | None = None  # the regret of the parent's next choice
    ended: Ending = "open"
    verdict: Literal["valid", "invalid", "exhausted"] | None = None
    notes: tuple[str, ...] = ()
    closes_word: bool = False  # the next token must not lengthen the last word

    def lineage(self) -> Iterator[Cursor]:
        """This cursor, then each one before it."""
        cursor: Cursor | None = self
        while cursor:
            yield cursor
            cursor = cursor.parent

    def tokens_for(self, beginning: str) -> int:
        """How many tokens it took to write this much of the text."""
        cursor = self
        while cursor.parent and len(cursor.parent.text) >= len(beginning):
            cursor = cursor.parent
        return cursor.count

    def noted(self, note: str) -> Cursor:
        return replace(self, notes=(*self.notes, note))

    def under(self, constraint: Constraint) -> Cursor:
        """The same path under another constraint, so that backtracking along it obeys that one."""
        path = list(self.lineage())
        matchers = {
            m: m if m.constraint is constraint else m.under(constraint)
            for m in {cursor.matcher for cursor in path}
        }
        parent = None
        for old in reversed(path):
            parent = cursor = replace(old, parent=parent, matcher=matchers[old.matcher])
        return cursor

    @property
    def brief(self) -> str:
        return repr(self.text if len(self.text) <= 80 else f"{self.text[:50]} … {self.text[-25:]}")

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(cursor.step for cursor in self.lineage() if cursor.step)[::-1]
