"""A hole's annotation becomes a shape for its text and a way to read the value."""

from __future__ import annotations

import datetime
import enum
import json
import re
import typing
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

from lmmagic import limits
from lmmagic.constraints import (
    dates,
    functions,
    json_scalars,
    json_tree,
    patterns,
    python_regex,
    python_types,
    sizes,
    spans,
    tools,
)
from lmmagic.constraints.atoms import Number, Options, Regex, Shape
from lmmagic.constraints.conditions import And, Condition
from lmmagic.constraints.grammars import ContextFree, Grammar, Json
from lmmagic.constraints.numerals import Numeral
from lmmagic.constraints.setting import Setting
from lmmagic.constraints.spellings import Spelt, Standard, unspaced
from lmmagic.constraints.tools import Tool
from lmmagic.constraints.vocabulary import Mask, Vocabulary
from lmmagic.errors import ConstraintError
from lmmagic.trace import Excerpt

LISTED = 1000  # a longer range is masked by its ends, and its step is checked afterwards
_SCHEMA_KEYWORDS = {
    "type",
    "properties",
    "items",
    "enum",
    "const",
    "anyOf",
    "oneOf",
    "allOf",
    "$ref",
}
_NUMBERS: dict[Any, Any] = {int: "int", float: "float", Decimal: "decimal"}
_MOMENTS: dict[Any, dates.Kind] = {
    datetime.date: "date",
    datetime.time: "time",
    datetime.datetime: "datetime",
}


@dataclass(frozen=True, eq=False)
class Typed(Condition):
    """Text of a shape, after an optional space, that `read` turns into a Python value."""

    name: str
    shape: Condition
    read: Callable[[str], Any]  # raises ValueError for a value that the type refuses
    family: Literal["number", "choice", "date", "text", "call", "other"] = "other"
    may_have_space: bool = True
    bounds: tuple[Number | Options, ...] = ()  # that the type itself sets
    tools: tuple[Tool, ...] = ()

    @property
    def room(self) -> int:
        return self.shape.room

    def body(self, text: str) -> str:
        return unspaced(text) if self.may_have_space else text

    def readings(self, text: str, tokens: int = 0) -> list[str]:
        """The standard form of each value of this type that the text may mean."""
        body = self.body(text)
        if isinstance(self.shape, Spelt):
            meant = self.shape.readings(body)
        else:
            meant = [body] if self.shape.check(body, tokens) else []
        return [Standard(text if one == body else one) for one in meant if self._is_value(one)]

    def _is_value(self, standard: str) -> bool:
        try:
            self.read(standard)
        except ValueError:
            return False
        return all(bound.check(standard, 0) for bound in self.bounds)

    def value(self, text: str) -> Any:
        """Raises ValueError if the text is none."""
        if isinstance(self.shape, Spelt) and not isinstance(text, Standard):
            text, *_ = self.readings(text)
        return self.read(str(self.body(text)))

    def excerpts(self, standard: str) -> tuple[Excerpt, ...]:
        return self.shape.excerpts(self.body(standard)) if isinstance(self.shape, Spelt) else ()

    def check(self, text: str, tokens: int) -> bool:
        return bool(self.readings(text, tokens))

    def pattern(self, tokens: int) -> str:
        term = self.shape.pattern(tokens)
        if isinstance(self.shape, Spelt):
            term = patterns.both([term, *(self.shape.respelt(b, tokens) for b in self.bounds)])
        spaced = self.may_have_space and term != patterns.ANY
        return patterns.sequence('" "?', term) if spaced else term

    def terminators(self, text: str, allowed: Mask, vocabulary: Vocabulary) -> Mask | None:
        if self.family == "text":  # " Yale" ends "New", though the source has "New York"
            return vocabulary.outside_word & ~allowed
        if self.family in ("number", "date"):
            is_digit = (vocabulary.first_bytes >= ord("0")) & (vocabulary.first_bytes <= ord("9"))
            return vocabulary.ordinary & ~is_digit & ~allowed
        return Shape().terminators(text, allowed, vocabulary)

    def closers(self, text: str, upcoming: str, patience: int) -> Sequence[str]:
        return self.shape.closers(self.body(text), upcoming, patience)


INTEGER = Typed("int", Regex(re.compile(functions.INTEGER)), int, "number")


def from_annotation(
    annotation: Any, after_space: bool, setting: Setting | None = None
) -> Condition:
    """`after_space` says that the prompt ends in white space, so the value needs none.

    Without a setting, `int` is plain digits, as a test on text means it.
    """
    if isinstance(annotation, str | re.Pattern):
        return regex_condition(annotation)
    if annotation is str:
        return And(())
    try:
        is_digits = annotation is int and setting is None
        typed = INTEGER if is_digits else _typed(annotation, setting or Setting(may_restate=False))
    except RecursionError:  # from pydantic, before there is a schema to measure
        raise json_tree.too_deep() from None
    if isinstance(typed.shape, ContextFree):
        typed.shape.verify()
    return replace(typed, may_have_space=typed.may_have_space and not after_space)


