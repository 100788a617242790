"""Reads from a prompt whether its writer marks decimals with a point or with a comma.

`1.250` and `1,250` are each 1250 in one half of the world and 1.25 in the other. A small model that
is asked which is meant answers by chance, so the text's own signs come first.
"""

from __future__ import annotations

import re
from functools import lru_cache

GROUP_OR_DECIMALS = "[1-9][0-9]{0,2}[.,][0-9]{3}"
_READ = 4000  # characters, on each side of a number or at the prompt's end
_START, _END = r"(?<![\w.,])", "(?![0-9]|[.,][0-9])"
_MONEY_AFTER = r" ?(€|zł|Kč|₺|(?i:euros?|eur|kr|kronen|kroner|kronor|reais|pesos|dólares)\b)"
_MONEY_BEFORE = r"(€|R\$|\bEUR|\bRp\.?) ?$"
# Prices that do have three decimals.
_RATE = re.compile(r"(?i)=|\brate|kurs|taux|lit(er|re|ro)|gallon|kwh|/ ?l\b")
_SCALED = re.compile(r"(?i)(m|bn?| mio| mrd| [mb]ill\w+| trillion)\b")
_CERTAIN = {
    ",": r"[0-9]{1,3}(\.[0-9]{3})+,[0-9]+|[0-9]{1,3}(\.[0-9]{3}){2}",
    ".": r"[0-9]{1,3}(,[0-9]{3})+\.[0-9]+|[0-9]{1,3}(,[0-9]{3}){2}",
}
_LIKELY = {  # "3,4" may be a list, and "3.4" a section or a time
    ",": rf"0,[0-9]+|[0-9]+,[0-9]{{1,2}}(?={_MONEY_AFTER}| ?(%|°|(k?[gm]|[cm]m|l)\b))",
    ".": r"0\.[0-9]+|[0-9]+\.([0-9]{1,2}|[0-9]{4,})",
}
# Common words. Articles count once together, since names have them too: "van der", "de la".
_COMMA_WORDS = (
    "das dem ein eine einen einem einer ist sind und für mit auf bei im ich wir sie nicht wie "
    "zum wurde hat haben etwa insgesamt beträgt kostet wiegt preis betrag gewicht",  # de
    "het een en voor niet zijn heeft wij ik naar kost weegt bedraagt",  # nl
    "les une est sont et avec dans sur nous vous qui que aux environ coûte pèse prix",  # fr
    "il gli è sono che della nel ha hanno",  # it
    "uma não são tem com em foi para custa",  # pt
    "och är att för på og er ikke det har",  # sv, da, no
    "się jest nie oraz wynosi że je pro bir ve için yang dan dengan",  # pl, cs, tr, id
    "и в на не что это составляет стоит весит",  # ru
)
_SPANISH = "el es y por una que tiene tienen cuesta pesa cuánto más fue hay está"
_LANGUAGES = {
    ",": frozenset(" ".join(_COMMA_WORDS).split()),
    ",.": frozenset(_SPANISH.split()),  # Spain writes a comma, and Mexico a point
}
_ARTICLES = frozenset(["der", "die", "den", "de", "le", "la", "un", "di", "du", "van"])
_ENGLISH = frozenset(["the", "is", "are", "of", "and", "to", "for", "with", "it", "has", "what"])


def is_grouped(number: str, prompt: str) -> bool | None:
    """Whether the one separator in `1.250` or `1,250` marks thousands. None if it may do either."""
    twin = number.translate(str.maketrans(".,", ",."))  # a model may copy it in its own convention
    for spelling in (number, twin):
        if found := re.search(f"{_START}{re.escape(spelling)}{_END}", prompt):
            before = prompt[max(found.start() - _READ, 0) : found.start()]
            return _is_grouped_at(before, spelling, prompt[found.end() : found.end() + _READ])
    mark = decimal_mark(prompt)
    if "," in number:
        return None if mark == "," else True
    if number.endswith("0"):  # a model that computes decimals mostly leaves that off
        return {",": True, ".": False}.get(mark)
    return None if mark == "," else False


def decimal_mark(prompt: str) -> str:
    """That of the prompt's end: "," or ".", or both if it may be either, or none if none shows."""
    return _mark(prompt[-_READ:])


def _is_grouped_at(before: str, number: str, after: str) -> bool | None:
    """The number's own line counts first, since a request may be in another language."""
    head, tail, separator = before.rpartition("\n")[2], after.partition("\n")[0], number[-4]
    line, is_scaled = head + number + tail, _SCALED.match(tail)
    mark = _shown(_CERTAIN, line)
    is_money = re.match(_MONEY_AFTER, tail) or re.search(_MONEY_BEFORE, head)
    may_be_rate = _RATE.search(line) or (number[-1] != "0" and _language(line) == "")
    if is_money and not (mark or is_scaled or may_be_rate):
        return True
    mark = _mark(line) or _mark(before + number + after)
    if mark in (",", "."):
        return separator != mark
    if separator == "," and (not mark or head.endswith("$")):
        return True
    return False if is_scaled and not mark else None


@lru_cache(16)
def _mark(text: str) -> str:
    return _shown(_CERTAIN, text) or _language(text) or _shown(_LIKELY, text)


def _shown(forms: dict[str, str], text: str) -> str:
    return "".join(m for m, form in forms.items() if re.search(f"{_START}({form}){_END}", text))


def _language(text: str) -> str | None:
    """Its decimal marks. English has none, since all the world writes it. None if it is unknown."""
    words = set(re.findall(r"[^\W\d_]+", text.lower()))
    counts = {mark: len(words & known) for mark, known in _LANGUAGES.items()}
    english = len(words & _ENGLISH)
    best = max(counts, key=counts.__getitem__)
    if counts[best] + bool(words & _ARTICLES) >= english + 2:
        return best
    return "" if english else None
