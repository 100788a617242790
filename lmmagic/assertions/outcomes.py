"""`succeeds`, for checks that raise: what running a value raises becomes a retry's feedback."""

from __future__ import annotations

import dis
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from lmmagic.awaiting import settle
from lmmagic.errors import summary

_LONGEST_ERROR = 400  # characters; an error may quote its whole input


@dataclass(frozen=True)
class CheckOutcome:
    """True if the function returned, whatever it returned."""

    value: Any = None
    error: BaseException | None = None
    # What the outcome is remembered by, kept alive so that no other object takes its id.
    inputs: Any = field(default=None, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.error is None

    def __deepcopy__(self, memo: dict[int, Any]) -> CheckOutcome:
        return self

    @classmethod
    def of(cls, call: Callable[[], Any], inputs: Any = None) -> CheckOutcome:
        try:
            return cls(settle(call()), None, inputs)
        except (Exception, SystemExit) as error:  # a model's code may call exit()
            return cls(None, error, inputs)


def with_error(message: str, condition: Any) -> str:
    """An assertion's message, followed by the error that made its condition false."""
    if not isinstance(condition, CheckOutcome) or condition.error is None:
        return message
    error = " ".join(summary(condition.error).split())[:_LONGEST_ERROR].removesuffix(".")
    return f"{message} It fails with {error}.".lstrip()


def identity(function: Callable[..., Any]) -> tuple[Hashable, list[Any]]:
    """A key for a function and the variables that it reads, and the objects that the key names.

    It is equal for a lambda that is made anew in each attempt, or compiled anew for candidates.
    """
    if not inspect.isfunction(function):
        return function if isinstance(function, Hashable) else id(function), [function]
    steps = [
        (step.opname.replace("DEREF", "GLOBAL"), repr(step.argval))
        for step in dis.get_instructions(function)
        if step.opname not in ("COPY_FREE_VARS", "PUSH_NULL")
    ]
    seen = inspect.getclosurevars(function)
    outer = sorted({**seen.globals, **seen.nonlocals}.items())
    read = [value for name, value in outer if ("STORE_GLOBAL", repr(name)) not in steps]
    read += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return (*steps, *(v if isinstance(v, str | int) else (id(v),) for v in read)), read
