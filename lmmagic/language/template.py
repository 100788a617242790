"""Parses the inside of a prompt string: text, holes, placeholders and role tags."""

from __future__ import annotations

import ast
import keyword
import re
import warnings

from lmmagic.errors import QuerySyntaxError
from lmmagic.language import pasted, slips
from lmmagic.language.code import Expression, names_in
from lmmagic.language.program import HoleSpec, Part, Placeholder
from lmmagic.language.source import Source
from lmmagic.trace import Text

_SPECIAL = re.compile(r"\[\[|\]\]|\{\{|\}\}|\[|\{")
_ROLE = re.compile(r"\{\s*:\s*(\w+)\s*\}")
_DECORATOR = re.compile(r"\s*@\s*([^\W\d][\w.]*)")
_NAME = re.compile(r"\s*([^\W\d]\w*)\s*(:|\])")
_LOOKUP = re.compile(r"([^\W\d]\w*(\[[^][]+\]|\([^()]*\)|\.\w+)+)\]")
_QUOTED = re.compile(
    r"""(?s)'''(?:\\.|[^\\])*?'''|"{3}(?:\\.|[^\\])*?"{3}|'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*\""""
)
_QUOTED_OR_SPACE = re.compile(rf"{_QUOTED.pattern}|\s")
_JSON_VALUE = re.compile(r""": +(["'[]|\.\.\.|[A-Za-z_]{2})""")  # and so no format specification
_HOLE_HELP = (
    "A hole is [NAME] or [NAME: type], with one word as its name. For a plain bracket write [[."
)
_PLACEHOLDER_HELP = "A placeholder is {expression}. For a plain brace write {{."


def parse_template(string: ast.Constant, source: Source) -> tuple[Part, ...]:
    return _TemplateParser(string, source).parse()


def _as_python(found: re.Match[str]) -> str:
    if found[0].isspace():
        return pasted.plain_spaces(found[0])
    return found[0].replace("\n", "\\n").replace("\r", "\\r")


def _is_clause(rest: str, hole: str) -> bool:
    """Whether the text after a hole is a condition on it, and not prose like "where X is big"."""
    clause = re.fullmatch(r" +(?:where|distribution) +(.{1,500})", rest)
    try:
        tree = ast.parse(clause[1] if clause else "", mode="eval")
    except (SyntaxError, ValueError):
        return False
    return hole in names_in(tree) and not any(isinstance(n, ast.Is) for n in ast.walk(tree))


