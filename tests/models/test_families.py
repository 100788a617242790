"""Models of other families, adapters, and model objects that belong to the user."""

import copy

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import lmmagic
from tests.support.toys import LONG_PROGRAMS, TODAYS_FAMILIES, holes, tiny_network, tiny_tokenizer

PROMPT = "the cat sat on the mat.\n"
FAMILIES = TODAYS_FAMILIES | {family: (family, {}) for family in ("llama", "gpt2", "bloom")}


def network_of(name, tokenizer):
    family, changes = FAMILIES[name]
    return tiny_network(len(tokenizer), family, **changes)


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
    network = network_of(family, tokenizer)
    network.save_pretrained(tmp_path)
    expected = generated(network, tokenizer)
    assert decoded(lmmagic.model(network, tokenizer=tokenizer)) == expected
    assert decoded(lmmagic.model(tmp_path, tokenizer=tokenizer, dtype="float32")) == expected
    lmmagic.models.registry.unload(str(tmp_path))


@pytest.mark.parametrize("family", TODAYS_FAMILIES)
def test_few_tokens_are_computed_twice(family, tokenizer):
    model = lmmagic.model(network_of(family, tokenizer), tokenizer=tokenizer)
    for source in LONG_PROGRAMS.values():
        result = lmmagic.run(source, model=model)
        assert result.usage.computed_tokens <= 1.3 * len(tokenizer.encode(result.prompt))
    assert result.usage.forward_passes == 1


TOWER = {"hidden_size": 16, "intermediate_size": 16}
PIXTRAL = TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
QWEN_TOWER = TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 32}


@pytest.mark.parametrize(
    ("family", "text_family", "tower"),
    [
        ("mistral3", "ministral3", PIXTRAL),
        ("qwen3_vl", "qwen3_vl_text", QWEN_TOWER | {"deepstack_visual_indexes": [0]}),
        ("qwen3_5", "qwen3_5_text", QWEN_TOWER),
    ],
)
def test_a_model_that_also_sees_images_writes_text(family, text_family, tower, tokenizer, tmp_path):
    text = network_of("Qwen3.5" if family == "qwen3_5" else "llama", tokenizer).config.to_dict()
    text |= {"model_type": text_family, "head_dim": 128, "rope_parameters": None}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=tower)
    network = transformers.AutoModelForImageTextToText.from_config(config).eval()
    network.save_pretrained(tmp_path)
    model = lmmagic.model(tmp_path, tokenizer=tokenizer, dtype="float32")
    assert model.details == "float32 on cpu"
    assert decoded(model, 8) == generated(network, tokenizer, 8)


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


@pytest.mark.parametrize("family", ["llama", "gpt2", "LFM2"])
def test_a_users_model_is_left_as_it_was_and_followed_as_it_changes(family, tokenizer):
    network = network_of(family, tokenizer).train()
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


def test_a_write_through_data_is_noticed(tokenizer):
    network = tiny_network(len(tokenizer))
    model = lmmagic.model(network, tokenizer=tokenizer)

    def shares(model):
        return holes('"a cab[X]" distribution X in [" red", " blue"]', model)["log P(X)"]

    first, scored = decoded(model), shares(model)
    network.model.layers[0].mlp.down_proj.weight.data[:, 5] = 9  # one neuron
    fresh = lmmagic.model(copy.deepcopy(network), tokenizer=tokenizer)
    assert scored != shares(model) == shares(fresh)
    network.lm_head.weight.data.neg_()
    assert first != decoded(model) == generated(network, tokenizer)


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
