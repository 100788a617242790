"""The files that a row's program reads as it runs, so that a checkpoint knows when one changes."""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
from contextvars import ContextVar
from functools import cache, lru_cache
from typing import Any

from lmmagic.api.fingerprints import is_installed_file

Stamps = dict[str, str | None]  # by path, with None for one that the row itself wrote first
stamps: ContextVar[Stamps | None] = ContextVar("stamps", default=None)  # of the row that is running
_HASHED_BYTES = 2**24  # a larger file counts by its size and time
_OF_THE_SYSTEM = ("/proc/", "/sys/", "/dev/")


@cache
def listen() -> None:
    """Python tells an audit hook of every file that is opened, and never lets go of the hook."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (read := stamps.get()) is None or isinstance(arguments[0], int):
        return
    path, is_written = os.fsdecode(arguments[0]), arguments[2] & (os.O_WRONLY | os.O_RDWR)
    is_data = not (path.endswith(".pyc") or path.startswith(_OF_THE_SYSTEM))
    if path not in read and is_data and not is_installed_file(path):
        read[path] = None if is_written else stamp(path)


def stamp(path: str) -> str:
    with contextlib.suppress(OSError, ValueError):
        status = os.stat(path)
        if not os.path.isfile(path):  # a pipe can be read only once
            return "no file"
        if status.st_size > _HASHED_BYTES:
            return f"{status.st_size} {status.st_mtime_ns}"
        return _digest(os.path.abspath(path), status.st_size, status.st_mtime_ns)
    return "missing"


@lru_cache(256)
def _digest(path: str, *version: int) -> str:
    token = stamps.set(None)
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    finally:
        stamps.reset(token)
