"""Sequential Monte Carlo, after Loula et al. (2025, arXiv:2504.13139).

A mask renormalises each step, so a sample overrates any beginning from which the model wanted to
go somewhere forbidden. A particle's importance weight undoes that: it is the product of the
probability mass that its masks allowed. Light particles are dropped, and heavy ones copied.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from lmmagic.decoding.cursor import END, Cursor
from lmmagic.decoding.filling import find_value
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.sampling import paired
from lmmagic.decoding.scheduler import Task, together
from lmmagic.runtime.branch import Branch
from lmmagic.runtime.filling import as_branch
from lmmagic.runtime.hypotheses import Hypothesis, Space
from lmmagic.trace import Step

_NEXT_TO_NOTHING = 1e-30  # not zero, so that a run in which all particles are bad still ends


@dataclass(frozen=True)
class _Weight:
    log: float = 0.0
    unscored: tuple[Step, ...] = ()  # a forced token's mass comes with the next pass

    def updated(self, *steps: Step) -> _Weight:
        steps += self.unscored
        known = (step.kept_mass for step in steps if step.kept_mass is not None)
        log = self.log + sum(math.log(max(mass, _NEXT_TO_NOTHING)) for mass in known)
        return _Weight(log, tuple(step for step in steps if step.kept_mass is None))


class ParticleFilter:
    """A particle is a hypothesis. One that was copied stands in the list several times."""

    def __init__(self, root: Branch, random: np.random.Generator, width: int) -> None:
        self._root, self._count, self._width = root, root.run.decoding.n, width
        self._space = Space(random, scores_template=False)
        self._weights: dict[Hypothesis, _Weight] = {}

    def run(self) -> Task[list[Branch]]:
        """A branch for each distinct text, the heaviest first."""
        space = self._space
        particles = list(filter(None, [(yield from space.start(self._root))]))
        while not particles or any(one.hole for one in particles):
            if particles:
                particles = self._resampled(particles)
            live, done = ([p for p in particles if bool(p.hole) is kind] for kind in (True, False))
            step = self._extended(live) if particles else self._rescued()
            particles = done + (yield from space.guarded(step, live or space.dead_ends))
        yield from self._root.run.predict([])
        distinct: dict[object, Branch] = {}
        for one, share in zip(particles, self._shares(particles).tolist(), strict=True):
            texts = (segment.text for segment in one.branch.segments)
            first = distinct.setdefault((*texts, repr(one.branch.returned)), one.branch)
            first.weight = min((first.weight or 0) + share, 1.0)
        self._root.run.pruned += space.tips.pruned(one.branch for one in particles)
        return sorted(distinct.values(), key=lambda branch: -(branch.weight or 0))

    def _shares(self, particles: list[Hypothesis]) -> NDArray[np.float64]:
        self._weights = {one: self._weights.get(one, _Weight()).updated() for one in particles}
        logs = np.array([self._weights[one].log for one in particles])
        weights: NDArray[np.float64] = np.exp(logs - logs.max())
        return weights / float(weights.sum())

    def _resampled(self, particles: list[Hypothesis]) -> list[Hypothesis]:
        """Systematic resampling, once the effective sample size has fallen to half."""
        shares = self._shares(particles)
        if 1 / (shares**2).sum() > self._count / 2:
            return particles
        points = (self._space.random.random() + np.arange(self._count)) / self._count
        chosen = [particles[index] for index in np.searchsorted(shares.cumsum()[:-1], points)]
        self._weights = {one: replace(self._weights[one], log=0.0) for one in chosen}
        return chosen

    def _extended(self, live: list[Hypothesis]) -> Task[list[Hypothesis]]:
        pairs = paired(live, self._space.random)
        steps = (as_branch(one.branch, self._step(one, random)) for one, random in pairs)
        return [one for some in (yield from together(steps, self._width)) for one in some]

    def _step(self, parent: Hypothesis, random: np.random.Generator) -> Task[list[Hypothesis]]:
        """The particle with one more token, or nothing if that has broken a clause or an assert."""
        hole, cursor = parent.hole, parent.cursor
        assert hole is not None and cursor is not None
        following = next((yield from hole.successors(cursor, random)), None)
        following = following or hole.finish(cursor, "constraint")
        child, weight = replace(parent, cursor=following), self._weights[parent]
        if following.verdict and not child.has_value:
            self._space.dead_ends = [child]
            return []
        if following.regret > cursor.regret:  # the token that was drawn led nowhere
            weight = replace(weight, log=weight.log + math.log(_NEXT_TO_NOTHING))
        if cursor.count < hole.budget:
            weight = weight.updated(following.step or _unrecorded_step(hole, cursor))
        kept = yield from self._space.keep([child])
        self._weights |= dict.fromkeys(kept, weight)
        return kept

    def _rescued(self) -> Task[list[Hypothesis]]:
        """No particle is left, so the last hole that failed is decoded as `sample` would."""
        space = self._space
        if not space.dead_ends:
            return (yield from space.last_resort())
        one = space.dead_ends.pop()
        assert one.hole is not None
        value = yield from as_branch(one.branch, find_value(one.hole, space.random))
        note = "Every particle broke a clause here, so this value is one unweighted sample."
        return (yield from space.keep([replace(one, cursor=value.noted(note))]))


def _unrecorded_step(hole: LocalWriter, cursor: Cursor) -> Step:
    """A forced end and a healed token leave no step in the trace, but their masks count too."""
    step, mask = Step(END, "", 0), hole.allowed(cursor)
    annotate = partial(hole.annotate, step, cursor, mask, hole.ending(cursor, mask))
    hole.session.defer(hole.context + cursor.tokens, annotate)
    return step
