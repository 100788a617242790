"""The probabilities of given continuations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lmmagic.decoding.memo import Memo, digest
from lmmagic.decoding.sampling import log_probability
from lmmagic.decoding.scheduler import Task, next_of, together
from lmmagic.decoding.session import Session
from lmmagic.errors import OptionError
from lmmagic.models.protocol import Request, Tokens
from lmmagic.models.servers.calls import Work
from lmmagic.models.servers.server import CONCURRENCY, Server
from lmmagic.trace import Segment

T = TypeVar("T")
_ROWS_AT_ONCE = 512  # each row holds a number for every token of the vocabulary


@dataclass(frozen=True)
class ScoringResult:
    continuations: list[Any]
    token_scores: list[NDArray[np.float64]]
    prompt: str = ""

    def scores(self, agg: str = "sum") -> NDArray[np.float64]:
        """Each continuation's log-probability: the "sum", the "mean", or length-"normalized"."""
        powers = {"sum": 0.0, "mean": 1.0, "normalized": 0.7}
        if agg not in powers:
            raise OptionError(f"agg is one of {', '.join(powers)}, not {agg!r}.")
        return np.array([s.sum() / max(len(s), 1) ** powers[agg] for s in self.token_scores])

    def logprobs(self, agg: str = "sum") -> NDArray[np.float64]:
        scores = self.scores(agg)
        normalised: NDArray[np.float64] = scores - np.logaddexp.reduce(scores)
        return normalised

    def probs(self, agg: str = "sum") -> NDArray[np.float64]:
        return np.exp(self.logprobs(agg))

    def argmax(self, agg: str = "sum") -> Any:
        return self.continuations[int(self.scores(agg).argmax())]


def score_tokens(
    session: Session, pairs: Sequence[tuple[Tokens, Tokens]]
) -> Task[list[list[float]]]:
    """For each context and continuation, the log-probability of each token of the latter."""
    known, key = Memo.of(session.model), digest(*map(hash, pairs))
    if (scores := known.get(key)) is None:
        scores = yield from _computed(session, pairs)
        known.keep(key, scores, 1 + sum(map(len, scores)) // 32)
    return list(scores)


def _computed(session: Session, pairs: Sequence[tuple[Tokens, Tokens]]) -> Task[list[list[float]]]:
    batches: list[list[tuple[int, Request, Tokens]]] = [[]]
    rows = 0
    for index, (context, tokens) in enumerate(pairs):
        for start in range(0, len(tokens), _ROWS_AT_ONCE):
            part = tokens[start : start + _ROWS_AT_ONCE]
            if rows + len(part) > _ROWS_AT_ONCE:
                batches, rows = [*batches, []], 0
            batches[-1].append(
                (index, Request(context + tokens[:start] + part[:-1], len(part)), part)
            )
            rows += len(part)
    scores: list[list[float]] = [[] for _ in pairs]
    for batch in filter(None, batches):
        answers = yield from session.predict([request for _, request, _ in batch])
        for (index, _, part), logits in zip(batch, answers, strict=True):
            scores[index] += map(log_probability, logits, part)
    return scores


def score_values(
    session: Session, segments: Sequence[Segment], values: Sequence[Any]
) -> Task[ScoringResult]:
    """All values go through the model together, as branches of one prompt."""
    lead = space_before(session, segments)
    texts = [lead + str(value) for value in values]
    if server := session.server:
        prompt = session.encode(segments, without_space=bool(lead))
        tasks = (replies(session, server, server.scores(segments, t, bool(lead))) for t in texts)
        scores = [list(chain(*parts)) for parts in (yield from together(tasks, CONCURRENCY))]
    else:
        continuations = [tuple(session.model.encoder.vocabulary.encode(text)) for text in texts]
        prompt = session.encode(segments, max(map(len, continuations), default=0), bool(lead))
        scores = yield from score_tokens(session, [(prompt, tokens) for tokens in continuations])
    bill(session, prompt, map(len, scores))
    return ScoringResult(list(values), [np.array(some) for some in scores], session.text(segments))


def space_before(session: Session, segments: Sequence[Segment]) -> str:
    """The prompt's last space, which moves to the continuation since tokens begin with theirs."""
    return " " * (session.last_character(segments) == " ")


def bill(session: Session, prompt: Tokens, lengths: Iterable[int]) -> None:
    """The LMQL paper counts each continuation as a call of its own."""
    for length in lengths:
        session.usage.decoder_calls += 1
        session.usage.model_queries += 1
        session.usage.billable_tokens += len(prompt) + length


def replies(session: Session, server: Server, work: Work[T]) -> Task[list[T]]:
    call, found = server.start(work), []
    try:
        while (reply := (yield from next_of(call))) is not None:
            session.usage.requests += 1
            found.append(reply)
    finally:
        call.cancel()
    return found
