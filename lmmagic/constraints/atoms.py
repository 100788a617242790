"""The conditions that become masks."""

from __future__ import annotations

import operator
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np
import regex

from lmmagic import limits
from lmmagic.constraints import functions, patterns, python_regex, sizes
from lmmagic.constraints.conditions import Condition, Constant, Not, Or, Regular
from lmmagic.constraints.vocabulary import Mask, Vocabulary

Unit = Literal["characters", "words", "sentences", "tokens"]
Place = Literal["anywhere", "start", "end"]
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
CHARACTER_TESTS = {
    "isdigit": r"/\d+/",
    "isalpha": r"/\p{L}+/",
    "isalnum": r"/[\p{L}\p{N}]+/",
    "isascii": r"/[\x00-\x7f]*/",
    "islower": r"/[^\p{Lu}\p{Lt}]*\p{Ll}[^\p{Lu}\p{Lt}]*/",
    "isupper": r"/[^\p{Ll}\p{Lt}]*\p{Lu}[^\p{Ll}\p{Lt}]*/",
}
_TOKENS_PER_UNIT = {"characters": 1, "words": 3, "sentences": 64, "tokens": 1}


class Shape(Regular):
    """A condition that spells out the whole value, so that text outside it means the end."""

    def terminators(self, text: str, allowed: Mask, vocabulary: Vocabulary) -> Mask | None:
        continues = np.zeros(256, np.bool_)
        continues[vocabulary.first_bytes[allowed & vocabulary.ordinary]] = True
        return vocabulary.outside_word & ~continues[vocabulary.first_bytes]


@dataclass(frozen=True)
class Options(Shape):
    values: tuple[str, ...]
    case: patterns.Case = ""

    def __post_init__(self) -> None:
        size, what = len("".join(self.values).encode()), "bytes in a hole's options"
        sizes.require_at_most(limits.OPTION_BYTES, size, what, sizes.UNMASKED)

    @cached_property
    def _index(self) -> _OptionIndex:
        return _indexed(self.values, self.case)

    @property
    def room(self) -> int:
        return self._index.longest

    def check(self, text: str, tokens: int) -> bool:
        return text in self._index.members

    def pattern(self, tokens: int) -> str:
        return self._index.term

    def count_beginning(self, text: str) -> int:
        """How many of the options begin with the text."""
        ordered, head = self._index.ordered, operator.itemgetter(slice(len(text)))
        return bisect_right(ordered, text, key=head) - bisect_left(ordered, text, key=head)


@dataclass(frozen=True)
class _OptionIndex:
    members: frozenset[str]
    ordered: list[str]
    longest: int  # in bytes
    term: str


@lru_cache(16)
def _indexed(values: tuple[str, ...], case: patterns.Case) -> _OptionIndex:
    """Made once for all the rows of a batch."""
    choices = "|".join(patterns.spelt(value, case) for value in values)
    term = f"/(?{'i' if case else ''}:{choices})/" if values else patterns.NOTHING
    longest = max((len(value.encode()) for value in values), default=0)
    return _OptionIndex(frozenset(values), sorted(values), longest, term)


@dataclass(frozen=True)
class Phrase(Regular):
    """Text that must occur anywhere, at the start, or at the end."""

    phrase: str
    place: Place = "anywhere"
    case: patterns.Case = ""

    @property
    def room(self) -> int:
        return 2 * len(self.phrase)

    @property
    def sought(self) -> str | None:
        return patterns.literal(self.phrase, self.case) if self.place == "anywhere" else None

    def check(self, text: str, tokens: int) -> bool:
        if self.place == "anywhere":
            return self.phrase in text
        return (text.startswith if self.place == "start" else text.endswith)(self.phrase)

    def pattern(self, tokens: int) -> str:
        before = [] if self.place == "start" else [patterns.ANY]
        after = [] if self.place == "end" else [patterns.ANY]
        return patterns.sequence(*before, patterns.literal(self.phrase, self.case), *after)

    def closers(self, text: str, upcoming: str, patience: int) -> Sequence[str]:
        if self.place == "start" or self.check(text, 0):
            return ()
        needs_space = self.phrase[0].isalnum() and text[-1:].strip()
        return (f" {self.phrase}", self.phrase) if needs_space else (self.phrase,)


