"""Functions as the types of holes. The model writes a call, and only the program runs it."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import InitVar, dataclass
from typing import Annotated, Any, Literal, NotRequired

import docstring_parser
import pydantic

from lmmagic.constraints import json_tree, python_types
from lmmagic.errors import ConstraintError, LMMagicError

Function = Callable[..., Any]


@dataclass
class ToolCall:
    """A call that the model has written. Nothing happens until `run`."""

    name: str
    arguments: dict[str, Any]
    function: InitVar[Function | None] = None

    def __post_init__(self, function: Function | None) -> None:
        self._function = function

    def run(self) -> Any:
        if self._function is None:
            raise LMMagicError(f"{self.name} was only described, so there is no function to run.")
        named = dict(self.arguments)
        parameters = inspect.signature(self._function).parameters.values()
        unnamed = [named.pop(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_ONLY]
        return self._function(*unnamed, **named)

    def __deepcopy__(self, memo: dict[int, Any]) -> ToolCall:
        """A fork of the program must not copy the object that a method is bound to."""
        return ToolCall(self.name, copy.deepcopy(self.arguments, memo), self._function)


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    arguments_type: Any  # for pydantic: it reads the arguments as a dict
    function: Function | None = None

    @functools.cached_property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments, with their descriptions."""
        schema = python_types.adapted(self.arguments_type, self.name).schema
        return dict(json_tree.plain_schema(schema))

    def to_dict(self) -> dict[str, Any]:
        """As chat templates and APIs take a tool."""
        return {"name": self.name, "description": self.description, "parameters": self.parameters}

    def call(self, arguments: dict[str, Any]) -> ToolCall:
        return ToolCall(self.name, arguments, self.function)


class Tools:
    """A hole's type: a call of one of these, written as `{"name": ..., "arguments": {...}}`.

    Each is a function, or a dict with a tool's `name`, `description` and `parameters`.
    """

    def __init__(self, *tools: Function | Mapping[str, Any]) -> None:
        if not tools:
            raise ConstraintError("Tools needs a function, as in Tools(search, calculate).")
        self._tools = tuple(map(tool_of, tools))
        names = [tool.name for tool in self._tools]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ConstraintError(f"Two tools are named {repeated[0]}.")

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools)

    def __repr__(self) -> str:
        return f"Tools({', '.join(tool.name for tool in self)})"

    def __or__(self, other: Any) -> Any:
        return self._type | other

    @functools.cached_property
    def _type(self) -> Any:
        return functools.reduce(operator.or_, map(_named_call, self))

    def __get_pydantic_core_schema__(self, annotated: Any, handler: Any) -> Any:
        return handler.generate_schema(self._type)


def is_function(annotation: Any) -> bool:
    return inspect.isroutine(annotation) or isinstance(annotation, functools.partial)


def tool_of(given: Function | Mapping[str, Any]) -> Tool:
    if isinstance(given, Mapping):
        return _described(given.get("function", given))
    if not callable(given):
        raise ConstraintError(f"A tool is a function, and this is {given!r:.100}.")
    inner = given.func if isinstance(given, functools.partial) else given
    name = getattr(inner, "__name__", type(inner).__name__)
    try:
        parameters = inspect.signature(given, eval_str=True).parameters.values()
    except (ValueError, NameError) as error:
        raise ConstraintError(f"The signature of {name} cannot be read: {error}.") from None
    docstring = docstring_parser.parse(inspect.getdoc(inner) or "")
    notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
    settled = given.keywords if isinstance(given, functools.partial) else {}
    fields = {
        p.name: _field(p, notes.get(p.name))
        for p in parameters
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name not in settled
    }
    arguments = python_types.typed_dict(name, fields)
    return Tool(name, (docstring.description or "").strip(), arguments, given)


def _field(parameter: inspect.Parameter, description: str | None) -> Any:
    hint = Any if parameter.annotation is parameter.empty else parameter.annotation
    notes = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
    description = description or next((note for note in notes if isinstance(note, str)), None)
    hint = python_types.for_pydantic(hint)
    if description:
        hint = Annotated[hint, pydantic.Field(description=description)]
    return hint if parameter.default is parameter.empty else NotRequired[hint]


def _described(tool: Mapping[str, Any]) -> Tool:
    if not isinstance(tool.get("name"), str):
        raise ConstraintError("A dict as a tool has a name, a description and parameters.")
    schema = {"type": "object", "properties": {}, **tool.get("parameters", {})}
    arguments = Annotated[
        dict[str, Any],
        pydantic.AfterValidator(json_tree.validating(schema)),
        pydantic.WithJsonSchema(schema),
    ]
    return Tool(tool["name"], tool.get("description", ""), arguments)


def _named_call(tool: Tool) -> Any:
    fields = {"name": Literal[tool.name], "arguments": tool.arguments_type}
    call = python_types.typed_dict(f"call_{tool.name}", fields)
    # The name comes first, so that the model chooses a tool before it chooses arguments.
    call.__pydantic_config__ = {"json_schema_extra": {json_tree.FIRST_KEYS: ["name"]}}
    return Annotated[call, pydantic.AfterValidator(lambda value: tool.call(value["arguments"]))]
