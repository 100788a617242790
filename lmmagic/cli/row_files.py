"""Reads rows from CSV, Excel and JSON files, and writes them so that text stays text."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from lmmagic.api.examples import as_name
from lmmagic.cli.files import read_text
from lmmagic.errors import OptionError
from lmmagic.files import replacing, write_whole
from lmmagic.tables.frames import Columns
from lmmagic.tables.values import as_text, plain
from lmmagic.trace import json_form

WRITTEN = (".csv", ".jsonl", ".xlsx")
_DELIMITERS = ",;\t|"
# How programs write a missing value. "NA" and "None" may be a country's code and an answer.
_MISSING = ("", "NaN", "nan", "NaT", "<NA>", "#N/A", "NULL")
_LINES_ABOVE_HEADER = 20
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"-\d+([.,]\d+)?")
_EXCEL_DIGITS, _EXCEL_CHARACTERS = 15, 32_767
_Line = tuple[int, Sequence[Any]]  # its number in the file, and its cells


def read_rows(path: Path, wanted: Collection[str]) -> list[dict[str, Any]]:
    """The header is the line that names the `wanted` columns. A CSV file's cells are all text."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        return _records(path, _worksheet(path), wanted)
    text = read_text(path)
    if suffix in (".json", ".jsonl", ".ndjson") or (not suffix and text.lstrip()[:1] == "{"):
        return _json_rows(path, text)
    csv.field_size_limit(max(len(text), csv.field_size_limit()))

    def fit(delimiter: str) -> tuple[int, int]:
        heads = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        lines = itertools.islice(heads, _LINES_ABOVE_HEADER)
        return max((_fit(cells, wanted) for cells in lines), default=(0, 0))

    return _records(path, _csv_lines(path, text, max(_DELIMITERS, key=fit)), wanted)


def _fit(cells: Sequence[Any], wanted: Collection[str]) -> tuple[int, int]:
    """How much a line looks like the header: by the names that it has, and then by its width."""
    named = len({as_name(str(cell).strip()).casefold() for cell in cells} & _folded(wanted))
    return named, sum(not _is_blank(cell) for cell in cells) * bool(named)


def _folded(names: Iterable[str]) -> set[str]:
    return {name.casefold() for name in names}


def _is_blank(cell: Any) -> bool:
    return cell is None or str(cell).strip() in _MISSING


def _csv_lines(path: Path, text: str, delimiter: str) -> Iterator[_Line]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise OptionError(f"{path}, line {number}: a quote is out of place ({error}).") from None


def _worksheet(path: Path) -> Iterator[_Line]:
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, data_only=True)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        raise OptionError(f"{path} cannot be read as an Excel file: {error}.") from None
    return enumerate(book.worksheets[0].iter_rows(values_only=True), 1)


def _records(path: Path, lines: Iterable[_Line], wanted: Collection[str]) -> list[dict[str, Any]]:
    filled = [line for line in lines if not all(map(_is_blank, line[1]))]
    if not filled:
        return []
    tops = range(min(len(filled), _LINES_ABOVE_HEADER))
    top = max(tops, key=lambda index: _fit(filled[index][1], wanted))
    names = ["" if cell is None else str(cell).strip() for cell in filled[top][1]]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise OptionError(f"{path} has two columns called {name!r}.")
    body = filled[top + 1 :]
    for number, cells in body:
        if not all(map(_is_blank, cells[len(names) :])):
            raise OptionError(
                f"{path}, line {number}, has {len(cells)} cells, and the header has {len(names)}. "
                "Put quotes around a cell that holds the separator."
            )
    used = {i for _, cells in body for i, cell in enumerate(cells) if not _is_blank(cell)}
    columns = {i: n or f"column {i + 1}" for i, n in enumerate(names) if n or i in used}
    return [
        {
            n: None if i >= len(cells) or _is_blank(cells[i]) else cells[i]
            for i, n in columns.items()
        }
        for _, cells in body
    ]


def _json_rows(path: Path, text: str) -> list[Any]:
    """One list of objects, or one object after another."""
    decoder, rows, spaces = json.JSONDecoder(), list[Any](), re.compile(r"\s*")
    position = 0
    while (gap := spaces.match(text, position)) and gap.end() < len(text):
        try:
            found, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise OptionError(f"{path} is not JSON: {error}.") from None
        rows += found if isinstance(found, list) else [found]
    return rows


def write_rows(path: Path, columns: Columns) -> None:
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(path, columns)
        return
    # Without the byte order mark, Excel reads a CSV file in the encoding of its locale.
    text = as_json_lines(columns) if suffix == ".jsonl" else f"\ufeff{as_csv(columns)}"
    write_whole(path, text.encode(errors="backslashreplace"))


def as_json_lines(columns: Columns) -> str:
    rows = (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
    return "".join(json.dumps(plain(row), default=json_form) + "\n" for row in rows)


def as_csv(columns: Columns) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def inert(value: Any) -> Any:
        if isinstance(value, int | float):
            return value
        text = as_text(value)
        return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text

    written = io.StringIO()
    writer = csv.writer(written, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(inert, cells) for cells in _grid(columns))
    return written.getvalue()


def _write_workbook(path: Path, columns: Columns) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    def cell(value: Any) -> Any:
        is_exact = isinstance(value, int | float) and abs(value) < 10**_EXCEL_DIGITS
        if value is None or is_exact:
            return value
        text = ILLEGAL_CHARACTERS_RE.sub(lambda found: ascii(found[0])[1:-1], as_text(value))
        if len(text) > _EXCEL_CHARACTERS:
            raise OptionError(f"A cell has {len(text):,} characters, too many for Excel. Use .csv.")
        made = WriteOnlyCell(sheet, text.encode(errors="backslashreplace").decode())
        made.data_type = "s"  # and no formula, whatever it begins with
        return made

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for cells in _grid(columns):
        sheet.append(list(map(cell, cells)))
    with replacing(path) as draft:
        book.save(draft)


def _grid(columns: Columns) -> Iterator[Sequence[Any]]:
    yield list(columns)
    yield from zip(*(map(plain, values) for values in columns.values()), strict=True)
