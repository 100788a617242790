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
from lmmagic.constraints.matcher import Matcher
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.recovery.backtracking import descend, noted, past_stops
from lmmagic.decoding.recovery.sentence_endings import Place, descend_tidily, flaws, likeliest
from lmmagic.decoding.sampling import paired
from lmmagic.decoding.scheduler import Task, together
from lmmagic.decoding.scoring import score_tokens
from lmmagic.decoding.writer import Writer

_PLACES_TRIED = 3  # in a repair, and for the first missing phrase
_LOOKAHEAD = 5  # tokens
JSON_VALUE_START = re.compile(r'(:|\[(\s*"[^"]*",)*)\s*"\Z')


def steered(
    hole: LocalWriter, start: Cursor, random: np.random.Generator, is_wide: bool = True
) -> Task[Cursor]:
    """A descent from `start` that takes in the phrases which the constraint requires."""
    constraint = hole.constraint
    wanted = [(c, phrase) for c, phrase in constraint.phrases if not c.check(start.text, 0)]
    if wanted and not start.verdict:
        loose = without(constraint, [condition for condition, _ in wanted])
        free = yield from descend_tidily(hole, under(loose, start), random)
        if not (hole.blank.tidy or constraint.check(free.text, free.count)):
            free = (yield from past_stops(hole, free, random)) or free
        missing = [(c, phrase) for c, phrase in wanted if not c.check(free.text, 0)]
        if not missing and free.verdict == "valid":
            return hole.judged(under(constraint, free), free.ended)
        width = _PLACES_TRIED if is_wide and hole.blank.tidy else 1
        if missing and (starts := (yield from _insert(hole, start, free, *missing[0], width))):
            return (yield from _best_way_on(hole, starts, random))
    return (yield from descend_tidily(hole, start, random))


def _best_way_on(
    hole: LocalWriter, starts: list[Cursor], random: np.random.Generator
) -> Task[Cursor]:
    """A few tokens from each start tell which to follow. The others are for if that goes badly."""
    if len(starts) > 1:
        probes = (descend(hole, s, r, tokens=_LOOKAHEAD) for s, r in paired(starts, random))
        starts = yield from ranked(hole, (yield from together(probes)))
    ends = []
    for start in starts:
        ends.append((yield from steered(hole, start, random, False)))
        if ends[-1].verdict == "valid" and not flaws(hole, ends[-1]):
            return ends[-1]
    return (yield from ranked(hole, ends))[0]


def ranked(hole: LocalWriter, values: list[Cursor]) -> Task[list[Cursor]]:
    """Values that can be valid first, then those with fewest flaws, then the likeliest."""
    if len(values) < 2:
        return values
    scores = yield from score_tokens(
        hole.session, [(hole.context, value.tokens) for value in values]
    )

    def demerits(pair: tuple[Cursor, list[float]]) -> tuple[bool, int, float]:
        value, logprobs = pair
        count = flaws(hole, value) if value.verdict else 0
        return value.verdict not in ("valid", None), count, -statistics.fmean(logprobs or [0.0])

    return [value for value, _ in sorted(zip(values, scores, strict=True), key=demerits)]


def without(constraint: Constraint, conditions: list[Condition]) -> Constraint:
    def waive(atom: Condition) -> Condition:
        return TRUE if any(atom is condition for condition in conditions) else atom

    clauses = constraint.clauses
    return constraint.keeping([replace(c, condition=c.condition.mapped(waive)) for c in clauses])


def under(constraint: Constraint, cursor: Cursor) -> Cursor:
    """The same path under another constraint, so that backtracking along it obeys that one."""
    matchers: dict[Matcher, Matcher] = {}
    parent = None
    for old in reversed(list(cursor.lineage())):
        if old.matcher not in matchers:
            matchers[old.matcher] = old.matcher.under(constraint)
        parent = cursor = replace(old, parent=parent, matcher=matchers[old.matcher])
    return cursor


def _insert(
    hole: LocalWriter, start: Cursor, free: Cursor, condition: Condition, phrase: str, width: int
) -> Task[list[Cursor]]:
    """The phrase at its best places between `start` and the end of the free text."""
    spellings = [
        spelling for spelling in spellings_of(hole, phrase) if condition.check(spelling, 0)
    ]
    lead = hole.last_character
    points = [c for c in free.lineage() if not c.verdict and len(c.tokens) >= len(start.tokens)]
    values = [c for c in points if hole.constraint.types and JSON_VALUE_START.search(c.text)]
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
                if tokens := hole.spelling(point, text):
                    places.append((point, text, tokens))
    inserted: list[Cursor] = []
    for point, text, _ in (yield from likeliest(hole, places)):
        if len(inserted) < width and (written := hole.write(under(hole.constraint, point), text)):
            note = f"{text.strip()!r} was put in where the model found it likeliest."
            inserted.append(noted(replace(written, closes_word=phrase[-1].isalnum()), note))
    return inserted


def spellings_of(hole: Writer, phrase: str) -> list[str]:
    """Where case is free, the prompt knows better than `answer.lower()` how a name is written."""
    prompt = hole.blank.own_text
    found = re.findall(rf"(?<!\w){re.escape(phrase)}(?!\w)", prompt, re.IGNORECASE)
    known = found or [phrase, phrase.title()]
    return list(dict.fromkeys([*known, known[0][0].upper() + known[0][1:]]))
