"""Token masks for a constraint, computed by llguidance."""

from __future__ import annotations

import os.path
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import llguidance
import numpy as np

from lmmagic import limits
from lmmagic.constraints import patterns
from lmmagic.constraints.conditions import Condition, Stop, never_needed, with_one_ban
from lmmagic.constraints.constraint import Clause, Constraint
from lmmagic.constraints.grammars import ContextFree, Json, narrowed
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.vocabulary import Mask, Vocabulary
from lmmagic.errors import ConstraintError

Tokens = tuple[int, ...]
_LIMITS = llguidance.LLParserLimits(
    initial_lexer_fuel=3_000_000,
    step_lexer_fuel=3_000_000,
    max_items_in_row=50_000,
    step_max_items=1_000_000,
    verbose_errors=False,
)
_KEPT, _KEPT_CHARACTERS = 32, 4_000_000  # of compiled grammars, for each vocabulary
_RECENT: WeakKeyDictionary[Vocabulary, dict[str, llguidance.LLMatcher]] = WeakKeyDictionary()
_LOCK = threading.Lock()


class _TooComplex(Exception):
    pass


def _compiled(grammar: str, vocabulary: Vocabulary) -> llguidance.LLMatcher:
    """A matcher at its start. The rows of a batch copy one, which is far cheaper than compiling."""
    with _LOCK:
        recent = _RECENT.setdefault(vocabulary, {})
        matcher = recent.pop(grammar, None) or llguidance.LLMatcher(
            vocabulary.llguidance, grammar, log_level=0, limits=_LIMITS
        )
        if matcher.is_error():  # perhaps from an interrupt, which must not be kept
            return matcher
        recent[grammar] = matcher
        while len(recent) > _KEPT or sum(map(len, recent)) - len(grammar) > _KEPT_CHARACTERS:
            del recent[next(iter(recent))]
        return matcher.deep_copy()


def _require_an_end(scout: llguidance.LLMatcher, written: bytes) -> None:
    """llguidance follows forced bytes before each mask, and cannot be interrupted while it does.

    Only a user's grammar can force them without end, so that is walked here first.
    """
    scout.consume_tokens(list(written))
    forced = bytearray()
    while not scout.is_accepting():
        allowed = np.flatnonzero(np.frombuffer(scout.compute_logit_bias(), np.uint8))
        if len(allowed) != 1 or scout.is_error() or not scout.consume_token(int(allowed[0])):
            return
        forced.append(allowed[0])
        if len(forced) > limits.SHORTEST_VALUE:
            raise ConstraintError(
                f"This grammar never ends: it forces {forced[:20].decode(errors='ignore')!r} and "
                "so on. A terminal takes all the text that it can, and a rule needs a way out."
            )


class _Automaton:
    """One grammar. It can be moved to any token sequence, so all branches of a hole share it."""

    def __init__(self, grammar: str, vocabulary: Vocabulary) -> None:
        self._grammar, self._vocabulary = grammar, vocabulary
        self._scout = patterns.byte_matcher(grammar) if "%lark" in grammar else None
        self._restart()

    def _restart(self) -> None:
        self._matcher = _compiled(self._grammar, self._vocabulary)
        self._tokens: Tokens = ()

    def _is_stuck(self) -> bool:
        """An error is permanent in llguidance, even that of a mere dead end."""
        error = self._matcher.get_error()
        if "KeyboardInterrupt" in error:  # it came while llguidance was calling the tokenizer
            raise KeyboardInterrupt
        if error and not error.startswith("NoExtension"):
            raise _TooComplex(error.partition("\n")[0])
        if error:
            self._restart()
        return bool(error)

    def seek(self, tokens: Tokens) -> bool:
        """Whether some valid text begins with these tokens."""
        shared = len(self._tokens)
        if tokens[:shared] != self._tokens:
            shared = len(os.path.commonprefix([tokens, self._tokens]))
            self._matcher.rollback(len(self._tokens) - shared)
        if len(tokens) > shared:
            shared += self._matcher.try_consume_tokens(list(tokens[shared:]))
        self._tokens = tokens[:shared]
        return not self._is_stuck() and shared == len(tokens)

    def mask(self, tokens: Tokens) -> Mask:
        if self.seek(tokens):
            if self._scout:
                _require_an_end(self._scout.deep_copy(), self._vocabulary.spell(tokens))
            bias = self._matcher.compute_logit_bias()
            if not self._is_stuck():
                return np.frombuffer(bias, np.uint8)[: len(self._vocabulary)] > 0
        return self._vocabulary.mask()

    def accepts(self, tokens: Tokens) -> bool:
        return self.seek(tokens) and self._matcher.is_accepting()


@dataclass
class _Range:
    """The automata that must all accept a value of `low` to `high` tokens."""

    low: int
    high: int | None
    automata: list[_Automaton]

    def reaches(self, count: int) -> bool:
        return self.high is None or count <= self.high


