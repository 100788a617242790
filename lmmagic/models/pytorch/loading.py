"""Builds a transformers model whose large weights stay as narrow as they were saved."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers.utils import logging as transformers_logging

from lmmagic.models.pytorch.checkpoint import ModelCheckpoint, storage_dtype
from lmmagic.models.pytorch.weights import is_matrix


def whole_model(
    folder: str, config: Any, checkpoint: ModelCheckpoint | None, dtype: torch.dtype, options: Any
) -> Any:
    """Without a checkpoint, transformers reads the files as the options say."""
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    has_images = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not is_causal
    auto: Any = (
        transformers.AutoModelForImageTextToText
        if has_images
        else transformers.AutoModelForCausalLM
    )
    # transformers would only log that it has made up the weights that are missing.
    settings = {"dtype": dtype, "output_loading_info": True, "ignore_mismatched_sizes": True}
    with without_progress_bars():
        if checkpoint is None:
            model, report = auto.from_pretrained(folder, **options | settings)
        else:
            model, report = _narrow_model(auto, folder, config, checkpoint, settings | options)
    if wrong := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        raise ValueError(f"Its files lack {wrong[0]} in the shape that config.json asks for.")
    return model


def _narrow_model(
    auto: Any, folder: str, config: Any, checkpoint: ModelCheckpoint, given: Any
) -> Any:
    stored = storage_dtype(checkpoint.dtype if checkpoint.shapes else config.dtype, given["dtype"])

    def narrowed(module: nn.Module, _: str, parameter: Any) -> Any:
        """transformers loads each weight in the dtype of the empty one that it replaces."""
        is_empty = parameter.is_meta and parameter.dtype != stored and is_matrix(module, parameter)
        return nn.Parameter(parameter.to(stored)) if is_empty else parameter

    # The other implementations take all experts' weights at once, which would upcast them all.
    given = given | ({"experts_implementation": "eager"} if stored != given["dtype"] else {})
    with register_module_parameter_registration_hook(narrowed):
        if not checkpoint.shapes:  # a pickle
            return auto.from_pretrained(folder, **given)
        with torch.device("meta"):
            empty = auto.from_config(config, trust_remote_code=given.pop("trust_remote_code"))
        # transformers maps whole files, which would stay in memory beside the prepacked weights.
        tensors: dict[str, Any] = {
            name: checkpoint.table(name) if "embed_tokens" in name else checkpoint.read(name)
            for name in checkpoint.shapes
        }
        model, report = type(empty).from_pretrained(
            None, config=empty.config, state_dict=tensors, **given
        )
    head = model.get_output_embeddings()
    for name, tensor in tensors.items():
        # Prepacking a head that is tied to the embedding would keep that whole table in memory.
        if "embed_tokens" in name and tensor.data_ptr() == head.weight.data_ptr():
            head.weight = nn.Parameter(checkpoint.table(name))
    return model, report


@contextlib.contextmanager
def without_progress_bars() -> Iterator[None]:
    """In a notebook they are widgets, whose saved state makes GitHub refuse the file."""
    were_shown = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            transformers_logging.enable_progress_bar()
