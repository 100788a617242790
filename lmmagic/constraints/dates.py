"""Dates and times as people write them: `3 March 2026`, `March 3, 2026`, `2:30 pm`."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Literal

from dateutil import parser

from lmmagic.constraints import patterns
from lmmagic.constraints.atoms import COMPARISONS, Date, Options
from lmmagic.constraints.conditions import Condition
from lmmagic.constraints.setting import Setting
from lmmagic.constraints.spellings import Spelt

Kind = Literal["date", "time", "datetime"]
FORMS = {"date": "YYYY-MM-DD", "time": "HH:MM:SS", "datetime": "YYYY-MM-DDTHH:MM:SS"}

# These are in the syntax that Python and llguidance share. The names are dateutil's.
_WEEKDAY = f"((?i:{'|'.join(n for day in parser.parserinfo.WEEKDAYS for n in day)}),? )?"
_YEAR = "[1-9][0-9]{3}"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_LEAP_YEAR = f"([1-9][0-9]{_FOURTH}|([2468][048]|[13579][26])00)"
_CLOCK = (
    r"(([01]?[0-9]|2[0-3])(:[0-5][0-9](:[0-5][0-9](\.[0-9]{1,6})?)?|[.h][0-5][0-9])"
    r"|(0?[1-9]|1[0-2])([:.][0-5][0-9]|(:[0-5][0-9]){2})? ?(?i:[ap](m|\.m\.?))|(?i:noon|midnight)"
    r"|([1-9]|1[0-2])( o['’]clock|( o['’]clock|[:.][0-5][0-9])? in the (morning|afternoon|evening))"
    r"|(1?[0-9]|2[0-3]) Uhr)"
)
_OFFSET = "[-+](0[0-9]|1[0-4]):?[0-5][0-9]"
_ZONE = f"(Z| ?(UTC|GMT)| ?{_OFFSET})"
_NAMES_A_ZONE = re.compile(
    rf":[0-9]{{2}}(\.[0-9]+)?(Z| ?\+[0-9]{{2}}:?[0-9]{{2}})|:[0-9]{{2}}:[0-9]{{2}} ?{_OFFSET}"
    r"|\b(UTC|GMT|[ECMP][SD]?T|[CEW]ES?T|[BIJK]ST|AE[SD]T|(?i:time ?zone))\b"
)
_NAMES_A_TIME = re.compile(r"(?i)[0-9](:[0-5][0-9]| ?[ap]\.?m\b| o['’]clock| Uhr)|\bnoon\b")
_BETWEEN = "(T|,? (at )?)"
_DAY, _MONTH = "(0?[1-9]|[12][0-9]|3[01])", "(0?[1-9]|1[0-2])"
_SHORT_YEAR = rf"({_DAY}\.{_MONTH}\.|{_DAY}\x2f{_MONTH}\x2f|{_MONTH}\x2f{_DAY}\x2f)[0-9]{{2}}"
_FOREIGN_MONTHS = (  # in German, French, Spanish, Italian, Portuguese and Dutch
    "januar jänner janvier enero gennaio janeiro januari",
    "februar février febrero febbraio fevereiro februari",
    "märz mars marzo março maart",
    "avril abril aprile",
    "mai mayo maggio maio mei",
    "juni juin junio giugno junho",
    "juli juillet julio luglio julho",
    "août agosto augustus",
    "septembre septiembre settembre setembro",
    "oktober octobre octubre ottobre outubro",
    "novembre noviembre novembro",
    "dezember décembre diciembre dicembre dezembro",
)
_MONTH_OF = {name: n for n, names in enumerate(_FOREIGN_MONTHS, 1) for name in names.split()}
_FOREIGN_MONTH = re.compile(rf"(?i)[0-9](?:\.|er| de)? ({'|'.join(_MONTH_OF)})\b(?: de\b)?")
_SPELT_OPTIONS = 400  # of more dates, only the standard form is masked for


@dataclass(frozen=True)
class Moment(Spelt):
    kind: Kind
    setting: Setting = Setting()
    needs_zone: bool = False
    is_alone: bool = False  # and not one of the values of some JSON

    @cached_property
    def _foreign(self) -> frozenset[str]:
        """The prompt's names of months. Masks for all languages would be slow to make."""
        found = _FOREIGN_MONTH.findall(self.setting.text) if self.kind != "time" else ()
        return frozenset(name.lower() for name in found).intersection(_MONTH_OF)

    @cached_property
    def regex(self) -> str:
        """Models add a Z from habit, so a zone is admitted only where the prompt names one."""
        is_named = self.kind != "date" and _NAMES_A_ZONE.search(self.setting.text)
        time = _CLOCK + (_ZONE if self.needs_zone else f"{_ZONE}?" if is_named else "")
        date = f"({_any_date(self._foreign)}|{_SHORT_YEAR})"
        if self.kind != "datetime":
            return date if self.kind == "date" else time
        # A model that is asked "when" often stops at the day, which would then read as midnight.
        has_time = self.is_alone and any(map(_NAMES_A_TIME.search, self.setting.sources))
        optional = "" if self.needs_zone or has_time else "?"
        return f"({date}({_BETWEEN}{time}){optional}|{time}(,| on) {date})"

    def pattern(self, tokens: int) -> str:
        return f"/{self.regex}/"

    def _readings(self, text: str) -> Sequence[str]:
        if not re.fullmatch(self.regex, text):
            return []
        if self.kind == "time":
            return [_time(text).isoformat()]
        if re.fullmatch(f"{_any_date(self._foreign)}|{_SHORT_YEAR}", text):
            date, time = text, "0:00"
        else:
            clock = f"(?P<time>{_CLOCK}{_ZONE}?)"
            parts = re.fullmatch(f"{clock}(,| on) (?P<date>.*)", text)
            parts = parts or re.fullmatch(f"(?P<date>.*?[0-9]){_BETWEEN}{clock}", text)
            date, time = (parts["date"], parts["time"]) if parts else ("", "")
        days = dict.fromkeys(_dates(date))
        if len(days) > 1 and not self.setting.may_restate:
            return []
        if self.kind == "date":
            return [day.isoformat() for day in days]
        return [datetime.datetime.combine(day, _time(time)).isoformat() for day in days]

    def respelt(self, atom: Condition, tokens: int) -> str:
        match atom:
            case Options(values) if len(values) <= _SPELT_OPTIONS:
                return patterns.either(self._compared("==", value) for value in values)
            case Date(comparison, bound):
                return self._compared(comparison, bound)
        return atom.pattern(tokens)

    def _compared(self, comparison: str, bound: str) -> str:
        if self.kind == "time":
            return _times(comparison, datetime.time.fromisoformat(bound))
        moment = datetime.datetime.fromisoformat(bound)
        days = partial(_days, bound=moment.date(), foreign=self._foreign)
        if self.kind == "date":
            return days(comparison)
        time = _times(comparison, moment.time())
        that_day = patterns.sequence(days("=="), f"/{_BETWEEN}/", time)
        if comparison == "==":
            return that_day
        others = days(comparison if comparison == "!=" else comparison[0])
        return patterns.either([that_day, patterns.sequence(others, f"/({_BETWEEN}.*)?/")])

    def standard_form(self, text: str) -> str:
        return f"as {FORMS[self.kind]}"


