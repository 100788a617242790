"""The plain path, for the few models that cannot take a packed pass."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

from lmmagic.models.prefixes import shared_length
from lmmagic.models.protocol import Logits, ModelOutput, Request, Tokens
from lmmagic.models.pytorch.threads import on_free_cores

_KEPT_SEQUENCES = 8


@dataclass(eq=False)
class _Sequence:
    tokens: Tokens
    cache: Any
    following: Logits


class PlainEngine:
    """One request at a time. A model's own cache is extended, or forked if it is all attention."""

    capacity, most_branches = 2**31, _KEPT_SEQUENCES  # it is bounded in sequences
    pass_cost = 0.0  # and takes no drafts

    def __init__(self, model: Any) -> None:
        self._model = model
        self._sequences: list[_Sequence] = []
        # Such an adapter puts its own tokens before each input, or looks for some in it.
        adapter = getattr(model, "active_peft_config", None)
        self._reads_whole_input = bool(
            adapter
            and (adapter.is_prompt_learning or getattr(adapter, "alora_invocation_tokens", None))
        )

    def recall(self, request: Request) -> ModelOutput | None:
        for sequence in self._sequences:
            if request.rows == 1 and sequence.tokens == request.tokens:
                return ModelOutput([sequence.following])
        return None

    @torch.inference_mode()
    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        with on_free_cores():
            return [self.recall(request) or self._compute(request) for request in requests]

    def _compute(self, request: Request) -> ModelOutput:
        tokens = request.tokens
        start, cache = self._resumed(tokens[: -request.rows])
        new = tokens[start:]
        output = self._model(
            input_ids=torch.tensor([new], device=self._model.get_input_embeddings().weight.device),
            **{"cache": cache} if start else {},
            use_cache=True,
            logits_to_keep=request.rows,
        )
        rows = list(output.logits[0, -request.rows :].float().cpu().numpy())
        cache = None if self._reads_whole_input else output.get("cache")
        kept = _Sequence(tokens, cache, rows[-1].copy())
        self._sequences = [*self._sequences, kept][-_KEPT_SEQUENCES:]
        return ModelOutput(rows, len(new), 1)

    def _resumed(self, tokens: Tokens) -> tuple[int, Any]:
        """How many of the tokens need no computing, and a cache that holds just those."""
        lengths = {known: _reusable(known, tokens) for known in reversed(self._sequences)}
        known = max(lengths, key=lengths.__getitem__, default=None)
        if known is None or not (start := lengths[known]):
            return 0, None
        if start == len(known.tokens):
            # The pass changes its cache, so an interrupt must not leave it listed.
            self._sequences.remove(known)
            return start, known.cache
        cache = copy.copy(known.cache)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        cache.crop(start - len(known.tokens))
        return start, cache


def _reusable(known: _Sequence, tokens: Tokens) -> int:
    if known.cache is None:
        return 0
    shared = shared_length(known.tokens, tokens)
    if {type(layer) for layer in getattr(known.cache, "layers", ())} == {DynamicLayer}:
        return shared
    # Any other state is only known to take what `generate` gives it: one more token.
    return shared if shared == len(known.tokens) == len(tokens) else 0
