"""One synchronous scheduler for samples, beams, rows and retries.

A task is a generator that yields what it needs of a model and is resumed with the answers.
Tasks that run `together` have their requests answered in the same forward pass. A task that waits
for a server yields its call, and is resumed whenever any call has news.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

from lmmagic.awaiting import raise_if_cancelled
from lmmagic.errors import LMMagicError
from lmmagic.models.protocol import Model, ModelOutput, Request
from lmmagic.models.servers import calls

T = TypeVar("T")
Needs = Sequence[tuple[Model, Request] | calls.Call[Any]]
Task = Generator[Needs, list[ModelOutput], T]
Predict = Callable[[Model, list[Request]], list[ModelOutput]]
Resume = Callable[[Any], Needs]  # a task's `send` or `throw`
_SECONDS_BETWEEN_LOOKS = 0.1  # at whether the caller was cancelled, while a server is silent


def next_of(call: calls.Call[T]) -> Task[T | None]:
    """The call's next item, or None at its end. Its error is raised in this task alone."""
    while not call.has_news:
        yield [call]
    return call.take()


def relayed(task: Task[T], step: Callable[[Resume, Any], Needs]) -> Task[T]:
    """The task, with `step(resume, given)` around each stretch from one yield to the next."""
    resume: Resume = task.send
    given: Any = None
    while True:
        try:
            needs = step(resume, given)
        except StopIteration as finished:
            result: T = finished.value
            return result
        try:
            resume, given = task.send, (yield needs)
        except BaseException as error:
            resume, given = task.throw, error


def together(tasks: Iterable[Task[T]], width: int | None = None) -> Task[list[T]]:
    """Run tasks in lock-step, at most `width` at a time. Results keep the tasks' order.

    An interrupt, or an error of the pass, is raised in every task that waits, so that its `except`
    and `finally` run. If one lets it through, no other starts, and it is raised when all are done.
    """
    queue = enumerate(tasks)
    results: dict[int, T] = {}
    waiting: dict[int, tuple[Task[T], Needs]] = {}
    thrown: dict[int, BaseException] = {}
    uncaught: list[BaseException] = []

    def resume(index: int, task: Task[T], step: Resume, given: Any) -> None:
        try:
            waiting[index] = task, step(given)
        except StopIteration as finished:
            results[index] = finished.value
            waiting.pop(index, None)
        except BaseException as error:
            waiting.pop(index, None)
            if not (index in thrown and (error is thrown[index] or isinstance(error, Exception))):
                raise
            uncaught.append(error)

    def deliver(error: BaseException) -> None:
        traceback = error.__traceback__
        for index, (task, _) in list(waiting.items()):
            # Each run attaches its own trace to an error of ours.
            thrown[index] = copy.copy(error) if isinstance(error, LMMagicError) else error
            resume(index, task, task.throw, thrown[index].with_traceback(traceback))

    try:
        while True:
            try:
                while not uncaught and len(waiting) != width and (entry := next(queue, None)):
                    resume(*entry, entry[1].send, None)
                if not waiting:
                    break
                try:
                    answers = iter((yield [one for _, needs in waiting.values() for one in needs]))
                except (Exception, KeyboardInterrupt) as error:
                    deliver(error)
                    continue
                for index, (task, needs) in list(waiting.items()):
                    resume(index, task, task.send, list(itertools.islice(answers, len(needs))))
            except KeyboardInterrupt as interrupt:  # it came while one of the tasks was running
                uncaught.append(interrupt)
                deliver(interrupt)
    finally:
        for task, _ in waiting.values():
            task.close()
    if uncaught:
        raise uncaught[0]
    return [results[index] for index in sorted(results)]


def drive(task: Task[T], predict: Predict | None = None) -> T:
    """Run a task to its end. `predict` makes its passes, if they are shared with other threads."""
    try:
        needs = next(task)
        while True:
            try:
                raise_if_cancelled()
                answers = _answer(needs, predict or (lambda model, some: model.predict(some)))
            except (Exception, KeyboardInterrupt) as error:
                needs = task.throw(error)
            else:
                needs = task.send(answers)
    except StopIteration as finished:
        result: T = finished.value
        return result


def _answer(needs: Needs, predict: Predict) -> list[ModelOutput]:
    asked = [need for need in needs if isinstance(need, tuple)]
    if not asked:
        calls.wait([need for need in needs if isinstance(need, calls.Call)], _SECONDS_BETWEEN_LOOKS)
    models = {id(model): model for model, _ in asked}
    answers = {
        key: iter(predict(model, [request for other, request in asked if other is model]))
        for key, model in models.items()
    }
    return [next(answers[id(n[0])]) if isinstance(n, tuple) else ModelOutput([]) for n in needs]
