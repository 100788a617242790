"""Takes conditions apart and evaluates the parts, without calling any of the user's code."""

from __future__ import annotations

import ast
import inspect
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from lmmagic.errors import OptionError
from lmmagic.language.code import SETTLE, Expression, copied, parsing
from lmmagic.language.source import Source

MISSING: Any = object()
_OPAQUE = (ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp, ast.JoinedStr)
_SHOWN = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp)
_PURE_FUNCTIONS = ("len", "int", "float", "str", "abs", "round")
_PURE_METHODS = ("lower", "upper", "strip", "split", "splitlines", "count")
_SEEN = "__seen__"

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 160


class Variables:
    """The variables that a condition saw, kept for after the program has moved on."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = {SETTLE: lambda value: value, **variables}

    def evaluate(self, expression: Expression, **extra: Any) -> Any:
        return eval(expression.code, {**self._variables, **extra})

    def call(self, function: Expression, *arguments: Any) -> Any:
        return self.evaluate(function)(*arguments)

    def lookup(self, name: str) -> Any:
        value = self.peek(ast.Name(name, ast.Load()))
        return None if value is MISSING else value

    def peek(self, node: ast.expr) -> Any:
        """The value of a name, or of attributes, items and lengths of one. Else MISSING."""
        if not all(map(_is_pure, ast.walk(node))):
            return MISSING
        try:
            return eval(ast.unparse(node), self._variables)
        except Exception:  # a part that the condition itself never reached
            return MISSING


def _is_pure(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name)):
            return name in _PURE_FUNCTIONS
        case ast.Call(ast.Attribute(attr=method)):
            return method in _PURE_METHODS
    return not isinstance(node, (ast.Call, ast.NamedExpr, ast.Await, *_OPAQUE))


def standalone(node: ast.expr) -> Expression:
    """An expression that was put together here, and so has no place in any file."""
    text = f"({ast.unparse(node)})"
    with parsing():
        return Expression(ast.parse(text, mode="eval").body, Source(text, "<assertion>"))


def replaced(node: ast.expr, change: Callable[[ast.expr], ast.expr | None]) -> ast.expr:
    """A copy in which `change` has replaced the outermost nodes for which it gives one."""

    class Replacer(ast.NodeTransformer):
        def visit(self, child: ast.AST) -> ast.AST:
            is_read = isinstance(child, ast.expr)
            return (is_read and change(child)) or self.generic_visit(child)  # type: ignore[arg-type]

    result: ast.expr = Replacer().visit(copied(node))  # type: ignore[assignment]
    return result


def paths(node: ast.AST) -> Iterator[ast.expr]:
    """Names, and attributes and items of them, as in `pred.choices[0]`. The longest come first."""
    for child in ast.walk(node):
        if isinstance(child, ast.expr) and root(child):
            yield child


def root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _parts(node: ast.AST) -> Iterator[ast.expr]:
    """The subexpressions whose values explain a condition, outermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _OPAQUE) or isinstance(getattr(child, "ctx", None), ast.Store):
            continue
        is_function = isinstance(node, ast.Call) and child is node.func
        if isinstance(child, _SHOWN) and not is_function:
            yield child
        if is_function or not isinstance(child, ast.Attribute):
            yield from _parts(child)


def _shown(values: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    return tuple(
        (text, _brief.repr(value))
        for text, value in values.items()
        if value is not MISSING and not callable(value) and type(value) is not type(ast)
    )


def peeked_values(node: ast.expr, names: Variables) -> tuple[tuple[str, str], ...]:
    """For a condition that has been evaluated already: the parts that are safe to read again."""
    return _shown({ast.unparse(part): names.peek(part) for part in _parts(ast.Expr(node))})


class Watched:
    """A condition that keeps the values of its parts while it is evaluated, as pytest's do."""

    def __init__(self, condition: Expression) -> None:
        tree = ast.Expr(copied(condition.node))
        parts = list(_parts(tree))
        self._condition = condition
        self._texts = [ast.unparse(part) for part in parts]

        class Wrapper(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                self.generic_visit(node)
                if not isinstance(node, ast.expr) or node not in parts or node in awaited:
                    return node
                arguments = [ast.Constant(parts.index(node)), node]
                return ast.copy_location(ast.Call(ast.Name(_SEEN, ast.Load()), arguments, []), node)

        awaited = {n for a in ast.walk(tree) if isinstance(a, ast.Await) for n in ast.walk(a)}
        Wrapper().visit(tree)
        self._expression = Expression(tree.value, condition.source)

    def judge(self, namespace: dict[str, Any]) -> tuple[Any, tuple[tuple[str, str], ...]]:
        """Its value, and if that is false, its parts with their reprs."""
        seen: dict[int, Any] = {}
        namespace[_SEEN] = seen.setdefault
        if value := eval(self._expression.code, namespace):
            if inspect.isroutine(value):
                written = self._condition
                message = f"A function is always true. Call it, as in {written.text}(X)."
                raise OptionError(message, written.location)
            return True, ()
        return value, _shown({self._texts[index]: seen[index] for index in sorted(seen)})
