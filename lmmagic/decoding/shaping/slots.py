"""Slot filling: gives the phrases of a text to a record's optional keys.

A small model that writes a whole record skips keys, and puts a phrase under the first that comes.
So it is asked which phrases each key would have, and then which key each phrase would have.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmmagic.decoding.blank import Blank
from lmmagic.decoding.option_scoring import Scores, score_options
from lmmagic.decoding.scheduler import Task, together
from lmmagic.decoding.shaping import turns
from lmmagic.decoding.shaping.copies import LEAST_LOGPROB, Copies, likely_copies, places
from lmmagic.decoding.shaping.drafts import spare
from lmmagic.decoding.shaping.grounding import Record
from lmmagic.decoding.shaping.labels import LEAST_LOG_BIAS, normalised
from lmmagic.decoding.shaping.precedents import Precedents, precedents_of
from lmmagic.decoding.shaping.session import ShapingSession
from lmmagic.trace import Text

MOST_KEYS = 32
_WORTH_NAMING = -2.5  # the log-probability of a copy under some key
_CONTEXT = 120  # characters on each side of a phrase, when the model names its key
_EMPTY_PHRASES = ("N/A", "something", "this")  # for contextual calibration
# Logistic regressions over the features of `_candidates`, fitted as docs/right-answers.md says.
_WEIGHTS = (-0.2, 1.5, -0.8, 0.4, 0.9)
_WEIGHTS_WITH_PRECEDENTS = (-0.9, 1.4, -0.45, 0.4, 1.8, 1.4, 1.7, 0.3, 0.7)
_LIKELY_ENOUGH = 0.23  # under a half, since the regression judges each candidate without its rivals
_SURE = 0.75  # then it may overlap another, as the town in an address does
_SURE_IN_THE_RECORD = 0.8  # which counts as much, where no labelled row knows better


@dataclass(frozen=True)
class _Candidate:
    chance: float
    key: str
    phrase: str
    is_sure: bool


@dataclass(frozen=True)
class Slots:
    values: dict[str, str | None]  # None where the model's own copy has a better key, or none
    confidence: float  # the F1 that these values can expect


def fill_slots(session: ShapingSession, blank: Blank, record: Record) -> Task[Slots | None]:
    keys, text = record.slots, _input(blank)
    if session.server or session.decoding.samples or not (keys and text.strip()):
        return None
    if len(record.properties) > MOST_KEYS:
        return None
    copies = yield from likely_copies(session, session.encode(blank.segments), keys, text)
    own = {
        key: text[place.start : place.stop]
        for key in keys
        for place in places(text, str(record.value.get(key) or ""))[:1]
    }
    likely = (p for some in copies.values() for p, score in some.items() if score > _WORTH_NAMING)
    phrases, hole = sorted({*likely, *own.values()}), blank.constraint.hole
    precedents = precedents_of(session.examples.labelled(hole) if session.examples else ())
    if (naming := (yield from _naming(session, record, precedents, text, phrases))) is None:
        return None
    candidates = list(_candidates(record, own, copies, naming, precedents, text))
    chosen = _assigned(candidates, record, text)
    values: dict[str, str | None] = dict.fromkeys(own)
    for one in chosen:  # the model's own capitals stay
        values[one.key] = record.value[one.key] if own.get(one.key) == one.phrase else one.phrase
    right, expected = (sum(one.chance for one in some) for some in (chosen, candidates))
    return Slots(values, (2 * right + 0.5) / (len(chosen) + expected + 0.5))


def _input(blank: Blank) -> str:
    """What was inserted into the request, or else all of it. Earlier turns may be examples."""
    own = blank.own_segments
    request = own[turns.request(own, turns.reply_start(own) or 0)]
    return "\n".join(segment.text for segment in turns.inputs(request)) or turns.written(request)


def _naming(
    session: ShapingSession,
    record: Record,
    precedents: Precedents,
    text: str,
    phrases: Sequence[str],
) -> Task[dict[str, Scores] | None]:
    """How much likelier the model finds each key for a phrase than for an empty one."""
    keys = list(record.properties)
    head = f"Classify the phrase as one of: {', '.join(keys)}\n"
    head += "".join(f"{line}\n" for line in _hints(record.properties, precedents))
    asked = [(phrase, phrase) for phrase in _EMPTY_PHRASES if phrases]
    asked += [(_around(text, phrase), phrase) for phrase in phrases]
    prompts = [
        (
            Text("role", "user"),
            Text("added", f"{head}Text: {context}\nPhrase: {phrase}"),
            Text("role", "assistant"),
            Text("added", "Label: "),
        )
        for context, phrase in asked
    ]
    if any(spare(session, prompt) < 0 for prompt in prompts):
        return None
    options = [[key] for key in keys]
    scored = yield from together(score_options(session, one, options, ()) for one in prompts)
    shares = [np.maximum(normalised(scores), LEAST_LOG_BIAS) for scores in scored]
    empty, real = shares[: len(_EMPTY_PHRASES)], shares[len(_EMPTY_PHRASES) :]
    return {phrase: some - np.mean(empty, 0) for phrase, some in zip(phrases, real, strict=True)}


def _hints(properties: Mapping[str, Any], precedents: Precedents) -> Iterator[str]:
    for key, field in properties.items():
        if isinstance(field, dict) and field.get("description"):
            yield f"{key}: {field['description']}"
        if shown := [json.dumps(value, ensure_ascii=False) for value in precedents.shown(key)]:
            yield f"{key}: such as {', '.join(shown)}"


def _around(text: str, phrase: str) -> str:
    place = places(text, phrase)[0]
    return text[max(place.start - _CONTEXT, 0) : place.stop + _CONTEXT]


def _candidates(
    record: Record,
    own: Mapping[str, str],
    copies: Copies,
    naming: Mapping[str, Scores],
    precedents: Precedents,
    text: str,
) -> Iterator[_Candidate]:
    for phrase, named in naming.items():
        copying = {
            key: some.get(phrase, LEAST_LOGPROB)
            for key, some in copies.items()
            if phrase in some or own.get(key) == phrase
        }
        rivalry = np.logaddexp.reduce([*copying.values()])
        for key, logprob in copying.items():
            in_record = record.chance(key) if own.get(key) == phrase else 0.0
            features = [1, logprob, rivalry, named[list(record.properties).index(key)], in_record]
            features += (
                precedents.evidence(key, text, places(text, phrase)[0]) if precedents else []
            )
            logit = np.dot(features, _WEIGHTS_WITH_PRECEDENTS if precedents else _WEIGHTS)
            chance = 1 / (1 + math.exp(-logit))
            is_sure = chance > _SURE or (in_record > _SURE_IN_THE_RECORD and not precedents)
            yield _Candidate(chance, key, phrase, is_sure)


def _assigned(candidates: Sequence[_Candidate], record: Record, text: str) -> list[_Candidate]:
    """The surest first. A key gets one phrase, and a place in the text one key."""
    others = [place for value in record.other_values for place in places(text, value)[:1]]
    chosen: dict[range, _Candidate] = {}
    for one in sorted(candidates, key=lambda one: -one.chance):
        is_likely = one.is_sure or one.chance > _LIKELY_ENOUGH
        if not is_likely or any(one.key == other.key for other in chosen.values()):
            continue
        taken = [] if one.is_sure else [*others, *chosen]
        for place in places(text, one.phrase):
            if place not in chosen and not any(set(place).intersection(t) for t in taken):
                chosen[place] = one
                break
    return list(chosen.values())
