"""Keeps masked prose whole: it ends at a sentence end, and does not repeat itself."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lmmagic.constraints.atoms import Count, Shape
from lmmagic.constraints.hole_types import Typed
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.decode_loop import decode
from lmmagic.decoding.recovery.places import chosen_how, likeliest
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer

SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:Mr|Dr|St|vs|No|Jr))(?<!\bMrs)(?<!^\d)[.!?][\"'”)]*\s*\Z", re.MULTILINE
)
_LOOP = re.compile(r"(\b\w.{3,40}?)\1\1")
_LOOP_SPAN = 128  # the characters in which three turns of a loop fit
_CLAUSE = re.compile(r"[,;:]\s| (and|but|because|that|which|while|with)\b")
_ENDED = "Ended at a full sentence."
_PATCHED = "A full stop was put in"


def decode_tidily(writer: Writer, start: Cursor, random: np.random.Generator) -> Task[Cursor]:
    if not writer.blank.tidy:
        return (yield from decode(writer, start, random))

    def choose(cursor: Cursor, successors: Iterator[Cursor]) -> Cursor | None:
        """End in a loop, and after a sentence if the next is banned or would not fit."""
        chosen = next(successors, None)
        if _LOOP.search(cursor.text[-_LOOP_SPAN:]) and is_prose(writer, cursor):
            ended: Cursor | None = writer.finish(cursor, "constraint")
            if ended and ended.verdict == "valid":
                return ended
        if not chosen or chosen.verdict or not SENTENCE_END.search(cursor.text):
            return chosen
        is_next_sentence = chosen.text[len(cursor.text) :][:1].isspace()
        is_spent = is_next_sentence and (_is_nearly_full(writer, cursor) or _repeats(cursor.text))
        if (is_spent or _is_forced_aside(chosen)) and is_prose(writer, cursor):
            ended = _ended(writer, cursor, cursor)
            return ended.noted(_ENDED) if ended else chosen
        return chosen

    return (yield from at_sentence_end(writer, (yield from decode(writer, start, random, choose))))


def flaws(writer: Writer, value: Cursor) -> int:
    """How many of the usual ways of passing a check with bad text this value shows."""
    if not is_prose(writer, value):
        strings = re.findall(r'[:\[,]\s*"([^"]+)"(?!:)', value.text)
        return len(set(strings)) < len(strings)
    phrases = {_sentences(phrase)[0] for _, phrase in writer.constraint.phrases}
    is_patched = any(note.startswith(_PATCHED) for note in value.notes)
    is_ragged = is_patched or not SENTENCE_END.search(value.text)
    is_tacked_on = not phrases.isdisjoint(_sentences(value.text))
    return is_ragged + is_tacked_on + _repeats(value.text)


def _is_nearly_full(writer: Writer, cursor: Cursor) -> bool:
    """Whether less is left of a length bound than half of one of the sentences so far."""
    growth = 1 + 0.5 / len(_sentences(cursor.text))
    counts = (atom for atom in writer.constraint.required if isinstance(atom, Count))
    return any(c.high and c.size(cursor.text, cursor.count) * growth > c.high for c in counts)


def _is_forced_aside(cursor: Cursor) -> bool:
    wanted = cursor.step.alternatives[:1] if cursor.step else []
    return any(alternative.removed_by for alternative in wanted)


def is_prose(writer: Writer, value: Cursor) -> bool:
    is_shaped = any(isinstance(a, Shape | Typed) for a in writer.constraint.required)
    return not is_shaped and len(value.text.split()) > 5


def _sentences(text: str) -> list[str]:
    return [part.strip(" .!?\"'\n").lower() for part in re.split(r"(?<=[.!?])\s+", text.strip())]


def _repeats(text: str) -> bool:
    long = [sentence for sentence in _sentences(text) if sentence.count(" ") > 2]
    return len(set(long)) < len(long) or bool(_LOOP.search(text))


def at_sentence_end(writer: Writer, value: Cursor) -> Task[Cursor]:
    """Prose that masks broke off or led astray ends at its last full sentence, or gets an end."""
    last = next((c for c in value.lineage() if c.step and c.step.text.strip()), value)
    is_forced = _is_forced_aside(last) or bool(last.step and last.step.forced)  # as by endswith
    is_whole = SENTENCE_END.search(value.text) and not (_repeats(value.text) or is_forced)
    if value.verdict != "valid" or not is_prose(writer, value) or is_whole:
        return value
    is_broken_off = is_forced or value.ended in ("constraint", "cut")
    if not (is_broken_off or _repeats(value.text) or any(map(_is_forced_aside, value.lineage()))):
        return value  # the model's own ending, such as the name under a letter
    if ended := last_sentence(writer, value, is_broken_off):
        return ended
    word_ends = _word_ends(value, is_broken_off)
    loop = _LOOP.search(value.text)
    limit = loop.end(1) if loop else len(value.text)
    least = limit // (2 if writer.has_logits else 3)  # clauses are rarer than word ends

    def before_clause(cursor: Cursor) -> int:
        return len(cursor.text) if _CLAUSE.match(value.text, len(cursor.text)) else 0

    late = (c for c in word_ends if least < len(c.text) <= limit and c.text[-1] not in ",;: ")
    places = [(c, ".", tokens) for c in late if (tokens := writer.spelling(c, "."))]
    for cursor, text, _ in (yield from likeliest(writer, places, before_clause)):
        if (written := writer.write(cursor, text)) and (ended := _ended(writer, written, value)):
            return ended.noted(f"{_PATCHED} {chosen_how(writer)}.")
    return value


def last_sentence(writer: Writer, value: Cursor, is_broken_off: bool = True) -> Cursor | None:
    """The longest valid beginning that ends with a sentence, and if possible repeats none."""
    ends = (c for c in _word_ends(value, is_broken_off) if SENTENCE_END.search(c.text))
    for cursor in sorted(ends, key=lambda cursor: _repeats(cursor.text)):
        if ended := _ended(writer, cursor, value):
            return ended.noted(_ENDED)
    return None


def _word_ends(value: Cursor, is_broken_off: bool) -> list[Cursor]:
    def ends_word(cursor: Cursor) -> bool:
        after = value.text[len(cursor.text) :][:1]
        return after in " \n,;" if after else not is_broken_off

    return [c for c in value.lineage() if not c.verdict and c.text and ends_word(c)]


def _ended(writer: Writer, cursor: Cursor, whole: Cursor) -> Cursor | None:
    """A valid end here, with an open quotation closed if there is room. A cut value stays cut."""
    quoted = (
        writer.write(cursor, '"') if cursor.text.count('"') % 2 and not cursor.verdict else None
    )
    ends = (c if c.verdict else writer.finish(c, "constraint") for c in (quoted, cursor) if c)
    valid = next((end for end in ends if end.verdict == "valid"), None)
    return replace(valid, ended="cut") if valid and whole.ended == "cut" else valid
