"""The operators' names, and the mistakes in clauses that can be seen without running them."""

from __future__ import annotations

import ast
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from weakref import WeakKeyDictionary

from lmmagic.errors import QuerySyntaxError, did_you_mean
from lmmagic.language import slips
from lmmagic.language.code import Expression, names_in
from lmmagic.language.program import Distribution, HoleSpec, Prompt

OPERATORS = (
    *("STOPS_AT", "STOPS_BEFORE", "INT", "REGEX", "STARTS_WITH", "ESCAPED", "ERASE"),
    *("TOKENS", "WORDS", "SENTENCES"),
)
SPELLINGS = {spelling: name for name in OPERATORS for spelling in (name, name.lower())}
_NEED_A_HOLE = {"STOPS_AT", "STOPS_BEFORE", "ESCAPED", "ERASE", "stops_at", "stops_before"}
_COUNTED = ("TOKENS", "WORDS", "SENTENCES")
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_by_hole: WeakKeyDictionary[Expression, dict[str, list[tuple[int, ast.expr]]]] = WeakKeyDictionary()


def conjuncts(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
        for value in node.values:
            yield from conjuncts(value)
    else:
        yield node


def concerning(
    where: Expression, hole: str, governed: Collection[str], without: ast.expr | None
) -> Expression | None:
    """The conjuncts that name this hole, or none of the holes that the where governs."""
    if where not in _by_hole:
        _by_hole[where] = defaultdict(list)
        for index, node in enumerate(conjuncts(where.node)):
            for name in names_in(node).intersection(governed) or [""]:
                _by_hole[where][name].append((index, node))
    kept = [
        node
        for _, node in sorted({*_by_hole[where][hole], *_by_hole[where][""]})
        if node is not without
    ]
    return where.joined(tuple(kept)) if kept else None


def check_clauses(
    prompts: Sequence[tuple[Prompt, bool]],
    where: Expression | None,
    distribution: Distribution | None,
    assigned: Collection[str],
) -> None:
    holes = {hole.name for prompt, _ in prompts for hole in prompt.holes}
    reached: set[str] = set()
    for prompt, in_loop in prompts:
        reached |= {hole.name for hole in prompt.holes}
        if prompt.where:
            _check_where(prompt.where, holes, holes if in_loop else reached, assigned)
        if own := prompt.distribution:
            _check_distribution(own, prompt.holes, [prompt], where)
    if where:
        _check_where(where, holes, holes, assigned)
    if distribution:
        every = [hole for prompt, _ in prompts for hole in prompt.holes]
        _check_distribution(distribution, every, [prompt for prompt, _ in prompts], where)


def check_condition(condition: Expression) -> None:
    """Python that runs, but not as it reads, in a `where` or an assertion."""
    error = condition.source.error
    for node in ast.walk(condition.node):
        match node:
            case ast.BoolOp(ast.Or(), parts) if bare := _bare_after_comparison(parts):
                fix = "Write X in [one, another]."
                raise error(f"`or {ast.unparse(bare)}` is always true. {fix}", bare)
            case ast.BoolOp(_, [ast.Constant(str()) as text, *_, ast.Compare(ast.Constant())]):
                fix = 'Write each test whole, as in "a" in X and "b" in X.'
                raise error(f"{ast.unparse(text)} alone is always true. {fix}", text)
            case ast.Compare(_, [ast.Is() | ast.IsNot()], [ast.Constant(str())]):
                raise error("Compare texts with == or !=, and not with `is`.", node)
            case ast.Call(
                ast.Name("len"), [ast.Compare(left, [ast.Lt() | ast.LtE()], [ast.Constant()])]
            ) if isinstance(left, ast.Name) and left.id.isupper():
                raise error(f"Close the parenthesis before you compare: len({left.id}).", node)
            case ast.Compare(ast.Call(ast.Name(name)) as call, [operator, *_], [other, *_]) if (
                name in _COUNTED
                and (
                    isinstance(operator, _ORDERINGS)
                    or isinstance(getattr(other, "value", None), int)
                )
            ):
                raise error(f"Compare its length: len({ast.unparse(call)}).", call)


def _bare_after_comparison(parts: Sequence[ast.expr]) -> ast.Constant | None:
    pairs = itertools.pairwise(parts)
    after = (part for before, part in pairs if isinstance(before, ast.Compare))
    constants = (part for part in after if isinstance(part, ast.Constant) and part.value)
    return next((one for one in constants if one.value is not True), None)


def _no_such_hole(name: str, holes: Collection[str]) -> str:
    hint = did_you_mean(name, holes) or f" Its holes: {', '.join(sorted(holes)) or 'none'}."
    hint += "" if holes else f" Square brackets make a hole, and {{{name}}} inserts a variable."
    return f"This program has no hole [{name}].{hint}"


def _check_where(
    where: Expression, holes: set[str], reached: set[str], assigned: Collection[str]
) -> None:
    error = where.source.error
    check_condition(where)
    for node in ast.walk(where.node):
        match node:
            case ast.Call(ast.Name(name), [first, *_]) if name in _NEED_A_HOLE:
                if not isinstance(first, ast.Name):
                    raise error(
                        f"The first argument of {name} is a hole's name: {name}(X, ...).", first
                    )
                if first.id not in holes:
                    raise error(_no_such_hole(first.id, holes), first)
            case ast.Call(ast.Name("REGEX"), [ast.Constant() as first, _]):
                raise error('The hole comes first, as in REGEX(X, "[a-z]+").', first)
            case ast.Compare(ast.List([ast.Name(name)]) | ast.Set([ast.Name(name)])) if (
                name in holes
            ):
                raise error(f"Outside its string, a hole is plain {name}.", node)
            case ast.Compare(
                ast.Name() | ast.Call(ast.Name("len")) as left,
                [operator],
                [ast.Set([ast.Name(name)]) as braces],
            ) if names_in(left) & holes and isinstance(operator, _ORDERINGS):
                raise error(slips.of_braces(name), braces)
            case ast.Compare(ast.Constant(name), [ast.In() | ast.Eq()], [other]) if (
                name in holes and isinstance(other, ast.List | ast.Constant)
            ):
                raise error(f"Drop the quotes around {name!s}, which is a hole.", node)
            case ast.Name(name) if name in holes and name not in reached:
                raise error(f"[{name}] comes later, and this where binds only its string.", node)
    for clause in conjuncts(where.node):
        if names_in(clause) & holes:
            continue
        # A renamed hole's old value is still a notebook variable, and would pass in silence.
        for subject in filter(None, map(_subject, ast.walk(clause))):
            same_case = [hole for hole in holes if hole.isupper() == subject.id.isupper()]
            is_like_one = subject.id.isupper() or did_you_mean(subject.id, same_case)
            if subject.id not in assigned and (is_like_one or subject.id.upper() in holes):
                raise error(_no_such_hole(subject.id, holes), subject)


def _subject(node: ast.AST) -> ast.Name | None:
    """The name that stands where a condition would have its hole."""
    match node:
        case (
            ast.Call(args=[ast.Name() as name, *_])
            | ast.Attribute(ast.Name() as name)
            | ast.Compare(ast.Name() as name, [ast.In() | ast.NotIn() | ast.Eq() | ast.NotEq()])
            | ast.Compare(comparators=[ast.Name() as name, *_])
        ):
            return name
    return None


def _check_distribution(
    distribution: Distribution,
    holes: Sequence[HoleSpec],
    prompts: Sequence[Prompt],
    where: Expression | None,
) -> None:
    name, values = distribution.variable, distribution.values
    if name not in (known := {hole.name for hole in holes}):
        raise QuerySyntaxError(_no_such_hole(name, known), values.location)
    match values.node:
        case ast.Set([ast.Name(listed)]):
            raise QuerySyntaxError(slips.of_braces(listed), values.location)
    for clause in filter(None, [where, *(prompt.where for prompt in prompts)]):
        if name in clause.names:
            message = f"[{name}] takes a value of its distribution, so no where can name it."
            raise QuerySyntaxError(message, clause.location)
