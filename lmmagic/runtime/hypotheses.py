"""What the search decoders are made of: hypotheses that grow by a token and run their program."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.filling import recover
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.replay import best_successors
from lmmagic.decoding.sampling import paired
from lmmagic.decoding.scheduler import Task, together
from lmmagic.decoding.scoring import score_tokens
from lmmagic.errors import AssertionFailed, ConstraintError, LMMagicError
from lmmagic.models.prefixes import shared_length
from lmmagic.runtime.branch import Branch, Score
from lmmagic.runtime.filling import as_branch, commit, next_hole, open_writer
from lmmagic.runtime.interpreter import Entered
from lmmagic.runtime.opening import OpenHole
from lmmagic.runtime.pruning import Tips
from lmmagic.runtime.replies import begun
from lmmagic.runtime.stepping import abandon


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """Those within one hole share its branch, which forks only when a value is complete."""

    branch: Branch
    hole: LocalWriter | None = None  # None once the program has ended
    cursor: Cursor | None = None
    opened: OpenHole | None = None

    @property
    def score(self) -> Score:
        if self.cursor is None:
            return self.branch.score
        has_ended = bool(self.cursor.step and self.cursor.step.ends)
        return self.branch.score.with_hole(self.cursor.logprob, self.cursor.count + has_ended)

    @property
    def merit(self) -> float:
        score = self.score
        length = max(score.chosen_tokens + score.template_tokens, 1)
        return float(score.total / length**self.branch.run.decoding.alpha)

    @property
    def has_value(self) -> bool:
        return self.cursor is not None and self.cursor.verdict == "valid"


def best(hypotheses: Iterable[Hypothesis], count: int) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.merit)[:count]


class Space:
    """The hypotheses of one run. One that fails is dropped; its error is raised only if all do."""

    def __init__(self, random: np.random.Generator, scores_template: bool = True) -> None:
        self.random, self._scores_template = random, scores_template
        self.dead_ends: list[Hypothesis] = []
        self.error: Exception | None = None
        self.tips = Tips()
        self._values: set[tuple[LocalWriter | None, str]] = set()
        self._waiting: dict[Branch, None] = {}  # the branches that stand at a hole
        self._uncaught: BaseException | None = None
        self._shared_locks: list[Entered] = []

    def guarded(
        self, step: Task[list[Hypothesis]], live: list[Hypothesis]
    ) -> Task[list[Hypothesis]]:
        """A round of a search. An error in it is raised in each program that waits at a hole."""
        self._waiting = dict.fromkeys(one.branch for one in live)
        try:
            try:
                return (yield from step)
            except (Exception, KeyboardInterrupt) as error:
                if error is self._uncaught or not self._waiting:
                    raise
                pool, uncaught = list[Hypothesis](), None
                for branch in list(self._waiting):
                    try:
                        pool += filter(None, [(yield from self.start(branch, error))])
                    except Exception as raised:
                        uncaught = uncaught or raised
                if uncaught:
                    raise uncaught from None
                return pool
        except BaseException as error:
            abandon(self._waiting, error)
            raise

    def expand(self, parents: list[Hypothesis], width: int) -> Task[list[Hypothesis]]:
        """Each parent's best next steps, without second spellings of the same text."""
        pairs = paired(parents, self.random)
        children = yield from together(
            as_branch(one.branch, self._children(one, width, r)) for one, r in pairs
        )
        return self.distinct(itertools.chain.from_iterable(children))

    def distinct(self, hypotheses: Iterable[Hypothesis]) -> list[Hypothesis]:
        unique: dict[object, Hypothesis] = {}
        for one in sorted(hypotheses, key=lambda hypothesis: -hypothesis.score.total):
            assert one.cursor is not None
            key = one.hole, one.cursor.text if one.has_value else one.cursor.data
            if key not in self._values:
                unique.setdefault(key, one)
        return list(unique.values())

    def _children(
        self, parent: Hypothesis, width: int, random: np.random.Generator
    ) -> Task[list[Hypothesis]]:
        hole, cursor = parent.hole, parent.cursor
        assert hole is not None and cursor is not None
        cursors = yield from best_successors(hole, cursor, random, width)
        cursors = cursors or [hole.finish(cursor, "constraint")]
        if hole.session.decoding.inject_stop:
            stops = (hole.write(cursor, stop.phrase) for stop, _ in hole.constraint.stops)
            cursors += yield from _scored(hole, cursor, [c for c in stops if c and c.verdict])
        children = [replace(parent, cursor=cursor) for cursor in cursors]
        failed = [c for c in children if c.cursor and c.cursor.verdict and not c.has_value]
        self.dead_ends = best(self.dead_ends + failed, 1)
        return [child for child in children if child not in failed]

    def keep(self, chosen: list[Hypothesis]) -> Task[list[Hypothesis]]:
        """Adopt these steps. Where a value is complete, run its program to the next hole."""
        for one in reversed(chosen):
            assert one.hole is not None and one.cursor is not None
            one.hole.take(one.cursor)
            self.tips.grow(one.branch, one.hole.constraint.hole, one.cursor, one.score.total)
        return list(filter(None, (yield from together(map(self._resume, chosen)))))

    def _resume(self, one: Hypothesis) -> Task[Hypothesis | None]:
        if not (one.has_value and one.hole and one.cursor and one.opened):
            return one
        self._values.add((one.hole, one.cursor.text))
        self._waiting.pop(one.branch, None)
        branch = one.branch.fork()
        branch.activate()
        try:
            commit(branch, one.opened, one.hole.filled(one.cursor))
            error = None
        except (Exception, KeyboardInterrupt) as raised:
            error = raised
        resumed = yield from self.start(branch, error)
        if resumed is None:
            self.tips.fail(one.cursor)
        else:
            self.tips.carry(one.cursor, resumed.cursor or resumed.branch, resumed.score.total)
        return resumed

    def start(self, branch: Branch, error: BaseException | None = None) -> Task[Hypothesis | None]:
        """Run the program to its next hole, after raising the error in it if there is one."""
        self._waiting.pop(branch, None)
        try:
            while True:
                if error:
                    branch.throw(error)
                opened = yield from next_hole(branch)
                try:
                    self._refuse_late_lock(branch)
                    if self._scores_template:
                        yield from as_branch(branch, _score_template(branch))
                    if opened:
                        opened = yield from as_branch(branch, begun(branch, opened, self.random))
                    hole = open_writer(branch, opened) if opened else None
                    self._waiting |= {branch: None} if hole else {}
                    return Hypothesis(branch, hole, hole.start if hole else None, opened)
                except (Exception, KeyboardInterrupt) as raised:
                    error, branch.scored = raised, None
        except (ConstraintError, AssertionFailed) as failure:
            self.error = self.error or failure
            return None
        except BaseException as uncaught:
            self._uncaught = uncaught
            raise

    def _refuse_late_lock(self, branch: Branch) -> None:
        """Hypotheses advance in lock-step, so the next one to want that lock would hang."""
        if not self._values:  # nothing has forked yet
            self._shared_locks = branch.locks
        if any(lock not in self._shared_locks for lock in branch.locks):
            raise LMMagicError(
                f"{branch.run.decoding.decoder} decodes its branches together, so they cannot take "
                "turns at a lock. Take it once, before the first hole, or use sample or argmax."
            )

    def last_resort(self) -> Task[list[Hypothesis]]:
        """With nothing else left, backtrack from the best dead end, or raise."""
        if not self.dead_ends:
            raise self.error or ConstraintError("Every hypothesis was pruned.")
        one = self.dead_ends.pop()
        assert one.hole is not None and one.cursor is not None
        cursor = yield from as_branch(one.branch, recover(one.hole, one.cursor, self.random))
        return (yield from self.keep(self.distinct([replace(one, cursor=cursor)])))


def _scored(hole: LocalWriter, start: Cursor, written: list[Cursor]) -> Task[list[Cursor]]:
    scores = yield from hole.score([(start.tokens, c.tokens[len(start.tokens) :]) for c in written])
    return [replace(c, logprob=c.logprob + sum(s)) for c, s in zip(written, scores, strict=True)]


def _score_template(branch: Branch) -> Task[None]:
    """Text between holes counts too, since it suits some values better than others."""
    if branch.scored is None or branch.scored == len(branch.segments):
        return
    run = branch.run
    tokens = run.encode(branch.segments, needed=0)
    earlier = run.encode(branch.segments[: branch.scored], needed=0)
    start = max(shared_length(tokens, earlier), 1)
    (scores,) = yield from score_tokens(run, [(tokens[:start], tokens[start:])])
    score = branch.score
    count = score.template_tokens + len(scores)
    branch.score = replace(score, template=score.template + sum(scores), template_tokens=count)
    branch.scored = len(branch.segments)
