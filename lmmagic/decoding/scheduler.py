"""One synchronous scheduler for samples, beams, rows and retries.

A task is a generator that yields what it needs of a model and is resumed with the answers.
Tasks that run `together` have their requests answered in the same forward pass. A task that waits
for a server yields its call, and is resumed whenever any call has news.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeVar

from lmmagic.awaiting import raise_if_cancelled
from lmmagic.models.protocol import Model, Prediction, Request
from lmmagic.models.servers import calls

T = TypeVar("T")
Needs = Sequence[tuple[Model, Request] | calls.Call[Any]]
Task = Generator[Needs, list[Prediction], T]
_SECONDS_BETWEEN_LOOKS = 0.1  # at whether the caller was cancelled, while a server is silent


def next_of(call: calls.Call[T]) -> Task[T | None]:
    """The call's next item, or None at its end. Its error is raised in this task alone."""
    while not call.has_news:
        yield [call]
    return call.take()


def together(tasks: Iterable[Task[T]], width: int | None = None) -> Task[list[T]]:
    """Run tasks in lock-step, at most `width` at a time. Results keep the tasks' order."""
    queue = enumerate(tasks)
    results: dict[int, T] = {}
    waiting: dict[int, tuple[Task[T], Needs]] = {}

    def resume(index: int, task: Task[T], answers: list[Prediction] | None) -> None:
        try:
            waiting[index] = task, next(task) if answers is None else task.send(answers)
        except StopIteration as finished:
            results[index] = finished.value
            waiting.pop(index, None)

    try:
        while True:
            while len(waiting) != width and (entry := next(queue, None)):
                resume(*entry, None)
            if not waiting:
                return [results[index] for index in sorted(results)]
            answers = iter((yield [need for _, needs in waiting.values() for need in needs]))
            for index, (task, needs) in list(waiting.items()):
                resume(index, task, list(itertools.islice(answers, len(needs))))
    finally:
        for task, _ in waiting.values():
            task.close()


def drive(task: Task[T]) -> T:
    """Run a task to its end."""
    try:
        needs = next(task)
        while True:
            try:
                raise_if_cancelled()
                answers = _answer(needs)
            except (Exception, KeyboardInterrupt) as error:
                needs = task.throw(error)
            else:
                needs = task.send(answers)
    except StopIteration as finished:
        result: T = finished.value
        return result


def _answer(needs: Needs) -> list[Prediction]:
    asked = [need for need in needs if isinstance(need, tuple)]
    if not asked:
        calls.wait([need for need in needs if isinstance(need, calls.Call)], _SECONDS_BETWEEN_LOOKS)
    models = {id(model): model for model, _ in asked}
    answers = {
        key: iter(model.predict([request for other, request in asked if other is model]))
        for key, model in models.items()
    }
    return [next(answers[id(n[0])]) if isinstance(n, tuple) else Prediction([]) for n in needs]
