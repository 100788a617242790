"""Meets required phrases with text that reads well.

A mask alone bans the end until the phrase is there, so a small model rambles to its limit and
the phrase is glued on last. Here the model first writes freely. A phrase that it leaves out goes
in at the word boundaries where the model finds it likeliest, and the model writes on from there.
"""

from __future__ import annotations

import re
import statistics
from dataclasses import replace

import numpy as np

from lmmagic.constraints.conditions import TRUE, Condition
from lmmagic.constraints.constraint import Constraint
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.decode_loop import decode
from lmmagic.decoding.recovery.places import Place, chosen_how, likeliest
from lmmagic.decoding.recovery.sentence_endings import SENTENCE_END, decode_tidily, flaws
from lmmagic.decoding.recovery.stops import past_stops
from lmmagic.decoding.sampling import paired
from lmmagic.decoding.scheduler import Task, together
from lmmagic.decoding.writer import Writer

_PLACES_TRIED = 3  # in a repair, and for the first missing phrase
_LOOKAHEAD = 5  # tokens
_JSON_VALUE_START = re.compile(r'(:|\[(\s*"[^"]*",)*)\s*"\Z')


def with_phrases(
    writer: Writer, start: Cursor, random: np.random.Generator, is_wide: bool = True
) -> Task[Cursor]:
    """Decode from `start`, and take in the phrases which the constraint requires."""
    constraint = writer.constraint
    wanted = [(c, phrase) for c, phrase in constraint.phrases if not c.check(start.text, 0)]
    if wanted and writer.can_continue and not start.verdict:
        loose = _without(constraint, [condition for condition, _ in wanted])
        free = yield from decode_tidily(writer, start.under(loose), random)
        if not (writer.blank.tidy or constraint.check(free.text, free.count)):
            free = (yield from past_stops(writer, free, random)) or free
        missing = [(c, phrase) for c, phrase in wanted if not c.check(free.text, 0)]
        if not missing and free.verdict == "valid":
            return writer.judged(free.under(constraint), free.ended)
        width = _PLACES_TRIED if is_wide and writer.blank.tidy and writer.has_logits else 1
        if missing and (starts := (yield from _insert(writer, start, free, *missing[0], width))):
            return (yield from _best_way_on(writer, starts, random))
    return (yield from decode_tidily(writer, start, random))


def _best_way_on(writer: Writer, starts: list[Cursor], random: np.random.Generator) -> Task[Cursor]:
    """A few tokens from each start tell which to follow. The others are for if that goes badly."""
    if len(starts) > 1:
        probes = (decode(writer, s, r, tokens=_LOOKAHEAD) for s, r in paired(starts, random))
        starts = yield from ranked(writer, (yield from together(probes)))
    ends = []
    for start in starts:
        ends.append((yield from with_phrases(writer, start, random, False)))
        if ends[-1].verdict == "valid" and not flaws(writer, ends[-1]):
            return ends[-1]
    return (yield from ranked(writer, ends))[0]


def ranked(writer: Writer, values: list[Cursor]) -> Task[list[Cursor]]:
    """Values that can be valid first, then those with fewest flaws, then the likeliest."""
    if len(values) < 2:
        return values
    scores = yield from writer.score([((), value.tokens) for value in values])

    def demerits(pair: tuple[Cursor, list[float]]) -> tuple[bool, int, float]:
        value, logprobs = pair
        count = flaws(writer, value) if value.verdict else 0
        return value.verdict not in ("valid", None), count, -statistics.fmean(logprobs or [0.0])

    return [value for value, _ in sorted(zip(values, scores, strict=True), key=demerits)]


def _without(constraint: Constraint, conditions: list[Condition]) -> Constraint:
    def waive(atom: Condition) -> Condition:
        return TRUE if any(atom is condition for condition in conditions) else atom

    clauses = constraint.clauses
    return constraint.keeping([replace(c, condition=c.condition.mapped(waive)) for c in clauses])


def _insert(
    writer: Writer, start: Cursor, free: Cursor, condition: Condition, phrase: str, width: int
) -> Task[list[Cursor]]:
    """The phrase at its best places between `start` and the end of the free text."""
    spellings = [
        spelling for spelling in _spellings_of(writer, phrase) if condition.check(spelling, 0)
    ]
    lead = writer.last_character
    points = [c for c in free.lineage() if not c.verdict and len(c.tokens) >= len(start.tokens)]
    values = [c for c in points if writer.constraint.types and _JSON_VALUE_START.search(c.text)]
    places: list[Place] = []
    for cursor in values or points:
        before, after = (lead + cursor.text)[-1:], free.text[len(cursor.text) :][:1]
        is_opening = before in "([“‘" or (before == '"' and cursor.text.count('"') % 2)
        if not cursor.text or is_opening or not (after.isalnum() or cursor.text.endswith(" ")):
            point = replace(cursor, matcher=start.matcher)
            needs_space = before.strip() and not is_opening and phrase[0].strip()
            for text in (
                f" {spelling}" if needs_space else spelling for spelling in spellings or [phrase]
            ):
                if tokens := writer.spelling(point, text):
                    places.append((point, text, tokens))

    def begins_sentence(cursor: Cursor) -> float:
        """The latest beginning that leaves a third of the text for the phrase, else any place."""
        opens = not cursor.text or SENTENCE_END.search(cursor.text) or bool(values)
        share = len(cursor.text) / (len(free.text) + 1)
        return 1 + 2 * (share <= 2 / 3) + bool(opens) + share

    inserted: list[Cursor] = []
    for point, text, _ in (yield from likeliest(writer, places, begins_sentence)):
        if len(inserted) < width and (
            written := writer.write(point.under(writer.constraint), text)
        ):
            note = f"{text.strip()!r} was put in {chosen_how(writer)}."
            inserted.append(replace(written, closes_word=phrase[-1].isalnum()).noted(note))
    return inserted


def _spellings_of(writer: Writer, phrase: str) -> list[str]:
    """Where case is free, the prompt knows better than `answer.lower()` how a name is written."""
    prompt = writer.blank.own_text
    found = re.findall(rf"(?<!\w){re.escape(phrase)}(?!\w)", prompt, re.IGNORECASE)
    known = found or [phrase, phrase.title()]
    return list(dict.fromkeys([*known, known[0][0].upper() + known[0][1:]]))
