"""Checks of the arguments that users give, which every layer makes alike."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

from lmmagic.errors import LMMagicError, OptionError


def require_number(name: str, value: Any, kind: type, low: float, high: float) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:  # type: ignore[operator]
        what = "a whole number" if kind is Integral else "a number"
        span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:.10g}"
        raise OptionError(f"{name} is {what} {span}, not {value!r}.")


def as_rows(rows: Any) -> list[Mapping[str, Any]]:
    if hasattr(rows, "columns") and hasattr(rows, "to_dict"):
        if not rows.columns.is_unique:
            raise OptionError("The DataFrame has two columns of one name.")
        return list(rows.to_dict("records"))
    if isinstance(rows, Mapping | str) or not isinstance(rows, Iterable):
        raise OptionError(f"Rows are a list of dicts or a DataFrame, not a {type(rows).__name__}.")
    listed = list(rows)
    for index, row in enumerate(listed):
        if not isinstance(row, Mapping):
            raise OptionError(f"Row {index} is {row!r:.60}, not a dict of inputs by name.")
    return listed


def require_version(
    name: object, found: object, ours: int, error: type[LMMagicError] = LMMagicError
) -> None:
    if found not in range(1, ours + 1):
        raise error(
            f"{name} has format version {found!r}, and this lmmagic reads up to version "
            f"{ours}. Upgrade lmmagic."
        )
