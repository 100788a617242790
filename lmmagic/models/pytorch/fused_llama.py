"""Llama and its close kin on a CPU, with fused projections.

Any model runs without this. It is kept because it starts without importing transformers' layers,
and because a short pass has a third as many operators. A test holds it equal to those layers.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from lmmagic.models.pytorch.attention import BlockAttention
from lmmagic.models.pytorch.checkpoint import ModelCheckpoint, storage_dtype
from lmmagic.models.pytorch.kernels import Product
from lmmagic.models.pytorch.token_tree import Pass
from lmmagic.models.pytorch.weights import Weight

_FUSABLE = ("granite", "granitemoehybrid", "llama", "mistral", "qwen2", "qwen3")
_FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")  # others change with the length


def fused(config: Any, checkpoint: ModelCheckpoint, dtype: torch.dtype) -> FusedLlama | None:
    """None for a model or a file layout that needs transformers' layers."""
    window = getattr(config, "sliding_window", None)
    is_usual = (
        config.model_type in _FUSABLE
        and (window is None or window >= config.max_position_embeddings)
        and getattr(config, "position_embedding_type", "rope") == "rope"
        and config.rope_parameters["rope_type"] in _FIXED_ROPE_TYPES
        and config.hidden_act == "silu"
        and not hasattr(config, "quantization_config")
    )
    if not is_usual:
        return None
    saved = {name: shape for name, shape in checkpoint.shapes.items() if "inv_freq" not in name}
    has_head = "lm_head.weight" in saved or not config.tie_word_embeddings
    return FusedLlama(config, checkpoint, dtype) if saved == _shapes(config, has_head) else None


def _head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads)


def _shapes(config: Any, has_head: bool) -> dict[str, list[int]]:
    """The tensors of a checkpoint that is just what its configuration says."""
    size, width, inner = _head_size(config), config.hidden_size, config.intermediate_size
    queries, keys = config.num_attention_heads * size, config.num_key_value_heads * size
    attention = {"q": [queries, width], "k": [keys, width], "v": [keys, width]}
    attention["o"] = [width, queries]
    mlp = {"gate": [inner, width], "up": [inner, width], "down": [width, inner]}
    layer = {"input_layernorm.weight": [width], "post_attention_layernorm.weight": [width]}
    if shared := getattr(config, "shared_intermediate_size", None):
        mlp = {}
        layer["shared_mlp.input_linear.weight"] = [2 * shared, width]
        layer["shared_mlp.output_linear.weight"] = [width, shared]
    biased = [*attention] if getattr(config, "attention_bias", False) else []
    biased += [*mlp] if getattr(config, "mlp_bias", False) else []
    biased += ["q", "k", "v"] if config.model_type == "qwen2" else []
    for block, projections in (("self_attn", attention), ("mlp", mlp)):
        for name, shape in projections.items():
            layer[f"{block}.{name}_proj.weight"] = shape
            layer |= {f"{block}.{name}_proj.bias": shape[:1]} if name in biased else {}
    if config.model_type == "qwen3":
        layer |= {f"self_attn.{name}_norm.weight": [size] for name in "qk"}
    tables = ["model.embed_tokens.weight", *["lm_head.weight"] * has_head]
    layers = range(config.num_hidden_layers)
    return {
        **{f"model.layers.{n}.{name}": layer[name] for n in layers for name in layer},
        **{name: [config.vocab_size, width] for name in tables},
        "model.norm.weight": [width],
    }


class _Reader:
    """Joins the modules that exist among those named, so that they take one product."""

    def __init__(self, checkpoint: ModelCheckpoint, dtype: torch.dtype) -> None:
        self._checkpoint, self._dtype = checkpoint, dtype
        self._stored = storage_dtype(checkpoint.dtype, dtype)
        self.weights: list[Weight] = []

    def vector(self, prefix: str, *modules: str, kind: str = "weight") -> Any:
        return self._checkpoint.read(*(f"{prefix}{m}.{kind}" for m in modules), dtype=self._dtype)

    def linear(self, prefix: str, *modules: str) -> Product:
        stored = self._checkpoint.read(
            *(f"{prefix}{m}.weight" for m in modules), dtype=self._stored
        )
        assert stored is not None
        self.weights.append(weight := Weight(stored, self._dtype))
        return partial(weight.linear, bias=self.vector(prefix, *modules, kind="bias"))


