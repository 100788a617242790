"""Finds out what a transformers model's layers keep, by watching one of its own passes."""

from __future__ import annotations

import contextlib
import inspect
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn
from transformers import cache_utils

_FULL, _SLIDING = ("full_attention", "hybrid"), ("sliding_attention", "hybrid_sliding")
_WITHOUT_KEYS = ("conv", "linear_attention", "dummy")


class Unpackable(Exception):
    """The model cannot take several branches in one pass."""


@dataclass
class CacheLayout:
    windows: dict[str, int | None]  # by type of attention layer; None where it sees all
    kv_shapes: dict[int, list[tuple[int, ...]]]  # by layer, of one token's keys and values
    mixers: dict[int, nn.Module]  # by layer, the module that has a recurrent state
    cache: Any  # the model's own, as the pass left it
    hidden_size: int
    output_type: type
    is_stepwise: bool = False  # a mixer that has a state takes one token at a time, as Mamba 1 does


def observe(model: Any, tokens: torch.Tensor) -> tuple[CacheLayout, torch.Tensor]:
    """The layout, and the logits of the model's own forward pass."""
    decoder, cache = model.get_decoder(), _WatchedCache(model.config)
    windows = _windows(model.config.get_text_config(decoder=True))
    if windows and "position_ids" not in inspect.signature(decoder.forward).parameters:
        raise Unpackable("it takes no positions")  # as with ALiBi
    if any(buffer.ndim == 4 for buffer in decoder.buffers()):
        raise Unpackable("it has an attention mask of its own")
    outputs = []
    with contextlib.ExitStack() as hooks:
        hooks.enter_context(decoder.register_forward_hook(lambda *call: outputs.append(call[-1])))
        for module in decoder.modules():
            hooks.enter_context(module.register_forward_pre_hook(cache.watch, with_kwargs=True))
        logits = model(input_ids=tokens, cache=cache, use_cache=True).logits
    layers: list[Any] = cache.layers
    kv_shapes: dict[int, list[tuple[int, ...]]] = {
        index: [(part.shape[1], part.shape[3]) for part in (layer.keys, layer.values)]
        for index, layer in enumerate(layers)
        if getattr(layer, "keys", None) is not None
    }
    hidden_size = outputs[0].last_hidden_state.shape[-1]
    return CacheLayout(
        windows, kv_shapes, cache.mixers, cache, hidden_size, type(outputs[0])
    ), logits


def _windows(config: Any) -> dict[str, int | None]:
    kinds, settings = cache_utils.get_layer_types_and_kwargs(config)
    if unknown := set(kinds) - {*_FULL, *_SLIDING, *_WITHOUT_KEYS}:
        raise Unpackable(f"it has layers of the type {min(unknown)}")
    pairs = zip(kinds, settings, strict=True)
    return {kind: own.get("sliding_window") for kind, own in pairs if kind not in _WITHOUT_KEYS}


class _WatchedCache(transformers.DynamicCache):
    """A mixer is the last module that was given the cache before a recurrent state is written."""

    def __init__(self, config: Any) -> None:
        super().__init__(config=config)
        self.mixers: dict[int, nn.Module] = {}

    def watch(
        self, module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        if any(value is self for value in (*arguments, *keywords.values())):
            self._holder = module

    def update_conv_state(
        self, conv_states: Any, layer_idx: int, state_idx: int = 0, **named: Any
    ) -> Any:
        self.mixers[layer_idx] = self._holder
        return super().update_conv_state(conv_states, layer_idx, state_idx, **named)

    def update_recurrent_state(
        self, recurrent_states: Any, layer_idx: int, state_idx: int = 0, **named: Any
    ) -> Any:
        self.mixers[layer_idx] = self._holder
        return super().update_recurrent_state(recurrent_states, layer_idx, state_idx, **named)
