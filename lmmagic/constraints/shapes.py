"""What a constraint asks for, in terms that a model or a server can be told."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Literal

from lmmagic.constraints import json_scalars, json_tree
from lmmagic.constraints.atoms import Count, Date, Number, Options, Regex, Viewed
from lmmagic.constraints.conditions import TRUE, And, Condition, Constant, Or, Predicate, Unknown
from lmmagic.constraints.constraint import Constraint
from lmmagic.constraints.dates import Moment
from lmmagic.constraints.grammars import Grammar, Json, narrowed
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.numerals import Numeral
from lmmagic.constraints.spans import Copied
from lmmagic.constraints.spellings import Restated, Standard

Kind = Literal[
    "options", "json", "call", "tools", "span", "regex", "grammar", "phrase",
    "int", "float", "decimal", "date", "time", "datetime",
]  # fmt: skip
_LONGEST_PHRASE = 5  # words
_KEYWORDS = {comparison: keyword for keyword, comparison in json_scalars.BOUNDS.items()}


@dataclass(frozen=True)
class HoleShape:
    """A "call" is the arguments of its one tool. "tools" is `{"name": ..., "arguments": ...}`."""

    kind: Kind
    options: tuple[str, ...] = ()  # valid texts, one for each value
    schema: dict[str, Any] | None = None  # of JSON or a number. A span has `"x-span": true`.
    pattern: str = ""  # a regex, or a Lark grammar
    tools: tuple[dict[str, Any], ...] = ()  # each with its name, description and parameters
    names: tuple[str, ...] = ()  # of options that are an Enum's numbers
    words: int = 0  # the most in a phrase

    @property
    def is_json(self) -> bool:
        return self.kind in ("json", "call", "tools")

    @property
    def is_number(self) -> bool:
        return self.kind in ("int", "float", "decimal")


def shape_of(constraint: Constraint, with_predicates: bool = True) -> HoleShape | None:
    """None for free text. To list options, the program's own conditions are run on each."""
    if (listed := _listed(constraint.condition)) is not None:
        options = _valid(listed, constraint, with_predicates)
        return HoleShape("options", options, names=member_names(constraint, options))
    parts = _required(constraint)
    typed = next((part for part in parts if isinstance(part, Typed)), None)
    match typed and typed.shape:
        case Json() as json if typed:
            schema = json_tree.plain_schema(narrowed(json, parts).schema)
            kind: Kind = "call" if typed.family == "call" else "tools" if typed.tools else "json"
            return HoleShape(kind, schema=schema, tools=tuple(t.to_dict() for t in typed.tools))
        case Numeral(number) if typed:
            return HoleShape(number, schema=_number_schema(number, [*parts, *typed.bounds]))
        case Moment(moment):
            return HoleShape(moment)
        case Copied():
            return HoleShape("span")
        case Grammar(lark):
            return HoleShape("grammar", pattern=lark)
    if typed and typed.family == "number":
        return HoleShape("int", schema=_number_schema("int", parts))
    regexes = (part for part in parts if isinstance(part, Regex) and part.method == "fullmatch")
    return next((HoleShape("regex", pattern=regex.compiled.pattern) for regex in regexes), None)


def _required(constraint: Constraint) -> list[Condition]:
    return [part.atom if isinstance(part, Viewed) else part for part in constraint.required]


def phrase_of(constraint: Constraint) -> HoleShape | None:
    """A bound of a few words leaves room for an answer, but not for a sentence that leads to it."""
    parts = _required(constraint)
    bounds = (part.high for part in parts if isinstance(part, Count) and part.unit == "words")
    most = min((high for high in bounds if high), default=0)
    return HoleShape("phrase", words=most) if 0 < most <= _LONGEST_PHRASE else None


def member_names(constraint: Constraint, options: Sequence[str]) -> tuple[str, ...]:
    """The numbers of an Enum tell a model nothing. Other options have no names."""
    for typed in constraint.types:
        if typed.family == "choice" and all(typed.check(option, 0) for option in options):
            members = [typed.value(option) for option in options]
            if all(isinstance(one, Enum) and not isinstance(one.value, str) for one in members):
                return tuple(one.name for one in members)
    return ()


def _number_schema(kind: str, parts: list[Condition]) -> dict[str, Any]:
    bounds = {
        _KEYWORDS[part.comparison]: part.bound if type(part.bound) is int else float(part.bound)
        for part in parts
        if isinstance(part, Number) and part.comparison in _KEYWORDS
    }
    finite = {keyword: bound for keyword, bound in bounds.items() if abs(bound) < 1e300}
    return {"type": "integer" if kind == "int" else "number", **finite}


def _listed(condition: Condition) -> tuple[str, ...] | None:
    """Texts among which are all the values, if there are finitely many."""
    match condition:
        case Options(values) | Restated(values):
            return values
        case Number("==", bound):
            return (str(bound),)
        case Date("==", day):
            return (day,)
        case Constant(False):
            return ()
        case Viewed(inner):
            return _listed(inner)
        case Typed(shape=inner, bounds=bounds):
            return _listed(And((inner, *bounds)))
        case And(parts):
            finite = [some for some in map(_listed, parts) if some is not None]
            return min(finite, key=len, default=None)
        case Or(parts) if None not in (lists := list(map(_listed, parts))):
            return tuple(text for some in lists for text in some or ())
    return None


def _valid(
    texts: tuple[str, ...], constraint: Constraint, with_predicates: bool
) -> tuple[str, ...]:
    def judged(atom: Condition) -> Condition:
        counts_tokens = isinstance(atom, Count) and atom.unit == "tokens"
        return TRUE if counts_tokens else atom if with_predicates else Predicate.waived(atom)

    judges = [atom for atom in constraint.atoms if not isinstance(atom, Unknown)]
    is_bool = any(typed.name == "bool" for typed in constraint.types)
    texts = tuple(text for text in texts if text in ("true", "false")) if is_bool else texts
    if len(judges) == 1 and isinstance(getattr(judges[0], "shape", judges[0]), Options):
        return tuple(dict.fromkeys(texts))
    condition = constraint.condition.mapped(judged)
    return tuple(text for text in dict.fromkeys(texts) if condition.check(Standard(text), 0))
