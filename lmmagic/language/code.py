"""Compiles the Python inside a program so that it runs without an event loop."""

from __future__ import annotations

import ast
import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import CodeType
from typing import Any, cast

from lmmagic.errors import Location
from lmmagic.language.source import Source

# Names through which compiled code and the interpreter talk to each other.
AWAIT = "__await__"
SETTLE = "__settle__"
SYNC_ITERATOR = "__sync_iterator__"
SYNC_CONTEXT = "__sync_context__"
VALUE = "__value__"

_parser_lock = threading.RLock()


@contextlib.contextmanager
def parsing() -> Iterator[None]:
    """Python's parser, one thread at a time, and silent on escapes as in `"[X: r'\\d+']"`.

    Warning filters are global, and so is the depth count of `ast.parse` before Python 3.11.8.
    """
    with _parser_lock, warnings.catch_warnings():
        for category in SyntaxWarning, DeprecationWarning:
            warnings.simplefilter("ignore", category)
        yield


class Expression:
    """A Python expression of the program."""

    def __init__(self, node: ast.expr, source: Source) -> None:
        self.node = node
        self.source = source
        self.names = names_in(node)
        self._parts: dict[tuple[object, ...], Expression] = {}

    @cached_property
    def code(self) -> CodeType:
        return _compile(ast.Expression(self.node), self.source)

    @cached_property
    def text(self) -> str:
        return ast.unparse(self.node)

    @property
    def location(self) -> Location:
        return self.source.locate(self.source.offset_of(self.node))

    def part(self, node: ast.expr, parameters: tuple[str, ...] | None = None) -> Expression:
        """A subexpression, or with `parameters` a lambda of it. Each is compiled once."""
        if (node, parameters) not in self._parts:
            whole = node if parameters is None else _lambda(parameters, node)
            self._parts[node, parameters] = Expression(whole, self.source)
        return self._parts[node, parameters]

    def joined(self, nodes: tuple[ast.expr, ...]) -> Expression:
        """Subexpressions, joined by `and`."""
        if nodes not in self._parts:
            whole = ast.copy_location(ast.BoolOp(ast.And(), list(nodes)), nodes[0])
            self._parts[nodes] = Expression(whole if nodes[1:] else nodes[0], self.source)
        return self._parts[nodes]


def names_in(node: ast.AST) -> frozenset[str]:
    return frozenset(child.id for child in ast.walk(node) if isinstance(child, ast.Name))


def copied(tree: Any) -> Any:
    """Syntax alone: `executing` links nodes to parents, even those that all trees share."""
    if isinstance(tree, list):
        return [copied(item) for item in tree]
    if not isinstance(tree, ast.AST):
        return tree
    fields = {name: copied(value) for name, value in ast.iter_fields(tree)}
    return ast.copy_location(type(tree)(**fields), tree)


def compile_statements(statements: Sequence[ast.stmt], source: Source, flags: int) -> CodeType:
    return _compile(ast.Module(list(statements), []), source, flags)


def helper_call(name: str, argument: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), [argument], []), argument)


def synchronous_header(node: ast.AsyncFor | ast.AsyncWith) -> ast.For | ast.With:
    """The plain statement that does what an `async for` or `async with` does."""
    if isinstance(node, ast.AsyncFor):
        items = helper_call(SYNC_ITERATOR, node.iter)
        return ast.copy_location(ast.For(node.target, items, node.body, node.orelse), node)
    contexts = [
        ast.withitem(helper_call(SYNC_CONTEXT, item.context_expr), item.optional_vars)
        for item in node.items
    ]
    return ast.copy_location(ast.With(contexts, node.body), node)


def _lambda(parameters: Sequence[str], body: ast.expr) -> ast.expr:
    arguments = ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])
    return ast.copy_location(ast.Lambda(arguments, body), body)


def _compile(tree: ast.Expression | ast.Module, source: Source, flags: int = 0) -> CodeType:
    mode = "eval" if isinstance(tree, ast.Expression) else "exec"
    tree = ast.fix_missing_locations(_Synchronous().visit(copied(tree)))
    try:
        return cast(CodeType, compile(tree, source.filename, mode, flags, dont_inherit=True))
    except SyntaxError as error:
        offset = source.offset_of_byte(error.lineno or 1, (error.offset or 1) - 1)
        raise source.error(f"{error.msg}.", offset) from None


class _Synchronous(ast.NodeTransformer):
    """Turns `await`, written or implied by a call, into calls that block."""

    def __init__(self) -> None:
        self._awaiting = False

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        # Under a written await, coroutines may be arguments, as of asyncio.gather.
        return node if self._awaiting else helper_call(SETTLE, node)

    def visit_Await(self, node: ast.Await) -> ast.AST:
        match node.value:
            case ast.Call(func=ast.Name("input")):  # a kernel asks only from its main thread
                return self.visit_Call(node.value)
        outer, self._awaiting = self._awaiting, True
        awaited = self.visit(node.value)
        self._awaiting = outer
        return helper_call(AWAIT, _lambda((), awaited))

    def visit_AsyncFor(self, node: ast.AsyncFor | ast.AsyncWith) -> ast.AST:
        return self.generic_visit(synchronous_header(node))

    visit_AsyncWith = visit_AsyncFor

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        if node.is_async:
            node.iter, node.is_async = helper_call(SYNC_ITERATOR, node.iter), 0
        return self.generic_visit(node)

    def visit_Lambda(self, node: ast.Lambda | ast.ClassDef) -> ast.AST:
        return node

    visit_ClassDef = visit_Lambda

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        # To users the body is a function, but its variables are globals here.
        node.body = [
            ast.copy_location(ast.Global(s.names), s) if isinstance(s, ast.Nonlocal) else s
            for s in node.body
        ]
        return node

    visit_AsyncFunctionDef = visit_FunctionDef
