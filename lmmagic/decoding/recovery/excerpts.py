"""Mends an answer that had too many words with the part of it that says something new.

Under a bound of three words, a small model begins the same sentence again and is cut off:
"The animal that". What was asked for is mostly in the failed value, as "the giraffe" was.
"""

from __future__ import annotations

import re

from lmmagic.constraints.atoms import Count
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.places import likeliest
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

_FEW_WORDS = 5
_WORDS_READ = 40
_WORD = re.compile(r"\w+(?:[-'’.,]\w+)*")


def excerpt(writer: Writer, masked: Cursor) -> Task[Cursor | None]:
    """A better value than the masked one, if that was broken off or has changed the subject."""
    counts = (a for a in writer.constraint.required if isinstance(a, Count) and a.unit == "words")
    most = min((count.high for count in counts if count.high), default=0)
    long = [failed.strip() for failed in writer.blank.avoid if len(failed.split()) > most]
    if not (writer.blank.tidy and long and 0 < most <= _FEW_WORDS):
        return None
    if not _is_broken_off(masked) and _words(masked.text) & _words(" ".join(long)):
        return None
    prompt = writer.blank.own_text
    asked = _words(re.sub("|".join(map(re.escape, long)), " ", prompt))  # feedback may quote them
    lead = " " if writer.last_character.strip() else ""
    texts = (lead + span for failed in long for span in _spans(failed, most, asked))
    encode = writer.vocabulary.encode
    places = [
        # A full stop is scored too, since it is likely only after a whole answer.
        (writer.start, text, (*tokens, *encode(".")))
        for text in dict.fromkeys(texts)
        if text.strip() not in map(str.strip, writer.blank.avoid)
        and (tokens := writer.spelling(writer.start, text))
    ]
    for _, text, _ in (yield from likeliest(writer, places, lambda _: 0)):
        if value := writer.whole(text):
            return value.noted("Taken from the value that was too long.")
    return None


def _is_broken_off(value: Cursor) -> bool:
    """Whether the mask overruled the model, other than by leaving out a final mark."""
    wanted = (step.alternatives[0] for step in value.steps if step.alternatives)
    overruled = any(one.removed_by and one.text.strip().isalnum() for one in wanted)
    return overruled or value.verdict != "valid"


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def _spans(text: str, most: int, asked: set[str]) -> list[str]:
    """Runs of words that begin and end with one that is not in the prompt."""
    words = list(_WORD.finditer(text))[:_WORDS_READ]
    new = [(index, word) for index, word in enumerate(words) if word[0].lower() not in asked]
    return [text[a.start() : b.end()] for i, a in new for j, b in new if 0 <= j - i < most]
