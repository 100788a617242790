"""The function forms, for DSPy modules and other plain Python."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from lmmagic.assertions.call_sites import CallSite
from lmmagic.assertions.handlers import Kind
from lmmagic.assertions.outcomes import CheckOutcome, identity, with_error
from lmmagic.assertions.retrier import active
from lmmagic.errors import AssertionFailed, OptionError, SuggestionWarning

_NOT_RETRIED = (
    "It was not retried. For retries, call the module in a %%assert cell, derive it from "
    "lmmagic.dspy.Module, or wrap it in lmmagic.dspy.Asserted."
)


def Assert(condition: Any, message: str = "", target: Any = None) -> None:
    """Retry the predictor that the condition reads. Raise `AssertionFailed` if it stays false."""
    _check("assert", condition, message, target)


def Suggest(condition: Any, message: str = "", target: Any = None) -> None:
    """Retry the predictor that the condition reads. Warn and go on if it stays false."""
    _check("suggest", condition, message, target)


def succeeds(
    function: Callable[..., Any], value: Any, /, *more: Any, **keywords: Any
) -> CheckOutcome:
    """A condition that holds if `function(value)` raises nothing. Its error is the feedback.

    The function runs once for each value, however often a retry asks. `.value` is what it returned.
    """
    if not callable(function):
        raise OptionError("succeeds calls the function itself, as in succeeds(json.loads, X).")
    call, retrier = partial(function, value, *more, **keywords), active.get()
    if retrier is None:
        return CheckOutcome.of(call)
    name, captured = identity(function)
    key, outcomes = (retrier.stage, name, repr((value, more, keywords))), retrier.shared.outcomes
    if key not in outcomes:
        outcomes[key] = CheckOutcome.of(call, (call, captured))
    return outcomes[key]


def _check(kind: Kind, condition: Any, message: str, target: Any) -> None:
    if callable(condition):
        raise OptionError(f"A function is always true. Call it: {kind.title()}(check(...), ...)")
    holds, message = bool(condition), with_error(str(message), condition)
    if retrier := active.get():
        site = CallSite(sys._getframe(2))
        is_last = not site.precedes([Assert, Suggest])
        retrier.check(kind, holds, message, target, site, is_last)
    elif not holds and kind == "assert":
        raise AssertionFailed(f"{message or 'An assertion failed.'}\n{_NOT_RETRIED}")
    elif not holds:
        text = f"Unmet: {message or 'a suggestion'}\n{_NOT_RETRIED}"
        warnings.warn(text, SuggestionWarning, stacklevel=3)
