"""The decoders, as policies over branches and hypotheses."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from lmmagic.decoding.filling import find_value
from lmmagic.decoding.scheduler import Task, together
from lmmagic.decoding.settings import Decoding
from lmmagic.errors import AssertionFailed, ConstraintError, LMMagicError
from lmmagic.runtime.branch import Branch
from lmmagic.runtime.filling import as_branch, next_hole, run_to_end
from lmmagic.runtime.hypotheses import Hypothesis, Space, best
from lmmagic.runtime.particles import ParticleFilter
from lmmagic.runtime.stepping import abandon
from lmmagic.runtime.voting import winner

WIDTH = 16  # branches in one pass; beyond it a CPU gains nothing and the cache thrashes

Pool = list[Hypothesis]
# One round of a search: from the live hypotheses to the next ones, finished or not.
Round = Callable[[Space, Pool, Decoding], Task[Pool]]


def decode(root: Branch) -> Task[list[Branch]]:
    """The finished branches, best first."""
    how = root.run.decoding
    random = np.random.default_rng(how.seed)
    if how.decoder == "smc":
        return (yield from ParticleFilter(root, random, WIDTH).run())
    if how.searches:
        return (yield from _search(root, how, Space(random)))
    return (yield from _samples(root, how, random))


def _samples(root: Branch, how: Decoding, random: np.random.Generator) -> Task[list[Branch]]:
    opened = yield from next_hole(root)
    if opened is None:
        return [root]
    branches = root.split(how.n) if how.n > 1 else [root]
    runs = (run_to_end(b, opened, r) for b, r in zip(branches, random.spawn(how.n), strict=True))
    try:
        if how.decoder == "vote":
            return [(yield from _vote(runs))]
        return (yield from together(runs, WIDTH)) if how.n > 1 else [(yield from next(runs))]
    except BaseException as error:
        abandon(branches, error)
        raise


def _vote(runs: Iterable[Task[Branch]]) -> Task[Branch]:
    """A sample that fails a constraint or an assertion has no vote, unless all do."""

    def outcome(run: Task[Branch]) -> Task[Branch | LMMagicError]:
        try:
            return (yield from run)
        except (ConstraintError, AssertionFailed) as error:
            return error

    outcomes = yield from together(map(outcome, runs), WIDTH)
    if voters := [one for one in outcomes if isinstance(one, Branch)]:
        return winner(voters)
    raise next(one for one in outcomes if isinstance(one, LMMagicError))


def _search(root: Branch, how: Decoding, space: Space) -> Task[list[Branch]]:
    rounds: dict[str, Round] = {"beam_var": _beam_var, "var": _var, "best_k": _BestFirst()}
    one_round = rounds.get(how.decoder, _beam)
    wanted = 1 if how.return_first else how.k if how.decoder == "best_k" else how.n
    pool = list(filter(None, [(yield from space.start(root))]))
    done: Pool = []
    while True:
        live = [one for one in pool if one.hole]
        done = best(done + [one for one in pool if not one.hole], wanted)
        if done and how.prune:
            live = [one for one in live if one.merit >= done[0].merit * how.prune]
        if done and (not live or _is_decided(done, live, wanted, one_round, how)):
            root.run.pruned += space.tips.pruned(one.branch for one in done)
            return [one.branch for one in sorted(done, key=lambda one: -one.score.total)]
        step = one_round(space, live, how) if live else space.last_resort()
        pool = yield from space.guarded(step, live or space.dead_ends)


def _is_decided(done: Pool, live: Pool, wanted: int, one_round: Round, how: Decoding) -> bool:
    if isinstance(one_round, _BestFirst):
        return one_round.expansions >= how.budget
    beat_the_rest = done[-1].merit >= max(one.merit for one in live)
    return how.return_first or (len(done) == wanted and beat_the_rest)


def _beam(space: Space, live: Pool, how: Decoding) -> Task[Pool]:
    children = yield from space.expand(live, how.n)
    return (yield from space.keep(best(children, how.n)))


def _beam_var(space: Space, live: Pool, how: Decoding) -> Task[Pool]:
    """Hypotheses compete only with those that have come as far in the template."""

    def merit(one: Hypothesis) -> float:
        score = one.score
        chosen = score.chosen / max(score.chosen_tokens, 1) ** how.alpha
        return float(chosen + score.template / max(score.template_tokens, 1) ** how.alpha)

    groups: defaultdict[int, Pool] = defaultdict(list)
    for child in sorted((yield from space.expand(live, how.n)), key=merit, reverse=True):
        groups[child.branch.holes_reached + child.has_value].append(child)
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*groups.values()))
    return (yield from space.keep(list(filter(None, in_turns))[: how.n]))


def _var(space: Space, live: Pool, how: Decoding) -> Task[Pool]:
    """A round is a whole hole: `b` values for each hypothesis, of which the best `n` go on."""
    if how.subdecoder == "beam":
        tasks = [_beam_in_hole(space, one, how.b) for one in live]
    else:
        tasks = [_sample_hole(space, one) for one in live for _ in range(how.b)]
    values = itertools.chain.from_iterable((yield from together(tasks, WIDTH)))
    return best((yield from space.keep(space.distinct(values))), how.n)


def _sample_hole(space: Space, one: Hypothesis) -> Task[Pool]:
    assert one.hole is not None
    try:
        finding = find_value(one.hole, *space.random.spawn(1))
        return [replace(one, cursor=(yield from as_branch(one.branch, finding)))]
    except ConstraintError as error:
        space.error = space.error or error
        return []


def _beam_in_hole(space: Space, start: Hypothesis, width: int) -> Task[Pool]:
    live: Pool = [start]
    values: Pool = []
    while live and (len(values) < width or values[-1].merit < live[0].merit):
        children = best((yield from space.expand(live, width)), width)
        values = best(space.distinct(values + [one for one in children if one.has_value]), width)
        live = yield from space.keep([one for one in children if not one.has_value])
    return values


class _BestFirst:
    """Expands the `k` best of a heap in which waiting costs merit, so that it also goes deep."""

    def __init__(self) -> None:
        self.expansions = 0
        self._round = 0
        self._born: dict[Hypothesis, int] = {}

    def __call__(self, space: Space, live: Pool, how: Decoding) -> Task[Pool]:
        self._round += 1
        self._born = born = {one: self._born.get(one, self._round) for one in live}
        heap = sorted(live, key=lambda h: how.kappa * (self._round - born[h]) ** how.beta - h.merit)
        self.expansions += len(heap[: how.k])
        tasks = (self._likely_children(space, one, how) for one in heap[: how.k])
        children = space.distinct(itertools.chain.from_iterable((yield from together(tasks))))
        return (yield from space.keep(children)) + heap[how.k : how.max_heap_size]

    def _likely_children(self, space: Space, parent: Hypothesis, how: Decoding) -> Task[Pool]:
        children = yield from space.expand([parent], how.top_k_continuations)
        likely = (
            c for c in children[1:] if math.exp(c.score.total - parent.score.total) >= how.gamma
        )
        return [*children[:1], *likely]
