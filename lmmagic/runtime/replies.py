"""Puts lmmagic's additions into a branch's prompt. `decoding/shaping/` says what they are."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from lmmagic.constraints.shapes import HoleShape, phrase_of, shape_of
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.shaping import additions, drafts, turns
from lmmagic.decoding.shaping.additions import Reply
from lmmagic.decoding.writer import Writer
from lmmagic.runtime.branch import Branch, Progress
from lmmagic.runtime.opening import OpenHole
from lmmagic.trace import Hole


def instructed(branch: Branch, opened: OpenHole) -> OpenHole:
    """The hole after the additions that take no decoding: examples, and an instruction."""
    run, segments = branch.run, branch.segments
    if (
        run.examples
        and len(branch.stack) == 1
        and not any(s.kind == "hole" or s.is_added for s in segments)
    ):
        shown = (run.examples.shown_before(segments, n) for n in range(run.examples.shots, 0, -1))
        segments = next((some for some in shown if drafts.spare(run, some) > 0), segments)
    reply = None
    if (start := turns.reply_start(segments)) and _owns_request(branch, start):
        reply = Reply.of(
            run, segments, opened.spec.name, None if run.decoding.literal else _shape(opened)
        )
        segments = additions.instructed(run, segments, reply)
    branch.segments = segments
    return replace(opened, segments=segments, own_segments=segments, reply=reply)


def _owns_request(branch: Branch, reply_start: int) -> bool:
    """A nested query's text may become its caller's value, and must then hold no addition."""
    calls = [(a.call, a.interpreter.program) for a in branch.stack if a.call]
    return not calls or (
        calls[-1][0].start <= turns.request(branch.segments, reply_start).start
        and bool(calls[-1][1].returns)
    )


def _shape(opened: OpenHole) -> HoleShape | None:
    if opened.distribution:
        return HoleShape("options", tuple(map(str, opened.distribution)))
    shape = shape_of(opened.constraint, with_predicates=False) or phrase_of(opened.constraint)
    return None if shape and shape.kind == "options" and len(shape.options) < 2 else shape


def begun(branch: Branch, opened: OpenHole, random: np.random.Generator) -> Task[OpenHole]:
    """The hole after its draft and its cue. Each sample writes a draft of its own."""
    run, reply = branch.run, opened.reply
    if reply is None or reply.is_begun:
        return opened
    state, watch = random.bit_generator.state, partial(_report_draft, branch)
    draft = None
    if run.decoding.thinking:
        draft = yield from drafts.thought(run, opened, random, watch)
    elif reply.is_drafted and reply.shape:
        draft = yield from drafts.first_answer(run, opened, reply.shape, random, watch)
    if is_refused := bool(draft and draft.is_refusal):
        draft, opened = None, replace(opened, notes=(*opened.notes, drafts.REFUSED))
    if draft and reply.is_drafted and draft.is_unled and draft.hole.ended == "model":
        answer = draft.hole.text.strip()
        if opened.constraint.check(answer, draft.hole.tokens):
            random.bit_generator.state = state  # so that the same tokens are drawn under the mask
            return replace(opened, reply=replace(reply, is_begun=True, answer=answer))
    reply = replace(reply, is_begun=True, draft=draft, is_refused=is_refused)
    added = additions.opening(run, reply)
    branch.segments += added
    return replace(opened.followed_by(added), reply=reply)


def _report_draft(branch: Branch, writer: Writer, cursor: Cursor) -> None:
    hole = partial(Hole, writer.constraint.hole, "", thought=cursor.text)
    branch.run.report(Progress(branch, writer.constraint.hole, "", hole))


def with_draft(hole: Hole, reply: Reply | None) -> Hole:
    """A value is seldom in doubt once a draft has stated it, so the draft's doubt counts too."""
    if not (reply and (draft := reply.draft)):
        return hole
    probability = hole.probability
    if probability is not None and not hole.distribution:
        probability *= draft.hole.confidence or 1
    return replace(hole, thought=draft.hole.text, probability=probability)
