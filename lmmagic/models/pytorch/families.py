"""What a transformers configuration says about the model's attention."""

from __future__ import annotations

from typing import Any

# Families whose attention depends on the mask and the positions alone. A test holds each one
# equal to separate passes; every other model takes the plain path.
PACKABLE = (
    *("gemma", "gpt2", "gpt_neox", "llama", "mistral"),
    *("olmo2", "phi", "phi3", "qwen2", "qwen3"),
)
_FIXED_ROTATIONS = ("default", "linear", "llama3", "yarn")  # others change with the length


def has_packable_attention(config: Any) -> bool:
    return config.model_type in PACKABLE and has_fixed_attention(config)


def has_fixed_attention(config: Any) -> bool:
    window = getattr(config, "sliding_window", None)
    rotation = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "default")
    return (
        window is None or window >= config.max_position_embeddings
    ) and rotation in _FIXED_ROTATIONS


def cache_shape(config: Any) -> tuple[int, int, int]:
    heads = config.num_attention_heads
    size = getattr(config, "head_dim", None) or config.hidden_size // heads
    return config.num_hidden_layers, getattr(config, "num_key_value_heads", None) or heads, size
