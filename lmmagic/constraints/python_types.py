"""A Python type's JSON Schema, and the reading of JSON as that type. Both are pydantic's."""

from __future__ import annotations

import collections.abc
import contextlib
import dataclasses
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pydantic
import typing_extensions
from pydantic.json_schema import GenerateJsonSchema

from lmmagic.constraints import functions, json_tree
from lmmagic.errors import ConstraintError

_LAZY = (collections.abc.Iterable, collections.abc.Iterator, collections.abc.Generator)


@dataclass(frozen=True)
class Adapted:
    schema: dict[str, Any]
    adapter: pydantic.TypeAdapter[Any]
    has_iterators: bool

    def read(self, text: str) -> Any:
        value = self.adapter.validate_json(text)
        return _listed(value) if self.has_iterators else value


class _Generator(GenerateJsonSchema):
    """Keeps what JSON Schema's own formats would lose."""

    def decimal_schema(self, schema: Any) -> Any:
        bounds = {key: float(schema[key]) for key in ("ge", "gt", "le", "lt") if key in schema}
        return {**self.float_schema({"type": "float", **bounds}), json_tree.KIND: "decimal"}  # type: ignore[typeddict-item]

    def time_schema(self, schema: Any) -> Any:
        return {**super().time_schema(schema), **_zoned("time", schema)}

    def datetime_schema(self, schema: Any) -> Any:
        return {**super().datetime_schema(schema), **_zoned("datetime", schema)}

    def enum_schema(self, schema: Any) -> Any:
        """The numbers of an Enum tell a model nothing."""
        names = [
            f"{m.value} is {m.name}" for m in schema["members"] if not isinstance(m.value, str)
        ]
        return super().enum_schema(schema) | ({"description": ", ".join(names)} if names else {})

    def dict_schema(self, schema: Any) -> Any:
        is_numbered = schema.get("keys_schema", {}).get("type") == "int"
        names = {"propertyNames": {"pattern": f"^({functions.INTEGER})$"}} if is_numbered else {}
        return {**super().dict_schema(schema), **names}

    def call_schema(self, schema: Any) -> Any:
        """pydantic would run the function to validate its arguments."""
        if not isinstance(function := schema["function"], type):
            name = getattr(function, "__name__", "f")
            raise ConstraintError(f"A function within a type is written Tools({name}).")
        return super().call_schema(schema)


def _zoned(kind: str, schema: Mapping[str, Any]) -> dict[str, Any]:
    return {json_tree.KIND: kind, json_tree.NEEDS_ZONE: schema.get("tz_constraint") == "aware"}


def adapted(annotation: Any, name: str, lookup: Callable[[str], Any] = lambda _: None) -> Adapted:
    """`lookup` gives the classes of a program, which pydantic would seek in a module."""
    names: dict[str, Any] = {}
    while True:
        try:
            make = _adapted if _is_hashable(annotation) else _adapted.__wrapped__
            return make(annotation, name, tuple(names.items()))
        except (pydantic.PydanticUserError, TypeError, NameError) as error:
            missing = error.name if isinstance(error, NameError) else None
            if not missing or missing in names or (found := lookup(missing)) is None:
                reason = str(error).partition("\n")[0]
                raise ConstraintError(
                    f"{name} cannot be the type of a hole: {reason:.300}"
                ) from None
            names[missing] = found


def _is_hashable(annotation: Any) -> bool:
    try:
        hash(annotation)
    except TypeError:
        return False
    return True


@lru_cache(64)
def _adapted(annotation: Any, name: str, names: tuple[tuple[str, Any], ...]) -> Adapted:
    """The rows of a batch share it. The name tells `Literal[1, 2]` from `Literal[2, 1]`."""
    adapter = pydantic.TypeAdapter(for_pydantic(annotation, dict(names)))
    adapter.rebuild(_types_namespace=dict(names))
    schema = adapter.json_schema(schema_generator=_Generator)
    return Adapted(schema, adapter, "'generator'" in repr(adapter.core_schema))


def typed_dict(name: str, fields: Mapping[str, Any]) -> Any:
    return typing_extensions.TypedDict(name, fields)  # type: ignore[operator]


def for_pydantic(annotation: Any, names: Mapping[str, Any] | None = None) -> Any:
    """Before Python 3.12, pydantic takes only the TypedDict of typing_extensions."""
    made: dict[Any, Any] = {}  # since a TypedDict may hold itself

    def converted(hint: Any) -> Any:
        if typing.is_typeddict(hint):
            return made.get(hint) or converted_dict(hint)
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        inner = tuple(map(converted, arguments))
        if (origin or hint) in _LAZY:
            return types.GenericAlias(list, inner[:1] or (Any,))
        if inner == arguments:
            return hint
        return (typing.Union if origin is types.UnionType else origin)[inner]

    def converted_dict(given: Any) -> Any:
        hints = typing.get_type_hints(given, localns=names or None, include_extras=True)
        made[given] = new = typed_dict(given.__name__, {})
        new.__doc__, optional = given.__doc__, given.__optional_keys__
        new.__required_keys__, new.__optional_keys__ = given.__required_keys__, optional
        new.__annotations__ = {key: converted(hint) for key, hint in hints.items()}
        return new

    return converted(annotation)


def _listed(value: Any) -> Any:
    """For an `Iterable` field pydantic gives an iterator, which is empty the second time."""
    if isinstance(value, collections.abc.Iterator | list):
        return [_listed(item) for item in value]
    if type(value) is dict:
        return {key: _listed(item) for key, item in value.items()}
    if isinstance(value, pydantic.BaseModel) or dataclasses.is_dataclass(value):
        for name in getattr(type(value), "model_fields", None) or value.__dataclass_fields__:
            with contextlib.suppress(AttributeError):  # an InitVar is no attribute
                object.__setattr__(value, name, _listed(getattr(value, name)))
    return value
