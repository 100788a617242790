"""Runs a transformers model's own layers on a pass over the token tree."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from lmmagic.models.pytorch.attention import BlockAttention, Visible, additive_mask
from lmmagic.models.pytorch.layout import CacheLayout
from lmmagic.models.pytorch.recurrent import RecurrentPass, RecurrentStates
from lmmagic.models.pytorch.token_tree import Pass

_BLOCK_ATTENTION = "lmmagic_blocks"


class StockNetwork:
    def __init__(
        self, model: Any, layout: CacheLayout, state_bytes: int, rope_from: int = 0
    ) -> None:
        """With `rope_from`, RoPE acts as if each sequence reached that position."""
        self._model, self._decoder, self._layout = model, model.get_decoder(), layout
        table = model.get_input_embeddings().weight
        self.dtype: torch.dtype = table.dtype
        self.device: torch.device = table.device
        self.hidden_size = layout.hidden_size
        self.slot_shapes = [shape for pair in layout.kv_shapes.values() for shape in pair]
        self.slot_shapes += [(self._decoder.config.hidden_size,)] * len(layout.mixers)
        self._states = RecurrentStates(layout, state_bytes) if layout.mixers else None
        self._rope_from = rope_from
        self._ropes = [m for m in model.modules() if rope_from and hasattr(m, "rope_type")]

    def forward(self, work: Pass, kv_cache: Sequence[Tensor]) -> Tensor:
        parts = iter(kv_cache)
        slots = _SlotCache({index: (next(parts), next(parts)) for index in self._layout.kv_shapes})
        wrappers: dict[nn.Module, Any] = dict.fromkeys(self._ropes, self._long_rope)
        if planned := self._states and self._states.plan(work):
            for index, mixer in self._layout.mixers.items():
                wrappers[mixer] = partial(_mixed, planned, index, next(parts))
        with _wrapped(wrappers):
            output = self._decoder(
                input_ids=torch.tensor([work.tokens], device=self.device),
                position_ids=torch.tensor([work.positions], device=self.device),
                attention_mask=self._masks(work),
                cache=slots,
                use_cache=True,
            )
        if self._states and planned:
            self._states.keep(planned)
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def head(self, hidden: Tensor) -> Tensor:
        """Through the model's own forward, since many scale or cap their logits there."""
        output = self._layout.output_type(last_hidden_state=hidden[None])
        tokens = torch.zeros(1, len(hidden), dtype=torch.long, device=self.device)
        with _wrapped({self._decoder: lambda *_, **__: output}):
            logits: Tensor = self._model(input_ids=tokens, use_cache=False).logits[0]
        return logits

    def _masks(self, work: Pass) -> Any:
        """One for each type of layer, if the types differ in their windows."""
        windows = self._layout.windows
        visible, last = work.attention(), max(work.positions)
        reached = {kind: size if size and size <= last else 0 for kind, size in windows.items()}
        masks = {size: self._mask(_within(size, visible, work)) for size in set(reached.values())}
        if len(set(windows.values())) < 2:
            return next(iter(masks.values()), None)
        return dict.fromkeys(self._decoder.config.layer_types) | {
            kind: masks[size] for kind, size in reached.items()
        }

    def _mask(self, visible: Visible) -> Tensor:
        mask = additive_mask(visible, self.dtype).to(self.device)[None, None]
        vars(mask)["blocks"] = cache(partial(BlockAttention, visible))
        return mask

    def _long_rope(
        self, rope: Any, x: Tensor, position_ids: Tensor, *more: Any, **named: Any
    ) -> Any:
        longer = nn.functional.pad(position_ids, (0, 1), value=self._rope_from)
        return tuple(part[..., :-1, :] for part in rope(x, longer, *more, **named))


def _within(window: int, visible: Visible, work: Pass) -> Visible:
    """What is left of `visible` in a sliding window, which counts positions and not slots."""
    if not window:
        return visible
    by_slot = np.array([0] * len(work.cached) + work.positions)
    by_slot[[node.slot for node in work.cached]] = [node.depth for node in work.cached]
    is_near: Visible = by_slot > np.array(work.positions)[:, None] - window
    return visible & is_near


def _mixed(
    planned: RecurrentPass, index: int, inputs: Tensor, mixer: Any, *arguments: Any, **named: Any
) -> Tensor:
    new = (arguments[0] if arguments else named.pop("hidden_states"))[0]
    inputs[-len(new) :] = new

    def run(hidden: Tensor, cache: Any) -> Any:
        own = {key: cache for key, value in named.items() if isinstance(value, _SlotCache)}
        return mixer(hidden, attention_mask=None, **own)

    return planned.mix(index, inputs, run)[None, -len(new) :]


@contextlib.contextmanager
def _wrapped(wrappers: dict[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Each wrapper gets its module's forward and arguments. Afterwards the model is as it was."""
    before = {module: vars(module).get("forward") for module in wrappers}
    try:
        for module, wrapper in wrappers.items():
            vars(module)["forward"] = partial(wrapper, module.forward)
        yield
    finally:
        for module, forward in before.items():
            vars(module).pop("forward", None)
            if forward:
                vars(module)["forward"] = forward


class _SlotCache(transformers.Cache):
    def __init__(self, slots: dict[int, tuple[Tensor, Tensor]]) -> None:
        super().__init__(layers=[])
        self._slots = slots

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        keys, values = self._slots[layer_idx]
        count = key_states.shape[2]
        keys[:, -count:], values[:, -count:] = key_states[0], value_states[0]
        return keys[None], values[None]


def use_block_attention(model: Any) -> None:
    """Spares a CPU the copies of the KV cache that transformers makes for a masked pass."""
    decoder = model.get_decoder()
    if decoder.config._attn_implementation == "sdpa" and decoder._supports_attention_backend:
        transformers.AttentionInterface.register(_BLOCK_ATTENTION, _attend)
        transformers.AttentionMaskInterface.register(_BLOCK_ATTENTION, sdpa_mask)
        decoder.config._attn_implementation = _BLOCK_ATTENTION


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **named: Any
) -> Any:
    if not hasattr(attention_mask, "blocks"):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **named)
    _, heads, count, _ = query.shape
    attend = attention_mask.blocks(heads, key.shape[1], query.dtype)
    attended = attend(query[0].transpose(0, 1), key, value, named.get("scaling"))
    return attended.view(1, count, heads, -1), None
