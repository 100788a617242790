"""Translates a Python regular expression to llguidance's dialect.

Python's own parser reads the pattern, so both sides agree on what it means. What a finite
automaton cannot say (lookaround, backreferences, inner anchors) is widened, and the translation
is then marked as inexact.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from lmmagic import limits
from lmmagic.constraints import patterns, sizes
from lmmagic.errors import ConstraintError

_CATEGORIES = {
    "CATEGORY_DIGIT": r"\d",
    "CATEGORY_NOT_DIGIT": r"\D",
    "CATEGORY_SPACE": patterns.SPACE,
    "CATEGORY_NOT_SPACE": patterns.NOT_SPACE,
    "CATEGORY_WORD": r"[\p{L}\p{N}_]",
    "CATEGORY_NOT_WORD": r"[^\p{L}\p{N}_]",
}
_ASCII_CATEGORIES = {"DIGIT": "0-9", "SPACE": r"\x20\t-\r", "WORD": "0-9A-Za-z_"}
_LETTERS = r"\p{L}"
_REPEATED = 200  # a longer group is not copied for a backreference, since copies of copies double
_STARTS = ("AT_BEGINNING", "AT_BEGINNING_STRING")
_ENDS = ("AT_END", "AT_END_STRING")


@dataclass
class Translation:
    term: str = ""
    sought: str | None = None  # for a search with no anchor: what it looks for
    exact: bool = True
    repeats: int = 0
    may_explode: bool = False  # Python's own matching can take exponential time on it
    literals: list[str] = field(default_factory=list)  # single characters, in pattern order
    shortest: int = 0
    length: int = 0  # the longest match if that is finite, else the shortest
    groups: dict[int, str] = field(default_factory=dict)
    depth: int = 0  # of the groups and repeats around the item that is being translated


def translate(
    pattern: re.Pattern[str], method: str = "fullmatch", skipped: int | None = None
) -> Translation:
    """The texts on which `pattern.fullmatch`, `.match` or `.search` succeeds.

    A search finds its match within `skipped` characters, if that is given.
    """
    tree = _parser.parse(pattern.pattern, pattern.flags)
    shortest, longest = tree.getwidth()
    result = Translation(shortest=shortest, length=longest if longest < 2**31 else shortest)
    before = "" if method != "search" else f"(?s:.{{0,{skipped}}})" if skipped else "(?s:.*)"
    after = "" if method == "fullmatch" else "(?s:.*)"
    result.term = f"/(?:{_within(list(tree), before, after, pattern.flags, result)})/"
    classes = result.term.count(_LETTERS)
    sizes.require_at_most(limits.REGEX_WORD_CLASSES, classes, r"\w and \W in a regular expression")
    return result


def _within(items: list[Any], before: str, after: str, flags: int, result: Translation) -> str:
    """The items with the text around them, as far as their anchors allow any."""
    by_line = flags & re.MULTILINE
    if items and str(items[0][1]) in _STARTS and not (by_line and before):
        items, before = items[1:], ""
    if items and str(items[-1][1]) in _ENDS and not (by_line and after):
        items, after = items[:-1], r"\n?" if after and str(items[-1][1]) == "AT_END" else ""
    if len(items) == 1 and str(items[0][0]) == "BRANCH":  # as in ^a$|^b$
        branches = [list(branch) for branch in items[0][1][1]]
        if any(str(operator) == "AT" for branch in branches for operator, _ in branch):
            terms = [_within(branch, before, after, flags, result) for branch in branches]
            result.sought = None
            return "|".join(terms)
    body = _sequence(items, flags, result)
    result.sought = f"/(?:{body})/" if before and before == after else None
    return f"{before}{body}{after}"


def too_deep() -> ConstraintError:
    return sizes.past(limits.REGEX_DEPTH, "levels of groups and repeats in a regular expression")


def _sequence(items: Any, flags: int, result: Translation) -> str:
    if result.depth > limits.REGEX_DEPTH:
        raise too_deep()
    result.depth += 1
    term = "".join(_item(str(operator), value, flags, result) for operator, value in items)
    result.depth -= 1
    return term


def _item(operator: str, value: Any, flags: int, result: Translation) -> str:
    case = "i" if flags & re.IGNORECASE else ""
    if operator in ("POSSESSIVE_REPEAT", "ATOMIC_GROUP"):
        result.exact = False
    match operator:
        case "LITERAL":
            result.literals.append(chr(value))
            return f"(?{case}:{patterns.escape(chr(value))})"
        case "NOT_LITERAL":
            return f"(?{case}:[^{patterns.escape(chr(value))}])"
        case "ANY":
            return "(?s:.)" if flags & re.DOTALL else r"[^\n]"
        case "IN":
            return f"(?{case}:[{''.join(_member(str(kind), v, flags) for kind, v in value)}])"
        case "BRANCH":
            return f"(?:{'|'.join(_sequence(branch, flags, result) for branch in value[1])})"
        case "SUBPATTERN":
            group, added, removed, inner = value
            result.groups[group] = f"(?:{_sequence(inner, (flags | added) & ~removed, result)})"
            return result.groups[group]
        case "ATOMIC_GROUP":
            return f"(?:{_sequence(value, flags, result)})"
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            low, high, inner = value
            limit = "" if high == _parser.MAXREPEAT else high
            before, body = result.repeats, _sequence(inner, flags, result)
            result.may_explode |= high > 1 and (result.repeats > before or "|" in body)
            result.repeats += 1
            return f"(?:{body}){{{low},{limit}}}"
    result.exact = False
    if operator == "GROUPREF" and 0 < len(result.groups.get(value, "")) <= _REPEATED:
        return result.groups[value]
    return "(?s:.*)" if operator.startswith("GROUPREF") else ""


def _member(kind: str, value: Any, flags: int) -> str:
    if kind == "NEGATE":
        return "^"
    if kind == "LITERAL":
        return patterns.escape(chr(value))
    if kind == "RANGE":
        return "-".join(patterns.escape(chr(end)) for end in value)
    if flags & re.ASCII:
        members = _ASCII_CATEGORIES[str(value).rpartition("_")[2]]
        return f"[{'^' if '_NOT_' in str(value) else ''}{members}]"
    return _CATEGORIES[str(value)]
