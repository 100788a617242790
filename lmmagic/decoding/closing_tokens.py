"""Token healing at the end of a typed value.

Tokenizers join a closing quote or bracket and the marks after it, as in `"}\\n`. Where that token
runs past the value, the mask removes it, and the runner-up goes on inside the string. Its
probability therefore goes to the longest beginning of it that closes something and is allowed.
"""

from __future__ import annotations

import weakref

import numpy as np
from numpy.typing import NDArray

from lmmagic.constraints.vocabulary import Mask, Vocabulary
from lmmagic.models.protocol import Logits

_CLOSERS, _MARKS = b'}])"', b'}])",.; \r\n'
_pairs: weakref.WeakKeyDictionary[Vocabulary, NDArray[np.intp]] = weakref.WeakKeyDictionary()


def with_closings_healed(logits: Logits, mask: Mask, vocabulary: Vocabulary) -> Logits:
    joined, bare = _joined_and_bare(vocabulary)
    cut_off = np.flatnonzero(mask[bare] & ~mask[joined])
    if not cut_off.size:
        return logits
    cut_off = cut_off[np.unique(joined[cut_off], return_index=True)[1]]
    healed = logits.copy()
    with np.errstate(invalid="ignore"):  # of two tokens that are both impossible
        np.logaddexp.at(healed, bare[cut_off], logits[joined[cut_off]])
    healed[joined[cut_off]] = -np.inf
    return healed


def _joined_and_bare(vocabulary: Vocabulary) -> NDArray[np.intp]:
    """Each token with marks after a closer, and the first token of its text up to there.

    For each token, the later closers come first.
    """
    if vocabulary not in _pairs:
        pairs = [
            (token, first)
            for token, piece in enumerate(vocabulary.pieces)
            if piece[-1:] in _MARKS
            for end in range(len(piece) - 1, len(piece.rstrip(_MARKS)), -1)
            if piece[end - 1] in _CLOSERS
            for first in vocabulary.encode(piece[:end])[:1]
        ]
        _pairs[vocabulary] = np.array(pairs, np.intp).reshape(-1, 2).T
    return _pairs[vocabulary]
