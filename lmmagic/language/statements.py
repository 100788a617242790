"""Turns Python's syntax tree into the interpreter's statements."""

from __future__ import annotations
import __future__

import ast
import copy
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from lmmagic.language import program as nodes
from lmmagic.language.code import (
    VALUE,
    Expression,
    compile_statements,
    names_in,
    synchronous_header,
)
from lmmagic.language.names import check_condition
from lmmagic.language.python_syntax import CLAUSE_MARKS
from lmmagic.language.scopes import NameUsage
from lmmagic.language.source import Source
from lmmagic.language.template import parse_template

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_CHECK_FUNCTIONS: dict[str, Literal["assert", "suggest"]] = {
    "Assert": "assert",
    "Suggest": "suggest",
}


class Builder:
    """Builds blocks, and keeps what the checks on the whole program need."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.prompts: list[tuple[nodes.Prompt, bool]] = []  # and whether each is in a loop
        self.checks: list[nodes.Check] = []
        self.checked_after: list[int | None] = []  # how many prompts; None in a loop
        self.returns: list[Expression] = []
        self.trees: list[ast.AST] = []
        self.made_from: defaultdict[str, set[str]] = defaultdict(set)
        self._loops = 0
        self._future = 0  # each statement is compiled alone, and would forget a __future__ import

    def expression(self, node: ast.expr) -> Expression:
        return self._keep(Expression(node, self.source))

    def _keep(self, expression: Expression) -> Expression:
        expression.code  # noqa: B018 - compiled now, so that its errors are syntax errors
        self.trees.append(expression.node)
        self._note_changes(expression.node, expression.names)
        return expression

    def _note_changes(self, tree: ast.AST, reads: Iterable[str]) -> None:
        for name in {*NameUsage([tree]).bound, *_written_names(tree), *_handed_over(tree)}:
            self.made_from[name].update(reads)

    def _optional(self, node: ast.expr | None) -> Expression | None:
        return self.expression(node) if node else None

    def native(self, statements: Sequence[ast.stmt]) -> nodes.Native:
        module = ast.Module(list(statements), [])
        for node in ast.walk(module):
            if isinstance(node, ast.Assert) and self._kind(node) == "suggest":
                raise self.source.error("Here, write lmmagic.Suggest(condition, message).", node)
            if isinstance(node, ast.Expr) and type(node.value) is ast.Tuple and _is_prompt(node):
                message = "Prompt strings belong in the body. In a def, use @lmql.query."
                raise self.source.error(message, node)
        self.trees.append(module)
        for statement in statements:
            self._note_changes(statement, names_in(statement))
        code = compile_statements(statements, self.source, self._future)
        self._future |= code.co_flags & __future__.annotations.compiler_flag
        return nodes.Native(code, names_in(module), frozenset(_written_names(module)))

    def prologue(self, statements: Sequence[ast.stmt]) -> nodes.Native:
        for node in (*statements, *(inner for s in statements for inner in _inner_statements(s))):
            if _is_prompt(node):
                message = "The decoder must come before every prompt string. For a note, use #."
                raise self.source.error(message, node)
        return self.native(statements)

    def block(self, statements: Sequence[ast.stmt]) -> nodes.Block:
        block: list[nodes.Statement] = []
        for kind, run in itertools.groupby(map(self._statement, statements), type):
            built: list[Any] = list(run)
            if kind is nodes.Checks:
                built = [nodes.Checks(tuple(check for one in built for check in one.checks))]
            block += built
        return tuple(block)

    def distribution(self, node: ast.expr) -> nodes.Distribution:
        match node:
            case ast.Compare(left=ast.Name(name), ops=[ast.In()], comparators=[values]):
                return nodes.Distribution(name, self.expression(values))
        raise self.source.error('Write: distribution NAME in ["one", "another"].', node)

    def _statement(self, node: ast.stmt) -> nodes.Statement:
        if isinstance(node, ast.AsyncFor | ast.AsyncWith):
            node = synchronous_header(node)
        if check := self._check(node):
            check_condition(check.condition)
            self.checks.append(check)
            self.checked_after.append(None if self._loops else len(self.prompts))
            return nodes.Checks((check,))
        match node:
            case ast.Expr(value) if _is_prompt(node):
                return self._prompt(value)
            case ast.Expr(value) if _builds_a_string(value):
                message = "Only a plain string extends the prompt. Use a {placeholder} or an if."
                raise self.source.error(message, value)
            case ast.Expr(ast.Call(ast.Name("STOPS_AT" | "STOPS_BEFORE" | "REGEX" as name))):
                raise self.source.error(f"{name} is a condition: put it after where.", node)
            case ast.Return(value):
                returned = self._optional(value)
                self.returns += [returned] if returned else []
                return nodes.Jump("return", returned)
            case ast.Break() | ast.Continue() if self._loops:
                return nodes.Jump("break" if isinstance(node, ast.Break) else "continue")
            case _ if not any(_needs_interpreter(inner) for inner in _inner_statements(node)):
                return self.native([node])
        return self._compound(node)

    def _compound(self, node: ast.stmt) -> nodes.Statement:
        match node:
            case ast.If(test, body, orelse):
                index = ast.IfExp(test, ast.Constant(0), ast.Constant(1))
                selector = self.native([_select(index, node)])
                return nodes.Switch(selector, (self.block(body), self.block(orelse)))
            case ast.Match(subject, cases):
                marked = [
                    ast.match_case(case.pattern, case.guard, [_select(ast.Constant(index), node)])
                    for index, case in enumerate(cases)
                ]
                matching = ast.copy_location(ast.Match(subject, marked), node)
                selector = self.native([_select(ast.Constant(len(cases)), node), matching])
                return nodes.Switch(selector, (*(self.block(case.body) for case in cases), ()))
            case ast.While(test, body, orelse):
                return nodes.While(self.expression(test), self._loop(body), self.block(orelse))
            case ast.For(target, items, body, orelse):
                header = self.expression(items), self._assign(target, items)
                return nodes.For(*header, self._loop(body), self.block(orelse))
            case ast.With([first, *others], body):
                name, manager = first.optional_vars, first.context_expr
                inner = [ast.copy_location(ast.With(others, body), node)] if others else body
                assign = self._assign(name, manager) if name else None
                return nodes.With(self.expression(manager), assign, self.block(inner))
            case ast.Try():
                return self._try(node)
        raise self.source.error("Prompts and assertions cannot stand under except*.", node)

    def _loop(self, body: list[ast.stmt]) -> nodes.Block:
        self._loops += 1
        block = self.block(body)
        self._loops -= 1
        return block

    def _try(self, node: ast.Try) -> nodes.Statement:
        if node.finalbody:
            rest = copy.copy(node)
            rest.finalbody = []
            body = (self._try(rest),) if node.handlers else self.block(node.body)
            return nodes.TryFinally(body, self.block(node.finalbody))
        body = self.block(node.body)
        handlers = tuple(
            nodes.ExceptClause(self._optional(handler.type), handler.name, self.block(handler.body))
            for handler in node.handlers
        )
        self.trees += [ast.Name(h.name, ast.Store()) for h in node.handlers if h.name]
        return nodes.TryExcept(body, handlers, self.block(node.orelse))

    def _assign(self, target: ast.expr, origin: ast.expr) -> nodes.Native:
        statement = ast.copy_location(ast.Assign([target], ast.Name(VALUE, ast.Load())), target)
        native = self.native([statement])
        self._note_changes(statement, names_in(origin))
        return nodes.Native(native.code, names_in(origin), native.writes)

    def _prompt(self, node: ast.expr) -> nodes.Prompt:
        string, *marked = node.elts if isinstance(node, ast.Tuple) else [node]
        assert isinstance(string, ast.Constant)
        clauses: dict[str, ast.expr] = {}
        for index in range(0, len(marked), 2):
            keyword = CLAUSE_MARKS.get(getattr(marked[index], "value", ""))
            if keyword is None or keyword in clauses:
                is_option = keyword is None and isinstance(marked[index], ast.Constant)
                listing = 'Put the options in brackets: X in ["one", "another"].'
                raise self.source.error(
                    listing if is_option else "Join conditions with and.", marked[index]
                )
            if index + 1 == len(marked):
                raise self.source.error(f"Nothing follows {keyword}.", marked[index])
            clauses[keyword] = marked[index + 1]
        parts = parse_template(string, self.source)
        for part in parts:
            if isinstance(part, nodes.Placeholder):
                self._keep(part.expression)
            elif isinstance(part, nodes.HoleSpec):
                for expression in filter(None, (part.annotation, *part.decorators)):
                    self._keep(expression)
        prompt = nodes.Prompt(
            parts,
            self._optional(clauses.get("where")),
            self.distribution(clauses["distribution"]) if "distribution" in clauses else None,
            self.source.locate(self.source.offset_of(string)),
        )
        self.prompts.append((prompt, self._loops > 0))
        return prompt

    def _kind(self, node: ast.Assert) -> Literal["assert", "suggest"]:
        is_suggestion = self.source.text.startswith("suggest", self.source.offset_of(node))
        return "suggest" if is_suggestion else "assert"

    def _check(self, node: ast.stmt) -> nodes.Check | None:
        if isinstance(node, ast.Assert):
            kind, condition, message, target = self._kind(node), node.test, node.msg, None
        elif found := _check_call(node):
            kind, call = found
            given = dict(zip(("condition", "message", "target"), call.args, strict=False))
            given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
            message, target = given.pop("message", None), given.pop("target", None)
            if set(given) != {"condition"} or len(call.args) > 3:
                raise self.source.error("The arguments are (condition, message, target).", node)
            condition = given["condition"]
        else:
            return None
        if isinstance(condition, ast.Tuple) and condition.elts:
            raise self.source.error(
                f"A tuple is always true. Drop the parentheses: {kind} condition, message", node
            )
        if isinstance(condition, ast.JoinedStr) or isinstance(
            getattr(condition, "value", None), str
        ):
            raise self.source.error(
                f"A text is always true. Write: {kind} condition, message", node
            )
        optional = self._optional(message), self._optional(target)
        return nodes.Check(kind, self.expression(condition), *optional)


def _select(index: ast.expr, at: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(VALUE, ast.Store())], index), at)


def _is_prompt(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Constant(str())):
            return True
        case ast.Expr(ast.Tuple([ast.Constant(str()), ast.Constant(mark), *_])):
            return mark in CLAUSE_MARKS
    return False


def _builds_a_string(node: ast.expr) -> bool:
    """Python would compute such a statement and drop it."""
    match node:
        case ast.Constant(str()) | ast.JoinedStr():
            return True
        case ast.BinOp(first, _, second) | ast.IfExp(_, first, second):
            return _builds_a_string(first) or _builds_a_string(second)
        case ast.Call(ast.Attribute(owner)):
            return _builds_a_string(owner)
    return False


def _check_call(node: ast.stmt) -> tuple[Literal["assert", "suggest"], ast.Call] | None:
    match node:
        case ast.Expr(
            ast.Call(ast.Name(name) | ast.Attribute(ast.Name("lmmagic"), name)) as call
        ) if name in _CHECK_FUNCTIONS:
            return _CHECK_FUNCTIONS[name], call
    return None


def _needs_interpreter(node: ast.stmt) -> bool:
    leaves = isinstance(node, ast.Return | ast.Break | ast.Continue | ast.Assert)
    is_string = isinstance(node, ast.Expr) and _builds_a_string(node.value)
    return leaves or is_string or _is_prompt(node) or _check_call(node) is not None


def _inner_statements(node: ast.AST) -> Iterator[ast.stmt]:
    """The statements nested in this one, short of those in a def or a class."""
    if isinstance(node, _SCOPES):
        return
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr):
            yield from _inner_statements(child)


def _written_names(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case (
                ast.Name(name, ast.Store())
                | ast.Subscript(ast.Name(name), ctx=ast.Store())
                | ast.Attribute(ast.Name(name), ctx=ast.Store())
                | ast.Expr(ast.Call(ast.Attribute(ast.Name(name))))
            ):
                yield name


def _handed_over(tree: ast.AST) -> Iterator[str]:
    """The names in a call whose result is dropped, so that it is made for what it changes."""
    for node in ast.walk(tree):
        match node:
            case ast.Expr(ast.Call(ast.Name("print"))):
                pass
            case ast.Expr(ast.Call() as call):
                yield from names_in(call)
