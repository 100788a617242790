"""Fills a hole that opens a reply, in the way that suits its shape."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np

from lmmagic.constraints.shapes import shape_of
from lmmagic.decoding import sampling
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.filling import fill, writer_for
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.shaping import labels, turns
from lmmagic.decoding.shaping.additions import Reply
from lmmagic.decoding.shaping.grounding import Record
from lmmagic.decoding.shaping.session import ShapingSession
from lmmagic.decoding.shaping.slots import Slots, fill_slots
from lmmagic.decoding.writer import Filled, Watch, Writer
from lmmagic.trace import Ending, Step

_MOST_TESTED = 8  # options on which a retry runs its checks


def fill_shaped(
    session: ShapingSession,
    blank: Blank,
    reply: Reply | None,
    random: np.random.Generator,
    watch: Watch,
) -> Task[Filled]:
    """Any other hole is left to its masks, unless labelled rows have calibrated its options."""
    shape, filled = reply and reply.shape, None
    if not shape and labels.is_calibrated(session, blank):
        shape = shape_of(blank.constraint, with_predicates=False)
    if session.server and reply and reply.answer is not None:  # to ask again costs a request
        filled = given(writer_for(session, blank, watch), reply.answer, "model")
    elif shape and labels.can_rank(session, shape.options):
        has_thought = bool(reply and reply.draft)
        filled = yield from _chosen(session, blank, shape.options, has_thought, random, watch)
    filled = filled or (yield from fill(session, blank, random, watch))
    if reply and (told := reply.told) and told.is_json and told.schema and not reply.is_invented:
        source, text, steps = (
            turns.written(blank.own_segments),
            filled.judged.text,
            filled.hole.steps,
        )
        if reply.key:  # it is revised as the record that the model took it for
            *before, cue = blank.segments
            text, steps = f"{cue.text}{text}}}", (Step(-1, cue.text, 1, forced=True), *steps)
            blank = replace(blank, segments=tuple(before))
        try:
            record = Record(text, steps, told.schema, source)
        except ValueError:  # it is yet to be restated
            return filled
        slots = (yield from fill_slots(session, blank, record)) if told.kind == "json" else None
        return _grounded(filled, record, slots, reply.key)
    return filled


def given(writer: Writer, text: str, ending: Ending) -> Filled | None:
    """The hole with this text, if its clauses take it."""
    session = writer.session
    count = len(text.split()) if session.is_chat_api else session.model.encoder.count(text)
    cursor = writer.judged(replace(writer.start, text=text, count=count), ending)
    return writer.filled(cursor) if cursor.verdict == "valid" else None


def _chosen(
    session: ShapingSession,
    blank: Blank,
    options: tuple[str, ...],
    has_thought: bool,
    random: np.random.Generator,
    watch: Watch,
) -> Task[Filled | None]:
    """The best option that the clauses take, or None if masks should settle a retry's conflict."""
    if blank.fallback and not any(blank.constraint.check(option, 1) for option in options):
        return None
    writer, how = writer_for(session, blank, watch), session.decoding
    ranked = yield from labels.rank(session, blank, options, False, has_thought)
    logprobs, failed = ranked.logprobs.copy(), {text.strip() for text in blank.avoid}
    scores = labels.normalised(logprobs / (max(how.temperature, 1e-6) if how.samples else 1))
    tested: list[tuple[int, int, Filled]] = []
    for index in np.argsort(-sampling.ranking(scores.astype(np.float32), how, random)):
        if not (filled := given(writer, options[index], "distribution")):
            logprobs[index] = -np.inf
        elif options[index].strip() not in failed:
            tested.append((sum(not test(options[index]) for test in blank.tests), index, filled))
            if not tested[-1][0] or len(tested) == _MOST_TESTED:
                break
    if not tested:
        return None
    _, index, filled = min(tested, key=lambda one: one[0])
    shares = np.exp(labels.normalised(logprobs)).tolist()
    notes = (
        *filled.hole.notes,
        *ranked.notes,
        *["Values that had failed were passed over."] * bool(failed),
    )
    listed = tuple(pair for pair in zip(options, shares, strict=True) if pair[1])
    hole = replace(filled.hole, distribution=listed, probability=shares[index], notes=notes)
    session.usage.generated_tokens += hole.tokens
    writer.report(filled.cursor)
    return replace(filled, hole=hole, cursor=replace(filled.cursor, logprob=float(scores[index])))


def _grounded(filled: Filled, record: Record, slots: Slots | None, key: str | None) -> Filled:
    """Its steps stay those of what the model wrote. A change that a clause refuses is not made."""
    writer, cursor = filled.writer, filled.cursor
    text, notes = record.grounded(slots.values if slots else {})
    if notes:
        text = json.dumps(json.loads(text).get(key), ensure_ascii=False) if key else text
        mended = writer.judged(replace(cursor, text=text, notes=cursor.notes + notes), cursor.ended)
        is_good = mended.verdict == "valid" and text not in writer.blank.avoid
        if not (is_good and all(test(text) for test in writer.blank.tests)):
            return _grounded(filled, record, None, key) if slots else filled
        filled = writer.filled(mended)
    if not slots:
        return filled
    probability = slots.confidence * record.chance_of_others(slots.values)
    return replace(filled, hole=replace(filled.hole, probability=probability))
