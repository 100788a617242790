"""The one retry engine. It decides from plain records, and knows neither queries nor DSPy."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from lmmagic.assertions import conflicts
from lmmagic.assertions.calls import RecordedCall
from lmmagic.assertions.handlers import Action, Failure, Policy
from lmmagic.assertions.repair import Mistake, Repair, Rule, Target
from lmmagic.constraints.descriptions import described
from lmmagic.errors import AssertionFailed, Location
from lmmagic.trace import Attempt, Verdict


@dataclass(frozen=True, eq=False)
class Judgement:
    """One judging of one assertion."""

    key: Hashable  # the same assertion in the same turn of a loop, in every attempt
    verdict: Verdict
    holds: bool
    target: Target | None
    outputs: tuple[str, ...]  # those of the target that the condition reads
    rules: Callable[[], Iterable[Rule]]  # read only if a retry needs them
    location: Location | None
    filename: str


@dataclass(frozen=True)
class Record:
    """What the current attempt has done. Going back undoes it."""

    judgements: tuple[Judgement, ...] = ()
    calls: tuple[RecordedCall, ...] = ()
    judges: frozenset[int] = frozenset()  # the numbers of the calls made inside conditions
    visits: Mapping[Hashable, int] = field(default_factory=dict)

    def visiting(self, place: Hashable) -> tuple[Record, Hashable]:
        count = self.visits.get(place, 0)
        return replace(self, visits={**self.visits, place: count + 1}), (place, count)


@dataclass(frozen=True)
class _Round:
    """An attempt that a group of assertions sent back, kept in case none does better."""

    faults: tuple[int, int]
    failed: tuple[Judgement, ...]
    history: RetryHistory
    snapshot: Any


@dataclass(frozen=True)
class RetryHistory:
    """What survives going back."""

    attempts: tuple[Attempt, ...] = ()
    number: int = 1  # of the current attempt
    follows: int | None = None
    restored: Attempt | None = None  # the current attempt, if it was once sent back
    spent: Mapping[Hashable, int] = field(default_factory=dict)
    repairs: Mapping[Hashable, Repair] = field(default_factory=dict)
    answers: Mapping[Hashable, Any] = field(default_factory=dict)  # calls that need not be redone
    rounds: Mapping[Hashable, tuple[_Round, ...]] = field(default_factory=dict)
    cards: tuple[conflicts.Scorecard, ...] = ()
    conflicts: tuple[str, ...] = ()
    ignored: frozenset[Hashable] = frozenset()
    settled: frozenset[Hashable] = frozenset()  # assertions whose best attempt has been chosen


class Retryable(Protocol):
    """A running query or module, as the engine sees it."""

    record: Record
    history: RetryHistory

    def attempt(self) -> Attempt:
        """Its text and variables as they stand."""

    def snapshot(self) -> Any:
        """What it needs in order to go on from this attempt later."""

    def feedback(self, target: Target, repair: Repair) -> str:
        """The text that a retry will add to the prompt."""


class Retry(BaseException):
    """Sends the program back to a target, or else to a snapshot. `except Exception` lets it by."""

    def __init__(self, target: Target | None = None, snapshot: Any = None) -> None:
        self.target, self.snapshot = target, snapshot


def review(program: Retryable, group: Sequence[Judgement], policy: Policy) -> None:
    """Judge consecutive assertions together. Returns if the program is to go on."""
    program.record = replace(program.record, judgements=(*program.record.judgements, *group))
    actions = {one: _action(one, program.history, policy) for one in group if not one.holds}
    ignored = {one.key for one, action in actions.items() if action == "ignore"}
    retried = [one for one, action in actions.items() if action == "retry"]
    fatal = [one for one, action in actions.items() if action == "raise"]
    program.history = replace(program.history, ignored=program.history.ignored | ignored)
    if actions:
        _note(program, conflicts.taking_turns([*program.history.cards, _scorecard(program)]))
    if retried and not fatal:
        _retry(program, group, retried, policy)
    rounds, keys = dict(program.history.rounds), {one.key for one in group}
    best = min(rounds.pop(group[0].key, ()), key=lambda kept: kept.faults, default=None)
    program.history = replace(program.history, rounds=rounds)
    if best and actions and (fatal or best.faults <= _faults(program)):
        settled = replace(program.history, settled=program.history.settled | keys)
        if all(_action(one, settled, policy) != "raise" for one in best.failed):
            _restore(program, best, settled)
    if fatal:
        raised = {one.key for one in fatal}  # a program that catches it needs no warning
        program.history = replace(program.history, ignored=program.history.ignored | raised)
        raise _failed(fatal, program.history, policy)


def attempts(record: Record, history: RetryHistory, current: Attempt) -> list[Attempt]:
    """All attempts, ending in `current` with its verdicts."""
    judged = replace(
        current,
        failures=[one.verdict for one in record.judgements if not one.holds],
        passed=list(dict.fromkeys(one.verdict for one in record.judgements if one.holds)),
        number=history.number,
        follows=history.follows,
        conflicts=history.conflicts,
    )
    if then := history.restored:
        judged = replace(judged, retried=then.retried, feedback=then.feedback)
    return [*history.attempts, judged]


def unmet(record: Record, history: RetryHistory) -> list[Judgement]:
    """The false assertions that the program went past, and that no handler silenced."""
    return [one for one in record.judgements if not one.holds and one.key not in history.ignored]


def _action(judgement: Judgement, history: RetryHistory, policy: Policy) -> Action:
    used, target = history.spent.get(judgement.key, 0), judgement.target
    can_retry = target is not None and used < policy.retries
    can_retry &= judgement.key not in history.settled
    name = target.name if target else None
    return policy.action(Failure(judgement.verdict, name, used, can_retry))


def _faults(program: Retryable) -> tuple[int, int]:
    kinds = [one.verdict.kind for one in unmet(program.record, program.history)]
    return kinds.count("assert"), kinds.count("suggest")


def _scorecard(program: Retryable) -> conflicts.Scorecard:
    return {one.key: (one.verdict, one.holds) for one in program.record.judgements}


def _note(program: Retryable, sentences: Iterable[str]) -> None:
    known = dict.fromkeys([*program.history.conflicts, *sentences])
    program.history = replace(program.history, conflicts=tuple(known))


def _retry(
    program: Retryable, group: Sequence[Judgement], retried: list[Judgement], policy: Policy
) -> None:
    targets = {one.target.site: one.target for one in retried if one.target}
    repairs = {site: _repair(program, target, retried, policy) for site, target in targets.items()}
    earliest = min(targets.values(), key=lambda target: target.number)
    history = program.history
    *earlier, current = attempts(program.record, history, program.attempt())
    feedback = program.feedback(earliest, repairs[earliest.site])
    failed, place = tuple(one for one in group if not one.holds), group[0].key
    kept = _Round(_faults(program), failed, history, program.snapshot())
    program.history = replace(
        history,
        attempts=(*earlier, replace(current, retried=earliest.name, feedback=feedback)),
        number=len(earlier) + 2,
        follows=current.number,
        restored=None,
        spent={**history.spent, **{j.key: history.spent.get(j.key, 0) + 1 for j in retried}},
        repairs={**history.repairs, **repairs},
        rounds={**history.rounds, place: (*history.rounds.get(place, ()), kept)},
        cards=(*history.cards, _scorecard(program)),
    )
    raise Retry(earliest)


def _demand(judgement: Judgement) -> str:
    """In words where there are some, since a small model that is shown code repeats it."""
    wishes = [r.mask and not r.test and described(r.mask.condition) for r in judgement.rules()]
    if wishes and all(wishes):
        return f"It must {' and '.join(map(str, wishes))}."
    return f"It must hold that {judgement.verdict.condition}."


def _repair(program: Retryable, target: Target, retried: list[Judgement], policy: Policy) -> Repair:
    """The target's repair, with the rules of assertions that held too, so that they still do."""
    repair = program.history.repairs.get(target.site, Repair())
    concerned = [j for j in program.record.judgements if j.target and j.target.site == target.site]
    own = [one for one in concerned if one in retried]
    messages = (one.verdict.message or _demand(one) for one in own)
    blamed = dict.fromkeys(output for one in own for output in one.outputs)
    texts = {output: target.text(output) for output in target.outputs}
    mistake = Mistake(texts, tuple(dict.fromkeys(messages)), tuple(blamed or list(texts)[-1:]))
    rules = dict(repair.rules)
    for one in concerned:
        if one.key not in program.history.ignored:
            rules |= {(rule.output, rule.source): rule for rule in one.rules()}
    kept, sentences = conflicts.reconciled(rules.values(), target)
    _note(program, sentences)
    by_source = {(rule.output, rule.source): rule for rule in kept}
    return Repair((*repair.mistakes, mistake), by_source, policy.repair == "guided")


