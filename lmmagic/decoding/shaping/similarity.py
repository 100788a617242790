"""Cosine similarity of texts: by TF-IDF over character n-grams, and by sentence embeddings.

The first needs no model and no language. The second finds the same meaning in other words.
"""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from lmmagic.errors import ModelError, warn_user
from lmmagic.models.embedding import DEFAULT_EMBEDDER, mean_pooled

_WORD = re.compile(r"[^\W_]+")
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LONGEST = 2000  # characters of a text that count
_EMBEDDING_SHARE = 0.7


class TextIndex:
    def __init__(self, texts: Sequence[str], embedder: str | None = None) -> None:
        self._embedder = embedder
        if embedder:  # what all the texts have in common is taken out, since it tells none apart
            vectors = mean_pooled(embedder).encode([_spaced(text) for text in texts])
            self._centre = vectors.mean(0)
            self._embeddings = _unit(vectors - self._centre)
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
        if self._embedder:
            cosines = self._embeddings @ _unit(_embedding(self._embedder, text) - self._centre)
            found += _EMBEDDING_SHARE * (cosines - found)
        return found

    def _vector(self, counts: Counter[str]) -> dict[str, float]:
        weights = {g: (1 + math.log(n)) * self._idf[g] for g, n in counts.items() if g in self._idf}
        length = math.hypot(*weights.values())
        return {gram: weight / length for gram, weight in weights.items()}


index_of = lru_cache(16)(TextIndex)


@cache
def default_embedder() -> str | None:
    """A cell that names no embedder must run with no network too. It is tried for once."""
    try:
        mean_pooled(DEFAULT_EMBEDDER)
    except ModelError as error:
        warn_user(f"Long lists of options are compared with the input by spelling alone. {error}")
        return None
    return DEFAULT_EMBEDDER


@lru_cache(256)
def _embedding(embedder: str, text: str) -> NDArray[np.float32]:
    vector: NDArray[np.float32] = mean_pooled(embedder).encode([_spaced(text)])[0]
    return vector


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    lengths = np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-4)
    scaled: NDArray[np.float32] = vectors / lengths
    return scaled


def _spaced(text: str) -> str:
    """Labels are often identifiers."""
    return _CAMEL_CASE.sub(" ", text[:_LONGEST]).replace("_", " ")


def _grams(text: str) -> Counter[str]:
    words = [f" {word} " for word in _WORD.findall(_spaced(text).casefold())]
    # A word of a script without spaces is often one or two characters long.
    return Counter(
        word[start : start + size]
        for word in words
        for size in ((3, 4, 5) if max(word) < "\u0e00" else (2, 3))
        for start in range(len(word) - size + 1)
    )
