"""A program's text, its logical lines, and positions in it."""

from __future__ import annotations

import ast
import bisect
import hashlib
import itertools
import linecache
import re
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lmmagic import limits
from lmmagic.errors import Location, QuerySyntaxError
from lmmagic.language import pasted, slips

_OPENERS = {")": "(", "]": "[", "}": "{"}
_LAYOUT = {tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER}


@dataclass(frozen=True)
class Token:
    text: str
    start: int
    end: int
    depth: int  # brackets around it; a bracket itself counts as outside
    is_string: bool = False


Line = list[Token]


def byte_columns(row: str) -> Sequence[int]:
    """Each column of a row in bytes of UTF-8, which is how Python's syntax trees count."""
    if row.isascii():
        return range(len(row) + 1)
    return [0, *itertools.accumulate(len(character.encode()) for character in row)]


class Source:
    """The text of a program, padded so that its line numbers are the cell's or the file's."""

    def __init__(self, text: str, filename: str | None = None, first_line: int = 1) -> None:
        self.text = "\n" * (first_line - 1) + re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        self.rows = self.text.split("\n")
        self._row_starts = [0, *itertools.accumulate(len(row) + 1 for row in self.rows)]
        self._byte_columns: dict[int, Sequence[int]] = {}
        if len(text) > (longest := limits.PROGRAM_CHARACTERS):
            raise self.error(
                f"A program may have {longest:,} characters, and this has {len(text):,}. "
                "Put long text in a variable and insert it with a {placeholder}.",
                first_line - 1,
            )
        if unreadable := re.search("[\0\ud800-\udfff]", self.text):
            raise self.error(f"{unreadable[0]!r} cannot stand in a program.", unreadable.start())
        self.filename = filename or self._register()

    def _register(self) -> str:
        """Give the text a file name under which tracebacks and `inspect` find its lines."""
        name = f"<lmql {hashlib.sha256(self.text.encode()).hexdigest()[:8]}>"
        linecache.cache[name] = (len(self.text), None, [f"{row}\n" for row in self.rows], name)
        return name

    def locate(self, offset: int) -> Location:
        row = min(bisect.bisect_right(self._row_starts, offset), len(self.rows))
        return Location(row, offset - self._row_starts[row - 1], self.rows[row - 1])

    def offset(self, line: int, column: int = 0) -> int:
        row = min(max(line, 1), len(self.rows)) - 1
        return self._row_starts[row] + min(max(column, 0), len(self.rows[row]))

    def offset_of(self, node: ast.expr | ast.stmt) -> int:
        return self.offset_of_byte(node.lineno, node.col_offset)

    def offset_of_byte(self, line: int, byte: int) -> int:
        return self.offset(line, bisect.bisect_left(self.byte_columns(line), byte))

    def byte_columns(self, line: int) -> Sequence[int]:
        if line not in self._byte_columns:
            self._byte_columns[line] = byte_columns(self.rows[min(line, len(self.rows)) - 1])
        return self._byte_columns[line]

    def error(self, message: str, at: int | ast.expr | ast.stmt) -> QuerySyntaxError:
        offset = at if isinstance(at, int) else self.offset_of(at)
        return QuerySyntaxError(message, self.locate(offset))

    def logical_lines(self) -> list[Line]:
        lines: list[Line] = [[]]
        brackets: list[Token] = []
        for kind, start, end in self._scan():
            text = self.text[start:end]
            if kind == tokenize.NEWLINE:
                lines.append([])
                continue
            if kind != tokenize.STRING:
                self._reject_stray_quote(text, start)
            if text in _OPENERS and (not brackets or brackets.pop().text != _OPENERS[text]):
                raise self.error(f"This {text!r} closes nothing. Remove it, or open it.", start)
            lines[-1].append(Token(text, start, end, len(brackets), kind == tokenize.STRING))
            if text in _OPENERS.values():
                brackets.append(lines[-1][-1])
        if brackets:
            closer = next(key for key, opener in _OPENERS.items() if opener == brackets[-1].text)
            raise self.error(
                f"This {brackets[-1].text!r} is never closed. End it with {closer!r}.",
                brackets[-1].start,
            )
        return [line for line in lines if line]

    def _reject_stray_quote(self, text: str, start: int) -> None:
        if curly := pasted.curly_quote(text):
            raise self.error(curly.message, start + curly.position)
        if text[0] in "\"'":
            raise self._unclosed_string(start)

    def _unclosed_string(self, start: int) -> QuerySyntaxError:
        opening = self.locate(start)
        if curly := pasted.curly_quote(opening.text[opening.column :], last=True):
            return self.error(
                f"This string is never closed: {curly.message}", start + curly.position
            )
        message, column = slips.of_unclosed_string(
            opening.text, "".join(self.rows[opening.line :][:1])
        )
        return self.error(message, start if column is None else self.offset(opening.line, column))

    def _scan(self) -> Iterator[tuple[int, int, int]]:
        """Each token's kind and span. An f-string is one token on every Python version."""
        # Clauses need not be indented as Python asks, so the tokenizer sees no indentation.
        bare = [pasted.plain_spaces(row).strip() for row in self.rows]
        indents = [len(row) - len(row.lstrip()) for row in self.rows]

        def offset(position: tuple[int, int]) -> int:
            row = min(max(position[0], 1), len(indents))
            return self.offset(row, indents[row - 1] + position[1])

        open_strings: list[int] = []
        try:
            for token in tokenize.generate_tokens(iter([f"{r}\n" for r in bare]).__next__):
                name, start, end = tokenize.tok_name[token.type], token.start, token.end
                if name.endswith("STRING_START"):
                    open_strings.append(offset(start))
                elif name.endswith("STRING_END"):
                    opened = open_strings.pop()
                    if not open_strings:
                        yield tokenize.STRING, opened, offset(end)
                elif not open_strings and token.type not in _LAYOUT:
                    blank = not self.text[offset(start) : offset(end)].strip()
                    if token.type == tokenize.NEWLINE or not blank:
                        yield token.type, offset(start), offset(end)
        except tokenize.TokenError as error:
            reason, position = error.args
            if "string" in reason:
                raise self._unclosed_string(offset(position)) from None
            if "multi-line statement" not in reason:  # the caller names the open bracket
                raise self.error(reason, offset(position)) from None