def _dates(text: str) -> Iterator[datetime.date]:
    """With points, the day comes first wherever they are used. With slashes, either may."""
    numeric = re.search(r"(?<![0-9])([0-9]{1,2})([-./])([0-9]{1,2})\2([0-9]{2,4})$", text)
    spellings = [_FOREIGN_MONTH.sub(_in_english, text)]
    if numeric:
        first, mark, second, year = numeric.groups()
        orders = [(second, first), *([] if mark == "." else [(first, second)])]
        years = [year] if len(year) == 4 else [f"20{year}", f"19{year}"]
        spellings = [f"{y}-{month:0>2}-{day:0>2}" for y in years for month, day in orders]
    for spelling in spellings:
        try:
            yield (parser.isoparse(spelling) if numeric else parser.parse(spelling)).date()
        except ValueError:
            continue


def _in_english(month: re.Match[str]) -> str:
    return f"{month[0][0]} {parser.parserinfo.MONTHS[_MONTH_OF[month[1].lower()] - 1][0]}"


def _time(text: str) -> datetime.time:
    text = re.sub(" o['’]clock| Uhr", ":00", text).replace("in the morning", "am")
    text = re.sub("in the (afternoon|evening)", "pm", text)
    text = re.sub("(?i)noon", "12:00", re.sub("(?i)midnight", "0:00", text))
    moment = parser.parse(re.sub("^([0-9]+)[.h]", r"\1:", text))
    offset = moment.utcoffset()
    return moment.time().replace(tzinfo=None if offset is None else datetime.timezone(offset))