@dataclass(frozen=True)
class SubstringOf(Shape):
    passage: str

    def __post_init__(self) -> None:
        size, what = len(self.passage), "characters in a passage to quote from"
        sizes.require_at_most(limits.PASSAGE_CHARACTERS, size, what, sizes.UNMASKED)

    def check(self, text: str, tokens: int) -> bool:
        return text in self.passage

    def pattern(self, tokens: int) -> str:
        return patterns.substring_of(self.passage)


@dataclass(frozen=True)
class Characters(Shape):
    """`X.isdigit()` and its kin."""

    method: str

    @property
    def exact(self) -> bool:
        return False  # Python and llguidance may know different versions of Unicode

    def check(self, text: str, tokens: int) -> bool:
        return bool(getattr(text, self.method)())

    def pattern(self, tokens: int) -> str:
        return CHARACTER_TESTS[self.method]


@dataclass(frozen=True)
class Regex(Shape):
    compiled: re.Pattern[str]
    method: str = "fullmatch"

    def __post_init__(self) -> None:
        self._translation  # noqa: B018 - made now, so that a refusal points at the clause

    @cached_property
    def _translation(self) -> python_regex.Translation:
        return python_regex.translate(self.compiled, self.method)

    @property
    def exact(self) -> bool:
        return self._translation.exact

    @property
    def room(self) -> int:
        return self._translation.length

    @property
    def shortest(self) -> int:
        return self._translation.shortest

    @property
    def sought(self) -> str | None:
        return self._translation.sought

    def check(self, text: str, tokens: int) -> bool:
        translation = self._translation
        if translation.may_explode and not patterns.accepts(f"start: {translation.term}", text):
            return False
        return getattr(self.compiled, self.method)(text) is not None

    def pattern(self, tokens: int) -> str:
        return self._translation.term

    def viable(self, text: str) -> bool:
        if self.exact or self.method == "search":
            return True
        return self.matches(text, partial=True)

    def matches(self, text: str, **options: Any) -> bool:
        """Through `regex`, which unlike `re` has partial matches and time-outs."""
        flags = sum(getattr(regex, n) for n in "AIMSX" if self.compiled.flags & getattr(re, n))
        matcher = getattr(regex.compile(self.compiled.pattern, flags), self.method)
        return matcher(text, **options) is not None

    def terminators(self, text: str, allowed: Mask, vocabulary: Vocabulary) -> Mask | None:
        return (
            super().terminators(text, allowed, vocabulary) if self.method == "fullmatch" else None
        )

    def closers(self, text: str, upcoming: str, patience: int) -> Sequence[str]:
        return self._translation.literals[::-1]


@dataclass(frozen=True)
class Count(Regular):
    """A length from `low` to `high`, both included."""

    unit: Unit
    low: int = 0
    high: int | None = None

    @property
    def room(self) -> int:
        wanted = self.low if self.high is None else self.high
        return wanted * _TOKENS_PER_UNIT[self.unit] + (256 if self.high is None else 0)

    @property
    def shortest(self) -> int:
        return self.low

    def size(self, text: str, tokens: int) -> int:
        if self.unit in ("characters", "tokens"):
            return len(text) if self.unit == "characters" else tokens
        return len(functions.words(text) if self.unit == "words" else functions.sentences(text))

    def check(self, text: str, tokens: int) -> bool:
        size = self.size(text, tokens)
        return self.low <= size and (self.high is None or size <= self.high)

    def pattern(self, tokens: int) -> str:
        if self.unit == "tokens":
            return patterns.ANY if self.check("", tokens) else patterns.NOTHING
        term: str = getattr(patterns, self.unit)(self.low, self.high)
        return term

    def terminators(self, text: str, allowed: Mask, vocabulary: Vocabulary) -> Mask | None:
        """A word that does not fit ends the value, which would else fill up with scraps."""
        if self.high is None:
            return None
        spare = self.high - self.size(text, 0)
        if self.unit == "characters" and spare < 32:
            return vocabulary.after_space & (vocabulary.lengths > spare) & ~allowed
        if self.unit == "words" and not spare:
            return _beyond_space(text, allowed, vocabulary.after_space, vocabulary)
        return None

    def negated(self) -> Condition:
        fewer = count_between(self.unit, 0, self.low - 1)
        return fewer if self.high is None else Or((fewer, Count(self.unit, self.high + 1)))


