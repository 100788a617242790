"""Builds terms of llguidance's regex algebra, which has `&` and `~` besides `|`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import cache
from typing import Literal

import llguidance

Case = Literal["", "lower", "upper"]
ANY = "/(?s:.*)/"
NOTHING = r"/[^\s\S]/"
SPACE = r"[\s\x1c-\x1f]"  # what str.split and str.strip take for white space
NOT_SPACE = r"[^\s\x1c-\x1f]"
_MAGNITUDE = r"/(0|[1-9][0-9]*)(\.[0-9]+)?/"


def escape(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def literal(text: str, case: Case = "") -> str:
    """With a case, the texts that become this one in that case."""
    return f"/(?{'i' if case else ''}:{spelt(text, case)})/"


def spelt(text: str, case: Case) -> str:
    """Beyond the regex's own `(?i)`: "ß" in upper case is "SS"."""
    if not case:
        return escape(text)
    unusual = _unusual_cases(case)
    pieces = re.findall(f"(?s){'|'.join(map(re.escape, unusual))}|.", text)
    return "".join(
        f"(?:{escape(piece)}|[{escape(unusual[piece])}])" if piece in unusual else escape(piece)
        for piece in pieces
    )


@cache
def _unusual_cases(case: Case) -> dict[str, str]:
    """The letters that a change of case makes several of, by what they become, longest first."""
    found = {"I": "ı"} if case == "upper" else {}
    for letter in map(chr, [*range(0x80, 0x2000), *range(0xFB00, 0xFB18)]):
        if len(changed := getattr(letter, case)()) > 1:
            found[changed] = found.get(changed, "") + letter
    return dict(sorted(found.items(), key=lambda pair: -len(pair[0])))


def sequence(*terms: str) -> str:
    return NOTHING if NOTHING in terms else f"({' '.join(terms)})"


def both(terms: Iterable[str]) -> str:
    kept = [term for term in dict.fromkeys(terms) if term != ANY]
    return NOTHING if NOTHING in kept else _joined(kept, " & ") if kept else ANY


def either(terms: Iterable[str]) -> str:
    kept = [term for term in dict.fromkeys(terms) if term != NOTHING]
    return ANY if ANY in kept else _joined(kept, " | ") if kept else NOTHING


def complement(term: str) -> str:
    # A bare ~ would also admit bytes that are not UTF-8.
    return {ANY: NOTHING, NOTHING: ANY}.get(term, f"({ANY} & ~({term}))")


def substring_of(text: str) -> str:
    return f"%regex {json.dumps({'substring_chars': text}, ensure_ascii=False)}"


def stripped(term: str, is_brief: bool = False) -> str:
    """Texts that match the term once the white space around them is removed.

    `is_brief` bounds the white space beyond ASCII, whose single bytes no ban on tokens can tell.
    """
    tight = f"/({NOT_SPACE}((?s:.*){NOT_SPACE})?)?/"
    space = rf"/[\t-\r ]*({SPACE}[\t-\r ]*)?/" if is_brief else f"/{SPACE}*/"
    return sequence(space, both([term, tight]), space)


def characters(low: int, high: int | None) -> str:
    return f"/(?s:.{_times(low, high)})/"


def words(low: int, high: int | None) -> str:
    if high == 0:
        return f"/{SPACE}*/"
    more = _times(max(low - 1, 0), high and high - 1)
    some = f"{NOT_SPACE}+({SPACE}+{NOT_SPACE}+){more}{SPACE}*"
    return f"/{SPACE}*({some}){'' if low else '?'}/"


def sentences(low: int, high: int | None) -> str:
    if high == 0:
        return NOTHING
    more = _times(max(low - 1, 0), high and high - 1)
    return rf"/(([^.]*\.){more}([^.]*\.|[^.]+)){'' if low > 1 else '?'}/"


def numbers_equal(bound: Decimal) -> str:
    whole, fraction = _digits(bound)
    sign = "-" if bound < 0 else ""
    return rf"/{sign}{whole}\.{fraction}0*/" if fraction else rf"/{sign}{whole}(\.0+)?/"


def numbers_above(bound: Decimal) -> str:
    if bound < 0:
        nearer_zero = complement(either([numbers_above(-bound), numbers_equal(-bound)]))
        return either([_MAGNITUDE, sequence('"-"', both([_MAGNITUDE, nearer_zero]))])
    whole, fraction = _digits(bound)
    tail = r"(\.[0-9]+)?"
    forms = [f"[1-9][0-9]{{{len(whole)},}}{tail}", rf"{whole}\.{fraction}0*[1-9][0-9]*"]
    for index, digit in enumerate(map(int, whole)):
        if digit < 9:
            forms.append(f"{whole[:index]}[{digit + 1}-9][0-9]{{{len(whole) - index - 1}}}{tail}")
    for index, digit in enumerate(map(int, fraction)):
        if digit < 9:
            forms.append(rf"{whole}\.{fraction[:index]}[{digit + 1}-9][0-9]*")
    return f"/{'|'.join(forms)}/"


def compared(comparison: str, above: str, equal: str) -> str:
    at_least = either([above, equal])
    opposites = {"<=": above, "!=": equal, "<": at_least}
    terms = {">": above, "==": equal, ">=": at_least}
    return terms.get(comparison) or complement(opposites[comparison])


def byte_matcher(grammar: str) -> llguidance.LLMatcher:
    """One that never looks ahead for forced bytes, which a grammar may have without end."""
    return llguidance.LLMatcher(
        _bytes(), f'%llguidance {{"no_forcing": true}}\n{grammar}', log_level=0
    )


def accepts(grammar: str, text: str) -> bool:
    matcher = byte_matcher(grammar)
    return matcher.consume_tokens(list(text.encode())) and matcher.is_accepting()


@cache
def _bytes() -> llguidance.LLTokenizer:
    return llguidance.LLTokenizer("byte")


def _digits(number: Decimal) -> tuple[str, str]:
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    return whole, fraction.rstrip("0")


def _times(low: int, high: int | None) -> str:
    return f"{{{low},{'' if high is None else high}}}"


def _joined(terms: list[str], operator: str) -> str:
    return terms[0] if len(terms) == 1 else f"({operator.join(terms)})"
