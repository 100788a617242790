"""Rewrites a section as valid Python of the same shape, and parses it.

Each edit keeps its length, so the tree's lines and columns are the cell's own:

    "A[X]" where C       becomes    "A[X]" ,"w", C
    suggest C, "m"       becomes    assert  C, "m"     (told apart by the original text)
"""

from __future__ import annotations

import ast
import bisect
import functools
import re
from collections.abc import Iterator

from lmmagic.errors import QuerySyntaxError, did_you_mean
from lmmagic.language import slips
from lmmagic.language.pasted import plain_spaces
from lmmagic.language.sections import INLINE_KEYWORDS, follows_string
from lmmagic.language.source import Line, Source, Token, byte_columns

CLAUSE_MARKS = {"w": "where", "d": "distribution"}
_BLOCK_KEYWORDS = {"if", "elif", "else", "for", "while", "with", "try", "except", "finally", "case"}


def parse_block(source: Source, lines: list[Line]) -> list[ast.stmt]:
    if not lines:
        return []
    start = lines[0][0].start
    first = source.locate(start)
    lead = plain_spaces(first.text[: first.column])
    margins = [
        source.locate(line[0].start).column for line in (lines[1:] if lead.strip() else lines)
    ]
    margin = min(margins, default=0)
    rows = _rewrite(source, lines).split("\n")
    removed = {first.line: len(lead)}
    if not lead.strip():
        rows[0] = lead + rows[0]
    for number, row in enumerate(rows, first.line):
        if number > first.line or not lead.strip():
            removed[number] = min(margin, len(row) - len(row.lstrip(" \t")))
            rows[number - first.line] = row[removed[number] :]
    tree = _parse(source, "\n" * (first.line - 1) + "\n".join(rows), removed)
    return tree.body


def parse_expression(source: Source, tokens: Line) -> ast.expr:
    first = source.locate(tokens[0].start)
    text = "\n" * (first.line - 1) + f"({_rewrite(source, [tokens], statements=False)})"
    shift = {first.line: first.column - 1}
    (statement,) = _parse(source, text, shift).body
    assert isinstance(statement, ast.Expr)
    return statement.value


def _parse(source: Source, text: str, shifts: dict[int, int]) -> ast.Module:
    """`shifts` says how many characters further right each line stands in the source."""
    try:
        tree = ast.parse(text, source.filename)
    except SyntaxError as error:
        line = error.lineno or 1
        column = (error.offset or 1) - 1 + shifts.get(line, 0)
        offset = source.offset(line, column)
        raise source.error(slips.of_syntax(source.locate(offset).text, error.msg), offset) from None
    rows = text.split("\n")
    parsed_columns = functools.cache(lambda line: byte_columns(rows[line - 1]))
    for node in ast.walk(tree):
        for line_field, column_field in ("lineno", "col_offset"), ("end_lineno", "end_col_offset"):
            if (parsed := getattr(node, column_field, None)) is not None:
                line = getattr(node, line_field)
                column = bisect.bisect_left(parsed_columns(line), parsed) + shifts.get(line, 0)
                own = source.byte_columns(line)
                setattr(node, column_field, own[min(max(column, 0), len(own) - 1)])
    return tree


def _rewrite(source: Source, lines: list[Line], statements: bool = True) -> str:
    pieces = []
    position = lines[0][0].start
    for line in lines:
        edits = dict(_edits(source, line)) if statements else dict(_over_as_in(line))
        for token in line:
            gap = plain_spaces(source.text[position : token.start])
            pieces += [re.sub(r"\\[ \t]+\n", "\\\\\n", gap), edits.get(token, token.text)]
            position = token.end
    return "".join(pieces)


def _edits(source: Source, line: Line) -> Iterator[tuple[Token, str]]:
    for statement in _statements(line):
        if _is_suggestion(statement):
            yield statement[0], "assert "
        strings = [token for token in statement if token.text not in "()"]
        count = next((i for i, token in enumerate(strings) if not token.is_string), len(strings))
        if not count:
            continue
        if count == len(strings) or strings[count].text in INLINE_KEYWORDS:
            yield from ((token, _without_f(token.text)) for token in strings[:count])
        elif follows_string(statement, statement.index(strings[count])):
            _reject_misspelt_keyword(source, strings[count])
        for index, token in enumerate(statement):
            keyword = INLINE_KEYWORDS.get(token.text)
            before = statement[index - 1].text
            if keyword and not token.depth and before not in (".", "in", "and", "or", "not"):
                yield token, f',"{keyword[0]}",'.ljust(len(token.text))
                _reject_joined_options(source, statement[index:])
                if keyword == "distribution":
                    yield from _over_as_in(statement[index + 1 :])


def _reject_joined_options(source: Source, clause: Line) -> None:
    """Python would make one string of `["tea" "coffee"]`."""
    for before, one, other in zip(clause, clause[1:], clause[2:], strict=False):
        is_item = before.text == "[" or (before.text == "," and before.depth)
        if is_item and one.is_string and other.is_string and other.start - one.end < 2:
            raise source.error("Put a comma between these strings.", other.start)


def _over_as_in(tokens: Line) -> Iterator[tuple[Token, str]]:
    """The paper writes `distribute X over values`."""
    yield from ((token, "in  ") for token in tokens[1:2] if token.text == "over")


def _statements(line: Line) -> Iterator[Line]:
    """The line's simple statements, which a `;` or a block's `:` may precede."""
    start = 0
    for index, token in enumerate(line):
        opens_block = token.text == ":" and not start and line[0].text in _BLOCK_KEYWORDS
        if not token.depth and (token.text == ";" or opens_block):
            yield line[start:index]
            start = index + 1
    yield line[start:]


def _is_suggestion(statement: Line) -> bool:
    if len(statement) < 2 or statement[0].text != "suggest":
        return False
    word, following = statement[:2]
    is_operand = following.text[0].isalnum() or following.text[0] in "_" or following.is_string
    return is_operand or (following.text in "([{-" and following.start > word.end)


def _without_f(string: str) -> str:
    """A prompt string has placeholders anyway, and an f-string would refuse its role tags."""
    body = string.lstrip("fFrR")
    prefix = string[: -len(body)].lower()
    return {"f": f"u{body}", "fr": f"r{body} ", "rf": f"r{body} "}.get(prefix, string)


def _reject_misspelt_keyword(source: Source, token: Token) -> None:
    hint = did_you_mean(token.text, INLINE_KEYWORDS)
    if hint and token.text.isidentifier():
        raise QuerySyntaxError(f"{token.text} is not a keyword.{hint}", source.locate(token.start))
