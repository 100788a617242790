"""The parser's entry point."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator

from lmmagic.errors import warn_user
from lmmagic.language import names, sections
from lmmagic.language.code import Expression, names_in, parsing
from lmmagic.language.program import HoleSpec, Placeholder, Program
from lmmagic.language.python_syntax import parse_block, parse_expression
from lmmagic.language.scopes import NameUsage
from lmmagic.language.source import Line, Source
from lmmagic.language.statements import Builder
from lmmagic.language.stray_holes import stray_holes


def parse(source: str, *, filename: str | None = None, first_line: int = 1) -> Program:
    """Parse a program without running any of it, or raise a `QuerySyntaxError`."""
    text = Source(source, filename, first_line)
    try:
        with parsing():
            return _program(text)
    except (RecursionError, MemoryError):  # Python's parser reports its depth limit as either
        raise text.error("This program is nested too deeply.", first_line - 1) from None


def parse_condition(text: str) -> Expression:
    """One expression on its own, as it would stand after `where`."""
    source = Source(text)
    with parsing():
        tokens = [token for line in source.logical_lines() for token in line]
        if not tokens:
            raise source.error("There is no condition here.", 0)
        return Builder(source).expression(parse_expression(source, tokens))


def _program(source: Source) -> Program:
    parts = sections.split(source)
    builder = Builder(source)
    prologue = builder.prologue(parse_block(source, parts.prologue)) if parts.prologue else None
    arguments = _decoder_arguments(builder, parts.decoder)
    body = builder.block(parse_block(source, parts.body))
    clauses = {key: parse_expression(source, line[1:]) for key, line in parts.clauses.items()}
    model, where = (
        builder.expression(clauses[key]) if key in clauses else None for key in ("from", "where")
    )
    if where and isinstance(where.node, ast.Tuple):
        raise source.error("Join conditions with and.", where.node)
    distribution = None
    if "distribution" in clauses:
        distribution = builder.distribution(clauses["distribution"])
    found = NameUsage(builder.trees)
    names.check_clauses(builder.prompts, where, distribution, found.bound)
    _require_holes_before_checks(builder, found.bound)
    parts_written = [part for prompt, _ in builder.prompts for part in prompt.parts]
    decorated = {p.name for p in parts_written if isinstance(p, HoleSpec) and p.decorators}
    holes = dict.fromkeys(hole.name for prompt, _ in builder.prompts for hole in prompt.holes)
    program = Program(
        source=source,
        prologue=prologue,
        decoder=parts.decoder[0].text.lower() if parts.decoder else None,
        decoder_arguments=arguments,
        body=body,
        model=model,
        where=where,
        distribution=distribution,
        holes=tuple(holes),
        checks=tuple(builder.checks),
        returns=tuple(builder.returns),
        inputs=found.inputs(holes),
        assigned=frozenset(found.bound.keys() | decorated),
        inserted=frozenset(p.expression.text for p in parts_written if isinstance(p, Placeholder)),
        late_placeholders=frozenset(_late_placeholders(builder)),
        names=frozenset().union(*map(names_in, builder.trees)),
        made_from=dict(builder.made_from),
    )
    for name, line in stray_holes(program, builder.trees):
        warn_user(
            f"[{name}] in line {line} is plain text, and the model does not fill it. "
            "Only a string that stands alone on its line is a prompt."
        )
    return program


def _require_holes_before_checks(builder: Builder, assigned: Collection[str]) -> None:
    """In a notebook, an assertion above its hole would judge the value of an earlier run."""
    prompts = reversed(list(enumerate(builder.prompts)))
    first = {hole.name: index for index, (prompt, _) in prompts for hole in prompt.holes}
    for check, count in zip(builder.checks, builder.checked_after, strict=True):
        for name in sorted(NameUsage([check.condition.node]).inputs(assigned)):
            if count is not None and first.get(name, -1) >= count:
                message = f"[{name}] comes later. Put this {check.kind} after its string."
                raise builder.source.error(message, check.condition.node)


def _late_placeholders(builder: Builder) -> Iterator[Placeholder]:
    """Those that read a hole to their left, and so must wait for its value."""
    for prompt, _ in builder.prompts:
        holes = set()
        for part in prompt.parts:
            if isinstance(part, HoleSpec):
                holes.add(part.name)
            elif isinstance(part, Placeholder) and part.expression.names & holes:
                yield part


def _decoder_arguments(builder: Builder, decoder: Line) -> dict[str, Expression]:
    call = parse_expression(builder.source, decoder) if decoder else None
    if not isinstance(call, ast.Call):
        return {}
    if call.args or any(keyword.arg is None for keyword in call.keywords):
        message = "A decoder's arguments are keywords, as in sample(temperature=0.7)."
        raise builder.source.error(message, call)
    return {str(keyword.arg): builder.expression(keyword.value) for keyword in call.keywords}
