"""The logic of conditions on one hole. Negation is pushed down to the atoms."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from lmmagic.constraints import patterns
from lmmagic.constraints.vocabulary import Mask, Vocabulary


class Condition:
    """`check` is the truth. Everything else helps the decoder to get there."""

    @property
    def exact(self) -> bool:
        """Whether `pattern` holds just the texts that pass `check`."""
        return False

    @property
    def room(self) -> int:
        """How many tokens a value may well need."""
        return 0

    @property
    def shortest(self) -> int:
        """A length that every valid value has at least."""
        return 0

    @property
    def sought(self) -> str | None:
        """A term that must occur somewhere in the text, if that is all that is asked."""
        return None

    @property
    def depth(self) -> int:
        """The levels of `and` and `or` in it."""
        return 0

    def check(self, text: str, tokens: int) -> bool:
        """Whether this is a valid value, if it took that many tokens."""
        raise NotImplementedError

    def pattern(self, tokens: int) -> str:
        """A regular language that holds every valid value of that many tokens."""
        return patterns.ANY

    def viable(self, text: str) -> bool:
        """False once no continuation can be valid, for reasons that `pattern` does not know."""
        return True

    def banned(self, text: str, vocabulary: Vocabulary) -> Mask | None:
        """Next tokens to mask, beyond those that `pattern` masks."""
        return None

    def terminators(self, text: str, allowed: Mask, vocabulary: Vocabulary) -> Mask | None:
        """The tokens by which a model shows that it has finished the value."""
        return None

    def closers(self, text: str, upcoming: str, patience: int) -> Sequence[str]:
        """Texts to write in place of the model's `upcoming` one, to bring the end nearer."""
        return ()

    def negated(self) -> Condition:
        return Not(self)

    def atoms(self) -> Iterator[Condition]:
        yield self

    def mapped(self, change: Callable[[Condition], Condition]) -> Condition:
        """The same logic over changed atoms."""
        return change(self)


class Regular(Condition):
    @property
    def exact(self) -> bool:
        return True


@dataclass(frozen=True)
class Constant(Regular):
    value: bool

    def check(self, text: str, tokens: int) -> bool:
        return self.value

    def pattern(self, tokens: int) -> str:
        return patterns.ANY if self.value else patterns.NOTHING

    def negated(self) -> Condition:
        return Constant(not self.value)


TRUE = Constant(True)


class Unknown(Condition):
    """A condition on a hole that is not reached yet. It passes, and so does its negation."""

    def check(self, text: str, tokens: int) -> bool:
        return True

    def negated(self) -> Condition:
        return self


@dataclass(frozen=True)
class Stop(Unknown):
    """It ends the hole where its phrase appears and its siblings hold.

    It need never appear, so it is true as a condition, unless it is the alternative to another one.
    """

    phrase: str
    keep: bool
    is_alternative: bool = False

    def check(self, text: str, tokens: int) -> bool:
        is_reached = isinstance(text, Stopped) and text.phrase == self.phrase
        return not self.is_alternative or is_reached or (self.keep and text.endswith(self.phrase))

    def pattern(self, tokens: int) -> str:
        """The matcher adds the texts that end at a stop."""
        return patterns.NOTHING if self.is_alternative else patterns.ANY

    def closers(self, text: str, upcoming: str, patience: int) -> Sequence[str]:
        return (self.phrase,) if self.is_alternative else ()


class Stopped(str):
    """A value's text, with the stop phrase that ended it."""

    phrase: str

    @classmethod
    def at(cls, text: str, phrase: str) -> Stopped:
        stopped = cls(text)
        stopped.phrase = phrase
        return stopped


@dataclass(frozen=True)
class Edit(Unknown):
    """ESCAPED or ERASE: true as a condition, and applied once the hole has ended."""

    name: str
    apply: Callable[[str], tuple[Any, str]]  # gives the value and the prompt's text


@dataclass(frozen=True)
class Not(Condition):
    atom: Condition

    def check(self, text: str, tokens: int) -> bool:
        return not self.atom.check(text, tokens)

    def pattern(self, tokens: int) -> str:
        return patterns.complement(self.atom.pattern(tokens)) if self.atom.exact else patterns.ANY

    def negated(self) -> Condition:
        return self.atom


