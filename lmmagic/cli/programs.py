"""Runs a program from a file, with inputs from the command line."""

from __future__ import annotations

import contextlib
import json
import re
import sys
import traceback
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from lmmagic.api.queries import Query
from lmmagic.assertions.handlers import DEFAULT_RETRIES
from lmmagic.cli.bundled import PACKAGE
from lmmagic.cli.files import read_text
from lmmagic.errors import LMMagicError, OptionError, UnknownNameError
from lmmagic.language.parser import parse
from lmmagic.notebook.header import magic_cell
from lmmagic.notebook.options import parse_options
from lmmagic.trace import Result, json_form
from lmmagic.views import text, wording

_INPUT = re.compile(r"(\w+)(=|:=|@)(.*)", re.DOTALL)


def run_program(path: Path, query: Query, values: dict[str, Any], as_json: bool) -> None:
    try:
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            value = query(**values)
    except LMMagicError as error:
        if isinstance(error, UnknownNameError):
            error.message += f" Inputs are given after the file, as in: {path.name} NAME=TEXT"
        elif error.result and error.result.attempts[-1].segments:
            error.result.error = None  # it is printed below, with its line
            print(text.render([error.result], sys.stderr.isatty()), file=sys.stderr)
        raise
    except Exception as error:
        raise LMMagicError(f"{path} failed.\n{_traceback(error)}") from None
    print(to_json(_plain(value), fallback=json_form).decode() if as_json else _readable(value))


def read_query(path: Path, settings: dict[str, Any], has_rows: bool) -> Query:
    """A cell that was pasted with its first line keeps that line's options."""
    source = read_text(path)
    if cell := magic_cell(source.splitlines(keepends=True)):
        written = parse_options(cell.magic, cell.options)
        if written.over and not has_rows:
            raise OptionError(f"{written.over} is in a notebook. Name a file: --over rows.csv")
        own = {
            name: getattr(written, name)
            for name in ("model", "seed", "retries", "repair", "literal", "thinking")
        }
        implied = {"retries": DEFAULT_RETRIES} if cell.magic == "assert" else {}
        settings = implied | {k: v for k, v in own.items() if v is not None} | settings
        source = f"\n{cell.body}"
    if not source.strip():
        raise OptionError(f"{path} is empty.")
    sys.path.insert(0, str(path.parent.absolute()))  # as for a script, modules beside it import
    return Query(parse(source, filename=str(path)), None, settings, path.stem)


def read_inputs(inputs: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for written in inputs:
        if not (parts := _INPUT.fullmatch(written)):
            raise OptionError(f"An input is NAME=TEXT, NAME:=JSON or NAME@FILE, not {written!r}.")
        name, form, value = parts.groups()
        if name in values:
            raise OptionError(f"{name} is given twice.")
        if form == "@":
            value = read_text(Path(value).expanduser()).removesuffix("\n")
        try:
            values[name] = json.loads(value) if form == ":=" else value
        except (ValueError, RecursionError) as error:
            raise OptionError(f"{name}:= takes JSON ({error}). For text, use {name}=.") from None
    return values


def _traceback(error: Exception) -> str:
    summary = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in summary.stack if not Path(frame.filename).is_relative_to(PACKAGE)]
    summary.stack[:] = theirs or summary.stack
    return "".join(summary.format()).rstrip()


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return value.variables if isinstance(value, Result) else value


def _readable(value: Any) -> str:
    results = value if isinstance(value, list) else [value]
    if results and all(isinstance(result, Result) for result in results):
        return text.render(results, sys.stdout.isatty())
    return str(value).translate(wording.VISIBLE_CONTROLS)
