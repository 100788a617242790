"""Token healing at the end of a typed value.

Many tokenizers join a closing bracket and the line break after it, as in `"}\\n`. That token runs
past the value, so the mask removes it, and the runner-up goes on inside the string. Its probability
therefore goes to the token without the line break.
"""

from __future__ import annotations

import weakref

import numpy as np
from numpy.typing import NDArray

from lmmagic.constraints.vocabulary import Mask, Vocabulary
from lmmagic.models.protocol import Logits

_CLOSERS = (b"}", b"]", b")", b'"')
_pairs: weakref.WeakKeyDictionary[Vocabulary, NDArray[np.intp]] = weakref.WeakKeyDictionary()


def with_closings_healed(logits: Logits, mask: Mask, vocabulary: Vocabulary) -> Logits:
    joined, bare = _joined_and_bare(vocabulary)
    is_cut_off = mask[bare] & ~mask[joined]
    if not is_cut_off.any():
        return logits
    healed = logits.copy()
    with np.errstate(invalid="ignore"):  # of two tokens that are both impossible
        np.logaddexp.at(healed, bare[is_cut_off], logits[joined[is_cut_off]])
    healed[joined[is_cut_off]] = -np.inf
    return healed


def _joined_and_bare(vocabulary: Vocabulary) -> NDArray[np.intp]:
    """Each token that ends in a closer and line breaks, and the first token of its text without."""
    if vocabulary not in _pairs:
        pairs = [
            (token, first)
            for token, piece in enumerate(vocabulary.pieces)
            if piece.endswith(b"\n") and (bare := piece.rstrip()).endswith(_CLOSERS)
            for first in vocabulary.encode(bare)[:1]
        ]
        _pairs[vocabulary] = np.array(pairs, np.intp).reshape(-1, 2).T
    return _pairs[vocabulary]
