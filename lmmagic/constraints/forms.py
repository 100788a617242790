"""Recognises the forms of a single condition that can be masked."""

from __future__ import annotations

import ast
import datetime
import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any, Literal

from lmmagic.constraints import atoms, hole_types, patterns, sizes
from lmmagic.constraints.conditions import And, Condition, Constant, Edit, Or, Stop
from lmmagic.constraints.custom import Custom, Operator
from lmmagic.constraints.dates import Moment
from lmmagic.constraints.grammars import ItemCount, Json
from lmmagic.constraints.spellings import Respelt, Spelt
from lmmagic.constraints.subject import Subject
from lmmagic.errors import ConstraintError

Views = tuple[str, ...]  # the methods in X.strip().lower()
MAX_COUNT = 1_000_000

_SYMBOLS = {ast.Lt: "<", ast.LtE: "<=", ast.Eq: "==", ast.NotEq: "!=", ast.GtE: ">=", ast.Gt: ">"}
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!=", ">=": "<=", ">": "<"}
_UNITS: dict[str | None, atoms.Unit] = {
    "WORDS": "words",
    "SENTENCES": "sentences",
    "TOKENS": "tokens",
}


def _escaped(text: str) -> tuple[str, str]:
    escaped = text.replace("\n", "\\n").replace("\t", "\\t")
    return escaped, escaped


_EDITS = {"ESCAPED": _escaped, "ERASE": lambda text: (text, "")}