class Matcher:
    """Masks for a hole whose first tokens spell `prefix`, the healed end of the prompt.

    `passed` is text in which every stop phrase was unarmed, so that none can end the hole.
    """

    def __init__(
        self, constraint: Constraint, vocabulary: Vocabulary, prefix: str = "", passed: str = ""
    ) -> None:
        self.constraint = constraint
        self._vocabulary, self._prefix, self._passed = vocabulary, prefix, passed
        self._separate = False
        self._ranges = list(self._compile())

    @property
    def max_tokens(self) -> int | None:
        return self._ranges[-1].high if self._ranges else 0

    def under(self, constraint: Constraint) -> Matcher:
        return Matcher(constraint, self._vocabulary, self._prefix, self._passed)

    def after_unarmed_stop(self, text: str) -> Matcher:
        if all(self.constraint.condition.pattern(r.low) == patterns.ANY for r in self._ranges):
            return self
        return Matcher(self.constraint, self._vocabulary, self._prefix, text)

    def mask(self, tokens: Tokens, count: int) -> Mask:
        """What may follow `tokens`, of which `count` are the value's. End tokens included."""
        try:
            mask, may_end = self._vocabulary.mask(), False
            for span in self._ranges:
                if span.reaches(count + 1):
                    mask |= np.logical_and.reduce([a.mask(tokens) for a in span.automata])
                if span.low <= count and span.reaches(count):
                    may_end = all(automaton.accepts(tokens) for automaton in span.automata)
        except _TooComplex as error:
            self._simplify(error)
            return self.mask(tokens, count)
        mask[self._vocabulary.end_tokens] = may_end
        return mask

    def allows(self, tokens: Tokens, count: int) -> bool:
        try:
            spans = (span for span in self._ranges if span.reaches(count))
            return any(all(automaton.seek(tokens) for automaton in s.automata) for s in spans)
        except _TooComplex as error:
            self._simplify(error)
            return self.allows(tokens, count)

    def is_empty(self) -> bool:
        return not self.mask((), 0).any()

    def conflict(self) -> Constraint:
        """Of an empty constraint, clauses that cannot hold together and none to spare."""
        clauses = self.constraint.clauses
        for clause in self.constraint.clauses:
            others = [other for other in clauses if other is not clause]
            if Matcher(self.constraint.keeping(others), self._vocabulary).is_empty():
                clauses = others
        return self.constraint.keeping(clauses)

    def culprit(self, tokens: Tokens, count: int, text: str, token: int) -> str:
        """The clause that masks this next token."""
        if token in self._vocabulary.end_tokens:
            failing = (
                clause.source
                for clause, matcher in self._by_clause
                if matcher._is_unfinished(tokens) or not clause.condition.check(text, count)
            )
            return next(failing, "the value is unfinished")
        if token in self._vocabulary.special:
            return "a special token is not text"
        for clause, matcher in self._by_clause:
            if not matcher.allows((*tokens, token), count + 1):
                return clause.source
        if not self.allows((*tokens, token), count + 1):
            return "the clauses together" if self._by_clause else "it is not valid text"
        for clause in self.constraint.clauses:
            bans = (atom.banned(text, self._vocabulary) for atom in clause.condition.atoms())
            if any(ban is not None and ban[token] for ban in bans):
                return clause.source
        return "the forced text is spelt with other tokens"

    def _is_unfinished(self, tokens: Tokens) -> bool:
        """Of a value under a grammar, whose `check` would parse all its text again at each step."""
        if not any(isinstance(typed.shape, ContextFree) for typed in self.constraint.types):
            return False
        try:
            return not any(all(a.accepts(tokens) for a in s.automata) for s in self._ranges)
        except _TooComplex:
            return False

    @cached_property
    def _by_clause(self) -> list[tuple[Clause, Matcher]]:
        stops = [Clause("", never_needed(stop)) for stop, _ in self.constraint.stops]
        return [
            (clause, self.under(self.constraint.keeping([clause, *stops])))
            for clause in self.constraint.clauses
            if not isinstance(clause.condition, Stop)
        ]

    def _simplify(self, error: _TooComplex) -> None:
        """Intersect masks in place of languages: still sound, but blind to some dead ends."""
        if self._separate:
            raise self.constraint.error(
                f"[{self.constraint.hole}] cannot be masked ({error}) under"
            ) from None
        self._separate = True
        self._ranges = list(self._compile())

    def _compile(self) -> Iterator[_Range]:
        constraint = self.constraint
        prefix = patterns.literal(self._prefix)
        for low, high in constraint.token_ranges:
            if self._with_stops(constraint.condition, low) == patterns.NOTHING:
                continue
            parts = with_one_ban(constraint.required) if self._separate else [constraint.condition]
            terms = dict.fromkeys(self._with_stops(part, low) for part in parts)
            grammars = [f"start: {prefix if self._prefix else ''} {r}" for r in self._rules()]
            grammars += [
                f"start: VALUE\nVALUE: {prefix} {term}"
                for term in terms
                if term != patterns.ANY or not grammars
            ]
            yield _Range(low, high, [_Automaton(g, self._vocabulary) for g in grammars])

    def _rules(self) -> Iterator[str]:
        required = self.constraint.required
        for typed in required:
            if isinstance(typed, Typed) and isinstance(shape := typed.shape, ContextFree):
                shape = narrowed(shape, required) if isinstance(shape, Json) else shape
                space = '" "? ' if typed.may_have_space else ""
                yield f"{space}value\nvalue: {shape.rule()}"

    def _with_stops(self, part: Condition, tokens: int) -> str:
        """The valid values, and the texts that run past an armed stop within their last token."""
        terms = [part.pattern(tokens)]
        for stop, guard in self.constraint.stops:
            phrase = patterns.literal(stop.phrase)
            value = (part.mapped(never_needed) if self._separate else guard).pattern(tokens)
            if stop.keep:
                through = patterns.both([value, patterns.sequence(patterns.ANY, phrase)])
            else:
                through = patterns.sequence(value, phrase)
            if self._passed:
                later = patterns.sequence(patterns.literal(self._passed), "/(?s:.+)/")
                through = patterns.both([through, later])
            terms.append(patterns.sequence(through, patterns.ANY))
        return patterns.either(terms)