@dataclass(frozen=True)
class _Junction(Condition):
    parts: tuple[Condition, ...]

    @property
    def depth(self) -> int:
        return 1 + max((part.depth for part in self.parts), default=0)

    def atoms(self) -> Iterator[Condition]:
        for part in self.parts:
            yield from part.atoms()

    def mapped(self, change: Callable[[Condition], Condition]) -> Condition:
        return type(self)(tuple(part.mapped(change) for part in self.parts))


class And(_Junction):
    def check(self, text: str, tokens: int) -> bool:
        return all(part.check(text, tokens) for part in self.parts)

    def pattern(self, tokens: int) -> str:
        return patterns.both(part.pattern(tokens) for part in with_one_ban(required(self)))

    def viable(self, text: str) -> bool:
        return all(part.viable(text) for part in self.parts)

    def negated(self) -> Condition:
        return Or(tuple(part.negated() for part in self.parts))


class _AnyOf(Regular):
    """Conditions that each seek a term, as one search."""

    def __init__(self, parts: tuple[Condition, ...]) -> None:
        self.parts = parts

    def check(self, text: str, tokens: int) -> bool:
        return any(part.check(text, tokens) for part in self.parts)

    def pattern(self, tokens: int) -> str:
        sought = patterns.either(filter(None, (part.sought for part in self.parts)))
        return patterns.sequence(patterns.ANY, sought, patterns.ANY)


class Or(_Junction):
    def check(self, text: str, tokens: int) -> bool:
        return any(part.check(text, tokens) for part in self.parts)

    def pattern(self, tokens: int) -> str:
        sought = [part for part in self.parts if part.sought]
        others = [part for part in self.parts if not part.sought]
        return patterns.either(part.pattern(tokens) for part in [*others, _AnyOf(tuple(sought))])

    def viable(self, text: str) -> bool:
        return any(part.viable(text) for part in self.parts)

    def banned(self, text: str, vocabulary: Vocabulary) -> Mask | None:
        bans = [ban for part in self.parts if (ban := part.banned(text, vocabulary)) is not None]
        return reduce(operator.and_, bans) if bans and len(bans) == len(self.parts) else None

    def negated(self) -> Condition:
        return And(tuple(part.negated() for part in self.parts))


@dataclass(frozen=True, eq=False)
class Predicate(Condition):
    """Python that cannot be masked. It is judged when the hole ends."""

    test: Callable[[str, int], bool | None]  # None: the Python raised, which satisfies neither way

    def check(self, text: str, tokens: int) -> bool:
        return self.test(text, tokens) is True

    def negated(self) -> Condition:
        def opposite(text: str, tokens: int) -> bool | None:
            verdict = self.test(text, tokens)
            return None if verdict is None else not verdict

        return Predicate(opposite)

    @staticmethod
    def waived(atom: Condition) -> Condition:
        return TRUE if isinstance(atom, Predicate) else atom


def required(condition: Condition) -> Iterator[Condition]:
    """The parts that must each hold."""
    if isinstance(condition, And):
        for part in condition.parts:
            yield from required(part)
    else:
        yield condition


def with_one_ban(parts: Iterable[Condition]) -> list[Condition]:
    """Banned phrases as one condition. Apart, each doubles the time that llguidance takes."""
    banned: list[Condition] = []
    others = []
    for part in parts:
        if isinstance(part, Not) and part.atom.sought and part.atom.exact:
            banned.append(part.atom)
        else:
            others.append(part)
    return [*others, Not(_AnyOf(tuple(banned)))] if banned else others


def never_needed(atom: Condition) -> Condition:
    """A stop as one that need not appear."""
    return replace(atom, is_alternative=False) if isinstance(atom, Stop) else atom


def guarded_stops(
    condition: Condition, siblings: tuple[Condition, ...] = ()
) -> Iterator[tuple[Stop, Condition]]:
    """Each stop, with what must hold for it to be armed: its siblings under every `and`."""
    if isinstance(condition, Stop):
        yield condition, And(siblings).mapped(Predicate.waived)
    elif isinstance(condition, _Junction):
        for index, part in enumerate(condition.parts):
            if any(isinstance(atom, Stop) for atom in part.atoms()):
                others = condition.parts[:index] + condition.parts[index + 1 :]
                inner = siblings + others if isinstance(condition, And) else siblings
                yield from guarded_stops(part, inner)