class Forms:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.family = subject.typed.family if subject.typed else None

    def recognise(self, node: ast.expr) -> Condition | None:
        is_absent = self.subject.is_absent
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn() as operator], [right]):
                atom = self._contains(left, right) if is_absent(left) else self._among(left, right)
                return atom.negated() if atom and isinstance(operator, ast.NotIn) else atom
            case ast.Compare(left, [operator], [right]) if type(operator) in _SYMBOLS:
                symbol = _SYMBOLS[type(operator)]
                if is_absent(left):
                    left, symbol, right = right, _MIRRORED[symbol], left
                return self._comparison(node, left, symbol, right) if is_absent(right) else None
            case ast.Call(ast.Name() as function, [first, *others], []) if self.subject.is_hole(
                first
            ) and is_absent(*others):
                if name := self.subject.operator(node):
                    return self._operator(name, [self.subject.value(other) for other in others])
                return self._custom(function, others)
            case ast.Call(ast.Attribute(owner, "startswith" | "endswith" as name), [affix], []):
                if (views := self._digits_or_text(owner)) is not None and is_absent(affix):
                    place: Literal["start", "end"] = "start" if name == "startswith" else "end"
                    texts = _strings(self.subject.value(affix), name)
                    return _any(self._phrase(text, place, views) for text in texts)
            case ast.Call(ast.Attribute(owner, test), [], []) if test in atoms.CHARACTER_TESTS:
                if (views := self._digits_or_text(owner)) is not None and not _case(views):
                    return self._viewed(atoms.Characters(test), views)
            case ast.Call(
                ast.Attribute(owner, "fullmatch" | "match" | "search" as method), arguments, []
            ) if is_absent(owner):
                return self._regex(self.subject.value(owner), method, arguments)
        return None

    def _operator(self, name: str, values: list[Any]) -> Condition | None:
        if name in _UNITS or name == "INT":
            return None
        if len(values) != (name not in _EDITS):
            raise ConstraintError(f"{name} takes a hole{'' if name in _EDITS else ' and a value'}.")
        if name in _EDITS:
            return Edit(name, _EDITS[name])
        if name == "REGEX":
            return self._viewed(hole_types.regex_condition(values[0]), ())
        texts = _strings(values[0], name)
        if name == "STARTS_WITH":
            return _any(self._phrase(text, "start", ()) for text in texts)
        if "" in texts:
            raise ConstraintError(f"The phrase of {name} is empty.")
        stops = tuple(Stop(text, keep=name == "STOPS_AT") for text in texts)
        return stops[0] if len(stops) == 1 else And(stops)

    def _custom(self, function: ast.expr, others: list[ast.expr]) -> Condition | None:
        operator = self.subject.value(function)
        if not isinstance(operator, Operator):
            return None
        operands = tuple(map(self.subject.value, others))
        node = operator.node_type([self.subject.hole, *operands])
        return Custom(lambda text, _: bool(node.forward(text, *operands)), node, operands)

    def _regex(self, owner: Any, method: str, arguments: list[ast.expr]) -> Condition | None:
        if owner is re and len(arguments) in (2, 3):
            text, others = arguments[1], [arguments[0], *arguments[2:]]
        elif isinstance(owner, re.Pattern) and len(arguments) == 1:
            text, others = arguments[0], []
        else:
            return None
        views = self._digits_or_text(text)
        if views is None or _case(views) or not self.subject.is_absent(*others):
            return None
        pattern, *flags = [self.subject.value(other) for other in others] or [owner]
        return self._viewed(hole_types.regex_condition(pattern, method, *flags), views)

    def _contains(self, left: ast.expr, right: ast.expr) -> Condition | None:
        if (views := self._digits_or_text(right)) is None:
            return None
        phrase = self.subject.value(left)
        if not isinstance(phrase, str):
            raise ConstraintError(f"Only a string can be in a hole's text, and this is {phrase!r}.")
        return self._phrase(phrase, "anywhere", views)

    def _among(self, left: ast.expr, right: ast.expr) -> Condition | None:
        views, counted = self._views(left), self._counted(left)
        is_value = self._is_number(left) or self._is_choice(left) or self._is_moment(left)
        is_known = views is not None or counted or is_value
        if not is_known or not self.subject.is_absent(right):
            return None
        values = self.subject.value(right)
        if isinstance(values, str) and views is not None and not _case(views):
            return self._viewed(atoms.SubstringOf(values), views)
        if isinstance(values, str) or not isinstance(values, Iterable):
            return None
        if isinstance(values, range) and values and views is None:
            is_listed = values.step != 1 and not values[hole_types.LISTED :]
            if not is_listed:
                return self._in_range(left, right, values)
        listed = sizes.options(values)
        if counted:
            return _any(self._count(*counted, "==", value) for value in listed)
        return self._one_of(left, listed)

    def _in_range(self, left: ast.expr, right: ast.expr, values: range) -> Condition | None:
        """A long range is masked by its ends, and its step is checked on the finished value."""
        first, last = sorted((values[0], values[-1]))
        low, high = self._relation(left, ">=", first), self._relation(left, "<=", last)
        whole = ast.copy_location(ast.Compare(left, [ast.In()], [right]), left)
        is_whole = self._counted(left) or self._is_integer()
        step = () if values.step == 1 and is_whole else (self.subject.predicate(whole),)
        return And((low, high, *step)) if low and high else None

    def _one_of(self, left: ast.expr, values: list[Any]) -> Condition:
        typed, views = self.subject.typed, self._views(left)
        if typed and isinstance(typed.shape, atoms.Options):
            is_among = _membership(values)
            texts = [text.strip() for text in typed.shape.values if is_among(typed.read(text))]
            return self._options(texts, ())
        if typed and typed.read is int and all(type(value) is int for value in values):
            return self._options(map(str, values), ())  # far cheaper than a comparison for each
        if self._is_moment(left):
            return self._options(filter(None, map(self._iso, values)), ())
        if views is None:
            numbers = [atoms.Number("==", value) for value in values if _is_real(value)]
            texts = [value.strip() for value in values if isinstance(value, str)]
            parts = [*numbers, atoms.Options(tuple(texts))]
            return _any(self._viewed(part, ("strip",)) for part in parts)
        if not all(issubclass(kind, str) for kind in set(map(type, values))):
            raise self._not_text(next(value for value in values if not isinstance(value, str)))
        return self._options(values, views)

    def _comparison(
        self, whole: ast.expr, left: ast.expr, symbol: str, right: ast.expr
    ) -> Condition | None:
        value, typed = self.subject.value, self.subject.typed
        match left:
            case ast.BinOp(first, ast.Add(), second):
                length, offset = (second, first) if self._counted(second) else (first, second)
                if self._counted(length) and self.subject.is_absent(offset):
                    return self._relation(length, symbol, value(right) - value(offset))
            case ast.Call(ast.Name("len"), [ast.Name(self.subject.hole)]) if (
                typed
                and isinstance(typed.shape, Json)
                and typed.shape.schema.get("type") == "array"
            ):
                count = _count("characters", symbol, value(right))
                if isinstance(count, atoms.Count):
                    return ItemCount(self.subject.predicate(whole).test, count.low, count.high)
        return self._relation(left, symbol, value(right))

    def _relation(self, left: ast.expr, symbol: str, bound: Any) -> Condition | None:
        if counted := self._counted(left):
            return self._count(*counted, symbol, bound)
        if self._is_number(left) and _is_real(bound):
            return self._viewed(atoms.Number(symbol, bound), ("strip",))
        if self._is_moment(left) and (iso := self._iso(bound)) and not getattr(bound, "tzinfo", 0):
            return self._viewed(atoms.Date(symbol, iso), ())
        is_text = self._views(left) is not None
        if symbol in ("==", "!=") and (is_text or self._is_number(left) or self._is_choice(left)):
            atom = self._one_of(left, [bound])
            return atom if symbol == "==" else atom.negated()
        if is_text and not isinstance(bound, str):
            raise self._not_text(bound)
        return None

    def _count(self, unit: atoms.Unit, views: Views, symbol: str, bound: Any) -> Condition:
        count = _count(unit, symbol, bound)
        return count.mapped(lambda a: self._viewed(a, views)) if unit == "characters" else count

    def _counted(self, node: ast.expr) -> tuple[atoms.Unit, Views] | None:
        """What a `len(...)` of the hole counts, and in which view of its text."""
        match node:
            case ast.Call(ast.Name("len"), [ast.Call(ast.Attribute(text, "split"), [], [])]):
                return None if self._views(text) is None else ("words", ())
            case ast.Call(ast.Name("len"), [counted]):
                if unit := _UNITS.get(self.subject.operator(counted)):
                    return unit, ()
                if self._views(counted) in ((), ("strip",)) or self._is_number(counted):
                    return "characters", self._views(counted) or ()
        return None

    def _views(self, node: ast.expr) -> Views | None:
        """None if the node is not the hole's text."""
        match node:
            case ast.Name(self.subject.hole) if self.family in (None, "text"):
                return ()
            case ast.Call(ast.Attribute(text, "strip" | "lower" | "upper" as method), [], []):
                inner = self._views(text)
                return None if inner is None else (*inner, method)
        return None

    def _digits_or_text(self, node: ast.expr) -> Views | None:
        """A test that only text can take applies to a number as it is written."""
        return () if self.family == "number" and self.subject.is_hole(node) else self._views(node)

    def _is_number(self, node: ast.expr) -> bool:
        is_typed = self.family == "number" and self.subject.is_hole(node)
        return is_typed or (self.subject.operator(node) == "INT" and self._is_integer())

    def _is_integer(self) -> bool:
        """Whether `int(X)` is X itself."""
        return self.subject.typed is None or self.subject.typed.read is int

    def _is_choice(self, node: ast.expr) -> bool:
        return self.family == "choice" and self.subject.is_hole(node)

    def _is_moment(self, node: ast.expr) -> bool:
        return self.family == "date" and self.subject.is_hole(node)

    def _iso(self, value: Any) -> str | None:
        """The standard form of a value of the hole's own type."""
        syntax = self.subject.typed and self.subject.typed.shape
        if not (isinstance(syntax, Moment) and isinstance(value, datetime.date | datetime.time)):
            return None
        kind = "datetime" if isinstance(value, datetime.datetime) else type(value).__name__
        return value.isoformat() if kind == syntax.kind else None

    def _viewed(self, atom: Condition, views: Views) -> Condition:
        typed = self.subject.typed
        if typed and self.family in ("number", "date") and isinstance(typed.shape, Spelt):
            is_json = isinstance(typed.shape, Json)
            return (
                atoms.Viewed(atom, ("strip",))
                if is_json
                else Respelt(atom, ("strip",), typed.shape)
            )
        if typed:  # its text may begin with a space
            views = ("strip", *(method for method in views if method != "strip"))
        return atoms.Viewed(atom, views, is_brief=isinstance(atom, atoms.Shape)) if views else atom

    def _phrase(self, text: str, place: atoms.Place, views: Views) -> Condition:
        if _cased(text, views) != text:
            return Constant(False)
        return self._viewed(atoms.Phrase(text, place, _case(views)), views)

    def _options(self, values: Iterable[str], views: Views) -> Condition:
        kept = tuple(v for v in values if _cased(v, views) == v) if views else tuple(values)
        return self._viewed(atoms.Options(kept, _case(views)), views)

    def _not_text(self, value: Any) -> ConstraintError:
        hole = self.subject.hole
        if isinstance(value, list | tuple | set):
            return ConstraintError(
                f"{hole} is text, and {value!r:.100} is several values. "
                f"For one of them, write `{hole} in` before one flat list, and not `==`."
            )
        return ConstraintError(
            f"{hole} is text, and {value!r} is not. "
            f"Give the hole a type, as in [{hole}: {type(value).__name__}]."
        )