class _Layer:
    def __init__(self, read: _Reader, prefix: str, heads: int, kv_heads: int) -> None:
        self.attention_norm = read.vector(prefix, "input_layernorm")
        self.qkv = read.linear(prefix, *(f"self_attn.{name}_proj" for name in "qkv"))
        self.qk_norm = read.vector(prefix, "self_attn.q_norm", "self_attn.k_norm")
        if self.qk_norm is not None:
            counts = torch.tensor([heads, kv_heads])
            self.qk_norm = self.qk_norm.view(2, -1).repeat_interleave(counts, 0)
        self.attention_out = read.linear(prefix, "self_attn.o_proj")
        self.mlp_norm = read.vector(prefix, "post_attention_layernorm")
        self.gate_up = read.linear(
            prefix, "mlp.gate_proj", "mlp.up_proj", "shared_mlp.input_linear"
        )
        self.down = read.linear(prefix, "mlp.down_proj", "shared_mlp.output_linear")


class FusedLlama:
    device = torch.device("cpu")

    def __init__(self, config: Any, checkpoint: ModelCheckpoint, dtype: torch.dtype) -> None:
        layers, size = config.num_hidden_layers, _head_size(config)
        self._heads: int = config.num_attention_heads
        self._kv_heads: int = config.num_key_value_heads
        self.slot_shapes: list[tuple[int, ...]] = [(layers, 2, self._kv_heads, size)]
        self.hidden_size: int = config.hidden_size
        self.dtype = dtype
        self._epsilon: float = config.rms_norm_eps
        self._embedding_scale: float = getattr(config, "embedding_multiplier", 1)
        self._attention_scale: float | None = getattr(config, "attention_multiplier", None)
        self._residual_scale: float = getattr(config, "residual_multiplier", 1)
        self._logits_divisor: float = getattr(config, "logits_scaling", 1)
        self._rope_frequencies, self._rope_scale = _rope(config, size)
        read = _Reader(checkpoint, dtype)
        has_head = "lm_head.weight" in checkpoint.shapes
        self._head = read.linear("", "lm_head" if has_head else "model.embed_tokens")
        self._embedding = checkpoint.table("model.embed_tokens.weight")
        self._final_norm = read.vector("", "model.norm")
        self._layers = [
            _Layer(read, f"model.layers.{n}.", self._heads, self._kv_heads) for n in range(layers)
        ]
        self.weights = read.weights

    def forward(self, work: Pass, kv_cache: Sequence[torch.Tensor]) -> torch.Tensor:
        count, heads, kv_heads = len(work.new), self._heads, self._kv_heads
        size = kv_cache[0].shape[-1]
        attend = BlockAttention(work.attention(), heads, kv_heads, self.dtype)
        hidden = self._embedding[work.tokens].to(self.dtype) * self._embedding_scale
        angles = torch.tensor(work.positions)[:, None, None] * self._rope_frequencies
        cos, sin = angles.cos() * self._rope_scale, angles.sin() * self._rope_scale
        cos, sin = cos.repeat(1, 1, 2).to(self.dtype), torch.cat([-sin, sin], -1).to(self.dtype)
        for layer, slots in zip(self._layers, kv_cache[0], strict=True):
            qkv = layer.qkv(self._norm(hidden, layer.attention_norm)).view(count, -1, size)
            qk = qkv[:, : heads + kv_heads]
            if layer.qk_norm is not None:
                torch.mul(
                    functional.rms_norm(qk, [size], None, self._epsilon), layer.qk_norm, out=qk
                )
            torch.addcmul(qk * cos, qk.roll(size // 2, -1), sin, out=qk)  # RoPE
            slots[:, :, -count:] = qkv[:, heads:].transpose(0, 1).unflatten(0, (2, kv_heads))
            attended = attend(qkv[:, :heads], slots[:1], slots[1:], self._attention_scale)
            hidden.add_(layer.attention_out(attended), alpha=self._residual_scale)
            gate, up = layer.gate_up(self._norm(hidden, layer.mlp_norm)).chunk(2, -1)
            hidden.add_(layer.down(functional.silu(gate).mul_(up)), alpha=self._residual_scale)
        return self._norm(hidden, self._final_norm)

    def head(self, hidden: torch.Tensor) -> torch.Tensor:
        return self._head(hidden / self._logits_divisor)

    def _norm(self, hidden: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return functional.rms_norm(hidden, weight.shape, weight, self._epsilon)


def _rope(config: Any, size: int) -> tuple[torch.Tensor, float]:
    """RoPE's inverse frequencies, and the scale of its cosines and sines."""
    settings = config.rope_parameters
    if settings["rope_type"] == "default":
        return 1 / settings["rope_theta"] ** (torch.arange(0, size, 2) / size), 1.0
    return ROPE_INIT_FUNCTIONS[settings["rope_type"]](config)
