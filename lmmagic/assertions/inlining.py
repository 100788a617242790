"""Reads the user's helper functions, so that `is_short(X)` can be masked as `len(X) < 80` is.

A reading only guides the retry. The helper itself still decides whether the value passes.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from lmmagic.assertions.expressions import MISSING, Variables, replaced
from lmmagic.language.code import names_in, parsing

_MAX_HELPERS = 32  # ends a recursive one
_BUILTINS = vars(builtins)


class Inliner:
    """`bindings` gives the values of the names that inlining brings into the condition."""

    def __init__(self, names: Variables, subject: str) -> None:
        self.bindings: dict[str, Any] = {}
        self._names, self._subject = names, subject
        self._count = 0

    def inline(self, node: ast.expr) -> ast.expr:
        return replaced(node, self._expanded)

    def _value(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute) and (owner := self._value(node.value)) is not MISSING:
            return getattr(owner, node.attr, MISSING)
        if isinstance(node, ast.Name) and node.id in self.bindings:
            return self.bindings[node.id]
        return self._names.peek(node)

    def _bound(self, value: Any) -> ast.expr:
        name = f"_bound_{len(self.bindings)}"
        self.bindings[name] = value
        return ast.Name(name, ast.Load())

    def _expanded(self, call: ast.expr) -> ast.expr | None:
        if not isinstance(call, ast.Call) or self._subject not in names_in(call):
            return None
        helper = self._value(call.func)
        definition = _definition(helper)
        if definition is None or (body := _one_expression(definition)) is None:
            return None
        if (arguments := self._arguments(helper, call)) is None or self._count == _MAX_HELPERS:
            return None
        self._count += 1
        suffix, outside = f"_{self._count}", _outside(helper)
        stores = (n for n in ast.walk(body) if isinstance(n, ast.Name))
        own = {name.id for name in stores if isinstance(name.ctx, ast.Store)}

        def substitute(node: ast.expr) -> ast.expr | None:
            if not isinstance(node, ast.Name):
                return None
            if node.id in own:  # of a comprehension, which must not capture an argument's names
                return ast.Name(node.id + suffix, node.ctx)
            if node.id in arguments:
                return arguments[node.id]
            value = outside.get(node.id, MISSING)
            is_builtin = value is _BUILTINS.get(node.id) and value is self._names.lookup(node.id)
            return node if is_builtin or value is MISSING else self._bound(value)

        return self.inline(replaced(body, substitute))

    def _arguments(self, helper: Any, call: ast.Call) -> dict[str, ast.expr] | None:
        keywords = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        if len(keywords) < len(call.keywords) or any(isinstance(a, ast.Starred) for a in call.args):
            return None
        function = getattr(helper, "__func__", helper)
        owner = [helper.__self__] if inspect.ismethod(helper) else []
        bound = inspect.signature(function).bind(*owner, *call.args, **keywords)
        bound.apply_defaults()
        return {
            name: value if isinstance(value, ast.expr) else self._bound(value)
            for name, value in bound.arguments.items()
        }

    def json_types(self, node: ast.expr) -> list[str]:
        """If the condition or a helper of it parses the subject as JSON, the types it expects."""
        trees: list[ast.AST] = [node]
        parses = False
        for call in _calls_on(node, self._subject):
            # As in `succeeds(json.loads, X)`, the function may be the first argument.
            first = self._value(call.args[0])
            helper = first if callable(first) else self._value(call.func)
            parses |= helper is json.loads
            if definition := _definition(helper):
                outside = Variables(_outside(helper))
                calls = _calls_on(definition, *(arg.arg for arg in definition.args.args))
                parses |= any(outside.peek(inner.func) is json.loads for inner in calls)
                trees.append(definition)
        words = {getattr(n, "id", getattr(n, "attr", "")) for t in trees for n in ast.walk(t)}
        kinds = {"object": {"dict", "items", "keys", "values"}, "array": {"list"}}
        expected = [kind for kind, signs in kinds.items() if signs & words]
        return (expected or list(kinds)) if parses else []


def _calls_on(tree: ast.AST, *names: str) -> Iterator[ast.Call]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and any(getattr(a, "id", "") in names for a in node.args):
            yield node


def _outside(helper: Any) -> dict[str, Any]:
    """The values of the names that the helper does not define."""
    function = getattr(helper, "__func__", helper)
    cells = (cell.cell_contents for cell in function.__closure__ or ())
    closure = dict(zip(function.__code__.co_freevars, cells, strict=True))
    # A function defined in a query finds the notebook's names among its builtins.
    scope = Variables({**function.__globals__, **closure, "__builtins__": function.__builtins__})
    definition = _definition(helper)
    values = {n: scope.peek(ast.Name(n)) for n in (names_in(definition) if definition else ())}
    return {name: value for name, value in values.items() if value is not MISSING}


def _definition(helper: Any) -> ast.FunctionDef | ast.Lambda | None:
    function = getattr(helper, "__func__", helper)
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return None
    try:
        with parsing():
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return None
    if function.__name__ != "<lambda>":
        return tree.body[0] if isinstance(tree.body[0], ast.FunctionDef) else None
    lambdas = [node for node in ast.walk(tree) if isinstance(node, ast.Lambda)]
    return lambdas[0] if len(lambdas) == 1 else None


def _one_expression(definition: ast.FunctionDef | ast.Lambda) -> ast.expr | None:
    """The body as one expression, if it is plain assignments and a `return`."""
    if definition.args.vararg or definition.args.kwarg:
        return None
    if isinstance(definition, ast.Lambda):
        return definition.body
    assigned: dict[str, ast.expr] = {}

    def resolved(node: ast.expr) -> ast.expr:
        return replaced(node, lambda part: assigned.get(getattr(part, "id", "")))

    for statement in definition.body:
        match statement:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Assign([ast.Name(name)], value):
                assigned[name] = resolved(value)
            case ast.Return(ast.expr() as value):
                return resolved(value)
            case _:
                break
    return None
