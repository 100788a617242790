"""Lets a front end show a long call's state as it goes, with no import of that front end."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Each is given an object that has `to_html`, as often as it changes, and None at the end.
watchers: list[Callable[[Any], None]] = []


def show(state: Any) -> None:
    for watcher in watchers:
        watcher(state)
