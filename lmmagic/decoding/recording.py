"""Records a step for the trace: the model's likeliest tokens, and the mass that was masked."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lmmagic.constraints.vocabulary import Mask, Vocabulary
from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.labels import label
from lmmagic.models.protocol import Logits
from lmmagic.trace import Alternative, Step

ALTERNATIVES = 5
BEST_ALLOWED = 3


def record(
    step: Step, cursor: Cursor, vocabulary: Vocabulary, mask: Mask, ending: Mask, logits: Logits
) -> Logits:
    """Returns the model's probabilities."""
    probabilities: Logits = np.exp(logits - logits.max())
    probabilities /= probabilities.sum()
    kept = probabilities * (mask | ending)
    step.probability = float(probabilities[step.token])
    step.masked_mass = min(float((probabilities * ~mask).sum()), 1.0)
    step.kept_mass = min(float(kept.sum()), 1.0)

    def described(tokens: list[int]) -> list[Alternative]:
        return [describe(t, cursor, vocabulary, mask, ending, probabilities) for t in tokens]

    favourites = list(_likeliest(probabilities.copy(), ALTERNATIVES))
    step.alternatives = described(favourites)
    if (missing := BEST_ALLOWED - int(mask[favourites].sum())) > 0:
        others = probabilities * mask
        others[favourites] = 0
        step.best_allowed = described(list(_likeliest(others, missing)))
    return probabilities


def describe(
    token: int,
    cursor: Cursor,
    vocabulary: Vocabulary,
    mask: Mask,
    ending: Mask,
    probabilities: Logits,
) -> Alternative:
    removed_by = None
    if not mask[token]:
        removed_by = cursor.matcher.culprit(cursor.tokens, cursor.count, cursor.text, token)
    probability = float(probabilities[token])
    text = label(vocabulary.pieces[token], cursor.data)
    return Alternative(text, probability, removed_by, token, bool(ending[token]))


def _likeliest(remaining: Logits, count: int) -> Iterator[int]:
    """A few passes of argmax are quicker than a partition of the vocabulary."""
    for _ in range(count):
        token = int(remaining.argmax())
        if remaining[token] <= 0:
            return
        remaining[token] = 0
        yield token
