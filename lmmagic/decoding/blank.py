"""What goes into the decoding of one hole."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Self

from lmmagic.constraints.constraint import Constraint
from lmmagic.errors import ConstraintError
from lmmagic.models.protocol import Tokens
from lmmagic.trace import Segment


@dataclass(frozen=True)
class Blank:
    """A hole to be filled: a prompt and a constraint, and what a retry knows besides."""

    segments: tuple[Segment, ...]  # the prompt that the model reads
    constraint: Constraint
    _: KW_ONLY
    own_segments: tuple[Segment, ...] = ()  # that prompt before examples and feedback were added
    billed: Tokens = ()  # the tokens that earlier holes have paid for
    avoid: tuple[str, ...] = ()  # texts that have already failed
    tests: tuple[Callable[[str], bool], ...] = ()  # of candidates; the one that passes most wins
    tidy: bool = False  # whether a length bound should be met at the end of a sentence
    fallback: Blank | None = None  # decoded instead, if this constraint has no value
    notes: tuple[str, ...] = ()

    @property
    def own_text(self) -> str:
        return "".join(segment.text for segment in self.own_segments or self.segments)

    def followed_by(self, added: tuple[Segment, ...]) -> Self:
        fallback = self.fallback and self.fallback.followed_by(added)
        return replace(self, segments=self.segments + added, fallback=fallback)

    def after(self, error: ConstraintError) -> Blank:
        """What to decode now that this one has failed. Without a fallback, the error is raised."""
        if self.fallback is None:
            raise error
        return replace(self.fallback, notes=(*self.notes, " ".join(error.message.split())))
