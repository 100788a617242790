"""Writes GGUF files: of SmolLM2, of a dense Granite 4, and of tiny models."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file

from lmmagic.models import hub
from tests.support import ROOT

FOLDER = ROOT / ".gguf_cache"
PRECISIONS = {"f32": "ALL_F32", "f16": "MOSTLY_F16", "bf16": "MOSTLY_BF16", "q8_0": "MOSTLY_Q8_0"}


def gguf_of(hub_name, precision="bf16"):
    path = FOLDER / f"{hub_name.rpartition('/')[2]}-{precision}.gguf"
    FOLDER.mkdir(exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # two workers may want the same file
        if not path.exists():
            write_gguf(Path(hub.folder(hub_name)), path.with_suffix(".part"), precision)
            path.with_suffix(".part").replace(path)
    return path


def write_gguf(folder, path, precision):
    config = json.loads((folder / "config.json").read_text("utf-8"))
    is_granite = config["model_type"].startswith("granite")
    writer = gguf.GGUFWriter(path, "granite" if is_granite else "llama")
    if is_granite:
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    writer.add_tokenizer_pre("dbrx" if is_granite else "smollm")
    writer.add_file_type(gguf.LlamaFileType[PRECISIONS[precision]])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    _add_tokenizer(writer, folder, config)
    _add_weights(writer, folder, config, gguf.GGMLQuantizationType[precision.upper()])
    _finish(writer)


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer, folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    settings = json.loads((folder / "tokenizer_config.json").read_text("utf-8"))
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if (template := folder / "chat_template.jinja").exists():
        settings["chat_template"] = template.read_text("utf-8")
    if "chat_template" in settings:
        writer.add_chat_template(settings["chat_template"])


def _llama_weights(folder):
    """Granite 4 holds the gate and the up projection in one matrix."""
    for name, weight in load_file(folder / "model.safetensors").items():
        if "input_linear" in name:
            for part, half in zip(("gate", "up"), weight.chunk(2), strict=True):
                yield name.replace("shared_mlp.input_linear", f"mlp.{part}_proj"), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weight


def _add_weights(writer, folder, config, kind):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    for name, weight in _llama_weights(folder):
        # llama.cpp rotates neighbouring pairs, where transformers pairs a head's two halves.
        if turned := re.search(r"\.([qk])_proj", name):
            halves = weight.unflatten(0, (heads[turned[1]], 2, -1))
            weight = halves.transpose(1, 2).reshape(weight.shape)
        stored = kind if weight.dim() > 1 else gguf.GGMLQuantizationType.F32
        data = gguf.quantize(weight.to(torch.float32).numpy(), stored)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=stored)


_ATTENTION = {"attn_q": (64, 64), "attn_k": (32, 64), "attn_v": (32, 64), "attn_output": (64, 64)}
_ATTENTION |= {"ffn_gate": (64, 64), "ffn_up": (64, 64), "ffn_down": (64, 64), "ffn_norm": (64,)}
_LAYERS = {
    "llama": _ATTENTION,
    "gemma3": _ATTENTION
    | {"attn_q_norm": (32,), "attn_k_norm": (32,)}
    | {"post_attention_norm": (64,), "post_ffw_norm": (64,)},
    "lfm2": _ATTENTION | {"attn_q_norm": (32,), "attn_k_norm": (32,)},
    "mamba": {"ssm_in": (256, 64), "ssm_conv1d": (128, 4), "ssm_x": (36, 128), "ssm_dt": (128, 4)}
    | {"ssm_out": (64, 128), "ssm_conv1d.bias": (128,), "ssm_dt.bias": (128,)},
}


def write_tiny(path, architecture, template=None, tags=()):
    """Random weights with a SentencePiece tokenizer. Gemma slides, Mamba recurs, LFM2 is hybrid.

    Its prompts begin with a start token. `tags` are user-defined tokens.
    """
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(2)
    writer.add_context_length(2048)
    writer.add_embedding_length(64)
    writer.add_feed_forward_length(64)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_head_count(0 if architecture == "mamba" else 2)
    writer.add_head_count_kv({"mamba": 0, "lfm2": [0, 1]}.get(architecture, 1))
    writer.add_shortconv_l_cache(3)
    if architecture == "gemma3":
        writer.add_sliding_window(8)
    for name, size in {"conv_kernel": 4, "inner_size": 128, "state_size": 16}.items():
        getattr(writer, f"add_ssm_{name}")(size)
    writer.add_ssm_time_step_rank(4)

    words = ["▁", "a", "b", "▁a", "▁b"]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words, *tags]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * len(words), *[4] * len(tags)])
    if template:
        writer.add_chat_template(template)
    writer.add_token_scores([0.0] * len(tokens))

    random = np.random.default_rng(0)
    last_norm = "token_embd_norm" if architecture == "lfm2" else "output_norm"
    shapes = {"token_embd": (len(tokens), 64), last_norm: (64,)}
    for layer in range(2):
        own = {"attn_norm": (64,)} | _LAYERS[architecture]
        if architecture == "lfm2" and layer == 0:
            own = {name: own[name] for name in own if "ffn" in name or name == "attn_norm"}
            own |= {
                "shortconv.conv": (64, 3),
                "shortconv.in_proj": (192, 64),
                "shortconv.out_proj": (64, 64),
            }
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
        if architecture == "mamba":
            writer.add_tensor(f"blk.{layer}.ssm_a", np.full((128, 16), -0.1, np.float32))
            writer.add_tensor(f"blk.{layer}.ssm_d", np.ones(128, np.float32))
    for name, shape in shapes.items():
        data = random.normal(float("norm" in name), 0.15, shape).astype(np.float32)
        writer.add_tensor(name if name.endswith("bias") else f"{name}.weight", data)
    _finish(writer)
    return str(path)
