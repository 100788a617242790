"""Models of other families, adapters, and model objects that belong to the user."""

import copy

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

import lmmagic
from tests.support.toys import tiny_network, tiny_tokenizer

PROMPT = "the cat sat on the mat.\n"
FAMILIES = {
    "llama": {},
    "qwen3": {},
    "gemma2": {"sliding_window": 8, "head_dim": 8},
    "gemma3_text": {"sliding_window": 8, "head_dim": 8},
    "mistral": {"sliding_window": 8},
    "phi": {},
    "phi3": {},
    "gpt2": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "falcon_h1": {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8, "head_dim": 8},
}


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_tokenizer()


def generated(network, tokenizer, count=24):
    """A random model would write half characters, so both sides keep to ASCII."""
    others = [t for t in range(len(tokenizer)) if not tokenizer.decode(t).isascii()]
    inputs = tokenizer(PROMPT, return_tensors="pt", return_token_type_ids=False)
    tokens = network.generate(
        **inputs, max_new_tokens=count, do_sample=False, suppress_tokens=[0, 1, 2, 3, *others]
    )
    return tokenizer.decode(tokens[0])


def decoded(model, count=24):
    source = r'"{prompt}[X]" where len(TOKENS(X)) == count and REGEX(X, "[\x00-\x7f]*")'
    source += ' or X == "never" * 99'  # so that a masked favourite does not end the hole
    return lmmagic.run(source, model=model, prompt=PROMPT, count=count).prompt


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text_is_that_of_generate_past_the_window_too(family, tokenizer, tmp_path):
    network = tiny_network(len(tokenizer), family, **FAMILIES[family])
    network.save_pretrained(tmp_path)
    expected = generated(network, tokenizer)
    assert decoded(lmmagic.model(network, tokenizer=tokenizer)) == expected
    assert decoded(lmmagic.model(tmp_path, tokenizer=tokenizer, dtype="float32")) == expected
    lmmagic.models.registry.unload(str(tmp_path))


def lora(network):
    return peft.get_peft_model(network, lora_config()).eval()


def lora_config():
    return peft.LoraConfig(
        target_modules=["q_proj", "v_proj", "lm_head"], init_lora_weights=False, lora_alpha=64
    )


def test_switching_adapters_changes_the_text(tokenizer):
    network = lora(tiny_network(len(tokenizer)))
    network.add_adapter("other", lora_config())
    model, texts = lmmagic.model(network.eval(), tokenizer=tokenizer), set()

    def compare():
        texts.add(text := decoded(model))
        assert text == generated(network, tokenizer)

    compare()
    with network.disable_adapter():
        compare()
    network.set_adapter("other")
    compare()
    assert len(texts) == 3


@pytest.mark.parametrize("config", [peft.PromptTuningConfig, peft.PrefixTuningConfig])
@pytest.mark.filterwarnings("ignore:Position ids")
def test_adapters_that_add_tokens_of_their_own(config, tokenizer):
    tuning = config(task_type="CAUSAL_LM", num_virtual_tokens=4)
    network = peft.get_peft_model(tiny_network(len(tokenizer)), tuning).eval()
    model = lmmagic.model(network, tokenizer=tokenizer)
    assert decoded(model, 10) == generated(network, tokenizer, 10)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_a_saved_adapter_loads_on_its_base_model(tokenizer, tmp_path):
    base = tiny_network(len(tokenizer))
    base.save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    base.name_or_path = str(tmp_path / "base")
    network = lora(base)
    network.save_pretrained(tmp_path / "adapter")
    model = lmmagic.model(tmp_path / "adapter", dtype="float32")
    assert decoded(model) == generated(network, tokenizer)


@pytest.mark.parametrize("family", ["llama", "gpt2", "lfm2"])
def test_a_users_model_is_left_as_it_was_and_followed_as_it_changes(family, tokenizer):
    network = tiny_network(len(tokenizer), family, **FAMILIES[family]).train()
    before = copy.deepcopy(network)
    model = lmmagic.model(network, tokenizer=tokenizer)
    first = decoded(model)
    assert (repr(network), network.config) == (repr(before), before.config)
    assert all(module.training and not module._forward_hooks for module in network.modules())
    torch.testing.assert_close(network.state_dict(), before.state_dict(), rtol=0, atol=0)

    optimizer = torch.optim.AdamW(network.parameters(), lr=0.1, fused=True)
    tokens = tokenizer(PROMPT, return_tensors="pt")["input_ids"]
    network(tokens, labels=tokens).loss.backward()
    optimizer.step()
    assert first != decoded(model) == generated(network.eval(), tokenizer)
    assert decoded(model, 3) == generated(network.double(), tokenizer, 3) == decoded(model, 3)
    assert model.details == "float64 on cpu"


def test_a_folder_that_is_saved_again_is_loaded_again(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    handles = []
    for seed in (1, 2):
        network = tiny_network(len(tokenizer), seed=seed)
        network.save_pretrained(tmp_path)
        handles.append((lmmagic.model(tmp_path, dtype="float32"), generated(network, tokenizer)))
    assert all(decoded(model) == expected for model, expected in handles)


@pytest.mark.parametrize("name", ["self_attn.k_proj", "self_attn.q_norm", "input_layernorm"])
@pytest.mark.parametrize("is_missing", [True, False])
def test_a_checkpoint_that_lacks_a_weight_is_refused(name, is_missing, tokenizer, tmp_path):
    tiny_network(len(tokenizer), "qwen3").save_pretrained(tmp_path)
    weights, key = load_file(tmp_path / "model.safetensors"), f"model.layers.1.{name}.weight"
    shorter = weights.pop(key)[:4]
    save_file(weights | ({} if is_missing else {key: shorter}), tmp_path / "model.safetensors")
    with pytest.raises(lmmagic.ModelError, match=f"lack {key}"):
        lmmagic.model(tmp_path, tokenizer=tokenizer)