class _TemplateParser:
    def __init__(self, string: ast.Constant, source: Source) -> None:
        self.text = str(string.value)
        self.source = source
        self.opened = 0  # where the current hole or placeholder begins in `text`
        self.offset = source.offset_of(string)  # and in the source
        self.end = source.offset((string.end_lineno or string.lineno) + 1)
        if string.end_lineno == len(source.rows):
            self.end = len(source.text)

    def parse(self) -> tuple[Part, ...]:
        parts: list[Part] = []
        literal = ""
        position = 0
        while special := _SPECIAL.search(self.text, position):
            literal += self.text[position : special.start()]
            if len(special[0]) == 2:
                literal += special[0][0]
                position = special.end()
                continue
            if literal:
                parts.append(Text("template", literal))
            self._move_to(special.start())
            part, position = self._hole() if special[0] == "[" else self._brace()
            parts.append(part)
            literal = ""
        literal += self.text[position:]
        return (*parts, Text("template", literal)) if literal else tuple(parts)

    def _move_to(self, opened: int) -> None:
        """Find the opening bracket in the source, where escapes have shifted it."""
        self.opened = opened
        fragment = re.match(r".[\w:@ ]{0,12}", self.text[opened : opened + 13])
        found = self.source.text.find(fragment[0] if fragment else "", self.offset + 1, self.end)
        self.offset = max(found, self.offset)

    def _error(self, message: str) -> QuerySyntaxError:
        return self.source.error(message, self.offset)

    def _hole(self) -> tuple[Part, int]:
        position = self.opened + 1
        decorators = []
        while decorator := _DECORATOR.match(self.text, position):
            position = decorator.end()
            if self.text.startswith("(", position):
                position = self._find(position + 1, ")", _HOLE_HELP) + 1
            decorators.append(self._expression(decorator.start(1), position, _HOLE_HELP))
        name = _NAME.match(self.text, position)
        if not name or keyword.iskeyword(name[1]) or not name[1].isidentifier():
            if lookup := _LOOKUP.match(self.text, position):
                raise self._error(f"To insert a value, use braces: {{{lookup[1]}}}. {_HOLE_HELP}")
            raise self._error(_HOLE_HELP)
        annotation, position = None, name.end()
        if name[2] == ":":
            if name[1] in ("int", "float", "str", "bool"):
                raise self._error(f"The name comes first, and then the type: [NAME: {name[1]}].")
            position = self._find(name.end(), "]", _HOLE_HELP) + 1
            annotation = self._expression(name.end(), position - 1, _HOLE_HELP)
        # Python normalises identifiers, so the hole must go by the name that its readers use.
        identifier = self._expression(name.start(1), name.end(1), _HOLE_HELP).text
        if _is_clause(self.text[position:], identifier):
            raise self._error("The clause is inside the prompt. Close the string before it.")
        location = self.source.locate(self.offset)
        return HoleSpec(identifier, annotation, tuple(decorators), location), position

    def _brace(self) -> tuple[Part, int]:
        if role := _ROLE.match(self.text, self.opened):
            if hint := slips.misspelt_role(role[1]):
                warnings.warn(f"The model knows no role {role[1]}.{hint}", stacklevel=1)
            return Text("role", role[1]), role.end()
        if re.compile(r"\{\s*[:;]").match(self.text, self.opened):
            raise self._error("A role tag is {:system}, {:user} or {:assistant}, with both braces.")
        values, end = self._field(self.opened + 1)
        match values:
            case [ast.FormattedValue(value=node, conversion=-1, format_spec=None)]:
                pass  # left unformatted, since it may be a list of messages
            case _:
                node = self._placed(ast.JoinedStr(values))
        written = self.text[self.opened + 1 : end - 1].strip()
        return Placeholder(Expression(node, self.source), written), end

    def _field(self, start: int) -> tuple[list[ast.expr], int]:
        """An f-string's replacement field, as the parts of a JoinedStr."""
        end = self._find(start, "!:}", _PLACEHOLDER_HELP)
        while self.text.startswith("!=", end):
            end = self._find(end + 2, "!:}", _PLACEHOLDER_HELP)
        written = self.text[start:end]
        echoes = written.rstrip().endswith("=")
        stop = start + written.rindex("=") if echoes else end
        value = self._expression(start, stop, _PLACEHOLDER_HELP).node
        conversion = ord("r") if echoes and self.text[end] == "}" else -1
        if re.match("![rsa]", self.text[end : end + 2]):
            conversion, end = ord(self.text[end + 1]), end + 2
        specification = None
        if self.text.startswith(":", end):
            is_text = isinstance(value, ast.Constant) and isinstance(value.value, str)
            if is_text or _JSON_VALUE.match(self.text, end):
                raise self._error(f"This looks like JSON. {_PLACEHOLDER_HELP}")
            specification, end = self._specification(end + 1)
        if not self.text.startswith("}", end):
            raise self._error(_PLACEHOLDER_HELP)
        field = ast.FormattedValue(value, conversion, specification)
        return [ast.Constant(written), field] if echoes else [field], end + 1

    def _specification(self, position: int) -> tuple[ast.expr, int]:
        values: list[ast.expr] = []
        while brace := re.compile("[{}]").search(self.text, position):
            values.append(ast.Constant(self.text[position : brace.start()]))
            if brace[0] == "}":
                return ast.JoinedStr(values), brace.start()
            nested, position = self._field(brace.end())
            values += nested
        raise self._error(f"This is never closed. {_PLACEHOLDER_HELP}")

    def _find(self, position: int, wanted: str, advice: str) -> int:
        """The next of the wanted characters that is outside quotes and inner brackets."""
        depth = 0
        while position < len(self.text):
            character = self.text[position]
            if not depth and character in wanted:
                return position
            quoted = _QUOTED.match(self.text, position) if character in "'\"" else None
            depth += (character in "([{") - (character in ")]}")
            position = quoted.end() if quoted else position + 1
        raise self._error(f"This is never closed. {advice}")

    def _expression(self, start: int, end: int, advice: str) -> Expression:
        written = self.text[start:end]
        # The outer string's escapes are applied by now, so '\n' here holds a real line end.
        escaped = _QUOTED_OR_SPACE.sub(_as_python, written)
        try:
            if not written.strip():
                raise SyntaxError
            node = ast.parse(f"({escaped}\n)", mode="eval").body
        except (SyntaxError, ValueError):
            curly = pasted.curly_quote(_QUOTED.sub("", written))
            reason = curly.message if curly else advice
            raise self._error(f"{written.strip()[:60]!r} is not an expression. {reason}") from None
        return Expression(self._placed(node), self.source)

    def _placed(self, node: ast.expr) -> ast.expr:
        """Point every part of the tree at the opening bracket, for tracebacks."""
        location = self.source.locate(self.offset)
        column = self.source.byte_columns(location.line)[location.column]
        for child in ast.walk(node):
            if "lineno" in child._attributes:
                vars(child).update(lineno=location.line, end_lineno=location.line)
                vars(child).update(col_offset=column, end_col_offset=column + 1)
        return node
