"""python -m benchmarks.rag.scale: indexing and search times up to 100,000 passages.

The passages are synthetic, and so are their vectors, since embedding that many would take most of
an hour here. The time to embed one query with the default model is measured apart.
"""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lmmagic import rag
from lmmagic.models.embedding import DEFAULT_EMBEDDER, sentence_model
from lmmagic.rag.base_store import MODES

WORDS, TOPICS, DIMENSIONS = 30_000, 300, 384
RANDOM = np.random.default_rng(0)
WORD_VECTORS = RANDOM.normal(size=(WORDS, DIMENSIONS)).astype(np.float32)


def summed_words(texts: list[str]) -> Any:
    numbers = ([int(w[1:]) for w in text.split() if w[1:].isdigit()] for text in texts)
    return [WORD_VECTORS[list(set(some)) or [0]].sum(axis=0) for some in numbers]


def text(length: int) -> str:
    """Half its words follow Zipf's law, and half are its topic's own."""
    common = RANDOM.zipf(1.2, length // 2) % WORDS
    topical = RANDOM.integers(TOPICS) * (WORDS // TOPICS) + RANDOM.integers(60, size=length // 2)
    return " ".join(f"w{number}" for number in [*common, *topical])


def milliseconds(call: Callable[[str], Any], queries: list[str]) -> str:
    times = []
    for query in queries:
        started = time.perf_counter()
        call(query)
        times.append(1000 * (time.perf_counter() - started))
    return f"{statistics.median(times):.0f} ({statistics.quantiles(times, n=20)[-1]:.0f})"


def main() -> None:
    queries = [text(10) for _ in range(100)]
    print(f"| Passages | Seconds to add | {' | '.join(MODES)} | hybrid, filtered |\n{'|---' * 6}|")
    for size in (10_000, 30_000, 100_000):
        documents = [{"text": text(80), "year": 1950 + n % 70} for n in range(size)]
        with tempfile.TemporaryDirectory() as folder:
            store, started = rag.Store(folder, summed_words), time.perf_counter()
            store.add(documents, progress=False)
            seconds = time.perf_counter() - started
            options = [*({"mode": mode} for mode in MODES), {"filters": {"year": 1999}}]
            cells = [milliseconds(partial(store.search, **some), queries) for some in options]
        print(f"| {size:,} | {seconds:.1f} | {' | '.join(cells)} |", flush=True)
    embed = sentence_model(DEFAULT_EMBEDDER).encode
    questions = [
        f"In which year did the author of book number {n} move to Dublin?" for n in range(50)
    ]
    print(f"\nEmbedding a query: {milliseconds(lambda query: embed([query]), questions)} ms")


if __name__ == "__main__":
    main()
