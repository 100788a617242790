"""Reads users' files."""

from __future__ import annotations

import sys
from pathlib import Path

from lmmagic.errors import OptionError


def read_text(path: Path) -> str:
    try:
        content = sys.stdin.buffer.read() if path == Path("-") else path.read_bytes()
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise OptionError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise OptionError(f"{path} is not UTF-8 text (line {line}). Save it as UTF-8.") from None
