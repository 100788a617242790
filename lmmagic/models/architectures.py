"""Tells from a model's config.json whether it can fill holes, so before its weights are fetched."""

from __future__ import annotations

from typing import Any

from lmmagic.errors import ModelError


def require_decoder(name: str, config: dict[str, Any]) -> None:
    from transformers import CONFIG_MAPPING
    from transformers.models.auto import modeling_auto

    kind, classes = config.get("model_type"), config.get("architectures") or ()
    if config.get("is_encoder_decoder"):
        raise ModelError(f"{name} is an encoder-decoder model. Holes need a decoder-only one.")
    if config.get("auto_map") or any(c.endswith(("CausalLM", "LMHeadModel")) for c in classes):
        return
    if kind in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not config.get("is_decoder"):
        raise ModelError(f"{name} is an encoder. Holes need a decoder-only model.")
    writes_text = (
        kind in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
        or kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    )
    if kind in CONFIG_MAPPING and not writes_text:
        raise ModelError(f"{name} writes no text ({kind}). Holes need a decoder-only model.")
