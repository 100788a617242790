"""LMQL's `random` model: seeded noise over bytes, for trying a program with no download."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lmmagic.constraints.vocabulary import END_BYTE, byte_vocabulary
from lmmagic.models.prompting import PromptEncoder
from lmmagic.models.protocol import Logits, ModelOutput, Request, Tokens


class RandomModel:
    name = "random"
    details = "noise over bytes"
    context_window = 2**16

    def __init__(self, seed: int) -> None:
        self._seed = seed
        vocabulary = byte_vocabulary()
        self.encoder = PromptEncoder(vocabulary, vocabulary.encode, (), None, END_BYTE)

    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        return [
            ModelOutput(
                [self._row(r.tokens[: len(r.tokens) - back]) for back in range(r.rows)][::-1]
            )
            for r in requests
        ]

    def _row(self, tokens: Tokens) -> Logits:
        logits = np.random.default_rng([self._seed, hash(tokens) % 2**63]).normal(size=END_BYTE + 1)
        logits[[*range(32), *range(127, 256)]] -= 10  # so that the text can be printed
        logits[END_BYTE] += 1
        return logits.astype(np.float32)

    def recall(self, request: Request) -> ModelOutput | None:
        return None

    def memory(self) -> dict[Any, Any]:
        return {}

    def close(self) -> None:
        pass
