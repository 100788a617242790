"""Reads text, Markdown, CSV and JSON Lines files, and folders of them."""

from __future__ import annotations

import csv
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lmmagic.errors import warn_user
from lmmagic.rag import conversion
from lmmagic.rag.errors import DocumentError

SUFFIXES = (".txt", ".md", ".csv", ".tsv", ".jsonl", *conversion.MEDIA_TYPES)
_HIDDEN = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")
Record = tuple[str, Any]  # where it stands, for messages, and a string or a dict
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 20
_NUMBER_LIKE = re.compile(r"[-+$€£]?\d[\d.,\s]*([eE][-+]?\d+)?\s?[%€]?")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9]|\.0)?")


def absolute(given: str | os.PathLike[str]) -> Path:
    """One spelling for each file. A link to a file counts as a file of the folder that holds it."""
    path = Path(given).expanduser()
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def files_under(folder: Path, ignored: Path | None) -> list[Path]:
    """Those that can be read. `ignored` is a store that lies among them."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=_warn_of_folder):
        here = Path(parent)
        # A browser saves a page's images, scripts and advertisements in a folder beside it.
        attachments = {
            f"{Path(n).stem}_files" for n in names if n.lower().endswith(conversion.HTML)
        }
        folders[:] = [
            name
            for name in folders
            if not (name.startswith(_HIDDEN) or name in attachments or here / name == ignored)
        ]
        found += [here / name for name in names if not name.startswith(_HIDDEN)]
    found = sorted(filter(Path.is_file, found))
    if others := [file.name for file in found if file.suffix.lower() not in SUFFIXES]:
        names_shown = ", ".join(others[:3]) + f" and {len(others) - 3} more" * (len(others) > 3)
        message = f"Files of other formats were left out: {names_shown}"
        warn_user(message)
    return [file for file in found if file.suffix.lower() in SUFFIXES]


def _warn_of_folder(error: OSError) -> None:
    warn_user(f"{error.filename} cannot be read: {error.strerror}.")


def read_file(path: Path, text_field: str, encoding: str) -> Iterator[Record]:
    """For a file of text or rows. The other formats are converted."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise DocumentError(f"{path} is none of {', '.join(SUFFIXES)}. Add its text instead.")
    text = read_text(path, encoding)
    if suffix == ".jsonl":
        yield from _json_lines(path, text)
    elif suffix in (".csv", ".tsv") and text.strip():
        yield from _table(path, text, text_field)
    else:
        yield str(path), text


def read_text(path: Path, encoding: str) -> str:
    advice = "Save it as UTF-8, or name its encoding, as in encoding='cp1252' or 'utf-16'."
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError:
        raise DocumentError(
            f"{path} is not {encoding.removesuffix('-sig')} text. {advice}"
        ) from None
    except (OSError, LookupError) as error:
        raise DocumentError(f"{path} cannot be read: {error}.") from None
    if "\0" in text:
        raise DocumentError(f"{path} holds NUL bytes, so it is not plain text. {advice}")
    return text


def _json_lines(path: Path, text: str) -> Iterator[Record]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield f"{path}, line {number}", json.loads(line)
            except json.JSONDecodeError as error:
                message = f"{path}, line {number}: {error.msg}. Each line holds one JSON object."
                raise DocumentError(message) from None


def _table(path: Path, text: str, text_field: str) -> Iterator[Record]:
    lines = text.split("\n")
    start, separator = _header(path, lines, text_field)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    try:
        header, *rows = _rows(path, lines, start, separator, csv.QUOTE_MINIMAL)
    except DocumentError:
        if separator != "\t":
            raise
        header, *rows = _rows(path, lines, start, separator, csv.QUOTE_NONE)  # as most TSV is
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise DocumentError(f"{path} has two columns named {repeated[0]}.")
    numbered = [(n, row) for n, row in enumerate(rows, 1) if any(row) and row != header]
    columns = {}
    for index, name in enumerate(header):
        cells = [row[index] for _, row in numbered]
        is_text = name.casefold() == text_field.casefold()
        columns[name or f"column {index + 1}"] = (
            cells if is_text else _typed(cells, f"{path}: {name}")
        )
    for index, (number, _) in enumerate(numbered):
        yield f"{path}, row {number}", {name: cells[index] for name, cells in columns.items()}


def _rows(
    path: Path, lines: list[str], start: int, separator: str, quoting: Any
) -> list[list[str]]:
    dialect = {"delimiter": separator, "quoting": quoting, "skipinitialspace": True}
    reader = csv.reader((f"{line}\n" for line in lines[start:]), strict=True, **dialect)
    rows: list[list[str]] = []
    try:
        for cells in reader:
            width = len(rows[0]) if rows else len(cells)
            if any(map(str.strip, cells[width:])):
                raise csv.Error(f"{len(cells)} cells, where the header has {width}")
            rows.append([cell.strip() for cell in [*cells, *[""] * width][:width]])
    except csv.Error as error:
        advice = (
            f"Text that holds {separator!r}, a quote or a line end must stand in double quotes."
        )
        raise DocumentError(f"{path}, line {start + reader.line_num}: {error}. {advice}") from None
    return rows


def _header(path: Path, lines: list[str], text_field: str) -> tuple[int, str]:
    """The header is the line that names the text's column, and it shows the separator."""

    def names_it(line: str, separator: str) -> bool:
        cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
        return text_field.casefold() in (cell.strip().casefold() for cell in cells)

    written = [(start, line) for start, line in enumerate(lines[:_HEADER_WITHIN]) if line.strip()]
    for (start, line), (_, following) in itertools.pairwise([*written, (0, "")]):
        for separator in (s for s in _SEPARATORS if names_it(line, s)):
            is_title = line.count(f"{separator} ") and line.count(" ") > 2 * line.count(separator)
            if not (is_title and any(names_it(following, s) for s in _SEPARATORS)):
                return start, separator
    raise DocumentError(
        f"{path} has no column {text_field!r}. It begins with {lines[0][:100]!r}. "
        "Name the column of the text with text_field=."
    )


def _typed(cells: list[str], column: str) -> list[Any]:
    """A column becomes numbers or truth values only if that loses nothing: 007 stays text."""
    given = [cell for cell in cells if cell]
    if all(map(_NUMBER.fullmatch, given)) or all(c.lower() in ("true", "false") for c in given):
        return [json.loads(cell.lower()) if cell else None for cell in cells]
    odd = [cell for cell in given if not _NUMBER.fullmatch(cell) and not cell.isdigit()]
    if odd and 2 * sum(map(bool, map(_NUMBER_LIKE.fullmatch, given))) > len(given):
        message = f"{column} is kept as text because of {odd[0]!r}, so filter it as it is written."
        warn_user(message)
    return [cell or None for cell in cells]
