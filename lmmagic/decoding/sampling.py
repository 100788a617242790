"""From logits and a mask to the order in which tokens are tried."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from lmmagic.constraints.vocabulary import Mask
from lmmagic.decoding.settings import Decoding
from lmmagic.models.protocol import Logits

T = TypeVar("T")
_LOWEST = -1e30  # an allowed token stays possible, even if the model rules it out


def log_total(scores: Logits) -> float:
    top = scores.max()
    return float(top + np.log(np.exp(scores - top).sum())) if top > -np.inf else -np.inf


def log_probability(logits: Logits, token: int) -> float:
    return float(logits[token]) - log_total(logits)


def weigh(
    logits: Logits, choices: Mask, prompt: Sequence[int], written: Sequence[int], how: Decoding
) -> Logits:
    """Log-probabilities over the choices alone, after penalties and temperature."""
    scores = np.maximum(logits, np.float32(_LOWEST))
    if how.repetition_penalty != 1:
        seen, penalty = np.unique([*prompt, *written]), how.repetition_penalty
        scores[seen] *= np.where(scores[seen] < 0, penalty, 1 / penalty)
    if written and (how.frequency_penalty or how.presence_penalty):
        seen, counts = np.unique(written, return_counts=True)
        scores[seen] -= counts * how.frequency_penalty + how.presence_penalty
    scores = np.where(choices, scores, np.float32(-np.inf))
    if how.samples:
        scores = (scores - scores.max()) / np.float32(max(how.temperature, 1e-6))
    return scores - np.float32(log_total(scores))


def ranking(scores: Logits, how: Decoding, random: np.random.Generator) -> Logits:
    """Keys whose descending order is the greedy order, or a sample without replacement.

    Gumbel noise, unlike a draw along the cumulative sum, rarely turns the small differences
    between one batch shape and another into a different token.
    """
    if not how.samples:
        return scores.copy()
    # Drawn in float64: one float32 draw in ten million is zero, and that token would always win.
    keys: Logits = scores - np.log(random.standard_exponential(len(scores)).astype(np.float32))
    if how.top_k or how.top_p < 1:
        # Ranked last, not removed: a constraint may yet refuse all the others.
        keys[scores < _threshold(scores, how)] -= 1e4
    return keys


def _threshold(scores: Logits, how: Decoding) -> float:
    kept: NDArray[np.float32] = np.sort(scores)[::-1][: how.top_k or None]
    shares = np.cumsum(np.exp(kept - log_total(kept)))
    return float(kept[min(int(np.searchsorted(shares, how.top_p)), len(kept) - 1)])


def paired(items: Sequence[T], random: np.random.Generator) -> list[tuple[T, np.random.Generator]]:
    """A generator for each of the tasks that run together, since the cache decides their order."""
    return [(item, np.random.default_rng(random.integers(2**63))) for item in items]
