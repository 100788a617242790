"""The model's free text before a value: a thought in its own tags, or else a first answer."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from lmmagic.constraints.atoms import Count
from lmmagic.constraints.conditions import Stop
from lmmagic.constraints.constraint import Clause, Constraint
from lmmagic.constraints.shapes import HoleShape
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.filling import fill
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.session import Session
from lmmagic.decoding.shaping import turns
from lmmagic.decoding.writer import Watch
from lmmagic.trace import Hole, Segment, Text

DRAFT_TOKENS = 512
_ROOM = 32  # tokens of the context that are kept for the cue and the value
# It ends in mid-sentence, so that the model goes on in prose whatever it was told to write.
_STEP_BY_STEP = Text("added", "Let's think step by step. First,", "a start for the model's working")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_LONGEST_GUESS = 24  # tokens
_SHORTEST_PROBLEM = 20  # words
_PHRASE_DRAFT_TOKENS = 48
# Asked for a fact that stands in the request, a small model often says that it has no access to it.
_REFUSALS = ("I'm sorry", "I am sorry", "I apologize", "I'm unable", "I'm an AI", "I am an AI")
_AT_A_REFUSAL = tuple(Clause("a refusal", Stop(phrase, keep=True)) for phrase in _REFUSALS)
REFUSED = "The model began to say that it cannot answer, so it was asked for the value at once."


@dataclass(frozen=True)
class DraftAnswer:
    hole: Hole
    segments: tuple[Text, ...]  # as it stands in the prompt
    is_unled: bool = False  # whether it is the model's own first answer

    @property
    def is_refusal(self) -> bool:
        return self.is_unled and self.hole.text.strip() in _REFUSALS

    @property
    def is_in_reply(self) -> bool:
        return any(segment.kind == "added" for segment in self.segments)


def spare(session: Session, segments: tuple[Segment, ...]) -> int:
    return session.max_len - len(session.model.encoder.encode(segments)) - _ROOM


def thought(
    session: Session, blank: Blank, random: np.random.Generator, watch: Watch
) -> Task[DraftAnswer | None]:
    """What `thinking=N` asks for."""
    how = session.decoding
    if end := session.model.encoder.thought_end:
        opened, stop = (Text("thinking", ""),), Clause("the thought's end", Stop(end, keep=False))
        hole = yield from _free(session, blank, opened, how.thinking, random, watch, stop)
        if hole is None:
            return None
        return DraftAnswer(hole, (Text("thought", hole.text, "the model's own thought"),))
    lead = () if how.literal else (_STEP_BY_STEP,)
    return _in_reply((yield from _free(session, blank, lead, how.thinking, random, watch)), lead)


def first_answer(
    session: Session, blank: Blank, shape: HoleShape, random: np.random.Generator, watch: Watch
) -> Task[DraftAnswer | None]:
    """Asked for its working at once, a model also does sums on a number that it should copy."""
    tokens = _PHRASE_DRAFT_TOKENS if shape.kind == "phrase" else DRAFT_TOKENS
    hole = yield from _free(session, blank, (), tokens, random, watch, *_AT_A_REFUSAL)
    if hole and shape.is_number and _is_a_guess(hole, blank):
        lead = (_STEP_BY_STEP,)
        return _in_reply(
            (yield from _free(session, blank, lead, DRAFT_TOKENS, random, watch)), lead
        )
    return _in_reply(hole, ())


def _is_a_guess(answer: Hole, blank: Blank) -> bool:
    """Whether a problem with numbers got a new number, with no working."""
    own = blank.own_segments
    request = turns.written(own[turns.request(own, turns.reply_start(own) or 0)])
    given, stated = (_NUMBER.findall(text.replace(",", "")) for text in (request, answer.text))
    is_problem = len(given) > 1 and len(request.split()) >= _SHORTEST_PROBLEM
    is_bare = answer.tokens <= _LONGEST_GUESS and "=" not in answer.text
    return is_problem and is_bare and bool(stated) and stated[-1] not in given


def _free(
    session: Session,
    blank: Blank,
    lead: tuple[Text, ...],
    tokens: int,
    random: np.random.Generator,
    watch: Watch,
    *clauses: Clause,
) -> Task[Hole | None]:
    segments = blank.segments + lead
    if (tokens := min(tokens, spare(session, segments))) < 1:
        return None
    bound = Clause(f"a draft of at most {tokens} tokens", Count("tokens", 0, tokens))
    free = Blank(
        segments, Constraint(blank.constraint.hole, [bound, *clauses]), billed=blank.billed
    )
    return (yield from fill(session, free, random, watch)).hole


def _in_reply(hole: Hole | None, lead: tuple[Text, ...]) -> DraftAnswer | None:
    if not (hole and hole.text.strip()):
        return None
    written = Text("added", f"{hole.text.rstrip()}\n\n", "the model's own draft")
    return DraftAnswer(hole, (*lead, written), not lead)
