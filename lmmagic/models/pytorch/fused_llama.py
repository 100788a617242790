"""Llama and its close kin on a CPU, with fused projections on prepacked weights.

A pass over a few tokens is bound by memory bandwidth and by the number of operators, and this
loop has a third as many as the stock one. A test holds the two equal.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from lmmagic.models.pytorch.attention import BlockAttention, Visible
from lmmagic.models.pytorch.checkpoint import Checkpoint
from lmmagic.models.pytorch.families import cache_shape, has_fixed_attention
from lmmagic.models.pytorch.linear import Linear, works

FUSABLE = ("granite", "granitemoehybrid", "llama", "mistral", "qwen2", "qwen3")


def fused(config: Any, folder: str, dtype: torch.dtype, is_fixed: bool) -> FusedLlama | None:
    """None for a model, a file layout or a build of torch that needs the stock layers."""
    is_usual = (
        config.model_type in FUSABLE
        and has_fixed_attention(config)
        and getattr(config, "position_embedding_type", "rope") == "rope"
        and config.hidden_act == "silu"
        and not hasattr(config, "quantization_config")
        and works(Linear, dtype)
    )
    if not is_usual:
        return None
    weights = Checkpoint(folder, dtype, is_fixed)
    saved = {name: shape for name, shape in weights.shapes.items() if "inv_freq" not in name}
    has_head = "lm_head.weight" in saved or not config.tie_word_embeddings
    return FusedLlama(config, weights) if saved == _shapes(config, has_head) else None


def _shapes(config: Any, has_head: bool) -> dict[str, list[int]]:
    """The tensors of a checkpoint that is just what its configuration says."""
    layers, groups, size = cache_shape(config)
    width, inner = config.hidden_size, config.intermediate_size
    queries, keys = config.num_attention_heads * size, groups * size
    attention = {"q": [queries, width], "k": [keys, width], "v": [keys, width]}
    attention["o"] = [width, queries]
    mlp = {"gate": [inner, width], "up": [inner, width], "down": [width, inner]}
    biased = [*attention] if getattr(config, "attention_bias", False) else []
    biased += [*mlp] if getattr(config, "mlp_bias", False) else []
    biased += ["q", "k", "v"] if config.model_type == "qwen2" else []
    layer = {"input_layernorm.weight": [width], "post_attention_layernorm.weight": [width]}
    for block, projections in (("self_attn", attention), ("mlp", mlp)):
        for name, shape in projections.items():
            layer[f"{block}.{name}_proj.weight"] = shape
            layer |= {f"{block}.{name}_proj.bias": shape[:1]} if name in biased else {}
    if shared := getattr(config, "shared_intermediate_size", None):
        layer = {name: shape for name, shape in layer.items() if not name.startswith("mlp.")}
        layer["shared_mlp.input_linear.weight"] = [2 * shared, width]
        layer["shared_mlp.output_linear.weight"] = [width, shared]
    if config.model_type == "qwen3":
        layer |= {f"self_attn.{name}_norm.weight": [size] for name in "qk"}
    tables = ["model.embed_tokens.weight", *["lm_head.weight"] * has_head]
    return {
        **{f"model.layers.{n}.{name}": layer[name] for n in range(layers) for name in layer},
        **{name: [config.vocab_size, width] for name in tables},
        "model.norm.weight": [width],
    }


class _Layer:
    def __init__(self, weights: Checkpoint, prefix: str, heads: int, groups: int) -> None:
        self.attention_norm = weights.read(f"{prefix}.input_layernorm")
        self.query_key_value = weights.linear(*(f"{prefix}.self_attn.{n}_proj" for n in "qkv"))
        self.head_norms = weights.read(*(f"{prefix}.self_attn.{n}_norm" for n in "qk"))
        if self.head_norms is not None:
            counts = torch.tensor([heads, groups])
            self.head_norms = self.head_norms.view(2, -1).repeat_interleave(counts, 0)
        self.attention_out = weights.linear(f"{prefix}.self_attn.o_proj")
        self.mlp_norm = weights.read(f"{prefix}.post_attention_layernorm")
        gate_up = ("mlp.gate_proj", "mlp.up_proj", "shared_mlp.input_linear")
        self.gate_up = weights.linear(*(f"{prefix}.{name}" for name in gate_up))
        self.down = weights.linear(f"{prefix}.mlp.down_proj", f"{prefix}.shared_mlp.output_linear")


class FusedLlama:
    device = torch.device("cpu")

    def __init__(self, config: Any, weights: Checkpoint) -> None:
        self.cache_shape = layers, groups, size = cache_shape(config)
        self.hidden_size: int = config.hidden_size
        self.dtype = weights.dtype
        self._heads: int = config.num_attention_heads
        self._epsilon: float = config.rms_norm_eps
        self._embedding_scale: float = getattr(config, "embedding_multiplier", 1)
        self._attention_scale: float | None = getattr(config, "attention_multiplier", None)
        self._residual_scale: float = getattr(config, "residual_multiplier", 1)
        self._logits_divisor: float = getattr(config, "logits_scaling", 1)
        self._frequencies, self._stretch = _rotation(config, size)
        self._head = weights.linear(
            "lm_head" if "lm_head.weight" in weights.shapes else "model.embed_tokens"
        )
        self._embedding = weights.table("model.embed_tokens.weight")
        self.logits = len(self._embedding)
        self._final_norm = weights.read("model.norm")
        self._layers = [
            _Layer(weights, f"model.layers.{index}", self._heads, groups) for index in range(layers)
        ]

    def forward(
        self, tokens: torch.Tensor, positions: torch.Tensor, visible: Visible, cache: torch.Tensor
    ) -> torch.Tensor:
        count, heads = len(tokens), self._heads
        _, groups, size = self.cache_shape
        attend = BlockAttention(visible, heads, groups, self.dtype)
        hidden = self._padded(self._embedding[tokens].to(self.dtype) * self._embedding_scale)
        angles = positions[:, None, None] * self._frequencies
        cos, sin = (angles.cos() * self._stretch).to(self.dtype), angles.sin() * self._stretch
        cos, sin = cos.repeat(1, 1, 2), torch.cat([-sin, sin], -1).to(self.dtype)
        for layer, slots in zip(self._layers, cache, strict=True):
            projected = layer.query_key_value(self._norm(hidden, layer.attention_norm))
            projected = projected[:count].view(count, -1, size)
            turned = unturned = projected[:, : heads + groups]
            if layer.head_norms is not None:
                unturned = functional.rms_norm(turned, [size], None, self._epsilon)
                unturned *= layer.head_norms
            torch.addcmul(unturned * cos, unturned.roll(size // 2, -1), sin, out=turned)
            slots[:, :, -count:] = projected[:, heads:].transpose(0, 1).unflatten(0, (2, groups))
            attended = self._padded(attend(projected[:, :heads], slots, self._attention_scale))
            hidden.add_(layer.attention_out(attended), alpha=self._residual_scale)
            gate, up = layer.gate_up(self._norm(hidden, layer.mlp_norm)).chunk(2, -1)
            hidden.add_(layer.down(functional.silu(gate).mul_(up)), alpha=self._residual_scale)
        return self._norm(hidden[:count], self._final_norm)

    def head(self, hidden: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self._head(self._padded(hidden / self._logits_divisor))
        return logits[: len(hidden)]

    def _padded(self, rows: torch.Tensor) -> torch.Tensor:
        count = rows.shape[0]
        extra = self._head.rows_for(count) - count
        return functional.pad(rows, (0, 0, 0, extra)) if extra else rows

    def _norm(self, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(hidden, weight.shape, weight, self._epsilon)


def _rotation(config: Any, size: int) -> tuple[torch.Tensor, float]:
    """The angle for each position, by pair of a head's dimensions, and the scale of the result."""
    settings = config.rope_parameters
    if settings["rope_type"] == "default":
        return 1 / settings["rope_theta"] ** (torch.arange(0, size, 2) / size), 1.0
    return ROPE_INIT_FUNCTIONS[settings["rope_type"]](config)
