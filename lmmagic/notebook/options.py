"""The options on a magic's first line."""

from __future__ import annotations

import argparse
import ast
import keyword
import re
import shlex
import unicodedata
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NoReturn

from lmmagic.assertions.handlers import REPAIRS
from lmmagic.errors import Location, OptionError, did_you_mean
from lmmagic.language import pasted

VIEWS = ("widget", "html", "text", "none")
LM_COMMANDS = ("model", "unload", "last", "run", "explorer", "help")


def _identifier(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a variable name")
    return unicodedata.normalize("NFKC", text)  # as Python does with the names that it reads


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message.removeprefix('argument ')}.")


_PARSER = _Parser(add_help=False, allow_abbrev=False)
_PARSER.add_argument("NAME", nargs="?", type=_identifier)
FLAGS = [
    action.option_strings[0]
    for action in (
        _PARSER.add_argument("--model"),
        _PARSER.add_argument("--seed", type=int),
        _PARSER.add_argument("--retries", type=int),
        _PARSER.add_argument("--repair", choices=REPAIRS),
        _PARSER.add_argument("--literal", action="store_true", default=None),
        _PARSER.add_argument("--thinking", type=int),
        _PARSER.add_argument("--out", type=_identifier),
        _PARSER.add_argument("--define", action="store_true"),
        _PARSER.add_argument("--over"),
        _PARSER.add_argument("--checkpoint"),
        _PARSER.add_argument("--view", choices=VIEWS),
    )
]


def split(line: str) -> list[str]:
    lexer = shlex.shlex(pasted.plain_spaces(line), posix=True)
    lexer.whitespace_split, lexer.escape = True, ""  # a backslash is part of a Windows path
    try:
        words = list(lexer)
    except ValueError as error:
        curly = pasted.curly_quote(line)
        raise OptionError(curly.message if curly else f"{error}.") from None
    for word in words:
        if curly := pasted.curly_quote(word.rpartition("=")[2][:1]):  # inside, it may be a name's
            raise OptionError(curly.message)
        if word.startswith(("–", "—")):
            raise OptionError(f"{word[0]} is a dash. An option begins with two hyphens: --")
    return words


def _without_rows(line: str) -> tuple[str, str]:
    """Cuts out the expression after --over, whose spaces and quotes are Python's."""
    line = pasted.plain_spaces(line)
    if not (flag := re.match(r"([^#]*?)(?<!\S)--over(?:=|\s+)(?![-\s])", line)):
        return line, ""
    rest, rows, end = line[flag.end() :], "", 0
    for word in re.finditer(r"\S+", rest):
        if rows and end == len(rest[: word.start()].rstrip()) and word[0].startswith(("--", "#")):
            break
        try:
            node = ast.parse(rest[: word.end()], mode="eval").body
        except (SyntaxError, ValueError):
            continue
        is_quoted = isinstance(node, ast.Constant)
        rows, end = str(ast.literal_eval(node)) if is_quoted else rest[: word.end()], word.end()
    return (flag[1] + rest[end:], rows) if rows else (line, "")


def model_named(written: str | None, variables: Mapping[Any, Any]) -> Any:
    """A notebook variable may hold a model or its name, but the module `random` is neither."""
    held = variables.get(written, written)
    return written if isinstance(held, ModuleType) else held


def parse_options(magic: str, line: str) -> argparse.Namespace:
    header = f"%%{magic} {line}"
    column = len(magic) + 3
    try:
        rest, rows = _without_rows(line)
        words = [*split(rest), *([f"--over={rows}"] if rows else [])]
        for flag in (word.partition("=")[0] for word in words if word.startswith("--")):
            if flag not in FLAGS:
                column = header.find(flag)
                hint = did_you_mean(flag, FLAGS) or f" The options: {' '.join(FLAGS)}."
                raise OptionError(f"There is no option {flag}.{hint}")
        options = _PARSER.parse_args(words)
        if options.define and not options.NAME:
            raise OptionError(f"--define needs a name, as in %%{magic} my_query --define.")
        if options.define and (options.out or options.over):
            raise OptionError("--define runs nothing, so it takes neither --out nor --over.")
        if options.checkpoint and not options.over:
            raise OptionError("--checkpoint keeps the rows of a batch, so it needs --over.")
    except OptionError as error:
        error.location = Location(1, column, header)
        raise
    return options
