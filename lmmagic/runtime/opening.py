"""Works out what a hole must satisfy at the moment that the program reaches it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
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
from lmmagic.errors import ConstraintError
from lmmagic.language.code import Expression
from lmmagic.language.names import concerning, conjuncts
from lmmagic.language.program import HoleSpec
from lmmagic.runtime.activation import Activation
from lmmagic.runtime.decorators import LMQLDecorator


@dataclass(frozen=True)
class Conjuncts:
    """Conjuncts of one `where`, ready to be read for a hole."""

    reader: Reader
    nodes: list[ast.expr]

    def within(self, setting: Setting) -> Conjuncts:
        subject = replace(self.reader.subject, setting=setting)
        return replace(self, reader=replace(self.reader, subject=subject))

    def clauses(self, typed: Typed | None, after_space: bool) -> list[Clause]:
        subject = replace(self.reader.subject, typed=typed, after_space=after_space)
        return list(replace(self.reader, subject=subject).clauses(self.nodes))


@dataclass(frozen=True, kw_only=True)
class OpenHole(Blank):
    """A blank, with what the program does with its value."""

    spec: HoleSpec
    decorators: tuple[LMQLDecorator, ...] = ()
    distribution: tuple[Any, ...] = ()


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


def wheres_for(name: str, activation: Activation) -> list[Conjuncts]:
    """The string's own where and the program's, without what they say of their other holes."""
    program, prompt = activation.interpreter.program, activation.prompt
    kept = []
    if prompt and prompt.where:
        kept.append(concerning(prompt.where, name, {hole.name for hole in prompt.holes}))
    if program.where:
        kept.append(concerning(program.where, name, program.holes))
    return [Conjuncts(_reader(w, name, activation), list(conjuncts(w.node))) for w in kept if w]


def build_constraint(
    spec: HoleSpec,
    annotation: Any,
    wheres: Iterable[Conjuncts],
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
    wheres = [where.within(setting) for where in wheres]
    for where in wheres:
        typed = typed or where.reader.declared_type()
    for where in wheres:
        clauses += where.clauses(typed, after_space)
    return Constraint(spec.name, clauses + inherited(typed))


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
