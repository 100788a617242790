"""Which names a program reads from outside, and which it binds itself."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable

from lmmagic.language.names import SPELLINGS

_Position = tuple[float, float]
_LATER: _Position = (math.inf, 0)  # a function's body runs at some time after its definition
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class NameUsage:
    """The names of one scope. Those that an inner scope leaves unbound count as read here."""

    def __init__(self, trees: Iterable[ast.AST]) -> None:
        self.reads: list[tuple[_Position, ast.Name]] = []
        self.bound: dict[str, _Position] = {}  # where each first has a value
        self.escaping: set[str] = set()  # declared global or nonlocal, or assigned with :=
        for tree in trees:
            self._visit(tree, None)

    def inputs(self, holes: Iterable[str]) -> dict[str, ast.Name]:
        """The names that are read before anything binds them, each at its first use."""
        bound = self.bound | dict.fromkeys(holes, (0, 0))
        if "*" in bound:
            return {}
        reads = sorted(self.reads, key=lambda read: read[0], reverse=True)
        return {
            node.id: node
            for position, node in reads
            if not node.id.startswith("__") and (node.id not in bound or position < bound[node.id])
        }

    def _bind(self, name: str, position: _Position) -> None:
        self.bound[name] = min(position, self.bound.get(name, position))

    def _visit(self, node: ast.AST, assigned_at: _Position | None) -> None:
        here = (getattr(node, "lineno", 0), getattr(node, "col_offset", 0))
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Name(ctx=ast.Load()):
                self.reads.append((here, node))
            case ast.Name(name) | ast.arg(name) | ast.MatchMapping(rest=str(name)):
                self._bind(name, assigned_at or here)
            case ast.alias(name, alias):
                self._bind(alias or name.partition(".")[0], here)
            case ast.Assign() | ast.AugAssign() | ast.AnnAssign():
                assigned_at = (node.end_lineno or 0, node.end_col_offset or 0)
                if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                    self.reads.append((here, node.target))
            case ast.Global(names) | ast.Nonlocal(names):
                self.escaping.update(names)
            case ast.NamedExpr(ast.Name(name)):
                self.escaping.add(name)
                self._bind(name, (0, 0))
            case ast.Call(ast.Name(name)) if name in SPELLINGS:
                children = children[1:]
            case _ if isinstance(bound := getattr(node, "name", None), str):
                self._bind(bound, here)  # def, class, except ... as, and capture patterns
        if isinstance(node, _FUNCTIONS + _COMPREHENSIONS):
            self._absorb(NameUsage(children), isinstance(node, _FUNCTIONS))
        else:
            for child in children:
                self._visit(child, assigned_at)

    def _absorb(self, inner: NameUsage, is_deferred: bool) -> None:
        for name in inner.escaping & inner.bound.keys():
            self._bind(name, (0, 0))
        self.reads += [
            (_LATER if is_deferred else position, node)
            for position, node in inner.reads
            if node.id not in inner.bound
        ]