def _restore(program: Retryable, best: _Round, history: RetryHistory) -> None:
    """An earlier attempt was no worse, so it stands, and moves to the end of the list."""
    then = best.history
    made = attempts(program.record, history, program.attempt())
    program.history = replace(
        history,
        attempts=tuple(attempt for attempt in made if attempt.number != then.number),
        number=then.number,
        follows=then.follows,
        restored=next(attempt for attempt in made if attempt.number == then.number),
        repairs=then.repairs,
        answers=then.answers,
    )
    raise Retry(snapshot=best.snapshot)


def _failed(fatal: list[Judgement], history: RetryHistory, policy: Policy) -> AssertionFailed:
    count, first = len(history.attempts) + 1, fatal[0]
    lines = [judgement.verdict.text for judgement in fatal]
    lines[0] += f" (still false after {count} attempts)" if count > 1 else ""
    error = AssertionFailed("\n".join([*lines, *history.conflicts]), first.location)
    if not policy.retries:
        step = "It was not retried: use %%assert, or give retries (--retries 2, or retries=2)."
    elif first.target is None:
        step = "No hole or predictor ran before it, so put it after the one that it checks."
    else:
        better = "Allow" if first.verdict.message else "Add a message that says what to do, allow"
        step = f"{better} more retries, or write suggest for assert to keep the best attempt."
    error.advice = f"The run ended here, so it set no variable. {step}"
    return error