def _membership(values: list[Any]) -> Callable[[Any], bool]:
    """As `in`, without a walk through all the strings and integers each time."""
    plain = {value for value in values if type(value) in (str, int)}
    others = [value for value in values if type(value) not in (str, int)]
    return lambda v: (v in plain or v in others) if type(v) in (str, int) else v in values


def _any(parts: Iterable[Condition]) -> Condition:
    listed = tuple(sizes.conditions(parts))
    return listed[0] if len(listed) == 1 else Or(listed)


def _strings(value: Any, operator: str) -> list[str]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str)
    texts = sizes.conditions(value) if is_many else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ConstraintError(f"{operator} takes a string or a list of strings, not {value!r}.")
    return texts


def _is_real(value: Any) -> bool:
    return isinstance(value, Real | Decimal) and not isinstance(value, bool)


def _case(views: Views) -> patterns.Case:
    return "upper" if "upper" in views else "lower" if "lower" in views else ""


def _cased(text: str, views: Views) -> str:
    for method in views:
        text = text if method == "strip" else getattr(text, method)()
    return text


def _count(unit: atoms.Unit, symbol: str, bound: Any) -> Condition:
    if not _is_real(bound) or math.isnan(bound):
        raise ConstraintError(f"A length is compared with a number, not with {bound!r}.")
    if abs(bound) > MAX_COUNT:  # no context window holds such a value
        return Constant(atoms.COMPARISONS[symbol](0, bound))
    floor, ceiling = math.floor(bound), math.ceil(bound)
    if symbol == "!=":
        return atoms.count_between(unit, ceiling, floor).negated()
    low = {">": floor + 1, ">=": ceiling, "==": ceiling}.get(symbol, 0)
    high = {"<": ceiling - 1, "<=": floor, "==": floor}.get(symbol)
    return atoms.count_between(unit, low, high)
