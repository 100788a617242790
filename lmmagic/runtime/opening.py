"""Works out what a hole must satisfy at the moment that the program reaches it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lmmagic import limits
from lmmagic.constraints import sizes
from lmmagic.constraints.constraint import Clause, Constraint
from lmmagic.constraints.hole_types import Typed, from_annotation
from lmmagic.constraints.reader import Reader
from lmmagic.constraints.setting import Setting
from lmmagic.constraints.subject import Subject
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.shaping.additions import Reply
from lmmagic.errors import ConstraintError
from lmmagic.language.code import Expression
from lmmagic.language.names import concerning, conjuncts
from lmmagic.language.program import HoleSpec
from lmmagic.runtime.activation import Activation
from lmmagic.runtime.decorators import LMQLDecorator


@dataclass(frozen=True, kw_only=True)
class OpenHole(Blank):
    """A blank, with what the program does with its value."""

    spec: HoleSpec
    decorators: tuple[LMQLDecorator, ...] = ()
    distribution: tuple[Any, ...] = ()
    reply: Reply | None = None  # if it opens an assistant's turn


def _reader(expression: Expression, name: str, activation: Activation) -> Reader:
    """The expression has only the conjuncts that concern this hole."""
    done = activation.finished
    finished = {key: done[key] for key in expression.names if key in done and key != name}
    subject = Subject(expression, activation.interpreter, name, finished)
    return Reader(subject, activation.unreached(expression.names) - {name})


def judge_earlier_holes(where: Expression, activation: Activation) -> None:
    """For the `where` of a string that has no hole of its own."""
    clause = _reader(where, "", activation).clause(where.node)
    if not clause.condition.check("", 0):
        raise ConstraintError(f"{clause.source} is false, and this string has no hole to mend it.")


def wheres_for(name: str, activation: Activation, without: ast.expr | None = None) -> list[Reader]:
    """The string's own where and the program's, without what they say of their other holes."""
    program, prompt = activation.interpreter.program, activation.prompt
    wheres = [(prompt.where, [hole.name for hole in prompt.holes])] if prompt else []
    wheres.append((program.where, list(program.holes)))
    kept = (concerning(where, name, holes, without) for where, holes in wheres if where)
    return [_reader(where, name, activation) for where in kept if where]


def clauses_of(
    wheres: Sequence[Reader], typed: Typed | None, after_space: bool
) -> tuple[list[Clause], Typed | None]:
    """With the hole's type, which a where may declare if no annotation has."""
    typed = typed or next(filter(None, (where.declared_type() for where in wheres)), None)
    readers = (
        replace(w, subject=replace(w.subject, typed=typed, after_space=after_space)) for w in wheres
    )
    return [r.clause(node) for r in readers for node in conjuncts(r.subject.expression.node)], typed


def build_constraint(
    spec: HoleSpec,
    annotation: Any,
    wheres: Sequence[Reader],
    after_space: bool,
    setting: Setting,
    inherited: Callable[[Typed | None], list[Clause]],
) -> Constraint:
    """The annotation, then the string's own where, the program's, and the caller's."""
    clauses, typed = [], None
    if spec.annotation:
        try:
            condition = from_annotation(annotation, after_space, setting)
        except ConstraintError as error:
            error.location = spec.location
            raise
        typed = condition if isinstance(condition, Typed) else None
        written = spec.annotation.text  # a private name, as DSPy's holes have, tells users nothing
        shown = typed.name if typed and written.startswith("_") else written
        clauses.append(Clause(f"{spec.name}: {shown}", condition, spec.location))
    wheres = [replace(w, subject=replace(w.subject, setting=setting)) for w in wheres]
    own, typed = clauses_of(wheres, typed, after_space)
    return Constraint(spec.name, clauses + own + inherited(typed))


def distribution_values(spec: HoleSpec, activation: Activation) -> tuple[Any, ...]:
    inline = activation.prompt.distribution if activation.prompt else None
    for distribution in filter(None, (inline, activation.interpreter.program.distribution)):
        if distribution.variable == spec.name:
            given = activation.interpreter.evaluate(distribution.values)
            try:
                return _values(given, spec.name)
            except ConstraintError as error:
                error.location = distribution.values.location
                raise
    return ()


def _values(given: Any, name: str) -> tuple[Any, ...]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else ()
    advice = f"`where {name} in ...` takes more."
    values = sizes.listed(items, limits.DISTRIBUTION_VALUES, "values in a distribution", advice)
    if not values or any(str(value) == "" for value in values):
        raise ConstraintError(f"The distribution of [{name}] needs a list of non-empty values.")
    return tuple(sorted(values, key=str) if isinstance(given, set) else values)
