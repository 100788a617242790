"""Hole decorators, as in `[@upper NAME]`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lmmagic.awaiting import settle


@dataclass(frozen=True)
class TemplateVariable:
    name: str


class LMQLDecorator:
    """Subclasses override any of the three methods."""

    def pre(self, variable: TemplateVariable, context: Any) -> Any:
        """Return the variable to decode it, or anything else to use that as its value."""
        return variable

    def stream(self, variable_value: str, context: Any) -> Any:
        """Called with the text so far, at each step."""

    def post(self, variable_value: Any, prompt_value: str, context: Any) -> Any:
        """Return None for no change, a value, or a pair of a value and the prompt's text."""


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call with the first argument alone, unless the function needs the others."""
    try:
        inspect.signature(function).bind(arguments[0])
    except TypeError:
        return settle(function(*arguments))
    except ValueError:  # some builtins have no signature
        pass
    return settle(function(arguments[0]))


@dataclass
class _OfFunction(LMQLDecorator):
    function: Callable[..., Any]


class pre(_OfFunction):
    def pre(self, variable: TemplateVariable, context: Any) -> Any:
        return _call(self.function, variable, context)


class streaming(_OfFunction):
    def stream(self, variable_value: str, context: Any) -> Any:
        return _call(self.function, variable_value, context)


class post(_OfFunction):
    def post(self, variable_value: Any, prompt_value: str, context: Any) -> Any:
        return _call(self.function, variable_value, prompt_value, context)


def as_decorator(value: Any) -> LMQLDecorator:
    if isinstance(value, type) and issubclass(value, LMQLDecorator):
        return value()
    return value if isinstance(value, LMQLDecorator) else post(value)


def given_value(
    decorators: Sequence[LMQLDecorator], name: str, context: Any
) -> tuple[Any, str] | None:
    """The value and text that a `pre` decorator fixes, if one does."""
    for decorator in decorators:
        result = settle(decorator.pre(TemplateVariable(name), context))
        if not isinstance(result, TemplateVariable):
            return _value_and_text(result)
    return None


def decorated(
    decorators: Sequence[LMQLDecorator], value: Any, text: str, context: Any
) -> tuple[Any, str]:
    for decorator in reversed(decorators):
        result = settle(decorator.post(value, text, context))
        if result is not None:
            value, text = _value_and_text(result)
    return value, text


def _value_and_text(result: Any) -> tuple[Any, str]:
    is_pair = type(result) is tuple and len(result) == 2
    return (result[0], str(result[1])) if is_pair else (result, str(result))
