"""Builds terms of llguidance's regex algebra, which has `&` and `~` besides `|`."""

from __future__ import annotations

import json
from collections.abc import Iterable
from decimal import Decimal
from functools import cache

import llguidance

ANY = "/(?s:.*)/"
NOTHING = r"/[^\s\S]/"
SPACE = r"[\s\x1c-\x1f]"  # what str.split and str.strip take for white space
NOT_SPACE = r"[^\s\x1c-\x1f]"
_MAGNITUDE = r"/(0|[1-9][0-9]*)(\.[0-9]+)?/"


def escape(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def literal(text: str, ignore_case: bool = False) -> str:
    return f"/(?{'i' if ignore_case else ''}:{escape(text)})/"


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


def stripped(term: str) -> str:
    """Texts that match the term once the white space around them is removed."""
    tight = f"/({NOT_SPACE}((?s:.*){NOT_SPACE})?)?/"
    return sequence(f"/{SPACE}*/", both([term, tight]), f"/{SPACE}*/")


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


def accepts(grammar: str, text: str) -> bool:
    matcher = llguidance.LLMatcher(_bytes(), grammar, log_level=0)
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
