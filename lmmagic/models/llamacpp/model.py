"""Loads a GGUF file with llama.cpp."""

from __future__ import annotations

import ctypes
from numbers import Integral
from typing import Any

import llama_cpp

from lmmagic.arguments import require_number
from lmmagic.errors import ModelError
from lmmagic.models import hub
from lmmagic.models.llamacpp.engine import SequenceEngine
from lmmagic.models.llamacpp.handles import Weights
from lmmagic.models.llamacpp.tokenizer import prompt_encoder
from lmmagic.models.local import LocalModel, cache_capacity


def load(
    name: str,
    path: str,
    cache_mb: float | None,
    n_ctx: int | None = None,
    n_threads: int | None = None,
    n_gpu_layers: int = -1,
) -> LocalModel:
    # Read, not mapped: a mapped file that is written again would kill the kernel.
    layers = _whole("n_gpu_layers", n_gpu_layers, -1, 2**16)
    weights = Weights(path, n_gpu_layers=layers, load_mode=llama_cpp.LLAMA_LOAD_MODE_NONE)
    model = weights.pointer
    if llama_cpp.llama_model_has_encoder(model) or weights.fact("attention.causal") == "false":
        raise ModelError(f"{name} is or has an encoder. Holes need a decoder-only model.")
    window = _whole("n_ctx", n_ctx or llama_cpp.llama_model_n_ctx_train(model), 2, 2**24)
    threads = _whole("n_threads", n_threads, 1, 512) if n_threads else None
    engine = SequenceEngine(weights, cache_capacity(cache_mb, _token_bytes(weights)), threads)
    # Masks outlive an unloaded model in its results, so they get a vocabulary of their own.
    encoder = prompt_encoder(Weights(path, vocab_only=True))
    description = ctypes.create_string_buffer(256)
    llama_cpp.llama_model_desc(model, description, len(description))
    details = f"{description.value.decode()} in llama.cpp"
    return LocalModel(name, details, window, encoder, engine, hub.commit_of(path))


def _whole(name: str, value: Any, low: int, high: int) -> int:
    require_number(name, value, Integral, low, high)
    return int(value)


def _token_bytes(weights: Weights) -> int:
    """Of keys and values in float16. A recurrent model has none, and the figure is then unused."""
    model = weights.pointer
    heads = max(llama_cpp.llama_model_n_head(model), 1)
    size = weights.fact("attention.key_length") or llama_cpp.llama_model_n_embd(model) // heads
    groups = max(llama_cpp.llama_model_n_head_kv(model), 1)
    return 4 * int(llama_cpp.llama_model_n_layer(model)) * groups * int(size)
