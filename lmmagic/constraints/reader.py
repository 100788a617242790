"""Reads a Python condition as clauses on one hole."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from lmmagic import limits
from lmmagic.constraints import hole_types, sizes
from lmmagic.constraints.atoms import Count, Viewed
from lmmagic.constraints.conditions import And, Condition, Constant, Edit, Or, Stop, Unknown
from lmmagic.constraints.constraint import Clause
from lmmagic.constraints.forms import Forms
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.subject import Subject
from lmmagic.errors import ConstraintError
from lmmagic.language.code import names_in
from lmmagic.language.names import conjuncts


@dataclass(frozen=True)
class Reader:
    """Known forms become atoms that can be masked, and any other Python a `Predicate`."""

    subject: Subject
    unreached: Collection[str] = ()

    def clause(self, node: ast.expr) -> Clause:
        part = self.subject.expression.part(node)
        try:
            condition = self.read(node)
            sizes.require_at_most(limits.CONDITION_DEPTH, condition.depth, "levels of `and`/`or`")
            return Clause(part.text, condition, part.location)
        except ConstraintError as error:
            error.location = error.location or part.location
            raise

    def declared_type(self) -> Typed | None:
        """The type that `INT(X)` or `type(X) is T` gives the hole in every case."""
        certain = (n for n in conjuncts(self.subject.expression.node) if not _is_logic(n))
        return next(filter(None, map(self._implied_type, certain)), None)

    def read(self, node: ast.expr) -> Condition:
        match node:
            case ast.BoolOp(junction, values):
                readings = (self.read(value) for value in values)
                return _junction(And if isinstance(junction, ast.And) else Or, readings)
            case ast.UnaryOp(ast.Not(), operand):
                inner = self.read(operand)
                if any(isinstance(atom, Stop | Edit) for atom in inner.atoms()):
                    raise ConstraintError("A stop, ESCAPED or ERASE cannot stand under `not`.")
                return inner.negated()
            case ast.IfExp(test, body, orelse) if self._is_settled(test):
                return self.read(body if self.subject.value(test) else orelse)
            case ast.Compare(left, [_, _, *_] as operators, operands):
                pairs = zip(itertools.pairwise([left, *operands]), operators, strict=True)
                links = (ast.copy_location(ast.Compare(a, [op], [b]), node) for (a, b), op in pairs)
                return _junction(And, map(self.read, links))
        if plain := _plainer(node):
            return self.read(ast.fix_missing_locations(ast.copy_location(plain, node)))
        names = names_in(node)
        if any(name in self.unreached for name in names):
            return Unknown()
        if self.subject.hole in names:
            return self._unrolled(node) or self._atom(node)
        return Constant(self._truth(node, sorted(names & self.subject.finished.keys())))

    def _is_settled(self, node: ast.expr) -> bool:
        return self.subject.is_absent(node) and names_in(node).isdisjoint(self.unreached)

    def _truth(self, node: ast.expr, finished: list[str]) -> bool:
        for name in finished:
            done = self.subject.finished[name]
            judged = done.typed.value(done.text) if done.typed else done.text
            is_operator = replace(self.subject, hole=name).operator(node) or "TOKENS" in names_in(
                node
            )
            if not is_operator and self.subject.environment.lookup(name) != judged:
                continue  # a decorator or the program has changed it
            earlier = Reader(replace(self.subject, hole=name, typed=done.typed, after_space=False))
            if atom := earlier._declaration(node) or Forms(earlier.subject).recognise(node):
                return atom.check(done.text, done.tokens)
        return bool(self.subject.value(node))

    def _unrolled(self, node: ast.expr) -> Condition | None:
        match node:
            case ast.Call(
                ast.Name("any" | "all" as name),
                [ast.GeneratorExp(element, [loop]) | ast.ListComp(element, [loop])],
            ) if isinstance(loop.target, ast.Name) and self.subject.is_absent(loop.iter, *loop.ifs):
                subjects = (
                    replace(self.subject, bindings={**self.subject.bindings, loop.target.id: item})
                    for item in sizes.conditions(self.subject.value(loop.iter))
                )
                kept = (subject for subject in subjects if all(map(subject.value, loop.ifs)))
                readings = (replace(self, subject=subject).read(element) for subject in kept)
                return _junction(Or if name == "any" else And, readings)
        return None

    def _atom(self, node: ast.expr) -> Condition:
        if typed := self._declaration(node):
            return typed
        atom = Forms(self.subject).recognise(node) or self.subject.predicate(node)
        implied = self._implied_type(node)
        return And((implied, atom)) if implied else atom

    def _implied_type(self, node: ast.expr) -> Typed | None:
        return next(filter(None, map(self._declaration, ast.walk(node))), None)

    def _declaration(self, node: ast.AST) -> Typed | None:
        subject = self.subject
        match node:
            case ast.Call(args=[_]) if subject.operator(node) == "INT":
                is_other_type = subject.typed and subject.typed.name != "int"
                annotation: object = None if is_other_type else int
            case ast.Compare(ast.Call(ast.Name("type"), [first]), [ast.Is()], [named]):
                annotation = subject.value(named) if subject.is_hole(first) else None
            case _:
                return None
        condition = annotation and hole_types.from_annotation(
            annotation, subject.after_space, subject.setting
        )
        return condition if isinstance(condition, Typed) else None


def _plainer(node: ast.expr) -> ast.expr | None:
    """The same test in a form that `Forms` knows: `"#" not in X` for `X.count("#") == 0`."""
    match node:
        case ast.Call(ast.Name("bool"), [inner], []):
            return inner
        case ast.Call(ast.Attribute(owner, "findall"), arguments, []):
            return ast.Call(ast.Attribute(owner, "search", ast.Load()), arguments, [])
        case ast.Compare(
            ast.Call(ast.Attribute(attr="search" | "match" | "fullmatch")) as found,
            [ast.Is() | ast.IsNot() as operator],
            [ast.Constant(None)],
        ):
            return ast.UnaryOp(ast.Not(), found) if isinstance(operator, ast.Is) else found
        case ast.Compare(count, [ast.Eq() | ast.Gt() | ast.NotEq() as operator], [ast.Constant(0)]):
            match count:
                case ast.Call(ast.Name("len"), [ast.Call(ast.Attribute(attr="findall")) as call]):
                    some: ast.expr = call
                case ast.Call(ast.Attribute(text, "count"), [ast.Constant(str()) as phrase], []):
                    some = ast.Compare(phrase, [ast.In()], [text])
                case _:
                    return None
            return ast.UnaryOp(ast.Not(), some) if isinstance(operator, ast.Eq) else some
    return None


def _is_logic(node: ast.expr) -> bool:
    return isinstance(node, ast.BoolOp | ast.UnaryOp)


def _junction(junction: type[And | Or], readings: Iterator[Condition]) -> Condition:
    parts = []
    for part in readings:
        parts.append(part)
        if part == Constant(junction is Or):  # Python would not evaluate the rest
            break
    return junction(tuple(parts)) if junction is And else _alternatives(parts)


def _alternatives(parts: list[Condition]) -> Condition:
    """`A or STOPS_AT(...)`: the value satisfies A, or it ends at the stop.

    Beside a greatest length, the hole ends at whichever comes first.
    """
    only_stops = [p for p in parts if all(isinstance(atom, Stop) for atom in p.atoms())]
    others = [part for part in parts if part not in only_stops]
    judges = [p for p in others if not all(isinstance(a, Constant | Unknown) for a in p.atoms())]
    stops = [atom for part in only_stops for atom in part.atoms() if isinstance(atom, Stop)]
    if not (stops and judges):
        return Or(tuple(parts))
    reached: Condition = Or(tuple(replace(stop, is_alternative=True) for stop in stops))
    bounds = tuple(filter(None, map(_greatest_length, judges)))
    return Or((*others, And((reached, Or(bounds))) if bounds else reached))


def _greatest_length(condition: Condition) -> Condition | None:
    match condition:
        case Count(unit, _, int(high)):
            return Count(unit, 0, high)
        case Viewed(atom) if inner := _greatest_length(atom):
            return replace(condition, atom=inner)
        case And(parts) if bounds := tuple(filter(None, map(_greatest_length, parts))):
            return And(bounds)
    return None
