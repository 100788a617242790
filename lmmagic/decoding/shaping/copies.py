"""Finds the phrases of a text that a model would copy under each key, were it the first."""

from __future__ import annotations

import heapq
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lmmagic.constraints.spans import word_edges
from lmmagic.decoding.memo import Memo, digest
from lmmagic.decoding.sampling import log_total
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.session import Session
from lmmagic.models.protocol import Logits, Request, Tokens

LEAST_LOGPROB = -4.0  # a less likely copy is not followed
LONGEST = 24  # tokens of a copy
_BEAM = 2  # for each key
Copies = dict[str, dict[str, float]]  # log-probabilities, by key and by phrase as the text has it


@dataclass(frozen=True)
class _Beam:
    key: str
    tokens: Tokens
    written: bytes = b""
    logprob: float = 0.0


def places(source: str, phrase: str) -> list[range]:
    """Where the phrase stands as whole words, in any case."""
    edges = word_edges(source)
    found = re.finditer(re.escape(phrase), source, re.IGNORECASE) if phrase.strip() else ()
    return [range(*one.span()) for one in found if {*one.span()} <= edges]


def likely_copies(
    session: Session, prompt: Tokens, keys: Sequence[str], source: str
) -> Task[Copies]:
    """A beam search for each key. They are branches of one prompt, and share their passes."""
    memo, known = Memo.of(session.model), digest(likely_copies, hash(prompt), keys, source)
    if (remembered := memo.get(known)) is not None:
        return dict(remembered)
    vocabulary, folded = session.model.encoder.vocabulary, source.casefold()
    openings = {key: f'{{{json.dumps(key, ensure_ascii=False)}: "' for key in keys}
    beams = [_Beam(key, (*prompt, *vocabulary.encode(text))) for key, text in openings.items()]
    copies: Copies = {key: {} for key in keys}
    for _ in range(LONGEST):
        if not (beams := [beam for beam in beams if len(beam.tokens) < session.max_len]):
            break
        answers = yield from session.predict([Request(beam.tokens) for beam in beams])
        onward: dict[str, list[_Beam]] = {}
        for beam, (logits,) in zip(beams, answers, strict=True):
            for token, logprob in _likely(logits, beam.logprob):
                written = beam.written + vocabulary.pieces[token]
                text, quote, _ = written.decode(errors="ignore").partition('"')
                if quote and text == text.strip() and (found := places(source, text)):
                    phrase, own = source[found[0].start : found[0].stop], copies[beam.key]
                    own[phrase] = float(np.logaddexp(own.get(phrase, -np.inf), logprob))
                elif not quote and written != beam.written and text.casefold() in folded:
                    following = _Beam(beam.key, (*beam.tokens, token), written, logprob)
                    onward.setdefault(beam.key, []).append(following)
        beams = [
            beam
            for some in onward.values()
            for beam in heapq.nlargest(_BEAM, some, key=lambda beam: beam.logprob)
        ]
    memo.keep(known, copies, len(keys))
    return copies


def _likely(logits: Logits, so_far: float) -> Iterator[tuple[int, float]]:
    logprobs = logits + (so_far - log_total(logits))
    return ((int(t), float(logprobs[t])) for t in np.flatnonzero(logprobs > LEAST_LOGPROB))
