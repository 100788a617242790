"""Gold values: which column holds a hole's right answer, and whether a value equals it."""

from __future__ import annotations

import ast
import datetime
import enum
import json
import math
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence, Set
from decimal import Decimal
from typing import Any

from lmmagic.errors import OptionError, did_you_mean
from lmmagic.tables.values import fields_of, is_collection, is_missing, leaves, plain

Gold = Mapping[str, Any]  # from a hole, or a path such as "BILL.total", to a column

_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+),\d+")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?")
_FLOAT32_ROUNDING = 1e-7
# A part that a date's text leaves out is taken from these, and so gives two readings.
_DEFAULT_DAYS = (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 3))


class AmbiguousGold(OptionError):
    """A gold value can be read in two ways, so nothing can be compared with it."""


def expected_values(
    gold: Gold, holes: Collection[str] | None, records: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """For each row, its right values by hole. A hole whose gold cell is empty is left out.

    `holes` is None where the program's outputs are known only once it has run.
    """
    _require_mapping(gold, holes, dict.fromkeys(name for record in records for name in record))
    expected = [_expected(gold, record) for record in records]
    if records and not any(expected):
        raise OptionError(f"No row has a gold value: {list(gold.values())} is empty throughout.")
    return expected


def _require_mapping(gold: Gold, holes: Collection[str] | None, columns: Collection[Any]) -> None:
    if not (isinstance(gold, Mapping) and gold and all(isinstance(key, str) for key in gold)):
        hole = next(iter(holes or ["HOLE"]))
        raise OptionError(f'gold maps holes to columns, as in gold={{"{hole}": "column"}}.')
    for path, column in gold.items():
        if holes is not None and (hole := path.partition(".")[0]) not in holes:
            hint = did_you_mean(hole, holes) or f" Its holes: {', '.join(holes) or 'none'}."
            raise OptionError(f"gold names {hole}, and the program has no such hole.{hint}")
        if column not in list(columns):
            names = list(map(str, columns))
            hint = did_you_mean(str(column), names) or f" They have: {', '.join(names)}."
            raise OptionError(f"gold names the column {column!r}, which the rows lack.{hint}")


def _expected(gold: Gold, record: Mapping[str, Any]) -> dict[str, Any]:
    """An empty cell for one field of a record means that the field should be empty."""
    cells = {path: record.get(column) for path, column in gold.items()}
    labelled = {path.partition(".")[0] for path, cell in cells.items() if not _is_blank(cell)}
    return {
        path: None if _is_blank(cell) else cell
        for path, cell in cells.items()
        if path.partition(".")[0] in labelled
    }


def value_at(outputs: Mapping[str, Any], path: str) -> Any:
    """A hole's value, or a field of it. None if there is none."""
    value: Any = outputs
    for name in path.split("."):
        value = (fields_of(value) or {}).get(name)
    return value


def marks(path: str, value: Any, expected: Any) -> dict[str, bool]:
    """Whether the value is right. A record gets a mark for each field that either side has."""
    given, wanted = fields_of(value), fields_of(structure(expected))
    if (given is None and value is not None) or wanted is None or not (given or wanted):
        return {path: matches(value, expected)}
    return {
        inner: is_right
        for name in {**wanted, **(given or {})}
        for inner, is_right in marks(
            f"{path}.{name}", (given or {}).get(name), wanted.get(name)
        ).items()
    }


def matches(value: Any, expected: Any) -> bool:
    """Whether a value equals its gold, which may be spelt as a CSV file has it.

    Text is compared without regard to case and spacing, and records field by field. A list of
    gold values for a value that is no list means any of them.
    """
    if isinstance(value, enum.Enum):
        return matches(value.value, expected) or matches(value.name, expected)
    if isinstance(expected, enum.Enum):
        return matches(value, expected.value) or matches(value, expected.name)
    if isinstance(value, str) and isinstance(expected, str) and _text(value) == _text(expected):
        return True
    expected = structure(expected)
    if (given := fields_of(value)) is not None:
        wanted = {} if _is_blank(expected) else fields_of(expected)
        if wanted is not None:
            return all(matches(given.get(name), wanted.get(name)) for name in {*given, *wanted})
    elif is_collection(value):
        return _same_items(value, expected)
    if is_collection(expected) and expected:
        return any(matches(value, accepted) for accepted in expected)
    if _is_blank(value) or _is_blank(expected):
        return not any(map(_is_filled, (value, expected)))
    return _same_scalar(plain(value), plain(expected))


def _same_items(value: Collection[Any], expected: Any) -> bool:
    if isinstance(expected, str) and not _is_blank(expected):
        expected = [expected] if len(value) == 1 else re.split("[,;|]", expected)
    items = list(expected) if is_collection(expected) else [expected] * (not _is_blank(expected))
    if len(items) != len(value):
        return False
    if isinstance(value, Set) or isinstance(expected, Set):
        fits = [[matches(one, item) for one in value] for item in items]
        return all(map(any, fits)) and all(map(any, zip(*fits, strict=True)))
    return all(map(matches, value, items))


def _same_scalar(value: Any, expected: Any) -> bool:
    if isinstance(value, str) and isinstance(expected, str):
        return False
    if isinstance(value, bool) or isinstance(expected, bool):
        truths = [_TRUTHS.get(_text(side).removesuffix(".0")) for side in (value, expected)]
        return truths[0] == truths[1]
    if any(isinstance(side, datetime.date | datetime.time) for side in (value, expected)):
        if isinstance(value, datetime.time) or isinstance(expected, datetime.time):
            return _time(value) == _time(expected)
        return _moment(value) == _moment(expected)
    first, second = _number(value), _number(expected)
    if first is None or second is None:
        return bool(value == expected) or _text(value) == _text(expected)
    is_whole = first == first.to_integral_value() and second == second.to_integral_value()
    return first == second if is_whole else math.isclose(first, second, rel_tol=_FLOAT32_ROUNDING)


def _is_blank(value: Any) -> bool:
    return is_missing(value) or (isinstance(value, str) and not value.strip())


def _is_filled(value: Any) -> bool:
    held = leaves("", plain(value)).values()
    return any(leaf not in ([], {}) and not _is_blank(leaf) for leaf in held)


def _text(value: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(value)).casefold().split())


