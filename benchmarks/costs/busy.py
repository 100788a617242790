"""A decode step beside one other busy process, and what watching for one costs an idle machine."""

from __future__ import annotations

import contextlib
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from unittest import mock

import lmmagic
from benchmarks.costs.figures import report
from lmmagic.models.protocol import Model, Request
from lmmagic.models.pytorch.weights import wait_until_prepacked
from lmmagic.models.threads import CORES, most_threads
from tests.support.gguf_maker import gguf_of

_STEPS, _ROUNDS = 25, 3
_unseen = itertools.count(1000)


def step_seconds(model: Model) -> float:
    """The mean, since a stall that hits few steps still slows a cell."""
    tokens, started = (), time.perf_counter()
    for _ in range(_STEPS):
        model.predict([Request(tokens := (*tokens, next(_unseen)))])
    return (time.perf_counter() - started) / _STEPS


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def settled_step_seconds(model: Model) -> float:
    """After the machine has been as it is for a moment."""
    for _ in range(2):
        CORES.free()
        time.sleep(0.3)
    return step_seconds(model)


def main() -> None:
    on_torch = lmmagic.model()
    for title, model in {"torch": on_torch, "GGUF": lmmagic.model(gguf_of(on_torch.name))}.items():
        wait_until_prepacked()
        step_seconds(model)
        rounds = []
        for _ in range(_ROUNDS):
            with mock.patch.object(CORES, "free", most_threads):
                all_cores = step_seconds(model)
            idle = settled_step_seconds(model)
            with busy_process():
                rounds.append((1000 * idle, idle / all_cores, settled_step_seconds(model) / idle))
        milliseconds, watching, sharing = map(statistics.median, zip(*rounds, strict=True))
        report(f"Milliseconds for a decode step on {title}", milliseconds)
        report("  times as long as with every core taken regardless", watching, at_most=1.05)
        report("  times as long beside one busy process", sharing, at_most=1.8)