def regex_condition(pattern: Any, method: str = "fullmatch", flags: int = 0) -> Regex:
    written = getattr(pattern, "pattern", pattern)
    size = len(written) if isinstance(written, str) else 0
    sizes.require_at_most(limits.REGEX_CHARACTERS, size, "characters in a regular expression")
    try:
        return Regex(re.compile(pattern, flags), method)
    except RecursionError:  # from Python's parser, before there is a tree to measure
        raise python_regex.too_deep() from None
    except (re.error, TypeError, OverflowError) as error:
        raise ConstraintError(f"{pattern!r:.200} is not a regular expression: {error}.") from None


def choice(name: str, values: Iterable[Any]) -> Typed:
    listed = sizes.options(values)
    if set(map(type, listed)) == {str}:
        return _choice_of_texts(name, tuple(listed))
    return _choice(name, listed)


@lru_cache(8)
def _choice_of_texts(name: str, texts: tuple[str, ...]) -> Typed:
    """Made once for all the rows of a batch."""
    return _choice(name, texts)


def _choice(name: str, values: Sequence[Any]) -> Typed:
    by_text = {str(v.value if isinstance(v, enum.Enum) else v): v for v in values}
    has_own_space = any(text.startswith(" ") for text in by_text)
    return Typed(name, Options(tuple(by_text)), by_text.__getitem__, "choice", not has_own_space)


def _typed(annotation: Any, setting: Setting) -> Typed:
    if isinstance(annotation, list | tuple):
        if any(issubclass(kind, type) for kind in set(map(type, annotation))):
            raise ConstraintError("A list of values holds no types. For a list, write list[str].")
        return choice("choice", annotation)
    if isinstance(annotation, dict):
        return _from_schema(annotation, setting)
    if tools.is_function(annotation):
        return _from_function(tools.tool_of(annotation), setting)
    name = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    name = re.sub(r"\b(typing|__main__|collections\.abc|lmmagic(\.\w+)*)\.|<class '|'>", "", name)
    if isinstance(annotation, type) and annotation in _NUMBERS:
        return Typed(name, Numeral(_NUMBERS[annotation], setting), annotation, "number")
    if isinstance(annotation, type) and annotation in _MOMENTS:
        moment = dates.Moment(_MOMENTS[annotation], setting, is_alone=True)
        return Typed(name, moment, annotation.fromisoformat, "date")  # type: ignore[attr-defined]
    if annotation is bool:
        words = {"true": True, "false": False, "yes": True, "no": False}
        truths = words | {word.title(): truth for word, truth in words.items()}
        return Typed(name, Options(tuple(truths)), truths.__getitem__, "choice")
    if isinstance(annotation, range) and len(annotation[: LISTED + 1]) > LISTED:
        low, high = sorted((annotation[0], annotation[-1]))
        return Typed(
            name,
            Numeral("int", setting),
            lambda text: annotation[annotation.index(int(text))],
            "number",
            bounds=(Number(">=", low), Number("<=", high)),
        )
    if isinstance(annotation, range):
        listed = Options(tuple(map(str, annotation)))
        return Typed(name, Numeral("int", setting), int, "number", bounds=(listed,))
    if isinstance(annotation, enum.EnumType):
        return choice(name, annotation)
    if typing.get_origin(annotation) is Literal:
        return choice(name, typing.get_args(annotation))
    if isinstance(annotation, Grammar):
        return Typed("Grammar", annotation, str)
    typed = _from_python_type(python_types.adapted(annotation, name, setting.lookup), name, setting)
    return replace(typed, tools=tuple(annotation)) if isinstance(annotation, tools.Tools) else typed


def _from_schema(schema: dict[str, Any], setting: Setting) -> Typed:
    if schema and not schema.keys() & _SCHEMA_KEYWORDS:
        example = '{"type": "object", "properties": ...}'
        raise ConstraintError(f"A dict as a type is a JSON Schema, such as {example}.")
    validated = json_tree.validating(schema)
    return Typed("JSON Schema", Json(schema, setting), lambda text: validated(json.loads(text)))


def _from_function(tool: Tool, setting: Setting) -> Typed:
    arguments = python_types.adapted(tool.arguments_type, tool.name)
    shape = Json(arguments.schema, setting)
    return Typed(
        tool.name, shape, lambda text: tool.call(arguments.read(text)), "call", tools=(tool,)
    )


def _from_python_type(adapted: python_types.Adapted, name: str, setting: Setting) -> Typed:
    """A number, a date or a span that stands alone is written without JSON's syntax."""
    schema = adapted.schema

    def read_as_string(text: str) -> Any:
        return adapted.read(json.dumps(text))

    if (source := schema.get(spans.MARK)) is not None:
        copied = spans.Copied(setting.sources if source is True else (source,))
        return Typed(name, copied, read_as_string, "text")
    moment = schema.get(json_tree.KIND, schema.get("format"))
    if moment in dates.FORMS:
        needs_zone = schema.get(json_tree.NEEDS_ZONE, False)
        return Typed(name, dates.Moment(moment, setting, needs_zone), read_as_string, "date")
    if schema.get("type") in ("integer", "number") and not schema.keys() & {"multipleOf", "enum"}:
        kind = schema.get(json_tree.KIND, "int" if schema["type"] == "integer" else "float")
        bounds = json_scalars.bounds([schema])
        read = read_as_string if kind == "decimal" else adapted.read
        return Typed(name, Numeral(kind, setting), read, "number", bounds=bounds)
    is_number = schema.get("type") in ("integer", "number")
    return Typed(name, Json(schema, setting), adapted.read, "number" if is_number else "other")
