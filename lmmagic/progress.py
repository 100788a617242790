"""Lets a front end show a long call's state as it goes, with no import of that front end."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

# Each is given an object that has `to_html`, as often as it changes, and None at the end.
watchers: list[Callable[[Any], None]] = []


def text_progress(total: int, unit: str, name: str = "", is_shown: bool = True) -> Any:
    """A bar in text, since a widget would be saved with the notebook."""
    from tqdm import tqdm

    stream = sys.stdout if watchers else sys.stderr  # Jupyter shows stderr in red, even if empty
    looks = {"unit": unit, "delay": 1, "leave": False, "disable": not is_shown}
    return tqdm(desc=name, total=total, file=stream, **looks)


def show(state: Any) -> None:
    for watcher in watchers:
        watcher(state)
