"""The names, numbers and key words of a question. The word lists are English."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

_STOP_WORDS = """
    a about also an and any are as at be been between both but by can compare could did do does
    for from had has have he her his how i if in into is it its looking me my name not of on or
    our please she should tell than that the their them then there these they this those to us
    want was we were what when where which who whom whose why will with would you your
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())
_WORD = re.compile(r"(?:(?<![\w-])-(?=\d))?\w+(?:[-.,'’&/]\w+)*(?:\+\+|#)?")
_JOINERS = ("of", "the", "de", "la", "von", "van", "der", "for")
_STEM = 5  # letters
_LONGEST_NAME = 4  # key words. A longer run of capitals is several names, or a headline.
_NAME_SLACK = 2  # other words within a name, such as middle names
_ALIKE = 0.8  # two stems of five letters that share four
_BETWEEN_NAMES = re.compile(r"['’]s | (?:of|the|for) | (?=-?\d)|(?<=\d) |-[a-z]+(?:ed|like)\b")
_OPENING_WORD = re.compile(r"^[A-Z][a-z]+ (?=[A-Z]{2,}\b)")  # the "New" of "New VAT rules"
_WEEKDAY = re.compile(r"(mon|tues|wednes|thurs|fri|satur|sun)days?", re.IGNORECASE)
_WH = r"\b(what|which|who|whom|whose|when|where|why|how)\b"
_ASKS_OPENLY = re.compile(
    r"((in|on|at|to|of|for|by|from|with) )?(and )?(what|how|which|who|whom|whose|when|where|why)\b"
    r"|(can|could|would|will|do) you (please )?(tell|say|know|give|name|list|explain|find|show)\b"
    r"(?!.*\b(if|whether)\b)",
    re.IGNORECASE,
)
_VERB = r"(am|is|are|was|were|do|does|did|has|have|had|can|could|may|must|shall|should|will|would)"
_AUXILIARY = re.compile(rf"{_VERB}(n?['’]t)?\s", re.IGNORECASE)
_CONDITION = re.compile(rf"when (?!{_VERB}\b)", re.IGNORECASE)  # "When it rains, is it open?"
_ASKS_TO_CHOOSE = r"(which|who|what (came|\w+ (first|more|\w+er))|out of|between|.*, (which|who))\b"
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)(?<!\bvs)(?<!\be\.g)(?<!\bi\.e)(?<!^\d)"
    r"(?<!\b(?:[Ee]xt|[Tt]el|[Ff]ig))(?<!\bProf)(?<!\bapprox)"
    r"[.!?][\"”’)]?\s(?=\s*[^a-z\s])|[。！？]|\n(?![a-z])|(?<=[.!?\n])\n",
    re.MULTILINE,
)
_OF_BOTH = re.compile(r"(are|were|do|did|have|can|will) (.+?),? and (.+?),? both (.+)", re.I)
_SINGULAR = {"are": "is", "were": "was", "do": "does", "have": "has"}
_TRIMMED = re.compile(r"\S(.*\S)?", re.DOTALL)

AnswerKind = Literal["yes or no", "phrase", "either"]


def key_words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if not _is_stop_word(word)]


def _is_stop_word(word: str) -> bool:
    """ "US" and "WHO" are names."""
    return word.lower() in STOP_WORDS and not (word.isupper() and len(word) > 1)


def mentions(text: str, phrase: str) -> bool:
    """Whether the phrase stands in the text as whole words, in any case."""
    pattern = rf"(?<![^\W_])(?<!\d[.,]){re.escape(phrase)}(?![^\W_])(?![.,]\d)"
    is_unspaced_script = not phrase.isascii() and phrase.lower() == phrase.upper()
    return phrase in text if is_unspaced_script else bool(re.search(pattern, text, re.IGNORECASE))


def entities(text: str) -> list[str]:
    """Runs of capitalised words, and numbers, in their order."""
    found: list[tuple[int, int]] = []
    for word in _WORD.finditer(text):
        spelt = re.sub(r"['’]s$", "", word[0])
        opens_sentence = text[: word.start()].rstrip(" \"'“‘")[-1:] in ".?!:"
        is_plain = _is_stop_word(spelt) and (opens_sentence or spelt == "I")
        if not (spelt.lstrip("-")[0].isdigit() or (spelt[0].isupper() and not is_plain)):
            continue
        start, end = word.start(), word.start() + len(spelt)
        gap = text[found[-1][1] : start].split(" ") if found else []
        if len(gap) > 1 and all(part in ("", "'s", "’s", *_JOINERS) for part in gap):
            start = found.pop()[0]
        found.append((start, end))
    # A sentence's first word has a capital anyway, so alone it is no sign of a name.
    lone_first = [
        (start, end)
        for start, end in found[:1]
        if not start
        and text[:end].istitle()
        and text[:end].isalpha()
        and text[end : end + 1] not in ("'", "’")
    ]
    named = [text[slice(*s)] for s in found if s not in lone_first or " " in text[slice(*s)]]
    return list(dict.fromkeys(named))


def has_names(text: str) -> bool:
    """Whether it has a capital that does more than open a sentence."""
    found = (name for span in sentences(text) for name in entities(text[slice(*span)]))
    return any(name[0].isalpha() for name in found)


