"""Values that people write in several ways, of which one is the standard form."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from lmmagic.constraints import patterns
from lmmagic.constraints.atoms import Date, Number, Viewed
from lmmagic.constraints.conditions import Condition
from lmmagic.trace import Excerpt

_OPPOSITES = {"<": ">=", "<=": ">", "==": "!=", "!=": "==", ">=": "<", ">": "<="}


class Standard(str):
    """Text that is known to be in the standard form, and so has no other reading."""


class Spelt(Condition):
    """The syntax of a type. Its pattern holds all spellings, and clauses judge the standard one."""

    def readings(self, text: str) -> Sequence[str]:
        """The standard form of each value that the text may mean. Several make it ambiguous."""
        return [text] if isinstance(text, Standard) else self._readings(text)

    def _readings(self, text: str) -> Sequence[str]:
        raise NotImplementedError

    def last_resorts(self, text: str) -> Collection[str]:
        """Those of the readings that count only if the clauses refuse all the others."""
        return ()

    def rounds(self, text: str) -> bool:
        """Whether a reading of this valid text has a whole number where the text has decimals."""
        return False

    def check(self, text: str, tokens: int) -> bool:
        return bool(self.readings(text))

    def respelt(self, atom: Condition, tokens: int) -> str:
        """A term for the spellings of the values whose standard form satisfies the atom."""
        return atom.pattern(tokens)

    def standard_form(self, text: str) -> str:
        """Names the form in which the model should restate this text, as in "as YYYY-MM-DD"."""
        return "in the standard form"

    def excerpts(self, standard: str) -> tuple[Excerpt, ...]:
        """Where the value's spans stand in their sources."""
        return ()


@dataclass(frozen=True)
class Respelt(Viewed):
    """An atom that judges a typed value's standard form, however the model spells it."""

    syntax: Spelt

    @property
    def exact(self) -> bool:
        return False

    @property
    def sought(self) -> None:
        return None

    def view(self, text: str) -> str:
        return next(iter(self.syntax.readings(unspaced(text))), text.strip())

    def check(self, text: str, tokens: int) -> bool:
        return any(self.atom.check(one, tokens) for one in self.syntax.readings(unspaced(text)))

    def pattern(self, tokens: int) -> str:
        return patterns.sequence('" "?', self.syntax.respelt(self.atom, tokens))

    def negated(self) -> Condition:
        if isinstance(self.atom, Number | Date):
            return replace(
                self, atom=replace(self.atom, comparison=_OPPOSITES[self.atom.comparison])
            )
        return replace(self, atom=self.atom.negated())


@dataclass(frozen=True)
class Restated(Spelt):
    """One of the standard forms that an ambiguous text may mean."""

    forms: tuple[str, ...]
    syntax: Spelt

    @property
    def room(self) -> int:
        return max(len(form.encode()) for form in self.forms)

    def pattern(self, tokens: int) -> str:
        return patterns.either(map(patterns.literal, self.forms))

    def _readings(self, text: str) -> Sequence[str]:
        return [text] if text in self.forms else []

    def excerpts(self, standard: str) -> tuple[Excerpt, ...]:
        return self.syntax.excerpts(standard)


def unspaced(text: str) -> str:
    """Without the one space with which a typed value may begin."""
    body = text.removeprefix(" ")
    return Standard(body) if isinstance(text, Standard) else body


def any_of(texts: Sequence[str], keep: Callable[[str], bool]) -> str:
    return patterns.either(patterns.literal(text) for text in texts if keep(text))
