"""Splits a program into prologue, decoder, body and clauses."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from lmmagic.language.source import Line, Source, Token

DECODERS = (
    *("argmax", "sample", "vote", "smc"),
    *("beam", "beam_search", "beam_sample", "beam_var", "var", "best_k"),
)
INLINE_KEYWORDS = {"where": "where", "distribution": "distribution", "distribute": "distribution"}
_CLAUSE_KEYWORDS = {"from": "from", **INLINE_KEYWORDS}
_DANGLING = {"and", "or", "not", "in", "over", *INLINE_KEYWORDS}


@dataclass
class Sections:
    prologue: list[Line] = field(default_factory=list)
    decoder: Line = field(default_factory=list)
    body: list[Line] = field(default_factory=list)
    clauses: dict[str, Line] = field(default_factory=dict)  # each begins with its keyword


def split(source: Source) -> Sections:
    lines = source.logical_lines()
    if lines and lines[0][0].text == "lmql" and (len(lines[0]) == 1 or lines[0][1].is_string):
        lines = _without_first(lines, 1)
    sections = Sections()
    for index, line in enumerate(lines):
        if length := _decoder_length(source, line, itertools.islice(lines, index)):
            is_last = index == len(lines) - 1 and length == len(line)
            if is_last and any(other[0].is_string for other in lines[:index]):
                message = "The decoder must come before every prompt string. Move this line up."
                raise source.error(message, line[0].start)
            sections.prologue, sections.decoder = lines[:index], line[:length]
            lines = _without_first(lines[index:], length)
            break
    for index, line in enumerate(lines):
        start = _clause_start(line)
        if start is not None:
            sections.body = [*lines[:index], line[:start]] if start else lines[:index]
            sections.clauses = _clauses(source, [line[start:], *lines[index + 1 :]])
            return sections
    sections.body = lines
    return sections


def follows_string(line: Line, index: int) -> bool:
    """Whether the token stands where only a clause keyword can: after a whole prompt string."""
    before = line[index - 1]
    return index > 0 and not line[index].depth and (before.is_string or before.text == ")")


def _without_first(lines: list[Line], count: int) -> list[Line]:
    return [line for line in [lines[0][count:], *lines[1:]] if line]


def _decoder_length(source: Source, line: Line, earlier: Iterable[Line]) -> int:
    """How many tokens at the start of the line form a decoder clause."""
    name = line[0].text
    if name.lower() not in DECODERS:
        return 0
    length = 1
    if len(line) > 1 and line[1].text == "(":
        length = next(i for i in range(2, len(line)) if not line[i].depth) + 1
    if length < len(line) and not line[length].is_string:
        return 0
    has_positional = length > 3 and line[3].text != "="
    for other in earlier:
        if has_positional and other[0].is_string:  # a call of the user's own `vote` or `sample`
            return 0
        is_indented = source.locate(line[0].start).column > source.locate(other[0].start).column
        words = [token.text for token in other]
        if is_indented or (name in words[:2] or (name in words and "import" in words)):
            return 0
    return length


def _clause_start(line: Line) -> int | None:
    words = [token.text for token in line]
    if _opens_clause(line):
        return 0
    for index, word in enumerate(words):
        if word.lower() not in _CLAUSE_KEYWORDS or not follows_string(line, index):
            continue
        if word in INLINE_KEYWORDS and words[-1] not in _DANGLING:
            continue
        if "raise" not in words[:index]:
            return index
    return None


def _opens_clause(line: Line) -> bool:
    word = line[0].text.lower()
    if word == "from":
        return all(token.text != "import" for token in line)
    is_assigned = any(
        not token.depth and token.text[-1] == "=" and token.text not in ("==", "!=", "<=", ">=")
        for token in line
    )
    is_variable = is_assigned or (len(line) > 1 and line[1].text in (".", ",", ":", "["))
    return word in INLINE_KEYWORDS and not is_variable


def _clauses(source: Source, lines: list[Line]) -> dict[str, Line]:
    clauses: dict[str, Line] = {}
    current: Line = []
    for line in lines:
        for index, token in enumerate(line):
            keyword = _CLAUSE_KEYWORDS.get(token.text.lower())
            if keyword and not token.depth and (not current or _ends_expression(current[-1])):
                if keyword in clauses:
                    raise source.error(f"A program has one {keyword} clause.", token.start)
                current = clauses[keyword] = []
            elif index == 0 and len(current) > 1 and _starts_afresh(current[-1], token):
                raise _statement_after_clause(source, current[0], token)
            current.append(token)
    for first, *rest in clauses.values():
        if not rest:
            raise source.error(f"Nothing follows {first.text}.", first.start)
    return clauses


def _ends_expression(token: Token) -> bool:
    is_word = token.text[-1].isalnum() or token.text[-1] == "_"
    return token.is_string or token.text in ")]}" or (is_word and token.text not in _DANGLING)


def _starts_afresh(last: Token, token: Token) -> bool:
    joins = token.text in ("and", "or", "not", "in", "is", "if", "else", "over")
    begins_operand = token.is_string or (token.text.isidentifier() and not joins)
    return _ends_expression(last) and begins_operand


def _statement_after_clause(source: Source, keyword: Token, token: Token) -> Exception:
    line = source.locate(keyword.start).line
    return source.error(
        f"The {keyword.text} on line {line} is a clause of the whole program, so it must come "
        f"last. Join its conditions with and, or put it on the line of the string that it binds.",
        token.start,
    )
