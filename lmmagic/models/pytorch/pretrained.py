"""Loads a model from the hub or a folder, in the precision that suits the hardware."""

from __future__ import annotations

import json
import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from lmmagic.errors import ModelError, OptionError
from lmmagic.models import hub
from lmmagic.models.architectures import require_decoder
from lmmagic.models.hub_files import ADAPTER_CONFIG
from lmmagic.models.local import Engine, LocalModel
from lmmagic.models.pytorch import kernels, weights
from lmmagic.models.pytorch.checkpoint import ModelCheckpoint
from lmmagic.models.pytorch.fused_llama import fused
from lmmagic.models.pytorch.loading import whole_model
from lmmagic.models.pytorch.packed import PackedEngine
from lmmagic.models.pytorch.threads import on_free_cores
from lmmagic.models.pytorch.tokenizer import prompt_encoder
from lmmagic.models.pytorch.torch_model import TorchModel

LOADING_ERRORS = (OSError, ValueError, pickle.UnpicklingError, SafetensorError)
_DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16")}
_DTYPES["int8"] = torch.float32  # of all but the matrix products
_UNLIMITED_CONTEXT = 2**20  # recurrent and ALiBi models state no window


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def best_dtype(device: torch.device) -> str:
    """bfloat16 halves the time of a pass where it is native, and is slow where it is not."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    elif device.type == "mps":
        is_native = torch.backends.mps.is_macos_or_newer(14, 0)
    else:
        is_held_back = torch.backends.cpu.get_cpu_capability() == "AVX2"  # by ATEN_CPU_CAPABILITY
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        is_native &= not is_held_back
    return "bfloat16" if is_native else "float32"


def load(
    name: str,
    tokenizer: Any,
    dtype: Any,
    device: Any,
    cache_mb: float | None,
    options: dict[str, Any],
) -> LocalModel:
    precision = str(dtype or "").removeprefix("torch.")
    place = _device(device or ("cpu" if precision == "int8" else best_device()))
    precision = _checked_precision(precision or best_dtype(place), place)
    folder = hub.folder(name, tokenizer=tokenizer is None, **options)
    adapter = folder if os.path.isfile(os.path.join(folder, ADAPTER_CONFIG)) else None
    own = {key: options[key] for key in options.keys() - hub.OPTIONS}
    # None would make transformers ask at the terminal whether to run the model's own code.
    given = own | {"trust_remote_code": bool(own.get("trust_remote_code"))}
    base = name
    try:
        if adapter:
            has_own = os.path.isfile(os.path.join(adapter, "tokenizer_config.json"))
            tokenizer = tokenizer or (adapter if has_own else None)
            base = json.loads(Path(adapter, ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
            where = {k: v for k, v in options.items() if k not in ("revision", "subfolder")}
            folder = hub.folder(base, tokenizer=tokenizer is None, **where)
        config = transformers.AutoConfig.from_pretrained(folder, **given)
        files = _Files(name, folder, config, adapter, given, is_fixed=not os.path.isdir(base))
        with on_free_cores():
            engine, remark, matrices = _engine(files, precision, place, cache_mb)
        weights.prepack(matrices, precision == "int8")
        loaded = _tokenizer(tokenizer or folder, options | {"subfolder": ""})
        logits = config.get_text_config().vocab_size
        encoder = prompt_encoder(loaded, logits, _generation(folder, config), loaded is tokenizer)
    except LOADING_ERRORS as error:
        raise ModelError(f"The model {name!r} cannot be loaded. {reason_for(error)}") from None
    details, commit = f"{precision} on {place}{remark}", hub.commit_of(adapter or folder)
    return TorchModel(name, details, _window(config), encoder, engine, commit)


@dataclass
class _Files:
    name: str
    folder: str
    config: Any
    adapter: str | None
    options: dict[str, Any]  # for `from_pretrained`
    is_fixed: bool


def _engine(
    files: _Files, precision: str, place: torch.device, cache_mb: float | None
) -> tuple[Engine, str, list[weights.Weight]]:
    """With a remark for the model's details, and the weights that may be prepacked."""
    dtype, config, is_cpu = _DTYPES[precision], files.config, place.type == "cpu"
    is_usual = len(files.options) == 1 and not hasattr(config, "quantization_config")
    # A GPU that computes in 16 bits needs nothing of ours to hold the weights in them.
    is_swapped = is_usual and (is_cpu or dtype == torch.float32)
    checkpoint = ModelCheckpoint(files.folder, files.is_fixed) if is_swapped else None
    if (
        checkpoint
        and is_cpu
        and not files.adapter
        and (network := fused(config, checkpoint, dtype))
    ):
        return PackedEngine(network, cache_mb), "", network.weights

    # These import much of transformers, which a fused model starts faster without.
    from lmmagic.models.pytorch.engines import engine_for
    from lmmagic.models.pytorch.stock import use_block_attention

    require_decoder(files.name, config.to_dict())
    if precision == "int8" and not is_swapped:
        raise OptionError("int8 is for a model that is not quantized, with no loading options.")
    model = whole_model(files.folder, config, checkpoint, dtype, files.options).to(place)
    decoder, head = model.get_decoder(), model.get_output_embeddings()
    if is_cpu:
        use_block_attention(model)
    model = (_adapted(model, files.adapter) if files.adapter else model).eval()
    if is_swapped:
        weights.swap_weights(model, dtype)
    return *engine_for(model, cache_mb), weights.linear_weights(head, decoder)


