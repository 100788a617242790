"""A JSON Schema as a tree of the values that it admits, with `$ref` and `allOf` worked out.

The tree gives the grammar and guides the reading. It may admit more than the schema does, since
the finished value is validated too. It has no room for keys that the schema does not name, which
a model would invent.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import referencing
import referencing.exceptions
from referencing.jsonschema import DRAFT202012

from lmmagic import limits
from lmmagic.constraints import atoms, json_scalars, sizes, spans
from lmmagic.errors import ConstraintError

KIND, NEEDS_ZONE, FIRST_KEYS = "x-kind", "x-needs-zone", "x-first-keys"
Schema = dict[str, Any]
Parts = tuple[Schema, ...]  # schemas that must all hold

_KEYWORDS = {  # by which a schema without a type shows the one that it means
    "object": {"properties", "required", "additionalProperties", "patternProperties"},
    "array": {"items", "prefixItems", "minItems", "maxItems", "contains"},
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {*json_scalars.BOUNDS, "multipleOf"},
}
_TYPES = (*_KEYWORDS, "integer", "boolean", "null")
_PLAIN_TYPES = {str: "string", int: "integer", bool: "boolean", type(None): "null"}
_DEPENDENCIES = 4  # each doubles the branches, so the others are left to the check
_NOTES = {"title", "description", "default", "examples"}
_EXPANDED = {"type", "$ref", "$defs", "allOf", "anyOf", *_NOTES}  # nothing is left of them to check


@dataclass(eq=False)
class Choice:
    """A value of any of these kinds. A recursive schema leads back to its own choice."""

    kinds: list[Node] = field(default_factory=list)
    is_complete: bool = False

    def __bool__(self) -> bool:
        return bool(self.kinds) or not self.is_complete


@dataclass(eq=False)
class Constants:
    values: list[Any]


@dataclass(eq=False)
class Number:
    kind: Any  # "int", "float" or "decimal"
    bounds: tuple[atoms.Number, ...]
    rule: str  # for the standard form, if there are limits


@dataclass(eq=False)
class String:
    rule: str  # if it has limits
    source: str | bool = False  # of a span: its text, or true for the prompt's
    moment: Any = None  # "date", "time" or "datetime"
    needs_zone: bool = False


@dataclass(eq=False)
class Array:
    first: list[Choice]
    others: Choice | None
    low: int
    high: int | None


@dataclass(eq=False)
class Object:
    members: dict[str, Choice]
    required: list[str]
    first_keys: list[str]
    others: list[tuple[str | None, Choice]]  # keys that are not named: a pattern, and the value
    low: int
    high: int | None


Node = Constants | Number | String | Array | Object


def tree_of(schema: Schema) -> Choice:
    if sizes.is_deeper(schema, limits.SCHEMA_DEPTH):
        raise too_deep()
    written = json.dumps(schema, default=str)
    sizes.require_at_most(limits.GRAMMAR_CHARACTERS, len(written), "characters in a type's schema")
    return _tree_of(written)


@lru_cache(64)
def _tree_of(written: str) -> Choice:
    schema = json.loads(written)
    try:
        return _Builder(schema).choice([schema])
    except RecursionError:
        raise too_deep() from None


def too_deep() -> ConstraintError:
    return sizes.past(limits.SCHEMA_DEPTH, "levels in a type's JSON Schema")


def _validator(schema: Schema) -> Any:
    """With an empty registry, so that a $ref never causes a download."""
    import jsonschema  # takes up to two seconds, and most Python types never need it

    return jsonschema.validators.validator_for(schema)(schema, registry=referencing.Registry())


def validating(schema: Schema) -> Callable[[Any], Any]:
    """A function that returns a valid value, and raises ValueError for any other."""
    if sizes.is_deeper(schema, limits.SCHEMA_DEPTH):
        raise too_deep()
    _require_schema(json.dumps(schema, default=str))
    validator = _validator(schema)

    def validated(value: Any) -> Any:
        if not validator.is_valid(value):
            raise ValueError("The value breaks its schema.")
        return value

    return validated


@lru_cache(64)
def _require_schema(written: str) -> None:
    import jsonschema

    schema = json.loads(written)
    try:
        jsonschema.validators.validator_for(schema).check_schema(schema)
    except jsonschema.SchemaError as error:
        problem = f"{error.message:.200}, at {error.json_path:.100}"
        raise ConstraintError(f"This is not a JSON Schema: {problem}.") from None


def plain_schema(schema: Any) -> Any:
    """For a model to read: a span is marked `"x-span": true`, and our other marks are gone."""
    if isinstance(schema, list):
        return [plain_schema(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: key == spans.MARK or plain_schema(value)
        for key, value in schema.items()
        if key not in (KIND, NEEDS_ZONE, FIRST_KEYS)
    }


class _Builder:
    def __init__(self, root: Schema) -> None:
        self._root = root
        resource = DRAFT202012.create_resource(root)
        self._resolver = referencing.Registry().resolver_with_root(resource)
        self._known: dict[frozenset[int], tuple[Sequence[Any], Choice]] = {}
        self._branches = 0

    def choice(self, schemas: Sequence[Any]) -> Choice:
        """The values that satisfy all these schemas."""
        schemas = [schema for schema in schemas if schema not in (True, {})]
        if (key := frozenset(map(id, schemas))) not in self._known:
            choice = Choice()
            self._known[key] = schemas, choice  # the schemas are kept, so that their ids are too
            choice.kinds = [n for parts in self._expand(schemas, ()) for n in self._nodes(parts)]
            choice.is_complete = True
        return self._known[key][1]

    def _expand(self, waiting: Sequence[Any], done: Parts) -> Iterator[Parts]:
        """The disjunctive normal form: one tuple of schemas for each way through the branches."""
        waiting = list(waiting)
        while waiting:
            schema = waiting.pop(0)
            if schema is False:
                return
            if isinstance(schema, list):  # of branches
                self._branches += len(schema)
                sizes.require_at_most(limits.SCHEMA_BRANCHES, self._branches, "branches of a type")
                for branch in schema:
                    yield from self._expand([*branch, *waiting], done)
                return
            if schema is not True and not any(schema is other for other in done):
                done += (schema,)
                waiting += self._implied(schema)
        yield done

    def _implied(self, schema: Schema) -> Iterator[Any]:
        if isinstance(reference := schema.get("$ref"), str):
            try:
                yield self._resolver.lookup(reference).contents
            except referencing.exceptions.Unresolvable:
                raise ConstraintError(
                    f"The $ref {reference!r:.100} is not in the schema."
                ) from None
        yield from schema.get("allOf", ())
        if "anyOf" in schema:
            yield [[branch] for branch in schema["anyOf"]]
        if branches := schema.get("oneOf"):
            yield [
                [one, {"not": {"anyOf": [b for b in branches if b is not one]}}] for one in branches
            ]
        for key, needed in list(schema.get("dependentRequired", {}).items())[:_DEPENDENCIES]:
            yield [[{"not": {"required": [key]}}], [{"required": [key, *needed]}]]
        if "if" in schema:
            then, otherwise = schema.get("then", True), schema.get("else", True)
            yield [[schema["if"], then], [{"not": schema["if"]}, otherwise]]

    def _nodes(self, parts: Parts) -> Iterator[Node]:
        if listing := next((part for part in parts if "const" in part or "enum" in part), None):
            key = "enum" if "enum" in listing else "const"
            rest = {other: value for other, value in listing.items() if other != key}
            values = listing[key] if key == "enum" else [listing[key]]
            if kept := self._valid(values, (rest, *(p for p in parts if p is not listing))):
                yield Constants(kept)
            return
        possible = _types(parts)
        named = any("type" in part for part in parts)
        meant = [t for t in possible if any(_KEYWORDS.get(t, set()) & p.keys() for p in parts)]
        nodes = [node for name in ([] if named else meant) if (node := self._node(name, parts))]
        yield from nodes or filter(None, (self._node(name, parts) for name in possible))

    def _valid(self, values: Sequence[Any], parts: Parts) -> list[Any]:
        types = _types(parts)
        is_typed = all(_PLAIN_TYPES.get(type(value)) in types for value in values)
        judged = [part for part in parts if part.keys() - _EXPANDED or not is_typed]
        validators = [_validator(self._root).evolve(schema=part) for part in judged]
        return [value for value in values if all(each.is_valid(value) for each in validators)]

    def _node(self, name: str, parts: Parts) -> Node | None:
        marks = {key: value for part in parts for key, value in part.items()}
        if name in ("boolean", "null"):
            values = self._valid([None] if name == "null" else [True, False], parts)
            return Constants(values) if values else None
        if name in ("integer", "number"):
            own = json_scalars.number_limits(parts)
            rule = json_scalars.rule(name, own)
            kind = marks.get(KIND, "int" if name == "integer" else "float")
            return None if rule is None else Number(kind, json_scalars.bounds(own), rule)
        if name == "string":
            moment = marks.get(KIND, "date" if marks.get("format") == "date" else None)
            own = json_scalars.string_limits(parts)
            moment = moment if len(own) == 1 and list(own[0]) == ["format"] else None
            if (rule := "" if moment else json_scalars.rule(name, own)) is None:
                return None
            return String(rule, marks.get(spans.MARK, False), moment, marks.get(NEEDS_ZONE, False))
        return self._array(parts) if name == "array" else self._object(parts)

    def _array(self, parts: Parts) -> Array | None:
        layouts = [
            (part["items"], part.get("additionalItems", True))
            if isinstance(part.get("items"), list)  # before draft 2020-12
            else (part.get("prefixItems", []), part.get("items", True))
            for part in parts
        ]
        length = max((len(first) for first, _ in layouts), default=0)
        *first, others = (
            self.choice([own[index] if index < len(own) else rest for own, rest in layouts])
            for index in range(length + 1)
        )
        low, high = _counts(parts, "Items")
        possible = list(itertools.takewhile(bool, [*first, others]))
        if len(possible) <= length:
            high = len(possible) if high is None else min(high, len(possible))
        if high is not None and low > high:
            return None
        return Array(possible[:length], others if len(possible) > length else None, low, high)

    def _object(self, parts: Parts) -> Object | None:
        required = list(dict.fromkeys(key for part in parts for key in _required(part)))
        named = [key for part in parts for key in part.get("properties", ())]
        banned = set(_banned_keys(parts, required))
        members = {
            key: choice
            for key in dict.fromkeys([*named, *required])
            if key not in banned
            and (choice := self.choice([s for part in parts for s in _schemas_of(key, part)]))
        }
        low, high = _counts(parts, "Properties")
        extra = [p["additionalProperties"] for p in parts if "additionalProperties" in p]
        others: list[tuple[str | None, Choice]] = [
            (pattern, self.choice([schema]))
            for part in parts
            for pattern, schema in part.get("patternProperties", {}).items()
        ]
        if extra or low > len(members) or not (others or any("properties" in p for p in parts)):
            names = (part.get("propertyNames") for part in parts)
            pattern = next((_key_pattern(self.choice([n]), n) for n in names if n), None)
            others.append((pattern, self.choice(extra)))
        others = [(pattern, choice) for pattern, choice in others if choice]
        most = high if high is not None or others else len(members)
        if not members.keys() >= set(required) or (
            most is not None and max(low, len(required)) > most
        ):
            return None
        first_keys = [key for part in parts for key in part.get(FIRST_KEYS, ())]
        return Object(members, required, first_keys, others, low, high)


def _key_pattern(names: Choice, schema: Any) -> str | None:
    match names.kinds:
        case [Constants(values)]:
            return f"^({'|'.join(re.escape(str(value)) for value in values)})$"
    return schema.get("pattern") if isinstance(schema, dict) else None


def _types(parts: Parts) -> list[str]:
    possible = list(_TYPES)
    for part in parts:
        if "type" in part:
            possible = [name for name in possible if name in _named_types(part)]
    for other in _negated(parts):
        if other.keys() - _NOTES == {"type"}:
            possible = [name for name in possible if name not in _named_types(other)]
    return [name for name in possible if name != "integer" or "number" not in possible]


def _named_types(schema: Schema) -> list[str]:
    names = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
    return [*names, "integer"] if "number" in names else names


def _negated(parts: Parts) -> Iterator[Schema]:
    for part in parts:
        if isinstance(other := part.get("not"), dict):
            branches = other["anyOf"] if list(other) == ["anyOf"] else [other]
            yield from (branch for branch in branches if isinstance(branch, dict))


def _banned_keys(parts: Parts, required: list[str]) -> Iterator[str]:
    """A schema that must fail does so surely if a key is missing that it requires."""
    for other in _negated(parts):
        spare = [key for key in _required(other) if key not in required]
        if len(spare) == 1 and other.keys() <= {"required", "type", *_NOTES}:
            yield spare[0]


def _required(schema: Schema) -> list[str]:
    return keys if isinstance(keys := schema.get("required"), list) else []


def _schemas_of(key: str, part: Schema) -> list[Any]:
    by_pattern = part.get("patternProperties", {}).items()
    own = [schema for pattern, schema in by_pattern if re.search(pattern, key)]
    own += [part["properties"][key]] if key in part.get("properties", ()) else []
    return own or [part.get("additionalProperties", True)]


def _counts(parts: Parts, what: str) -> tuple[int, int | None]:
    highs = [int(part[f"max{what}"]) for part in parts if f"max{what}" in part]
    return max((int(p.get(f"min{what}", 0)) for p in parts), default=0), min(highs, default=None)
