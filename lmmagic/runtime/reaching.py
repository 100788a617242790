"""What a branch does at a hole: give it a value, call a query, or open it for the model."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from lmmagic.constraints.constraint import Clause, Constraint
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.subject import Finished
from lmmagic.language.program import HoleSpec
from lmmagic.runtime import decorators, nested, opening
from lmmagic.runtime.context import Context
from lmmagic.runtime.opening import OpenHole
from lmmagic.runtime.scope import Scope
from lmmagic.trace import Hole

if TYPE_CHECKING:
    from lmmagic.runtime.branch import Branch


def open_hole(branch: Branch, spec: HoleSpec) -> OpenHole | None:
    """None if the hole needs no model: a decorator has filled it, or a nested query will."""
    activation, referee = branch.stack[-1], branch.run.referee
    interpreter = activation.interpreter
    wrappers = tuple(decorators.as_decorator(interpreter.evaluate(d)) for d in spec.decorators)
    if given := decorators.given_value(wrappers, spec.name, Context(branch.run)):
        hole = Hole(spec.name, given[1], given[0], "given")
        branch.fill(wrappers, hole, Finished(hole.text, 0))
        return None
    opened = partial(
        OpenHole, branch.segments, spec=spec, decorators=wrappers, own_segments=branch.segments
    )
    if values := opening.distribution_values(spec, activation):
        return referee.amend(branch, opened(Constraint(spec.name, ()), distribution=values))
    annotation = spec.annotation and nested.evaluate_annotation(spec.annotation, interpreter)
    wheres = opening.wheres_for(spec.name, activation)
    callee, wheres = nested.take_query(spec.name, wheres, interpreter)
    if callee := callee or (annotation if isinstance(annotation, Scope) else None):
        nested.enter(branch, callee, nested.Call(spec, len(branch.segments), wheres, wrappers))
        return None
    after_space = not branch.last_character().strip()

    def inherited(typed: Typed | None) -> list[Clause]:
        if not (call := activation.call):
            return []
        written = branch.segments[call.start :]
        return call.inherited(interpreter.program, spec.name, written, typed, after_space)

    constraint = opening.build_constraint(spec, annotation, wheres, after_space, inherited)
    branch.note(where=tuple(constraint.clauses))
    return referee.amend(branch, opened(constraint, billed=branch.billed))