def structure(expected: Any) -> Any:
    """A CSV file holds a record or a list as JSON, or as the repr that pandas wrote."""
    if isinstance(expected, str) and expected.lstrip()[:1] in ("{", "[", "("):
        for parse in json.loads, ast.literal_eval:
            try:
                return parse(expected.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return plain(expected) if type(expected).__module__ == "numpy" else expected


def _number(value: Any) -> Decimal | None:
    text = _text(value).replace("\N{MINUS SIGN}", "-").strip("$€£¥ ").replace(" ", "")
    if _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    elif _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(".", "").replace(",", ".")
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _time(value: Any) -> datetime.time | None:
    moment = _parsed(str(value), _DEFAULT_DAYS[0], False)
    return moment.timetz() if moment else None


def _moment(value: Any) -> datetime.datetime | None:
    """A date stands for its midnight, as it does in a DataFrame."""
    text = str(value).strip()
    year_leads = bool(re.match(r"\d{4}", text))
    orders = [False] if year_leads else [False, True]
    readings = [_parsed(text, _DEFAULT_DAYS[0], day_first) for day_first in orders]
    if readings[0] != _parsed(text, _DEFAULT_DAYS[1], False):
        return None
    if len(set(readings)) > 1:
        raise AmbiguousGold(
            f"{text!r} may have its day or its month first. Write it as YYYY-MM-DD, or read the "
            "column with pandas.to_datetime(column, dayfirst=...)."
        )
    return readings[0]


def _parsed(text: str, default: datetime.datetime, day_first: bool) -> datetime.datetime | None:
    from dateutil import parser

    try:
        moment: datetime.datetime = parser.parse(text, default=default, dayfirst=day_first)
    except (ValueError, OverflowError):
        return None
    return moment
