"""Chooses a transformers model's engine, by checking the fast one against its own forward pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lmmagic.models.local import Engine, cache_capacity
from lmmagic.models.protocol import Logits, ModelOutput, Request, Tokens
from lmmagic.models.pytorch.layout import CacheLayout, Unpackable, observe
from lmmagic.models.pytorch.packed import PackedEngine
from lmmagic.models.pytorch.plain import PlainEngine
from lmmagic.models.pytorch.stock import StockNetwork
from lmmagic.models.pytorch.threads import on_free_cores

_TOLERANCES = {2: 0.15, 4: 2e-3, 8: 2e-3}  # by the dtype's bytes, relative to the logits' spread


def engine_for(model: Any, cache_mb: float | None) -> tuple[Engine, str]:
    """The engine, and a remark for people if it is the slow one."""
    switch = _longrope_switch(model.config.get_text_config())
    try:
        inner = _without_lora(model)
        with torch.inference_mode(), on_free_cores():
            layout = _checked_layout(inner)
    except Exception as error:  # layers that were not written for such a pass may raise anything
        plain = LongRope(PlainEngine(model), PlainEngine(model), switch) if switch else None
        reason = error if isinstance(error, Unpackable) else "its layers refuse a packed pass"
        return plain or PlainEngine(model), f", one sequence at a time since {reason}"

    def packed(rope_from: int) -> Engine:
        network = StockNetwork(inner, layout, cache_capacity(cache_mb, 1), rope_from)
        return PackedEngine(network, cache_mb)

    return LongRope(packed(0), packed(switch), switch) if switch else packed(0), ""


def _without_lora(model: Any) -> Any:
    """LoRA's layers are a part of the model that PEFT wraps."""
    if (adapter := getattr(model, "active_peft_config", None)) is None:
        return model
    if adapter.peft_type != "LORA" or adapter.alora_invocation_tokens:
        raise Unpackable("its adapter is not plain LoRA")
    return model.get_base_model()


def _checked_layout(model: Any) -> CacheLayout:
    table = model.get_input_embeddings().weight
    if len({table.device, *(parameter.device for parameter in model.parameters())}) > 1:
        raise Unpackable("it is spread over several devices")
    a, b, c, d, e, f, g, h = np.linspace(0.1, 0.6, 8).dot(table.shape[0]).astype(int).tolist()
    prompts = [(a, b, c, g, h, d), (a, b, c, d, e, f), (a, b, h, e, c, g)]
    layout, logits = observe(model, torch.tensor(prompts, device=table.device))
    expected = logits[:, -1].float().cpu().numpy()
    for tried in [layout, replace(layout, is_stepwise=True)] if layout.mixers else [layout]:
        found = _packed_logits(StockNetwork(model, tried, 0), *prompts)
        is_finite, tolerance = np.isfinite(expected[0]), _TOLERANCES[table.dtype.itemsize]
        errors = (found - expected)[:, is_finite].std(1)
        if (errors <= tolerance * expected[:, is_finite].std(1)).all():
            return tried
    raise Unpackable("a packed pass changes its logits")


def _packed_logits(
    network: StockNetwork, branch: Tokens, decoded: Tokens, forked: Tokens
) -> Logits:
    """From two branches in one pass, a decode step, and a fork from the middle of the cache."""
    engine = PackedEngine(network, 0)
    passes = [Request(decoded[:-1]), Request(branch)], [Request(decoded)], [Request(forked)]
    return np.stack([engine.predict(requests)[-1].rows[0] for requests in passes])


def _longrope_switch(config: Any) -> int:
    settings = getattr(config, "rope_parameters", None) or {}
    is_long = settings.get("rope_type") == "longrope"
    return int(settings["original_max_position_embeddings"]) if is_long else 0


class LongRope:
    """LongRoPE encodes all positions anew once a sequence is longer than `switch`.

    Shorter and longer ones therefore share neither a cache nor a pass.
    """

    def __init__(self, short: Engine, long: Engine, switch: int) -> None:
        self._engines, self._switch = (short, long), switch
        self.pass_cost, self.most_branches = short.pass_cost, short.most_branches

    @property
    def capacity(self) -> int:
        return max(engine.capacity for engine in self._engines)

    def recall(self, request: Request) -> ModelOutput | None:
        return self._engines[len(request.tokens) > self._switch].recall(request)

    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        sides: tuple[dict[int, Request], ...] = {}, {}
        for index, request in enumerate(requests):
            room = self._switch - len(request.tokens)
            sides[room < 0][index] = replace(
                request, draft=request.draft[: room if room >= 0 else None]
            )
        answers: dict[int, ModelOutput] = {}
        for engine, side in zip(self._engines, sides, strict=True):
            if side:
                answers.update(zip(side, engine.predict(list(side.values())), strict=True))
        return [answers[index] for index in range(len(requests))]