def _written(years: str, months: Iterable[int], days: Iterable[int], foreign: Iterable[str]) -> str:
    """A regex for each of these days in each of these months and years, in every spelling."""
    months, days = list(months), list(days)
    names = f"(?i:{'|'.join(n for month in months for n in parser.parserinfo.MONTHS[month - 1])})"
    month, day = (
        f"({'|'.join(f'0?{n}' if n < 10 else str(n) for n in numbers)})"
        for numbers in (months, days)
    )
    nth, name = f"{day}(st|nd|rd|th)?", rf"{names}\.?"
    forms = [f"{nth} (of )?{name},? {years}", f"{name} {nth},? {years}", f"{day}-{names}-{years}"]
    forms.append(rf"{day}\. {names} {years}")  # as in German, whose April is English too
    if others := sorted(name for name in foreign if _MONTH_OF[name] in months):
        forms.append(rf"{day}(\.|er| de)? (?i:{'|'.join(others)})( de)? {years}")
    for mark in ("-", r"\x2f", r"\."):
        forms += [mark.join([years, month, day]), mark.join([day, month, years])]
    forms += [mark.join([month, day, years]) for mark in ("-", r"\x2f")]
    return f"{_WEEKDAY}({'|'.join(forms)})"


@lru_cache(32)
def _any_date(foreign: frozenset[str]) -> str:
    """Only the days that exist."""
    forms = [
        _written(_YEAR, range(1, 13), range(1, 29), foreign),
        _written(_YEAR, [1, *range(3, 13)], [29, 30], foreign),
        _written(_YEAR, [1, 3, 5, 7, 8, 10, 12], [31], foreign),
        _written(_LEAP_YEAR, [2], [29], foreign),
    ]
    return f"({'|'.join(forms)})"


def _times(comparison: str, bound: datetime.time) -> str:
    """To the minute. Seconds are left to the check, and the syntax to the type's own pattern."""
    same = "<=" if comparison == "<" and bound.second else ">=" if comparison == ">" else comparison
    forms = []
    for hour in range(24):
        minutes = [m for m in range(60) if COMPARISONS[same]((hour, m), (bound.hour, bound.minute))]
        if minutes:
            digits = "[0-9]{2}" if len(minutes) == 60 else "|".join(f"{m:02}" for m in minutes)
            rest = f"([.:h]({digits})(:[0-9.]+)?)"
            half = rf" ?(?i:{'ap'[hour // 12]}[.m]+)"
            forms += [f"0?{hour}{rest}", f"0?{hour % 12 or 12}{rest}{'?' * (0 in minutes)}{half}"]
            forms += [f"(?i:{'noon' if hour else 'midnight'})"] * (hour % 12 == 0 and 0 in minutes)
    return f"/{'|'.join(forms)}/" if forms else patterns.NOTHING


def _days(comparison: str, bound: datetime.date, foreign: Iterable[str]) -> str:
    """Days that do not exist are left to the type's own pattern."""
    year, month, day = f"{bound.year:04}", bound.month, bound.day
    every_month, every_day = range(1, 13), range(1, 32)
    parts: list[tuple[str, Sequence[int], Sequence[int]]] = []
    if comparison in ("<=", "==", ">="):
        parts.append((year, [month], [day]))
    if comparison in ("<", "<=", "!="):
        parts += [(year, [month], range(1, day)), (year, range(1, month), every_day)]
        parts += [(years, every_month, every_day) for years in _years(year, is_later=False)]
    if comparison in (">", ">=", "!="):
        parts += [(year, [month], range(day + 1, 32)), (year, range(month + 1, 13), every_day)]
        parts += [(years, every_month, every_day) for years in _years(year, is_later=True)]
    return patterns.either(f"/{_written(*part, foreign)}/" for part in parts if all(part))


def _years(year: str, is_later: bool) -> Iterator[str]:
    for index, digit in enumerate(map(int, year)):
        low, high = (digit + 1, 9) if is_later else (0, digit - 1)
        if low <= high:
            yield f"{year[:index]}[{low}-{high}][0-9]{{{3 - index}}}"
