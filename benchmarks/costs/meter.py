"""Divides a run's time between the model, the masks and interpreter, and the rest."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from IPython import get_ipython

import lmmagic
from lmmagic.constraints.matcher import Matcher
from lmmagic.models.pytorch.weights import wait_until_prepacked
from lmmagic.runtime import filling

_spent: Counter[str] = Counter()
_is_inside = False


def _timed(owner: Any, name: str, account: str) -> None:
    function = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        global _is_inside
        if _is_inside:
            return function(*arguments, **keywords)
        started, _is_inside = time.perf_counter(), True
        try:
            return function(*arguments, **keywords)
        finally:
            _spent[account] += time.perf_counter() - started
            _is_inside = False

    setattr(owner, name, wrapper)


def install() -> None:
    _timed(lmmagic.model(), "predict", "model")
    for name in ("__init__", "mask", "allows"):
        _timed(Matcher, name, "masks")
    _timed(filling, "advance", "masks")
    magic('"Good morning[X]" where len(TOKENS(X)) < 3')
    wait_until_prepacked()


def magic(source: str, line: str = "", **variables: Any) -> None:
    get_ipython().user_ns.update(variables)
    get_ipython().run_cell_magic("lmql", line, source)


def measure(function: Callable[..., object], *arguments: Any, **keywords: Any) -> Counter[str]:
    """Seconds in "all", "model", "masks" (with the interpreter) and "own" (all but the model)."""
    _spent.clear()
    started = time.perf_counter()
    function(*arguments, **keywords)
    seconds = time.perf_counter() - started
    return Counter({**_spent, "all": seconds, "own": seconds - _spent["model"]})
