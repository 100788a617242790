"""Cosine similarity of TF-IDF vectors of character n-grams. It needs no model and no language."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LONGEST = 2000  # characters of a text that count


class TextIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        counts = [_grams(text) for text in texts]
        spread = Counter(gram for some in counts for gram in some)
        self._size = len(texts)
        self._idf = {g: 1 + math.log((1 + len(texts)) / (1 + n)) for g, n in spread.items()}
        postings = defaultdict(list)
        for position, some in enumerate(counts):
            for gram, weight in self._vector(some).items():
                postings[gram].append((position, weight))
        self._postings = {
            g: tuple(map(np.array, zip(*p, strict=True))) for g, p in postings.items()
        }

    def similarities(self, text: str) -> NDArray[np.float64]:
        found = np.zeros(self._size)
        for gram, weight in self._vector(_grams(text)).items():
            positions, weights = self._postings[gram]
            found[positions] += weight * weights
        return found

    def _vector(self, counts: Counter[str]) -> dict[str, float]:
        weights = {g: (1 + math.log(n)) * self._idf[g] for g, n in counts.items() if g in self._idf}
        length = math.hypot(*weights.values())
        return {gram: weight / length for gram, weight in weights.items()}


index_of = lru_cache(16)(TextIndex)


def _grams(text: str) -> Counter[str]:
    words = [
        f" {word} " for word in _WORD.findall(_CAMEL_CASE.sub(" ", text[:_LONGEST]).casefold())
    ]
    # A word of a script without spaces is often one or two characters long.
    return Counter(
        word[start : start + size]
        for word in words
        for size in ((3, 4, 5) if max(word) < "\u0e00" else (2, 3))
        for start in range(len(word) - size + 1)
    )