def borrow(model: Any, tokenizer: Any, cache_mb: float | None) -> LocalModel:
    from lmmagic.models.pytorch.borrowed import BorrowedModel

    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise ModelError(f"A model is a name, a folder or a transformers model, not {model!r:.80}.")
    config: Any = model.config
    name = config.name_or_path or type(model).__name__
    require_decoder(name, config.to_dict())
    if (head := getattr(model, "get_output_embeddings", lambda: None)()) is None:
        raise ModelError(f"{name} has no output head. Load it with AutoModelForCausalLM.")
    if tokenizer is None:
        raise ModelError(
            "Give a loaded model's tokenizer too: lmmagic.model(model, tokenizer=...)."
        )
    generation = getattr(model, "generation_config", None)
    encoder = prompt_encoder(_tokenizer(tokenizer, {}), head.weight.shape[0], generation)
    return BorrowedModel(name, model, _window(config), encoder, cache_mb)


def _window(config: Any) -> int:
    return getattr(config.get_text_config(), "max_position_embeddings", None) or _UNLIMITED_CONTEXT


def _generation(folder: str, config: Any) -> Any:
    has_own = os.path.isfile(os.path.join(folder, "generation_config.json"))
    return (
        transformers.GenerationConfig.from_pretrained(folder)
        if has_own
        else config.get_text_config()
    )


def _adapted(model: Any, adapter: str) -> Any:
    try:
        import peft
    except ModuleNotFoundError:
        raise ModelError(f"{adapter} is a PEFT adapter. Run: pip install peft") from None
    return peft.PeftModel.from_pretrained(model, adapter)


def reason_for(error: Exception) -> str:
    said = str(error).strip()
    if isinstance(error, pickle.UnpicklingError):
        return "Its weights are a pickle that is damaged or would run code, so it was not read."
    if "trust_remote_code" in said:
        return "It needs to run code of its own, which only trust_remote_code=True allows."
    return said.partition("\n")[0]


def _tokenizer(tokenizer: Any, options: dict[str, Any]) -> Any:
    if not isinstance(tokenizer, str | os.PathLike):
        return tokenizer
    folder = hub.folder(os.fspath(tokenizer), weights=False, **options)
    is_trusted = bool(options.get("trust_remote_code"))
    return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=is_trusted)


def _device(device: Any) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, NotImplementedError) as error:
        reason = str(error).partition("\n")[0]
        raise ModelError(f"The device {device!r} cannot be used: {reason}") from None


def _checked_precision(precision: str, place: torch.device) -> str:
    if precision not in _DTYPES:
        raise OptionError(f"dtype is one of {', '.join(_DTYPES)}, not {precision!r}.")
    has_kernel = precision != "int8" or kernels.works(kernels.fbgemm_int8, torch.float32)
    if not has_kernel or (precision == "int8" and place.type != "cpu"):
        raise OptionError("int8 needs torch's fbgemm on an x86 CPU. Use a Q8_0 GGUF file instead.")
    return precision
