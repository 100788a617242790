"""Finds a valid value for a hole: straight through if the masks suffice, else by backtracking."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from lmmagic.constraints.atoms import Regex
from lmmagic.constraints.conditions import Predicate
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer
from lmmagic.errors import ConstraintError

MAX_CANDIDATES = 200
MAX_TESTED = 10  # of them, since a test may call a judge
MAX_EXTRA_TOKENS = 768
_PATIENCE = 40  # the characters that a JSON string may still have once the budget is short
_CLOSE_SECOND = 5.0  # in nats: a token further behind the best is no substitute for it
PAST_STOPS = 48  # tokens
_SUBSTITUTES = 30

Choose = Callable[[Cursor, Iterator[Cursor]], Cursor | None]


def descend(
    hole: LocalWriter,
    cursor: Cursor,
    random: np.random.Generator,
    choose: Choose | None = None,
    tokens: float = math.inf,
) -> Task[Cursor]:
    """Take one step after another until the hole ends, validly or not, or has grown by `tokens`."""
    limit = cursor.count + tokens
    while not cursor.verdict and cursor.count < limit:
        successors = yield from hole.successors(cursor, random)
        chosen = choose(cursor, successors) if choose else next(successors, None)
        cursor = chosen or hole.finish(cursor, "constraint")
        hole.take(cursor)
    return cursor


def recover(hole: LocalWriter, failed: Cursor, random: np.random.Generator) -> Task[Cursor]:
    """A valid value, given a descent that ended without one."""
    constraint = hole.constraint
    is_unfinished = failed.verdict == "exhausted" and not fails_predicates_only(hole, failed)
    if is_unfinished:
        unmatched = (a for a in constraint.required if isinstance(a, Regex))
        is_cut_regex = failed.ended == "cut" and any(not a.check(failed.text, 0) for a in unmatched)
        if not is_cut_regex and (landed := (yield from _land(hole, failed, random))):
            return landed
        if failed.ended == "cut":
            raise failure(hole, failed, f"was unfinished after its {hole.budget} tokens")
    if hole.blank.fallback and not fails_predicates_only(hole, failed):
        # a retry's masks are not worth a long search
        raise failure(hole, failed, "got no valid value")
    if later := (yield from past_stops(hole, failed, random)):
        return later
    candidates = Candidates(hole, random, failed)
    cursor: Cursor | None = failed
    while cursor:
        if cursor.verdict != "valid":
            cursor = (yield from _shorten(hole, cursor, random)) or cursor
        if cursor.verdict == "valid":
            return noted(cursor, f"Found by backtracking, after {_brief(failed.text)} failed.")
        cursor = yield from candidates.next()
    raise failure(hole, failed, f"got no valid value in {candidates.count} tries")


def past_stops(
    hole: LocalWriter, stopped: Cursor, random: np.random.Generator
) -> Task[Cursor | None]:
    """Write on for a while, since what is false at this stop may be true at a later one."""
    cursor, limit = stopped, stopped.count + PAST_STOPS
    while cursor.ended == "stop" and cursor.parent and cursor.count < limit:
        text, count = (
            cursor.data[len(hole.healed) :].decode(errors="ignore"),
            cursor.parent.count + 1,
        )
        matcher = cursor.matcher.after_unarmed_stop(text)
        if not matcher.allows(cursor.tokens, count):
            break
        cursor = replace(
            cursor, text=text, count=count, matcher=matcher, ended="open", verdict=None
        )
        cursor = yield from descend(hole, cursor, random, tokens=limit - count)
        if cursor.verdict and hole.constraint.check(cursor.text, cursor.count):
            return noted(cursor, passed_stop(hole, stopped))
    return None


def noted(cursor: Cursor, note: str) -> Cursor:
    return replace(cursor, notes=(*cursor.notes, note))


def passed_stop(hole: Writer, stopped: Cursor) -> str:
    because = hole.constraint.failing(stopped.text, stopped.count)[0]
    return f"Passed over a stop: {because} was still false."


def closed_early(hole: Writer, value: Cursor) -> Cursor:
    note = f"Closed early, to end within {hole.budget} tokens."
    return noted(replace(value, ended=hole.at_budget), note)


def best_tested(tested: list[tuple[int, Cursor]]) -> Cursor:
    """Of values with how many tests each failed, the first that failed fewest."""
    _, best = min(tested, key=lambda pair: pair[0])
    return noted(best, f"The best of {len(tested)} candidates.") if tested[1:] else best


class Candidates:
    """Other complete values, found by changing one choice and decoding on from there."""

    def __init__(self, hole: LocalWriter, random: np.random.Generator, first: Cursor) -> None:
        self.count = 1
        self._hole, self._random = hole, random
        self._tokens = 0
        self._tried: defaultdict[Cursor, set[int | None]] = defaultdict(set)
        self._frontier: dict[Cursor, float] = {}
        self._learn(first)

    def _learn(self, ended: Cursor) -> int:
        """Note each new choice on the way to this cursor. Returns how many there were."""
        for new, cursor in enumerate(ended.lineage()):
            if cursor.parent is None or cursor.choice in self._tried[cursor.parent]:
                return new
            self._tried[cursor.parent].add(cursor.choice)
            if cursor.runner_up is not None:
                self._frontier[cursor.parent] = cursor.runner_up
        return 0

    def deviation(self) -> Task[Cursor | None]:
        """One step that differs from all those taken at its point so far."""
        while self._frontier and self.count < MAX_CANDIDATES and self._tokens < MAX_EXTRA_TOKENS:
            # The cheapest change and the earliest take turns, since the fault may lie anywhere.
            if self.count % 2:
                point = min(self._frontier, key=self._frontier.__getitem__)
            else:
                point = min(self._frontier, key=lambda c: (c.count, self._frontier[c]))
            del self._frontier[point]
            successors = yield from self._hole.successors(point, self._random, self._tried[point])
            if other := next(successors, None):
                self._hole.take(other)
                self._tokens += self._learn(other)
                self.count += 1
                return other
        return None

    def next(self) -> Task[Cursor | None]:
        if (other := (yield from self.deviation())) is None:
            return None
        ended = yield from descend(self._hole, other, self._random)
        self._tokens += self._learn(ended)
        return ended


def fails_predicates_only(hole: Writer, cursor: Cursor) -> bool:
    maskable = hole.constraint.condition.mapped(Predicate.waived)
    return maskable.check(cursor.text, cursor.count)


def _shorten(hole: LocalWriter, failed: Cursor, random: np.random.Generator) -> Task[Cursor | None]:
    """Where a beginning of the text was valid, go on from there with tokens that keep it so."""
    constraint = hole.constraint
    if not any(isinstance(atom, Predicate) for atom in constraint.atoms):
        return None

    def is_valid(cursor: Cursor) -> bool:
        return bool(cursor.text.strip()) and constraint.check(cursor.text, cursor.count)

    def is_word_end(cursor: Cursor) -> bool:
        return not failed.text[len(cursor.text) :][:1].isalnum()

    def keep_valid(cursor: Cursor, successors: Iterator[Cursor]) -> Cursor | None:
        for other in itertools.islice(successors, _SUBSTITUTES):
            if other.regret - cursor.regret > _CLOSE_SECOND:
                break
            if other.verdict == "valid" or (not other.verdict and is_valid(other)):
                return other
        return None

    earlier = (c for c in failed.lineage() if not c.verdict and is_word_end(c))
    if (last_valid := next(filter(is_valid, earlier), None)) is None:
        return None
    return (yield from descend(hole, last_valid, random, keep_valid))


def _land(hole: LocalWriter, failed: Cursor, random: np.random.Generator) -> Task[Cursor | None]:
    """Go back a little, then further, and close whatever is open so as to end within budget."""
    open_cursors = [cursor for cursor in failed.lineage() if not cursor.verdict]
    distances = [2**power for power in range(len(open_cursors).bit_length() + 1)]
    for patience, distance in [*((_PATIENCE, d) for d in distances), (0, distances[-1])]:
        cursor = open_cursors[min(distance, len(open_cursors) - 1)]
        while not cursor.verdict:
            ended = hole.finish(cursor, hole.at_budget)
            if ended.verdict != "valid":
                ended = next((yield from hole.successors(cursor, random)), ended)
                ended = _closed(hole, cursor, ended.text[len(cursor.text) :], patience) or ended
            cursor = ended
            hole.take(cursor)
        if cursor.verdict == "valid":
            return closed_early(hole, cursor)
    return None


def _closed(hole: LocalWriter, cursor: Cursor, upcoming: str, patience: int) -> Cursor | None:
    closers = (c for a in hole.constraint.atoms for c in a.closers(cursor.text, upcoming, patience))
    return next(filter(None, (hole.write(cursor, closer) for closer in closers)), None)


def failure(hole: Writer, failed: Cursor, problem: str) -> ConstraintError:
    constraint = hole.constraint
    hole.report(failed)
    failing = constraint.failing(failed.text, failed.count)
    culprits = constraint.keeping([c for c in constraint.clauses if c.source in failing])
    return culprits.error(
        f"[{constraint.hole}] {problem}. The first, {_brief(failed.text)}, breaks"
    )


def _brief(text: str) -> str:
    return repr(text if len(text) <= 80 else f"{text[:50]} … {text[-25:]}")
