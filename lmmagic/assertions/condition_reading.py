"""Works out which hole or predictor a condition reads, and what it asks of that output."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lmmagic.assertions.calls import RecordedCall
from lmmagic.assertions.expressions import MISSING, Variables, paths, replaced, root, standalone
from lmmagic.assertions.handlers import Kind
from lmmagic.assertions.inlining import Inliner
from lmmagic.assertions.repair import Rule, Target
from lmmagic.constraints.atoms import Viewed
from lmmagic.constraints.conditions import And, Condition, Constant, Predicate
from lmmagic.constraints.constraint import Clause
from lmmagic.constraints.grammars import Grammar, ItemCount
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.reader import Reader
from lmmagic.constraints.subject import Finished, Subject
from lmmagic.language.code import names_in
from lmmagic.language.names import conjuncts
from lmmagic.runtime.interpreter import Judging

_SUBJECT = "_value_"
_VERDICTS = {"yes", "no"}
# JSON in the layouts that models know. It has no empty parts, with which they would game a check.
_JSON = r"""
object: "{" GAP? member ("," GAP member){0,11} GAP? "}"
array: "[" GAP? value ("," GAP value){0,11} GAP? "]"
member: STRING ": " value
value: STRING | /-?(0|[1-9][0-9]{0,19})(\.[0-9]{1,10})?/ | /true|false|null/ | object | array
STRING: /"([^\x00-\x20"\\,:\]}]|\\")([^\x00-\x1f"\\]|\\["\\nt])*"/
GAP: / |\n {0,12}/
"""


@dataclass(frozen=True)
class ConditionReading:
    """A condition with the variables that it saw.

    `origin` gives the number of the latest target that went into any of some names, or 0.
    """

    node: ast.expr
    names: Variables
    origin: Callable[[frozenset[str]], int]
    targets: Sequence[Target]

    @cached_property
    def _sources(self) -> dict[str, tuple[Target, str]]:
        """The parts of the condition that are an output itself, by their text."""
        found = {ast.unparse(path): self._source(path) for path in paths(self.node)}
        return {text: source for text, source in found.items() if source}

    def _source(self, path: ast.expr) -> tuple[Target, str] | None:
        value = self.names.peek(path)
        # Python keeps one copy of such values, so that identity alone proves nothing.
        is_common = isinstance(value, int | None) or (isinstance(value, str) and len(value) < 2)
        latest = self.origin(frozenset([root(path) or ""]))
        for target in reversed(self.targets) if value is not MISSING else ():
            for output, given in target.outputs.items():
                is_named = _last_name(path) == output and target.number <= latest
                if given is value and (is_named or not is_common):
                    return target, output
        return None

    def _other_names(self, node: ast.expr) -> frozenset[str]:
        def blank(part: ast.expr) -> ast.expr | None:
            return ast.Constant(0) if ast.unparse(part) in self._sources else None

        return names_in(replaced(node, blank))

    @cached_property
    def latest(self) -> Target | None:
        """The latest target that the condition depends on, or else the latest of all."""
        numbers = [target.number for target, _ in self._sources.values()]
        number = max([*numbers, self.origin(self._other_names(self.node))])
        reached = [target for target in self.targets if target.number <= number or not number]
        return (self._judged_by(reached[-1]) or reached[-1]) if reached else None

    def _judged_by(self, call: Target) -> Target | None:
        """If the condition demands a yes or a no of a call, the target that it was asked about.

        A retry of the judge itself would only talk it into the other verdict.
        """
        read = [call.outputs[output] for output in self.outputs(call)]
        constants = (n.value for n in ast.walk(self.node) if isinstance(n, ast.Constant))
        demands_one = len({str(value).lower() for value in constants} & _VERDICTS) == 1
        is_verdict = read and (demands_one or all(isinstance(value, bool) for value in read))
        if not (is_verdict and isinstance(call, RecordedCall)):
            return None
        asked = " ".join(map(str, call.inputs.values()))
        for target in reversed([t for t in self.targets if t.number < call.number]):
            texts = (str(value).strip() for value in target.outputs.values())
            if any(text and text in asked for text in texts):
                return target
        return None

    def outputs(self, target: Target | None, node: ast.expr | None = None) -> tuple[str, ...]:
        sources = (self._sources.get(ast.unparse(path)) for path in paths(node or self.node))
        return tuple(dict.fromkeys(s[1] for s in sources if s and s[0] is target))

    def rules(self, kind: Kind, target: Target, judging: Judging) -> Iterator[Rule]:
        """A rule for each conjunct that reads one output, and nothing else that a retry changes."""
        for node in conjuncts(self.node):
            outputs = self.outputs(target, node)
            if len(outputs) != 1 or outputs[0] not in target.finished:
                continue

            def subject(part: ast.expr) -> ast.expr | None:
                source = self._sources.get(ast.unparse(part))
                return ast.Name(_SUBJECT, ast.Load()) if source and source[0] is target else None

            later = any(t.number > target.number and self.outputs(t, node) for t in self.targets)
            if later or self.origin(self._other_names(node)) >= target.number:
                continue
            source, done = f"{kind} {ast.unparse(node)}", target.finished[outputs[0]]
            rewritten = replaced(node, subject)
            test = _test(rewritten, self.names, done, judging)
            mask, is_exact = judging(lambda: _mask(rewritten, self.names, done, test))  # noqa: B023
            clause = mask and Clause(source, mask)
            yield Rule(kind, outputs[0], source, clause, None if is_exact else test)


def _last_name(path: ast.expr) -> Any:
    if isinstance(path, ast.Subscript):
        return getattr(path.slice, "value", None)
    return getattr(path, "attr", getattr(path, "id", None))


def _test(
    node: ast.expr, names: Variables, done: Finished, judging: Judging
) -> Callable[[str], bool]:
    expression = standalone(node)

    def test(text: str) -> bool:
        try:
            value = done.typed.value(text) if done.typed else text
            return bool(judging(lambda: names.evaluate(expression, **{_SUBJECT: value})))
        except Exception:  # this only ranks candidates: the assertion itself reports its faults
            return False

    return test


def _mask(
    node: ast.expr, names: Variables, done: Finished, test: Callable[[str], bool]
) -> tuple[Condition | None, bool]:
    """What can be masked of the condition, and whether that is all of it."""
    inliner = Inliner(names, _SUBJECT)
    try:
        inlined = standalone(inliner.inline(node))
        subject = Subject(inlined, names, _SUBJECT, typed=done.typed, bindings=inliner.bindings)
        condition = Reader(subject).read(inlined.node)
        types = [] if done.typed else inliner.json_types(node)
    except Exception:  # as in `test`
        return None, False
    is_exact = not any(isinstance(atom, Predicate | Typed) for atom in condition.atoms())
    mask = condition.mapped(_as_mask)
    if types and not test("not JSON"):
        grammar = Grammar(f"start: {' | '.join(types)}{_JSON}")
        return And((mask, Typed("JSON", grammar, str))), False
    is_trivial = all(isinstance(atom, Constant) for atom in mask.atoms()) and mask.check("", 0)
    return None if is_trivial else mask, is_exact


def _as_mask(atom: Condition) -> Condition:
    """In an assertion, `int(X)` asks for digits and does not change the hole's type."""
    if isinstance(atom, ItemCount):  # it narrows the list's schema
        return atom
    return Viewed(atom, ()) if isinstance(atom, Typed) else Predicate.waived(atom)
