"""Asks a server for values until one passes. Nothing that it writes is taken on trust."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.recovery.backtracking import MAX_EXTRA_TOKENS
from lmmagic.decoding.recovery.candidates import MAX_TESTED, best_tested
from lmmagic.decoding.recovery.sentence_endings import ENDED, SENTENCE_END, is_prose
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.served.writer import ServedWriter
from lmmagic.models.servers.server import Sampling

_CHEAP_TOKENS = 128  # once failed candidates have cost this many, the best of them will do
_TRIES_BEFORE_FALLBACK = 3
_TRIES_UNFINISHED = 3
_CLAUSE = re.compile(r"[,;:]\s| (and|but|because|that|which|while|with)\b")
_TEMPERATURES = (0.6, 0.8, 1.0)  # of the retries, the last for all that follow


def find_value(hole: ServedWriter, random: np.random.Generator) -> Task[Cursor]:
    """A valid value that has not failed before, and that passes as many tests as any tried."""
    blank, seen = hole.blank, {text.strip() for text in hole.blank.avoid}
    rejected: list[Cursor] = []
    tested: list[tuple[int, Cursor]] = []
    for sampling in _samplings(hole, random):
        whole = value = yield from hole.attempt(sampling, rejected)
        if value.verdict != "valid" and hole.may_shorten(value):
            value = _beginning(hole, value, False) or value
        if value.verdict == "valid" and blank.tidy:
            value = _tidied(hole, value)
        if value.verdict == "valid" and value.text.strip() not in seen:
            seen.add(value.text.strip())
            tested.append((sum(not test(value.text) for test in blank.tests), value))
            if not tested[-1][0] or len(tested) == MAX_TESTED:
                break
        rejected.append(value if value.verdict == "valid" else whole)
        spent = sum(cursor.count for cursor in rejected[1:])
        unfinished = sum(c.verdict != "valid" and c.ended == "cut" for c in rejected)
        if (
            spent >= (_CHEAP_TOKENS if tested else MAX_EXTRA_TOKENS)
            or unfinished == _TRIES_UNFINISHED
        ):
            break
    if len(tested) == 1 and rejected and rejected[0].verdict != "valid":
        return tested[0][1].noted(f"Asked again, after {rejected[0].text!r:.80} failed.")
    return best_tested(tested) if tested else _last_resort(hole, rejected)


def _samplings(hole: ServedWriter, random: np.random.Generator) -> Iterator[Sampling]:
    how = hole.session.decoding
    if not how.samples and how.seed is None:
        random = np.random.default_rng(0)  # argmax repeats itself, retries included
    temperature = how.temperature if how.samples else 0.0
    penalties = how.repetition_penalty, how.frequency_penalty, how.presence_penalty
    for number in range(_TRIES_BEFORE_FALLBACK if hole.blank.fallback else hole.tries):
        seed = int(random.integers(2**30))
        yield Sampling(hole.budget, temperature, seed, how.top_p, how.top_k, *penalties)
        temperature = max(temperature, _TEMPERATURES[min(number, len(_TEMPERATURES) - 1)])


def _beginning(hole: ServedWriter, value: Cursor, is_sentence: bool) -> Cursor | None:
    """The longest valid beginning that ends with a word, or with a sentence."""
    for cursor in value.lineage():
        after = value.text[len(cursor.text) :][:1]
        is_end = SENTENCE_END.search(cursor.text) and not after.strip() if is_sentence else after
        if is_end and not (cursor.verdict or after.isalnum()) and cursor.text.strip():
            ended = hole.finish(replace(cursor, matcher=hole.start.matcher), "constraint")
            if ended.verdict == "valid":
                note = ENDED if is_sentence else "Cut back to what was valid."
                return ended.noted(note)
    return None


def _tidied(hole: ServedWriter, value: Cursor) -> Cursor:
    is_broken_off = value.ended in ("constraint", "cut") and not SENTENCE_END.search(value.text)
    if not (is_broken_off and is_prose(hole, value)):
        return value
    return _beginning(hole, value, True) or _at_clause_end(hole, value) or value


def _at_clause_end(hole: ServedWriter, value: Cursor) -> Cursor | None:
    """With no scores to choose by, a full stop goes where the last clause would have begun."""
    for cursor in value.lineage():
        is_long = not cursor.verdict and len(cursor.text) > len(value.text) // 3
        if is_long and cursor.text[-1].isalnum() and _CLAUSE.match(value.text, len(cursor.text)):
            for end in ('."', ".") if cursor.text.count('"') % 2 else (".",):
                written = hole.extended(cursor, end, cursor.count + len(end))
                ended = written and (
                    written if written.verdict else hole.finish(written, "constraint")
                )
                if ended and ended.verdict == "valid":
                    return ended.noted("Given a full stop before its last clause.")
    return None


def _last_resort(hole: ServedWriter, rejected: list[Cursor]) -> Cursor:
    for value in rejected:
        if valid := value if value.verdict == "valid" else _beginning(hole, value, True):
            return valid
    source = hole.session.model.details
    raise hole.failure(rejected[0], f"got no valid value from {source} in {len(rejected)} tries")
