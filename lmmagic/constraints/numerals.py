"""Numbers as people write them: `1,250.00`, `$5`, `1.6e-19`, `2.5 million`, `12,50`."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import ROUND_HALF_DOWN, ROUND_HALF_UP, Decimal
from functools import cached_property, lru_cache
from typing import Literal

from lmmagic.constraints import decimal_marks, functions, patterns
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
_SCALES = {
    word: power
    for power, words in {
        3: "thousand Thousand",
        5: "lakh",
        6: "million Million Mio millones milioni miljoen",
        7: "crore",
        9: "billion Billion bn milliard Milliarde Mrd",
        12: "trillion Trillion",
    }.items()
    for word in words.split()
}
_SCALE = f" ({'|'.join(_SCALES)})(s|e?n)?"
_SCALED = rf"(({_DIGITS}|{_COMMAS})(\.[0-9]{{1,3}})?|{_DIGITS},[0-9]{{1,2}}){_SCALE}"
_SUFFIXES = {"k": 3, "K": 3, "m": 6, "M": 6, "bn": 9, "B": 9}  # of money: "5m" may be metres
_SUFFIX = f"({'|'.join(_SUFFIXES)})"
_AMOUNT = rf"{_DIGITS}(\.[0-9]{{1,3}})?"
_BARE_SUFFIXES = "kKM"
_CHEMISTRY = re.compile(r"\b(mol(es?|ar|arity)?|solution|concentration|buffer)\b", re.IGNORECASE)
_WHOLE = (
    rf"{_SIGN}({_LONG_DIGITS}|{_COMMAS}|{_SPACES}|{_POINTS}|{_SCALED}|[1-9][eE]\+?[0-9]{{1,2}})"
)
_FRACTION = r"( [1-9]\x2f[1-9][0-9]?| ?[¼½¾⅓⅔⅛])"  # after a whole number
_WITH_POINT = (
    f"{_SIGN}(({_DIGITS}|{_COMMAS}|{_SPACES})({DECIMALS})?|{_POINTS}|{_SCALED}"
    f"|{_POINTS},[0-9]{{1,2}}|{_DIGITS}({DECIMALS})?({EXPONENT}|{_POWER})"
    f"|{_DIGITS}{_FRACTION}|[¼½¾⅓⅔⅛])"
)
_WITH_COMMA = f"{_SIGN}({_DIGITS}|{_POINTS}|{_SPACES}),[0-9]{{1,10}}"
_REAL = (
    f"{_WITH_POINT}|{_SIGN}({DECIMALS}|({_DIGITS}|{_SPACES}),[0-9]{{1,2}}|0,[0-9]{{1,10}}"
    rf"|{_DIGITS}\x2f[1-9][0-9]{{0,3}})"
)
_STANDARD = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?"
# How another spelling goes on from the standard one.
_BEYOND_STANDARD = r"/([^0-9.]|\.[0-9]{3}[.,]|\.[0-9]+[^0-9.,])(?s:.*)/"
_CANDIDATE = re.compile(
    rf"(?<![\w.,])[-−]?{CURRENCY}?\.?[0-9]+([.,'’/\u00a0\u2009\u202f][0-9]+| [0-9]{{3}}\b)*"
    rf"({EXPONENT}|{_POWER}|{_SCALE}|{_SUFFIX}\b|{_FRACTION})?"
)
_COPIED = 200  # spellings, the last in the prompt
SMALL = 1000  # below it, no number has separators


@dataclass(frozen=True)
class Numeral(Spelt):
    kind: Kind
    setting: Setting = Setting()

    @property
    def _may_round(self) -> bool:
        """An int admits decimals, since a mask that ended it before them would hide their loss."""
        return self.kind == "int" and self.setting.may_restate and not self.setting.is_before_point

    @cached_property
    def _has_decimal_comma(self) -> bool:
        return "," in decimal_marks.decimal_mark(self.setting.ending)

    @cached_property
    def _suffixed(self) -> str:
        """Not with a letter that the prompt has only in units, as in `3kW` or `0.5M NaCl`."""
        prompt = self.setting.ending
        words = set(re.findall(f"(?<=[0-9])[{_BARE_SUFFIXES}][^\\W\\d]*", prompt))
        units = {word[0] for word in words} - words
        units |= {"M"} if "M" in words and _CHEMISTRY.search(prompt) else set()
        bare = (f"|{_AMOUNT}{letter}" for letter in _BARE_SUFFIXES if letter not in units)
        return f"-?({CURRENCY}{_AMOUNT}{_SUFFIX}{''.join(bare)})"

    @cached_property
    def _regex(self) -> str:
        if self.kind == "int" and self.setting.is_before_point:
            return f"{_SIGN}({_LONG_DIGITS}|{_COMMAS})"
        if self.kind == "int" and not self._may_round:
            return f"{_WHOLE}|{self._suffixed}"
        forms = [_WHOLE, _WITH_POINT] if self.kind == "int" else [_REAL]
        return "|".join([*forms, self._suffixed, *[_WITH_COMMA] * self._has_decimal_comma])

    def pattern(self, tokens: int) -> str:
        return f"/{self._regex}/"

    def _readings(self, text: str) -> Sequence[str]:
        meant = self.meanings(text)
        if self.kind != "int":
            return meant
        wholes = (n for one in meant for n in [*nearest(Decimal(one)), int(Decimal(one))])
        return list(dict.fromkeys(map(str, wholes)))

    def last_resorts(self, text: str) -> Collection[str]:
        meant = map(Decimal, self.meanings(text) if self.kind == "int" else ())
        rounded = {str(whole) for value in meant for whole in nearest(value)}
        return set(self._readings(text)) - rounded if rounded else ()

    def rounds(self, text: str) -> bool:
        return self._may_round and not all(map(is_whole, map(Decimal, self.meanings(text))))

    def meanings(self, text: str) -> list[str]:
        """The standard form of each number that the text may mean, whole or not."""
        if not re.fullmatch(self._regex, text):
            return []
        values = [v for v in self._values(text) if self.kind != "float" or math.isfinite(v)]
        written = list(dict.fromkeys(f"{value:f}" for value in values))
        if len(written) > 1 and not self.setting.may_restate:
            return written[:1] if self.kind != "int" and re.fullmatch(_STANDARD, text) else []
        return written

    def _values(self, text: str) -> list[Decimal]:
        """The number may also end before a separator: "4/5" is a rating as often as a fraction."""
        spaced = re.sub("(?<=[0-9])(?=[¼½¾⅓⅔⅛])", " ", re.sub("10(?=[⁻⁰¹²³⁴-⁹])", "10^", text))
        plain = unicodedata.normalize("NFKC", spaced).replace("⁄", "/")
        sign = "-" if re.match(f"{CURRENCY}?[-−]", plain) else ""
        body = re.sub(f"^{_SIGN}(?=[0-9.])", "", plain).replace("−", "-")
        body = re.sub(r" ?[x×*] ?10\^", "e", body)
        head, joined = re.split("[ ,/]", body)[0], re.sub("[ '’,]", "", body)
        if scale := re.search(_SCALE, body):
            amount = self._amounts(body[: scale.start()])[0]
            is_unit = re.search(f"(in|many) {scale[1]}", self.setting.text, re.IGNORECASE)
            meant = [f"{amount}e{_SCALES[scale[1]]}", *([amount] if is_unit else [])]
        elif suffix := re.search(f"{_SUFFIX}$", body):
            amount, may_be_kelvin = body[: suffix.start()], re.fullmatch("[-0-9.]+K", text)
            meant = [f"{amount}e{_SUFFIXES[suffix[0]]}", *([amount] if may_be_kelvin else [])]
        elif fraction := re.fullmatch("(?:([0-9]+) )?([0-9]+)/([0-9]+)", body):
            whole, above, below = (int(part or 0) for part in fraction.groups())
            may_be_rating = "/" in text and not fraction[1]
            meant = [str(whole + above / below), *([head] if may_be_rating else [])]
        elif re.fullmatch("[0-9]+ [1-9][0-9]{2}", text.lstrip("-")):
            meant = [joined, *([] if self._has_decimal_comma else [head])]
        else:
            is_pair = re.fullmatch("[1-9][0-9]*,[1-9][0-9]?", body) and not self._has_decimal_comma
            meant = [*self._amounts(body), *([head] if is_pair else [])]
        return [Decimal(sign + number) for number in meant]

    def _amounts(self, digits: str) -> list[str]:
        """Without separators between groups, and with a point before any decimals."""
        if re.fullmatch(decimal_marks.GROUP_OR_DECIMALS, digits):
            whole, real = re.sub("[.,]", "", digits), digits.replace(",", ".")
            is_grouped = decimal_marks.is_grouped(digits, self.setting.text)
            if is_grouped is None:
                return [whole, real] if "," in digits else [real, whole]
            return [whole if is_grouped else real]
        if re.fullmatch(f"({_COMMAS}|[^,.]*)(\\.[^,.]*)?", digits):
            return [re.sub("[ '’,]", "", digits)]
        return [re.sub("[ '’.]", "", digits).replace(",", ".")]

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
        mark = "[.,]" if self._may_round and self._has_decimal_comma else r"\."
        ways = [*[_BEYOND_STANDARD] * (not is_small), *[f"/{mark}[0-9]+/"] * self._may_round]
        onward = [f"{patterns.either(ways)}?"] if ways else []
        copied = any_of(self.copied, lambda t: any(atom.check(r, 0) for r in self.readings(t)))
        return patterns.either([patterns.sequence(f"/{CURRENCY}?/", standard, *onward), copied])

    def standard_form(self, text: str) -> str:
        return "as a whole number" if self.rounds(text) else "as a plain number"


def is_whole(value: Decimal) -> bool:
    return value == value.to_integral_value()


def nearest(value: Decimal) -> list[int]:
    """Two at a tie. A small model that is left to round 7.9 says 7."""
    ways = (ROUND_HALF_UP, ROUND_HALF_DOWN)
    return list(dict.fromkeys(int(value.to_integral_value(way)) for way in ways))


@lru_cache(8)
def _spelt_numbers(prompt: str) -> list[str]:
    found = (match[0] for match in _CANDIDATE.finditer(prompt))
    spelt = [t for t in found if not re.fullmatch(_STANDARD, t) or re.fullmatch(_POINTS, t)]
    bare = (re.sub(CURRENCY, "", text) for text in spelt[-_COPIED:])
    return list(dict.fromkeys([*spelt[-_COPIED:], *bare]))
