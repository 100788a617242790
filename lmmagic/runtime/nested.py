"""Nested queries: `[X: q(2)]`, or `where q(X, 2)`."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from lmmagic.constraints.atoms import Count, Phrase, Viewed
from lmmagic.constraints.conditions import Condition, Not, Stop, Unknown, required
from lmmagic.constraints.constraint import Clause, Constraint
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.reader import Reader
from lmmagic.errors import ConstraintError
from lmmagic.language.code import Expression, names_in
from lmmagic.language.names import SPELLINGS, conjuncts
from lmmagic.language.program import Program
from lmmagic.runtime.activation import Activation, NestedCall
from lmmagic.runtime.annotations import resolve_classes
from lmmagic.runtime.interpreter import Interpreter
from lmmagic.runtime.opening import clauses_of, wheres_for
from lmmagic.runtime.scope import Scope
from lmmagic.trace import Hole, Segment


@runtime_checkable
class Nestable(Protocol):
    def nest(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Scope:
        """The scope in which to run this query inside another."""


def evaluate_annotation(annotation: Expression, interpreter: Interpreter) -> Any:
    """The annotation's value. A query, called or not, gives its scope and does not run."""
    node = annotation.node
    if isinstance(node, ast.Call) and (scope := _bound(annotation, node, 0, interpreter)):
        return scope
    value = interpreter.evaluate(annotation)
    resolve_classes(interpreter.activate())
    return value.nest((), {}) if isinstance(value, Nestable) else value


def query_in(
    wheres: list[Reader], name: str, interpreter: Interpreter
) -> tuple[Scope | None, ast.expr | None]:
    """The query that a where calls on the hole, and that call."""
    for where in wheres:
        for node in conjuncts(where.subject.expression.node):
            match node:
                case ast.Call(ast.Name(function)) if function in SPELLINGS:
                    pass
                case ast.Call(function, [ast.Name(first), *_]) if (
                    first == name and name not in names_in(function)
                ):
                    if scope := _bound(where.subject.expression, node, 1, interpreter):
                        return scope, node
    return None, None


def _bound(whole: Expression, call: ast.Call, skip: int, interpreter: Interpreter) -> Scope | None:
    query = interpreter.evaluate(whole.part(call.func))
    if not isinstance(query, Nestable):
        return None
    arguments = ast.copy_location(ast.Tuple(call.args[skip:], ast.Load()), call)
    keys = [ast.Constant(k.arg) if k.arg else None for k in call.keywords]
    keywords = ast.copy_location(ast.Dict(list(keys), [k.value for k in call.keywords]), call)
    return query.nest(
        *(interpreter.evaluate(Expression(n, whole.source)) for n in (arguments, keywords))
    )


class CallerWhere:
    """The rest of the where on a hole that a nested query fills, with the caller's variables."""

    def __init__(self, call: NestedCall, caller: Activation) -> None:
        self.spec, self.wheres = call.spec, wheres_for(call.spec.name, caller, without=call.node)

    def constraint(self) -> Constraint:
        return Constraint(self.spec.name, clauses_of(self.wheres, None, False)[0])

    def inherited(
        self,
        callee: Program,
        hole: str,
        written: Sequence[Segment],
        typed: Typed | None,
        after_space: bool,
    ) -> list[Clause]:
        """What the caller's where means for one of the callee's holes."""
        if not callee.returns:
            text, tokens = "".join(segment.text for segment in written), generated(written)
            return [
                replace(clause, condition=limit)
                for clause in self.constraint().clauses
                for part in required(clause.condition)
                if (limit := _remaining(part, text, tokens))
            ]
        returned = {expression.text for expression in callee.returns}
        if returned not in ({hole}, {f"{hole}.strip()"}) or hole in callee.assigned:
            return []
        clauses, _ = clauses_of(self.wheres, typed, after_space)
        if not typed:  # the caller's INT makes a number of the value, not of the callee's hole
            clauses = [replace(c, condition=c.condition.mapped(_untyped)) for c in clauses]
        if returned == {hole}:
            return clauses
        return [replace(c, condition=c.condition.mapped(_stripped)) for c in clauses]

    def accept(self, value: Any, tokens: int) -> tuple[Any, str]:
        """The hole's value and text, or an error if the caller's where refuses them."""
        name = self.spec.name
        if isinstance(value, str):
            constraint = self.constraint()
            stops = constraint.stop_matches(value, 0)
            value = next((m.value for m in stops if m.guard.check(m.value, tokens)), value)
            if not (failing := constraint.failing(value, tokens)):
                return constraint.result(value, tokens, after_word=True)
        else:
            typed = Typed("value", Unknown(), lambda _: value)
            failing = [
                clause.source
                for clause in clauses_of(self.wheres, typed, False)[0]
                if not clause.condition.check(str(value), tokens)
            ]
        if failing:
            message = f"The nested query gave [{name}] {value!r:.200}, which breaks {failing[0]}."
            raise ConstraintError(message, self.spec.location)
        return value, str(value)


def generated(segments: Sequence[Segment]) -> int:
    """How many tokens the model wrote in these segments."""
    return sum(segment.tokens for segment in segments if isinstance(segment, Hole))


def _remaining(part: Condition, text: str, tokens: int) -> Condition | None:
    """What is left of a condition that can only be broken by more text, never mended."""
    match part:
        case Stop(phrase):  # kept for now, so that the whole text is cut there in the end
            return Stop(phrase, keep=True)
        case Not(Phrase(place="anywhere")):
            return part
        case Count(unit, _, int(high)):
            return Count(unit, 0, max(high - part.size(text, tokens), unit == "sentences"))
    return None


def _untyped(atom: Condition) -> Condition:
    return Viewed(atom, ()) if isinstance(atom, Typed) else atom


def _stripped(atom: Condition) -> Condition:
    counts_tokens = isinstance(atom, Count) and atom.unit == "tokens"
    return atom if counts_tokens or isinstance(atom, Unknown | Typed) else Viewed(atom, ("strip",))
