"""Remembers which names a cell failed to set, so that a check does not judge their old values."""

from __future__ import annotations

import re
from typing import Any

# A cell that failed may not parse, so its text is searched.
_DEFINED = re.compile(r"(?m)^(?:(?:def|class) +(\w+)|(\w+) *(?::[^=\n]*)?=(?!=))")
_NAMED = re.compile(r"(?m)^ *%(?:%\w+|lmql|assert) +(\w+)|--out[ =]+(\w+)")
_HOLE = re.compile(r"\[(\w+) *[\]:]")
_OUR_MAGIC = re.compile(r"(?m)^ *%%(?:lmql|assert)")

unset: dict[str, str] = {}  # for each such name, the kind of error that its cell raised


def note_outcome(outcome: Any) -> None:
    """For IPython's `post_run_cell` event."""
    if outcome is None or not (cell := outcome.info.raw_cell):
        return
    found = [*_DEFINED.findall(cell), *_NAMED.findall(cell)]
    names = {first or second for first, second in found}
    names.update(_HOLE.findall(cell) if _OUR_MAGIC.search(cell) else ())
    error = outcome.error_before_exec or outcome.error_in_exec
    for name in names:
        if error is None:
            unset.pop(name, None)
        else:
            unset[name] = type(error).__name__
