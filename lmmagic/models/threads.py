"""How many threads a forward pass gets, on a machine that is doing other things too.

An engine's threads spin while they wait for each other, so one that loses its core to another
program stalls them all. A pass therefore takes only the cores that others leave free.
"""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Iterator
from functools import cache

import joblib
import psutil

_PERIOD = 0.25  # seconds; the system counts in hundredths, so a shorter one would be noise
_SECOND_LOOK = 0.05  # seconds: enough to tell a busy core from an idle one
_TOLERATED = 0.35  # of a core: below this, sharing it with another program costs less than leaving


@cache
def most_threads() -> int:
    """The user's setting or the physical cores, within the affinity and a container's quota."""
    setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    chosen = int(setting) if setting.isdecimal() else 0
    return int(min(chosen or psutil.cpu_count(logical=False) or math.inf, joblib.cpu_count()))


class Cores:
    """Watches what other programs take of the cores that this process may run on."""

    def __init__(self) -> None:
        self._reserved: list[None] = []
        self._sample, self._taken = _sample(), 0

    def free(self) -> int:
        if time.monotonic() - self._sample[0] >= _PERIOD:
            taken = self._taken_since_sample()
            if taken > self._taken:  # after a pause, it may be of a program that has ended since
                time.sleep(_SECOND_LOOK)
                taken = min(taken, self._taken_since_sample())
            self._taken = taken
        return max(len(_allowed()) - self._taken - len(self._reserved), 1)

    def _taken_since_sample(self) -> int:
        before, self._sample = self._sample, _sample()
        seconds, others = (now - then for now, then in zip(self._sample, before, strict=True))
        return max(math.ceil(others / seconds - _TOLERATED), 0)

    @contextlib.contextmanager
    def one_reserved(self) -> Iterator[None]:
        """For a thread of ours that works beside the passes."""
        self._reserved.append(None)
        try:
            yield
        finally:
            self._reserved.pop()


def _allowed() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _sample() -> tuple[float, float]:
    """The clock, and the seconds for which other programs have used our cores."""
    allowed, cores = _allowed(), psutil.cpu_times(percpu=True)
    # A container may list only its own cores, numbered anew.
    ours = cores if len(cores) <= len(allowed) else [c for n, c in enumerate(cores) if n in allowed]
    busy = sum(core.user + core.system + getattr(core, "nice", 0) for core in ours)
    return time.monotonic(), busy - time.process_time()


CORES = Cores()
