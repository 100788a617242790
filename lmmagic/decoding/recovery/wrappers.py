"""Mends a reply whose answer is wrapped in chat: in a code fence, or after "Sure, here it is:"."""

from __future__ import annotations

import re
from dataclasses import replace

from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.writer import Writer
from lmmagic.trace import Text

_FENCED = re.compile(r"^[ \t]*```[\w+-]*\n(.+?)\n[ \t]*```", re.DOTALL | re.MULTILINE)
_PREAMBLE = re.compile(r"\s*(Sure|Certainly|Of course|Okay|Here['’]s|Here (is|are))\b.*: *\n\s*")
_PASSED_OVER = "The model's opening words were left out of the value."


def unwrapped(writer: Writer, texts: tuple[str, ...]) -> Cursor | None:
    """What one of the texts wraps, if that meets all that a retry asks."""
    blank = writer.blank
    for text in texts if blank.tidy or blank.tests else ():
        is_whole = text in blank.avoid or not blank.tidy  # or else a mask may have cut it short
        after = [text[found.end() :]] if is_whole and (found := _PREAMBLE.match(text)) else []
        for inner in map(str.strip, [*_FENCED.findall(text), *after]):
            value = writer.whole(inner) if inner and inner not in blank.avoid else None
            if value and all(test(inner) for test in blank.tests):
                return value.noted("Taken from within a reply that had more around it.")
    return None


def past_preamble(writer: Writer, value: Cursor) -> Blank | None:
    """The hole to decode instead, if opening words have used up room under a retry's masks."""
    blank, found = writer.blank, _PREAMBLE.match(value.text)
    if not (found and blank.tidy and writer.can_continue) or _PASSED_OVER in blank.notes:
        return None
    later = blank.followed_by((Text("added", found[0], "the model's opening words"),))
    return replace(later, notes=(*blank.notes, _PASSED_OVER))
