"""Lets the threads of DSPy's evaluators share forward passes."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Iterator
from concurrent.futures import Future

from lmmagic.decoding.scheduler import Predict
from lmmagic.models.protocol import Model, ModelOutput, Request

_PATIENCE = 0.05  # seconds that a pass waits for a thread that is busy with something else


class _Pool:
    """A pass waits until every thread that is decoding has asked. The first to ask runs it."""

    def __init__(self) -> None:
        self._threads: list[int] = []  # one entry for each call in progress
        self._waiting: list[tuple[list[Request], Future[list[ModelOutput]]]] = []
        self._changed = threading.Condition()  # held during a pass, so latecomers join the next

    @contextlib.contextmanager
    def joined(self) -> Iterator[Predict]:
        self._threads.append(threading.get_ident())
        try:
            yield self._predict
        finally:
            with self._changed:
                self._threads.remove(threading.get_ident())
                self._changed.notify_all()

    def _predict(self, model: Model, requests: list[Request]) -> list[ModelOutput]:
        answer: Future[list[ModelOutput]] = Future()
        with self._changed:
            self._waiting.append((requests, answer))
            self._changed.notify_all()
            if len(self._waiting) == 1:
                self._lead(model)
        return answer.result()

    def _lead(self, model: Model) -> None:
        batch = self._waiting
        try:
            self._changed.wait_for(lambda: len(batch) >= len(set(self._threads)), _PATIENCE)
            answers = iter(model.predict([one for some, _ in batch for one in some]))
            for some, future in batch:
                future.set_result(list(itertools.islice(answers, len(some))))
        except BaseException as error:
            for future in (future for _, future in batch if not future.done()):
                future.set_exception(error)
        finally:
            self._waiting = []


_pools: dict[int, _Pool] = {}


def pooled(model: Model) -> contextlib.AbstractContextManager[Predict]:
    """How this thread should ask the model for logits during one call."""
    return _pools.setdefault(id(model), _Pool()).joined()
