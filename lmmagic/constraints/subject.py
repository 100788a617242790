"""The hole that a condition is read for, and the evaluation of the Python around it."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from lmmagic.constraints import functions
from lmmagic.constraints.conditions import Predicate
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.setting import Setting
from lmmagic.errors import ConstraintError
from lmmagic.language import slips
from lmmagic.language.code import Expression, names_in
from lmmagic.language.names import SPELLINGS

# What Python raises for a text that is merely not what it expects, as int("a") does.
REJECTIONS = (ValueError, LookupError, ArithmeticError)
_SEVERAL = (list, tuple, set, dict, range)


class Environment(Protocol):
    def call(self, function: Expression, *arguments: Any) -> Any:
        """Call a lambda of the program, with the program's variables in place."""

    def lookup(self, name: str) -> Any:
        """The name's value, or None."""


@dataclass(frozen=True)
class Finished:
    """A hole that has ended, as its conditions judged it."""

    text: str
    tokens: int
    typed: Typed | None = None

    def stands_for(self, value: Any) -> bool:
        """Whether this is the value that the text spells, unchanged by any decorator."""
        return (value == (self.typed.value(self.text) if self.typed else self.text)) is True


@dataclass(frozen=True)
class Subject:
    expression: Expression
    environment: Environment
    hole: str
    finished: Mapping[str, Finished] = field(default_factory=dict)
    typed: Typed | None = None
    after_space: bool = False  # whether the prompt before the hole ends in white space
    setting: Setting | None = None
    bindings: Mapping[str, Any] = field(default_factory=dict)  # of an unrolled any() or all()

    def is_hole(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id == self.hole

    def is_absent(self, *nodes: ast.expr) -> bool:
        return all(self.hole not in names_in(node) for node in nodes)

    def operator(self, node: ast.AST) -> str | None:
        """The operator that this node calls on the hole."""
        match node:
            case ast.Call(ast.Name(name), [first, *_]) if self.is_hole(first):
                return self._spelt(name)
        return None

    def _spelt(self, name: str) -> str | None:
        """A user's own function `words` or `regex` wins over the lower-case spelling."""
        own = None if name.isupper() else self.environment.lookup(name)
        is_own = callable(own) and own is not int and own not in functions.FUNCTIONS.values()
        return None if is_own else SPELLINGS.get(name)

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Set([ast.Name(name) as inner]) if isinstance(self.value(inner), _SEVERAL):
                raise ConstraintError(slips.of_braces(name))
        bound = self._bound(node)
        return self.environment.call(self.expression.part(node, tuple(bound)), *bound.values())

    def predicate(self, node: ast.expr) -> Predicate:
        bound = {name: value for name, value in self._bound(node).items() if name != self.hole}
        function = self.expression.part(node, (self.hole, *bound))

        def test(text: str, tokens: int) -> bool | None:
            value: Any = None
            try:
                value = self.typed.value(text) if self.typed else functions.Counted.of(text, tokens)
                return bool(self.environment.call(function, value, *bound.values()))
            except REJECTIONS:
                return None
            except AttributeError as error:
                if error.obj is not value or not isinstance(value, str | list):
                    raise
                message = slips.of_attribute(self.hole, value, error.name or "")
                raise ConstraintError(message, function.location) from None

        return Predicate(test)

    def _bound(self, node: ast.expr) -> dict[str, Any]:
        """The names that mean something else inside a condition than in the program."""
        bound = dict(self.bindings)
        for call in ast.walk(node):
            match call:
                case ast.Call(ast.Name(name), [ast.Name(first), *_]) if (
                    first == self.hole or first in self.finished
                ) and (operator := self._spelt(name)):
                    if operator not in functions.FUNCTIONS:
                        raise ConstraintError(f"{operator} can be joined only by `and` and `or`.")
                    bound[name] = int if operator == "INT" else functions.FUNCTIONS[operator]
                    if operator == "TOKENS" and first != self.hole:
                        done = self.finished[first]
                        bound[first] = functions.Counted.of(done.text, done.tokens)
        return bound
