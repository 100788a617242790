"""`lmmagic.bootstrap`: demonstrations from runs in which every assertion held."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from lmmagic.api.learning import learn
from lmmagic.api.trials import Metric, Runnable, Trial, run_quietly, runnable
from lmmagic.arguments import require_number
from lmmagic.assertions.handlers import bypass
from lmmagic.errors import OptionError, warn_user
from lmmagic.models.embedding import DEFAULT_EMBEDDER
from lmmagic.reports import Compilation, ConsideredExample
from lmmagic.tables.gold import Gold

_AT_ONCE = 8  # examples that the teacher runs together


@dataclass(eq=False)
class _Considered:
    trial: Trial
    score: float | None
    objection: str | None

    @property
    def mended(self) -> list[str]:
        attempts = self.trial.result.attempts
        return list(dict.fromkeys(f.text for a in attempts for f in a.failures))


def bootstrap(
    program: Any,
    trainset: Any,
    metric: Metric | None = None,
    *,
    gold: Gold | None = None,
    threshold: float = 1.0,
    max_demos: int = 4,
    embedder: str | None = DEFAULT_EMBEDDER,
    counterexamples: bool = True,
    teacher: Any = None,
    candidates: int = 0,
    valset: Any = None,
    seed: int = 0,
    retries: int | None = None,
    repair: str | None = None,
) -> Any:
    """A copy of a query or a DSPy module with demonstrations. Its `.compilation` says why.

    With `gold`, which maps holes to columns, they are the labelled rows nearest to each input,
    by their spelling and by the sentence embeddings of `embedder`.
    Otherwise `teacher` is a model or DSPy LM that writes them. With `candidates`, that many sets
    are tried on `valset`, or else on the second half of `trainset`.
    """
    require_number("max_demos", max_demos, Integral, 1, math.inf)
    require_number("candidates", candidates, Integral, 0, math.inf)
    require_number("threshold", threshold, Real, -math.inf, math.inf)
    runner = runnable(program)
    runner.taught([])  # a program that cannot be taught says so before anything runs
    if gold is not None:
        if metric or candidates or valset is not None:
            raise OptionError(
                "With gold, every labelled row is kept: leave out metric, candidates and valset."
            )
        return learn(program, trainset, gold, max_demos, embedder, teacher, seed)
    examples = runner.examples(trainset)
    held_out = [] if valset is None else runner.examples(valset)
    if candidates and valset is None:
        examples, held_out = examples[: len(examples) // 2], examples[len(examples) // 2 :]
    if not examples or (candidates and not held_out):
        raise OptionError("There are too few examples. A search needs some for validation too.")
    considered: list[_Considered] = []
    for start in range(0, len(examples), _AT_ONCE):
        if not candidates and sum(not one.objection for one in considered) >= max_demos:
            break
        some = examples[start : start + _AT_ONCE]
        trials = run_quietly(runner, some, model=teacher, retries=retries, repair=repair)
        considered += [_consider(trial, metric, threshold) for trial in trials]
    usable = [one for one in considered if not one.objection]
    usable.sort(key=lambda one: (not (counterexamples and one.mended), -(one.score or 0)))
    choices = _choices(usable, max_demos, candidates, random.Random(seed))
    students = [runner.taught([c.trial.demos(counterexamples) for c in some]) for some in choices]
    scores = [_merit(runnable(s), held_out, metric) for s in students if len(students) > 1]
    best = scores.index(max(scores)) if scores else 0
    reports = [_report(one, choices[best], counterexamples, bool(scores)) for one in considered]
    for example in examples[len(considered) :]:
        reason = f"Not run: there were {max_demos} demonstrations already."
        reports.append(ConsideredExample(example.inputs, {}, False, reason))
    students[best].compilation = Compilation(reports, scores)
    if not usable:
        message = f"No example became a demonstration. The first: {reports[0].reason}"
        warn_user(f"{message} `.compilation` has every reason.")
    return students[best]


def _consider(trial: Trial, metric: Metric | None, threshold: float) -> _Considered:
    if failures := trial.result.attempts[-1].failures:
        messages = dict.fromkeys(failure.text for failure in failures)
        return _Considered(trial, None, f"Still false after its retries: {' '.join(messages)}")
    if trial.error:
        return _Considered(trial, None, f"It raised: {trial.error}")
    if cut := trial.result.truncated:
        return _Considered(trial, None, f"{cut[0]} ran out of tokens.")
    score = trial.score(metric) if metric else None
    is_low = score is not None and not score >= threshold
    objection = (
        f"Its score, {score:g}, is below the threshold of {threshold:g}." if is_low else None
    )
    return _Considered(trial, score, objection)


def _choices(
    usable: list[_Considered], size: int, count: int, chance: random.Random
) -> list[list[_Considered]]:
    """The preferred set; and in a search, other random ones and last the empty one."""
    choices, size = [usable[:size]], min(size, len(usable))
    for _ in range(20 * count if usable else 0):
        drawn = chance.sample(usable, chance.randint(1, size))
        if len(choices) < count and drawn not in choices:
            choices.append(drawn)
    return [*choices, []] if count and usable else choices


def _merit(student: Runnable, examples: Sequence[Any], metric: Metric | None) -> float:
    """What the prompt achieves with no retry: the metric, or the share of assertions that hold."""

    def share(trial: Trial) -> float:
        last = trial.result.attempts[-1]
        return len(last.passed) / max(len(last.passed) + len(last.failures), 1)

    trials = run_quietly(student, examples, retries=0, handlers=[bypass])
    return statistics.fmean(trial.score(metric) if metric else share(trial) for trial in trials)


def _report(
    one: _Considered, chosen: list[_Considered], counterexamples: bool, is_search: bool
) -> ConsideredExample:
    if one.objection:
        reason = one.objection
    elif one not in chosen:
        other = "the search preferred another set" if is_search else "max_demos was reached"
        reason = f"It passed, but {other}."
    elif one.mended:
        role = "A counterexample" if counterexamples else "It passed after a retry"
        reason = f"{role}. It was mended for: {' '.join(one.mended)}"
    else:
        reason = "Every assertion held at once."
    trial = one.trial
    attempts = trial.result.attempts
    return ConsideredExample(
        trial.example.inputs, trial.outputs, one in chosen, reason, attempts, one.score
    )
