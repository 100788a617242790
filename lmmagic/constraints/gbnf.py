"""A GBNF grammar for what may come next in a hole, read off the hole's own matcher.

GBNF cannot intersect or negate, and a matcher has no end of states. So the grammar is exact while
there are few choices, and lets any text follow once there are many. Whoever uses it checks the
text, and where that strays, asks for a grammar that is exact along the stray text too.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache

import numpy as np

from lmmagic.constraints.matcher import Matcher, Tokens
from lmmagic.constraints.terminators import ending_tokens
from lmmagic.constraints.vocabulary import END_BYTE, Mask, byte_vocabulary

_REST = "rest"
_REST_RULE = r"rest ::= [^\x00]*"
_UNSAFE = re.compile(r'[\x00-\x1f"\\\x7f][0-9A-Fa-f]*')
_STATES = 400  # that one grammar may visit, beside those along refused texts
_FEW = 40  # choices: a state with more is free text, which no budget would see the end of
_FEW_BYTES = 16

Range = tuple[int, int]  # of code points, both included


def grammar(
    matcher: Matcher, text: str, count: int, refused: Collection[str] = (), lead: str = ""
) -> str | None:
    """Admits `lead` and then every valid way on from the text, except those `refused`.

    None stands for a grammar that would admit anything.
    """
    ahead = _Unrolling(matcher, count).after(text, [one for one in refused if one], _STATES)
    if ahead == _REST and not lead:
        return None
    root = " ".join(filter(None, [_literal(lead), ahead])) or '""'
    return f"root ::= {root}\n{_REST_RULE}\n"


class _Unrolling:
    def __init__(self, matcher: Matcher, count: int) -> None:
        self._matcher, self._count = matcher, count

    def after(self, text: str, refused: list[str], budget: float) -> str:
        """An expression for what may follow. A run of forced characters takes no recursion."""
        forced = ""
        while True:
            is_free = budget < 1 or self._matcher.constraint.ends_in_separator(text)
            if is_free and not refused:
                rest = _REST
                break
            mask = self._matcher.mask(tuple(text.encode()), self._count)
            spans = list(self._characters(tuple(text.encode()), mask))
            if refused or mask[END_BYTE] or len(spans) != 1 or spans[0][0] != spans[0][1]:
                rest = self._choice(text, mask, spans, refused, budget)
                break
            character = chr(spans[0][0])
            text, forced, budget = text + character, forced + character, budget - 0.25
        return " ".join(filter(None, [_literal(forced), rest]))

    def _choice(
        self, text: str, mask: Mask, spans: list[Range], refused: list[str], budget: float
    ) -> str:
        may_end = mask[END_BYTE]
        if not spans or (may_end and not refused):  # the model may also leave, by any text at all
            return _REST if spans else ""
        size = sum(high - low + 1 for low, high in spans)
        followed = {ord(one[0]) for one in refused}
        if size <= min(_FEW, budget):
            followed.update(code for low, high in spans for code in range(low, high + 1))
        by_sequel: defaultdict[str, list[Range]] = defaultdict(list)
        for low, high in _split(spans, followed):
            onward = [one[1:] for one in refused if ord(one[0]) == low]
            if low not in followed:
                by_sequel[_REST].append((low, high))
            elif "" not in onward:
                sequel = self.after(text + chr(low), onward, (budget - 1) / min(size, _FEW))
                by_sequel[sequel].append((low, high))
        leaving = ending_tokens(self._matcher.constraint, text, mask, byte_vocabulary())
        codes = (np.flatnonzero((leaving & ~mask)[1:128]) + 1).tolist()
        by_sequel[_REST] += [(code, code) for code in codes if chr(code) not in refused]
        ways = [f"{_class(some)} {sequel}".strip() for sequel, some in by_sequel.items() if some]
        return f"({' | '.join(ways)}){'?' if may_end else ''}" if ways else ""

    def _characters(self, data: Tokens, mask: Mask, begun: bytes = b"") -> Iterator[Range]:
        """What may follow, or a little more where many characters beyond ASCII may."""
        allowed = (np.flatnonzero(mask[1:END_BYTE]) + 1).tolist()
        is_wide = sum(byte >= 0x80 for byte in allowed) > (63 if begun else _FEW_BYTES)
        for byte in allowed:
            low, high = span = _span(begun + bytes([byte]))
            if low == high or is_wide:
                yield span
            else:
                following = self._matcher.mask((*data, byte), self._count)
                yield from self._characters((*data, byte), following, begun + bytes([byte]))


@cache
def _span(begun: bytes) -> Range:
    """The characters whose UTF-8 begins with these bytes."""
    first = begun[0]
    if first < 0x80:
        return first, first
    length = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    code = first & (0x7F >> length)
    for byte in begun[1:]:
        code = code << 6 | byte & 0x3F
    bits = 6 * (length - len(begun))
    least = {2: 0x80, 3: 0x800, 4: 0x10000}[length]
    return max(code << bits, least), min(((code + 1) << bits) - 1, 0x10FFFF)


def _split(spans: list[Range], codes: set[int]) -> Iterator[Range]:
    """The same characters, with each of these codes in a span of its own."""
    for low, high in spans:
        inner = (edge for code in codes if low <= code <= high for edge in (code, code + 1))
        for start, end in itertools.pairwise(sorted({low, high + 1, *inner})):
            yield start, end - 1


def _class(spans: list[Range]) -> str:
    joined: list[Range] = []
    for low, high in sorted(spans):
        touches = joined and joined[-1][1] + 1 == low
        joined.append((joined.pop()[0] if touches else low, high))
    ranges = (_escaped(low) + (f"-{_escaped(high)}" if high > low else "") for low, high in joined)
    return f"[{''.join(ranges)}]"


def _literal(text: str) -> str:
    """xgrammar reads on after \\x for as long as it finds hex digits, so those are escaped too."""
    safe = _UNSAFE.sub(lambda run: "".join(_escaped(ord(one)) for one in run[0]), text)
    return text and f'"{safe}"'


def _escaped(code: int) -> str:
    """The servers' parsers disagree on \\u, and all take the character itself."""
    return f"\\x{code:02X}" if code < 0x80 else chr(0xD7FF if 0xD800 <= code < 0xE000 else code)
