"""Everything that one hole must satisfy."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lmmagic import limits
from lmmagic.constraints import sizes
from lmmagic.constraints.atoms import Count, Options, Phrase, Regex, Viewed
from lmmagic.constraints.conditions import (
    And,
    Condition,
    Edit,
    Not,
    Stop,
    Stopped,
    guarded_stops,
    required,
)
from lmmagic.constraints.custom import Custom
from lmmagic.constraints.grammars import Json
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.numerals import Numeral
from lmmagic.constraints.spellings import Respelt, Restated, Spelt
from lmmagic.errors import ConstraintError, Location
from lmmagic.trace import Excerpt

DEFAULT_TOKENS = 256


@dataclass(frozen=True)
class Clause:
    source: str
    condition: Condition
    location: Location | None = None


@dataclass(frozen=True)
class StopMatch:
    stop: Stop
    guard: Condition
    value: str  # the hole's text, were it to end here


@dataclass(frozen=True)
class Restatement:
    request: str  # follows the model's own spelling in the prompt
    constraint: Constraint  # of the standard forms that it may mean
    note: str


class Constraint:
    def __init__(self, hole: str, clauses: Sequence[Clause]) -> None:
        self.hole = hole
        stops = [a for c in clauses for a in c.condition.atoms() if isinstance(a, Stop)]
        dropped = tuple(stop.phrase for stop in stops if not stop.keep)
        self.clauses = [
            replace(clause, condition=clause.condition.mapped(lambda a: _before(a, dropped)))
            for clause in clauses
        ]
        self.condition = And(tuple(clause.condition for clause in self.clauses))
        self.atoms = sizes.conditions(self.condition.atoms())
        self.required = list(required(self.condition))
        self.stops = list(guarded_stops(self.condition))
        self.types = [atom for atom in self.atoms if isinstance(atom, Typed)]
        self._edits = list({a.name: a for a in self.atoms if isinstance(a, Edit)}.values())
        if len(self._edits) + bool(self.types) > 1:
            names = [typed.name for typed in self.types[:1]] + [edit.name for edit in self._edits]
            raise self.error(f"[{hole}] cannot be both {' and '.join(names)}")
        longest = limits.SHORTEST_VALUE
        if any(part.shortest > longest for part in self.required):
            raise self.error(f"A value can be asked to be {longest:,} long at most, so not")

    @property
    def source(self) -> str:
        return " and ".join(clause.source for clause in self.clauses)

    def error(self, message: str) -> ConstraintError:
        """An error that lists the clauses and points at the first."""
        listing = "".join(f"\n  - {clause.source}" for clause in self.clauses)
        location = next((clause.location for clause in self.clauses if clause.location), None)
        return ConstraintError(f"{message}:{listing}" if listing else f"{message}.", location)

    def keeping(self, clauses: Sequence[Clause]) -> Constraint:
        return Constraint(self.hole, clauses)

    def excluding(self, texts: tuple[str, ...]) -> Constraint:
        """Without these values, however a number among them is spelt."""
        other: Condition = Not(Options(texts))
        if (typed := self._spelt) and isinstance(typed.shape, Numeral):
            numbers = tuple(r for text in texts for r in typed.shape.readings(typed.body(text)))
            other = And((other, Respelt(Not(Options(numbers)), ("strip",), typed.shape)))
        return self.keeping([*self.clauses, Clause("", other)])

    def check(self, text: str, tokens: int) -> bool:
        return bool(self.readings(text, tokens))

    def readings(self, text: str, tokens: int) -> list[str]:
        """The standard form of each valid value that the text may mean."""
        typed = self._spelt
        meant = typed.readings(text, tokens) if typed else [text]
        valid = [one for one in meant if self.condition.check(one, tokens)]
        if typed and len(valid) > 1 and isinstance(typed.shape, Spelt):
            spare = typed.shape.last_resorts(typed.body(text))
            return [one for one in valid if one not in spare] or valid
        return valid

    @cached_property
    def _spelt(self) -> Typed | None:
        types = (part for part in self.required if isinstance(part, Typed))
        return next((typed for typed in types if isinstance(typed.shape, Spelt)), None)

    def restatement(self, text: str, tokens: int) -> Restatement | None:
        """How to ask which value the model means, if a valid text is ambiguous or rounded."""
        if not (typed := self._spelt):
            return None
        shape, readings = typed.shape, self.readings(text, tokens)
        assert isinstance(shape, Spelt)
        if shape.rounds(typed.body(text)):
            reason = "has decimals where a whole number belongs, so it was restated"
        elif len(readings) > 1:
            reason = "may mean several values, so the model restated it"
        else:
            return None
        forms = tuple(typed.body(one) for one in readings)
        choice = replace(typed, shape=Restated(forms, syntax=shape), bounds=(), may_have_space=True)
        return Restatement(
            f" ({shape.standard_form(typed.body(text))}):",
            Constraint(self.hole, [Clause(self.source, choice, self.clauses[0].location)]),
            f"{text.strip()!r:.80} {reason}.",
        )

    def may_have_tail(self, text: str) -> bool:
        """Whether the value has no closing mark, so that what follows it may look like more."""
        is_open = any(isinstance(t.shape, Spelt) or t.family == "number" for t in self.types)
        is_span = any(typed.family == "text" for typed in self.types)
        return is_span or (is_open and text.lstrip()[:1] not in ("[", "{", '"'))

    def ends_in_suffix(self, text: str) -> bool:
        """Whether a number ends in a letter, which may scale it or begin a unit."""
        is_number = any(isinstance(typed.shape, Numeral) for typed in self.types)
        return is_number and text[-1:].isalpha() and text[-2:-1].isdigit()

    def ends_in_separator(self, text: str) -> bool:
        """Whether JSON ends in a comma that may be a number's, or meant for one more key."""
        is_json = any(isinstance(typed.shape, Json) for typed in self.types)
        return is_json and text[-1:] == "," and text[-2:-1].isdigit()

    def is_tail(self, rest: str) -> bool:
        """Whether this may be the model's next text, and no part of the value before it."""
        return bool(rest) and (not rest[0].isalnum() or rest in ("e", "E", "T"))

    def failing(self, text: str, tokens: int) -> list[str]:
        return [c.source for c in self.clauses if not c.condition.check(text, tokens)]

    @cached_property
    def token_ranges(self) -> list[tuple[int, int | None]]:
        """The ranges of token counts within which no condition changes its mind."""
        counts = [a for a in self.atoms if isinstance(a, Count) and a.unit == "tokens"]
        ends = {count.high + 1 for count in counts if count.high is not None}
        lows = sorted({0, *ends, *(count.low for count in counts)})
        return list(zip(lows, [*(low - 1 for low in lows[1:]), None], strict=True))

    @property
    def room(self) -> int:
        """The token budget where no clause sets one."""
        return max([DEFAULT_TOKENS, *(atom.room for atom in self.atoms)])

    @property
    def phrases(self) -> list[tuple[Condition, str]]:
        """The conditions that ask for a phrase somewhere in the value, with their phrases."""
        inner = [(part, part.atom if isinstance(part, Viewed) else part) for part in self.required]
        return [
            (part, atom.phrase)
            for part, atom in inner
            if isinstance(atom, Phrase) and atom.place == "anywhere" and atom.phrase
        ]

    def stop_matches(self, text: str, seen: int) -> Iterator[StopMatch]:
        """The stop phrases that end after the first `seen` characters, earliest first."""
        found = []
        for stop, guard in self.stops:
            start = text.find(stop.phrase, max(seen - len(stop.phrase) + 1, 0))
            while start >= 0:
                end = start + len(stop.phrase)
                found.append((end, end if stop.keep else start, stop, guard))
                start = text.find(stop.phrase, start + 1)
        for _, cut, stop, guard in sorted(found, key=lambda match: match[:2]):
            yield StopMatch(stop, guard, Stopped.at(text[:cut], stop.phrase))

    def is_dead_end(self, text: str, tokens_for: Callable[[str], int]) -> bool:
        """Text that holds a banned phrase can only be the start of a stop, which must be armed.

        Masks know this, except where they were too complex and each clause got its own.
        """
        banned = (part.atom for part in self.required if isinstance(part, Not))
        if not any(
            isinstance(a, Phrase) and a.place == "anywhere" and a.phrase in text for a in banned
        ):
            return False
        return not any(
            text.endswith(stop.phrase[:n]) and guard.check(text[:-n], tokens_for(text[:-n]))
            for stop, guard in self.stops
            for n in range(1, len(stop.phrase))
        )

    def standard(self, text: str, tokens: int) -> str:
        """A valid text as the clauses judged it."""
        return next(iter(self.readings(text, tokens)), text) if self._spelt else text

    def excerpts(self, text: str, tokens: int) -> tuple[Excerpt, ...]:
        """Where the spans in a valid value stand in their sources."""
        typed = self.type_of(text, tokens)
        return typed.excerpts(typed.readings(self.standard(text, tokens))[0]) if typed else ()

    def type_of(self, text: str, tokens: int) -> Typed | None:
        return next((typed for typed in self.types if typed.check(text, tokens)), None)

    def result(self, text: str, tokens: int, after_word: bool) -> tuple[Any, str]:
        """The variable's value and the prompt's text, for a valid text."""
        value: Any
        value = text = str(text)  # and no longer `Stopped`
        if typed := self.type_of(text, tokens):
            value = typed.value(self.standard(text, tokens))
            if typed.read is int and not typed.bounds and not after_word:
                text = text.strip()
        for edit in self._edits:
            value, text = edit.apply(text)
        for atom in self.atoms:
            if isinstance(atom, Custom) and atom.node.postprocess_var(self.hole):
                value = atom.node.postprocess([text, *atom.others], value)
                text = str(value)
        return value, text


def _before(atom: Condition, dropped: tuple[str, ...]) -> Condition:
    """Conditions judge the value, so one that spells out a STOPS_BEFORE phrase loses it."""
    for phrase in dropped:
        if isinstance(atom, Options) and all(value.endswith(phrase) for value in atom.values):
            shorter = tuple(value.removesuffix(phrase) for value in atom.values)
            return _before(replace(atom, values=shorter), dropped) if shorter else atom
        if isinstance(atom, Regex) and atom.method == "fullmatch":
            pattern = atom.compiled.pattern
            for spelling in (re.escape(phrase), repr(phrase)[1:-1], phrase):
                head = pattern.removesuffix(spelling)
                is_plain = spelling == re.escape(phrase) or not set(phrase) & set(".$*+?)]}|")
                if head != pattern and is_plain and not head.endswith("\\") and "|" not in head:
                    return Regex(re.compile(head, atom.compiled.flags))
    return atom
