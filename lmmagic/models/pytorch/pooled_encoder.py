"""Sentence embeddings from transformers alone, for those who lack the `rag` extra."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

_AT_ONCE, _LONGEST = 16, 256  # texts, and tokens of each


class MeanPooledEncoder:
    def __init__(self, folder: str) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._network = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)

    @torch.inference_mode()
    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A unit vector for each text."""
        sums = []
        for start in range(0, len(texts), _AT_ONCE):
            some = list(texts[start : start + _AT_ONCE])
            batch = self._tokenizer(
                some, padding=True, truncation=True, max_length=_LONGEST, return_tensors="pt"
            )
            sums.append((self._network(**batch)[0] * batch.attention_mask[..., None]).sum(1))
        return torch.nn.functional.normalize(torch.cat(sums)).numpy()