def lacking(text: str, words: Iterable[str]) -> list[str]:
    """The words that the text has in no form. Accents, case and endings do not count."""
    stems = set(_stems(text))
    return [word for word in words if not stems.issuperset(_stems(word))]


def _stems(text: str) -> list[str]:
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    words = re.findall(r"[^\W_]+", re.sub(r"['’]s\b|\.(?=\w\b)", "", plain.casefold()))
    return [word if word.isdigit() else word.removesuffix("s")[:_STEM] for word in words]


def name_words(question: str) -> list[str]:
    """The words of its names and numbers."""
    return [word for entity in entities(question) for word in key_words(entity)]


def absent_names(question: str, texts: Iterable[str]) -> list[str]:
    """Its names and numbers that no text has whole: Rob Lowe and Dylan Thomas are no Rob Thomas."""
    if not any(word[0].islower() for word in _WORD.findall(question)):
        return []  # where every word has a capital, none marks a name
    texts = list(texts)
    written = [_stems(text) for text in texts]

    def is_absent(part: str) -> bool:
        is_spelt_out = any(_spells_out(text, part) for text in texts)
        return not (is_spelt_out or any(_has_name(stems, part) for stems in written))

    names = entities(_OPENING_WORD.sub("", question))
    return [name for name in names if any(map(is_absent, _parts(name)))]


def _spells_out(text: str, acronym: str) -> bool:
    """ "HR" stands in a text on human resources. Short words would fit by chance."""
    if not re.fullmatch("[A-Z]{2,6}", acronym):
        return False
    words = (rf"{letter}[a-z]{{4,}}" for letter in acronym)
    return bool(re.search(rf"\b{'[ -]'.join(words)}", text, re.IGNORECASE))


def _parts(name: str) -> list[str]:
    """Those that a text may hold apart, as in "Stoker's Dracula of 1897"."""
    parts = []
    for part in _BETWEEN_NAMES.split(name):
        # "Monday to Friday" speaks of days that it does not name.
        words = [word for word in key_words(part) if not _WEEKDAY.fullmatch(word)]
        parts += words if len(words) > _LONGEST_NAME else [" ".join(words)] * bool(words)
    return parts


def _has_name(stems: list[str], name: str) -> bool:
    """Of three words or more, one may be misspelt."""
    wanted = set(parts := _stems(name))
    size = len(parts) + _NAME_SLACK
    for start in (index for index, stem in enumerate(stems) if stem in wanted):
        near = stems[max(start - 1, 0) : start + size]
        unmet = wanted.difference(stems[start : start + size])
        may_be_misspelt = len(unmet) == 1 and len(wanted) > 2
        if not unmet or (may_be_misspelt and get_close_matches(unmet.pop(), near, 1, _ALIKE)):
            return True
    return False


def answer_kind(question: str) -> AnswerKind:
    """Whether the question asks for yes or no, for a phrase, or may take either."""
    clauses = [
        clause.strip(" \"'“‘(") for clause in re.split(r"[.:;,?!]\s|\s[-–—]+\s|--", question)
    ]
    if len(clauses) > 1 and _CONDITION.match(clauses[0]):
        clauses = clauses[1:]
    if any(map(_ASKS_OPENLY.match, clauses)):
        return "phrase"
    if any(map(_AUXILIARY.match, clauses)):
        return "either" if re.search(r"\b(or|what|how)\b", question) else "yes or no"
    is_bare = question.rstrip().endswith("?") and not re.search(_WH, question, re.IGNORECASE)
    return "either" if is_bare else "phrase"


def conjuncts(question: str) -> list[str]:
    """ "Are A and B both Irish?" as one question on each. Any other question stays whole."""
    found = _OF_BOTH.fullmatch(question.strip())
    if not found or mentions(question, "same"):
        return [question]
    verb, *subjects, rest = found.groups()
    return [f"{_SINGULAR.get(verb.lower(), verb.lower())} {one} {rest}" for one in subjects]


def choices(question: str) -> list[str]:
    """The names that it asks to choose between, as in "Which is older, Emma or Dracula?"."""
    names = [name for name in entities(question) if not name[0].isdigit()]
    for first, second in itertools.pairwise(names):
        one, other = re.escape(first), rf"(the )?{re.escape(second)}"
        listing = rf"[,:] (the )?{one},? or {other}|{one},? or {other},"
        compared = rf"\b(first|last|more|most|less|\w+er|\w+est)\b.*{one} or {other}"
        pair = rf"{listing}|{compared}|(?i:which of|out of|between) (the )?{one} and {other}"
        found = re.search(pair, question)
        asks_more = found and re.search(r"\b(what|where|when|why|how)\b", question[found.end() :])
        if found and not asks_more and re.match(_ASKS_TO_CHOOSE, question.strip(), re.IGNORECASE):
            listed = [name for name in names if f"{name}, {first}" in question]
            return [*listed, first, second]
    return []


def sentences(text: str) -> list[tuple[int, int]]:
    """Where each begins and ends. A line end counts, unless the next line runs on from it."""
    ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    spans = (_TRIMMED.search(text, *span) for span in itertools.pairwise([0, *ends, len(text)]))
    return [span.span() for span in spans if span]