def _beyond_space(text: str, allowed: Mask, leaving: Mask, vocabulary: Vocabulary) -> Mask:
    """Where only white space can still follow, a model would write it without end."""
    if text[-2:].isspace():
        return vocabulary.ordinary
    return (vocabulary.ordinary if text[-1].isspace() else leaving) & ~allowed


def count_between(unit: Unit, low: int, high: int | None) -> Condition:
    low = max(low, 0)
    return Constant(False) if high is not None and high < low else Count(unit, low, high)


@dataclass(frozen=True)
class Number(Regular):
    """A comparison on a hole whose type already makes it a number."""

    comparison: str
    bound: int | float | Decimal

    def check(self, text: str, tokens: int) -> bool:
        if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text):
            return False
        is_exact = isinstance(self.bound, Decimal) or "." not in text
        value = Decimal(text) if is_exact else float(text)
        return COMPARISONS[self.comparison](value, self.bound)

    def pattern(self, tokens: int) -> str:
        bound = Decimal(str(float(self.bound) if "/" in str(self.bound) else self.bound))
        if not bound.is_finite():
            return patterns.ANY if self.check("0", 0) else patterns.NOTHING
        above, equal = patterns.numbers_above(bound), patterns.numbers_equal(bound)
        return patterns.compared(self.comparison, above, equal)


@dataclass(frozen=True)
class Date(Condition):
    """A comparison of dates or times. With no zone, they sort as their ISO texts do."""

    comparison: str
    bound: str

    def check(self, text: str, tokens: int) -> bool:
        has_zone = re.search("[-+][0-9]{2}:[0-9]{2}$", text)
        return not has_zone and COMPARISONS[self.comparison](text, self.bound)


@dataclass(frozen=True)
class Viewed(Condition):
    """An atom that judges the text after `.strip()`, `.lower()` or the like."""

    atom: Condition
    methods: tuple[str, ...]
    is_brief: bool = field(default=False, kw_only=True)  # see patterns.stripped

    @property
    def exact(self) -> bool:
        return self.atom.exact

    @property
    def room(self) -> int:
        return self.atom.room

    @property
    def sought(self) -> str | None:
        """Stripping hides only what begins or ends in white space."""
        is_tight = isinstance(self.atom, Phrase) and self.atom.phrase == self.atom.phrase.strip()
        return self.atom.sought if is_tight or "strip" not in self.methods else None

    def view(self, text: str) -> str:
        for method in self.methods:
            text = getattr(text, method)()
        return text

    def check(self, text: str, tokens: int) -> bool:
        return self.atom.check(self.view(text), tokens)

    def pattern(self, tokens: int) -> str:
        term = self.atom.pattern(tokens)
        return patterns.stripped(term, self.is_brief) if "strip" in self.methods else term

    def negated(self) -> Condition:
        return Not(replace(self, is_brief=False))

    def banned(self, text: str, vocabulary: Vocabulary) -> Mask | None:
        """A model that likes none of the values would else put off choosing for ever."""
        is_stalling = "strip" in self.methods and len(text) > 1 and text.isspace()
        return vocabulary.blank if is_stalling else None

    def terminators(self, text: str, allowed: Mask, vocabulary: Vocabulary) -> Mask | None:
        if "strip" in self.methods and isinstance(self.atom, Shape):
            return _beyond_space(text, allowed, vocabulary.outside_word, vocabulary)
        return self.atom.terminators(text, allowed, vocabulary)

    def closers(self, text: str, upcoming: str, patience: int) -> Sequence[str]:
        return self.atom.closers(self.view(text), upcoming, patience)
