"""What retries and evaluation ask of a framework above them, which DSPy is."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple


class Framework(NamedTuple):
    recording: Callable[[bool], AbstractContextManager[None]]  # shows its calls to the retrier
    runnable: Callable[[Any], Any]  # makes one of its modules fit for `evaluate`


LOADERS: dict[str, Callable[[], Framework]] = {}  # by package; lmmagic/__init__.py has them


def if_imported(package: str) -> Framework | None:
    """A framework that the user has not imported can make no calls, and is never loaded."""
    return LOADERS[package]() if package in sys.modules else None
