"""Numbers as people write them: `1,250.00`, `$5`, `1.6e-19`, `2.5 million`, `12,50`."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Literal

from lmmagic.constraints import functions, patterns
from lmmagic.constraints.atoms import Number, Options
from lmmagic.constraints.conditions import Condition, Not
from lmmagic.constraints.setting import Setting
from lmmagic.constraints.spellings import Spelt, any_of

Kind = Literal["int", "float", "decimal"]

# These are in the syntax that Python and llguidance share.
CURRENCY = "[$€£¥₹]"
_SIGN = f"([-+−]?({CURRENCY} ?)?|{CURRENCY}[-−])"
_DIGITS = "(0{0,3}[1-9][0-9]{0,39}|00?)"
_LONG_DIGITS = "(0{0,3}[1-9][0-9]*|00?)"
_COMMAS = "([1-9][0-9]{0,2}(,[0-9]{3}){1,6}|[1-9][0-9]?(,[0-9]{2}){1,4},[0-9]{3})"
_SPACES = "[1-9][0-9]{0,2}([ '’\u00a0\u2009\u202f][0-9]{3}){1,6}"
_POINTS = r"[1-9][0-9]{0,2}(\.[0-9]{3}){1,6}"
DECIMALS = r"\.0{0,30}[0-9]{1,17}"
EXPONENT = r"[eE](\+?[0-2]?[0-9]{1,2}|-[0-2]?[0-9]{1,2})"
_POWER = r" ?[x×*] ?10(\^[-−]?[0-9]{1,2}|⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]{1,2})"
_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALE = f" ({'|'.join(_SCALES)})"
_SCALED = rf"({_DIGITS}|{_COMMAS})(\.[0-9]{{1,3}})?{_SCALE}"
_SUFFIXES = {"k": 3, "K": 3, "m": 6, "M": 6, "bn": 9, "B": 9}  # of money: "5m" may be metres
_SUFFIX = f"({'|'.join(_SUFFIXES)})"
_MONEY = rf"-?{CURRENCY}{_DIGITS}(\.[0-9]{{1,3}})?{_SUFFIX}"
_WHOLE = (
    rf"{_SIGN}({_LONG_DIGITS}|{_COMMAS}|{_SPACES}|{_POINTS}|{_SCALED}|[1-9][eE]\+?[0-9]{{1,2}})"
)
_REAL = (
    f"{_SIGN}(({_DIGITS}|{_COMMAS}|{_SPACES})({DECIMALS})?|{DECIMALS}|{_POINTS}|{_SCALED}"
    f"|({_DIGITS}|{_POINTS}|{_SPACES}),[0-9]{{1,2}}|0,[0-9]{{1,10}}"
    rf"|{_DIGITS}({DECIMALS})?({EXPONENT}|{_POWER})|{_DIGITS}\x2f[1-9][0-9]{{0,3}})"
)
_STANDARD = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?"
# How another spelling goes on from the standard one.
_BEYOND_STANDARD = r"/([^0-9.]|\.[0-9]{3}[.,]|\.[0-9]+[^0-9.,])(?s:.*)/"
_CANDIDATE = re.compile(
    rf"(?<![\w.,])[-−]?{CURRENCY}?\.?[0-9]+([.,'’/\u00a0\u2009\u202f][0-9]+| [0-9]{{3}}\b)*"
    rf"({EXPONENT}|{_POWER}|{_SCALE}|{_SUFFIX}\b)?"
)
_COPIED = 200  # spellings, the last in the prompt
SMALL = 1000  # below it, no number has separators


@dataclass(frozen=True)
class Numeral(Spelt):
    kind: Kind
    setting: Setting = Setting()

    @property
    def _regex(self) -> str:
        return f"{_WHOLE if self.kind == 'int' else _REAL}|{_MONEY}"

    def pattern(self, tokens: int) -> str:
        return f"/{self._regex}/"

    def _readings(self, text: str) -> Sequence[str]:
        if not re.fullmatch(self._regex, text):
            return []
        is_standard = re.fullmatch(_STANDARD, text) and not (self.kind == "int" and "." in text)
        values = [value for value in self._values(text) if self._holds(value)]
        written = [str(int(value)) if self.kind == "int" else f"{value:f}" for value in values]
        written = list(dict.fromkeys(written))
        if len(written) > 1 and not self.setting.may_restate:
            return written[:1] if is_standard else []
        return written

    def _holds(self, value: Decimal) -> bool:
        return self.kind != "float" or math.isfinite(value)

    def _values(self, text: str) -> list[Decimal]:
        """The number may also end before a separator: "4/5" is a rating as often as a fraction."""
        plain = unicodedata.normalize("NFKC", re.sub("10(?=[⁻⁰¹²³⁴-⁹])", "10^", text))
        sign = "-" if re.match(f"{CURRENCY}?[-−]", plain) else ""
        body = re.sub(f"^{_SIGN}(?=[0-9.])", "", plain).replace("−", "-")
        body = re.sub(r" ?[x×*] ?10\^", "e", body)
        head, joined = re.split("[ ,/]", body)[0], re.sub("[ '’,]", "", body)
        if scale := re.search(_SCALE, body):
            amount = body[: scale.start()].replace(",", "")
            is_unit = re.search(f"(in|many){scale[0]}", self.setting.text, re.IGNORECASE)
            meant = [f"{amount}e{_SCALES[scale[1]]}", *([amount] if is_unit else [])]
        elif suffix := re.search(f"{_SUFFIX}$", body):
            meant = [f"{body[: suffix.start()]}e{_SUFFIXES[suffix[0]]}"]
        elif "/" in body:
            meant = [str(int(head) / int(body.partition("/")[2])), head]
        elif re.fullmatch(r"[1-9][0-9]{0,2}\.[0-9]{3}", body):
            # A model that computes a number writes it with a decimal point.
            is_doubtful = body.endswith("0") or _stands_in(body, self.setting.text)
            meant = [body, *([body.replace(".", "")] if is_doubtful else [])]
        elif re.fullmatch(r".*,[0-9]{1,2}|0,.*|.*\..*\..*", body):
            with_point = re.sub("[ '’.]", "", body).replace(",", ".")
            may_be_list = re.fullmatch("[1-9][0-9]*,[1-9][0-9]?", body)
            meant = [with_point, *([head] if may_be_list else [])]
        else:
            may_be_two = re.fullmatch("[0-9]+ [1-9][0-9]{2}", text.lstrip("-"))
            meant = [joined, *([head] if may_be_two else [])]
        return [Decimal(sign + number) for number in meant]

    @cached_property
    def copied(self) -> list[str]:
        """The prompt's numbers that are spelt in another way than the standard one."""
        return [text for text in _spelt_numbers(self.setting.text) if self.check(text, 0)]

    def respelt(self, atom: Condition, tokens: int) -> str:
        """A bound masks the digits as they come, and the check judges what a separator adds."""
        digits = functions.INTEGER if self.kind == "int" else _STANDARD
        standard = patterns.both([atom.pattern(tokens), f"/{digits}/"])
        if not isinstance(atom.atom if isinstance(atom, Not) else atom, Number | Options):
            return standard
        is_small = isinstance(atom, Options) or (
            isinstance(atom, Number) and atom.comparison in ("<", "<=", "==")
            and (atom.bound < SMALL or atom.comparison == "==")
        )  # fmt: skip
        onward = [] if is_small else [f"{_BEYOND_STANDARD}?"]
        copied = any_of(self.copied, lambda t: any(atom.check(r, 0) for r in self.readings(t)))
        return patterns.either([patterns.sequence(f"/{CURRENCY}?/", standard, *onward), copied])

    def standard_form(self, text: str) -> str:
        return "as a plain number"


def _stands_in(number: str, text: str) -> bool:
    return re.search(rf"(?<![0-9.,]){re.escape(number)}(?![0-9]|[.,][0-9])", text) is not None


@lru_cache(8)
def _spelt_numbers(prompt: str) -> list[str]:
    found = (match[0] for match in _CANDIDATE.finditer(prompt))
    spelt = [t for t in found if not re.fullmatch(_STANDARD, t) or re.fullmatch(_POINTS, t)]
    bare = (re.sub(CURRENCY, "", text) for text in spelt[-_COPIED:])
    return list(dict.fromkeys([*spelt[-_COPIED:], *bare]))
