"""One output: its markup, and the style sheet, script and panels that make it clickable."""

from __future__ import annotations

import base64
import functools
import json
import re
import zlib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from lmmagic.trace import Attempt, Hole, Result
from lmmagic.views.markup import Content, Markup, tag

_CARD = "border:1px solid rgba(128,128,128,0.3);border-radius:8px;padding:10px 14px"
_HUES = ("59,130,246", "34,170,110", "160,100,240", "14,170,200", "220,100,190", "140,160,40")


class Page:
    """Numbers the holes that it shows, so that a click can name one, and gives each a colour."""

    def __init__(self) -> None:
        self.holes: list[Hole] = []
        self._numbers: dict[tuple[int, int], int] = {}
        self._hues: dict[str, str] = {}
        self._attempts: list[Attempt] = []  # held, so that their ids stay their own
        self._results: dict[int, Result] = {}  # by the id of a hole

    def include(self, result: Result) -> None:
        """Let the result's holes be explained by its decoder and its other attempts."""
        self._results |= {id(h): result for attempt in result.attempts for h in attempt.holes}

    def result_of(self, hole: Hole) -> Result | None:
        return self._results.get(id(hole))

    def number(self, attempt: Attempt, hole: Hole) -> int:
        number = self._numbers.setdefault((id(attempt), id(hole)), len(self.holes))
        if number == len(self.holes):
            self.holes.append(hole)
            self._attempts.append(attempt)
        return number

    def hue(self, name: str) -> str:
        return self._hues.setdefault(name, _HUES[len(self._hues) % len(_HUES)])

    def label(self, name: str, title: str | None = None) -> Markup:
        style = (
            f"background-color:rgba({self.hue(name)},0.38);border-radius:4px;padding:1px 5px;"
            "font-size:75%;font-weight:bold"
        )
        return tag("span.lmm-name", name, style=style, title=title)


def bare(*contents: Content) -> Markup:
    """With no style sheet, which a browser would apply to the whole notebook at each update."""
    return tag("div.lmm", *contents, style=_CARD)


def card(
    *contents: Content, packed: Mapping[str, Any] | None = None, **data: str | int | None
) -> Markup:
    """`packed` is markup that only the script shows. It shrinks to a twentieth when deflated."""
    script = None
    if packed:
        deflated = zlib.compress(json.dumps(packed).encode())
        data["packed"] = base64.b64encode(deflated).decode()
        script = tag("script", asset("inspector.js"))
    attributes = {f"data_{key}": value for key, value in data.items()}
    style = tag("style", asset("inspector.css"))
    return tag("div.lmm", style, *contents, script, style=_CARD, **attributes)


@functools.cache
def asset(name: str) -> Markup:
    """Without comments and indentation, since each output holds a copy."""
    text = (resources.files("lmmagic.views") / "static" / name).read_text(encoding="utf-8")
    lines = (line.strip() for line in re.sub(r"(?s)/\*.*?\*/", "", text).splitlines())
    separator = "" if name.endswith(".css") else "\n"
    return Markup(separator.join(line for line in lines if line and not line.startswith("//")))
