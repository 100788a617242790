"""The token tree gives the logits of a plain forward pass, whatever came before."""

import random

import numpy as np
import pytest
import torch
import transformers

import lmmagic
from lmmagic.models.protocol import Request
from lmmagic.models.pytorch import attention, packed, pretrained, recurrent
from lmmagic.models.pytorch.fused_llama import FusedLlama
from lmmagic.models.pytorch.plain import PlainEngine
from lmmagic.models.pytorch.stock import StockNetwork
from tests.support.toys import (
    SLIDING,
    SMALL,
    TODAYS_FAMILIES,
    TOKENIZER_KINDS,
    holes,
    tiny_model,
    tiny_network,
    tiny_tokenizer,
)


def uncached(network, request):
    with torch.inference_mode():
        return (
            network(torch.tensor([request.tokens]), use_cache=False)
            .logits[0, -request.rows :]
            .numpy()
        )


def saved_model(network, tokenizer, folder, cache_mb):
    network.save_pretrained(folder, max_shard_size="40KB")
    return pretrained.load(str(folder), tokenizer, "float32", "cpu", cache_mb, {})


def random_requests(rng, history, vocabulary_size):
    requests = []
    for _ in range(rng.randint(1, 5)):
        earlier = rng.choice(history)
        stem = earlier[: rng.choice([len(earlier), rng.randint(0, len(earlier))])][:50]
        tokens = stem + tuple(rng.choices(range(vocabulary_size), k=rng.choice([0, 1, 1, 3, 20])))
        tokens = tokens or (5,)
        draft = tuple(rng.choices(range(vocabulary_size), k=rng.choice([0, 0, 3])))
        requests.append(Request(tokens, rng.randint(1, min(len(tokens), 3)), draft))
        history.append(tokens + draft)
    return requests


def assert_agrees(model, network, seed, rounds):
    rng, history = random.Random(seed), [()]
    for _ in range(rounds):
        requests = random_requests(rng, history, 40)
        for request, prediction in zip(requests, model.predict(requests), strict=True):
            np.testing.assert_allclose(prediction.rows, uncached(network, request), atol=2e-4)


@pytest.mark.parametrize("kind", TOKENIZER_KINDS)
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("cache_mb", [0.02, 0.06, 4])
def test_cached_logits_equal_uncached(kind, fused, cache_mb, monkeypatch, tmp_path):
    monkeypatch.setattr(packed, "PASS_TOKENS", 16)
    tokenizer = tiny_tokenizer(kind)
    network = tiny_network(len(tokenizer))
    if fused:
        model = saved_model(network, tokenizer, tmp_path, cache_mb)
    else:
        model = lmmagic.model(network, tokenizer=tokenizer, cache_mb=cache_mb)
    assert isinstance(model._engine._network, FusedLlama if fused else StockNetwork)
    assert_agrees(model, network, seed=1, rounds=30)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALED = {"rope_theta": 1e4, "original_max_position_embeddings": 16}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {"sliding_window": None}) for family in ("llama", "mistral", "qwen2", "qwen3")),
        ("granite", {"attention_multiplier": 0.1, "logits_scaling": 4}),
        TODAYS_FAMILIES["Granite 4"],
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("llama", {"rope_parameters": LLAMA3 | SCALED}),
        ("qwen3", {"rope_parameters": {"rope_type": "yarn", "factor": 128.0} | SCALED}),
    ],
)
def test_each_fused_family_equals_its_stock_layers(family, changes, monkeypatch, tmp_path):
    monkeypatch.setattr(attention, "_CALL_COST", 0)  # so that small passes are split too
    monkeypatch.setattr(attention, "_KEY_COST", 0)
    tokenizer = tiny_tokenizer()
    network = tiny_network(len(tokenizer), family, **changes)
    for name, weight in network.named_parameters():
        if "bias" in name or "norm" in name:
            weight.data += 0.2 * torch.randn_like(weight)
    model = saved_model(network, tokenizer, tmp_path, 1)
    assert isinstance(model._engine._network, FusedLlama)
    assert_agrees(model, network, seed=5, rounds=10)


EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
GEMMA_4 = SLIDING | {"num_hidden_layers": 4, "layer_types": SLIDING["layer_types"] * 2}
GEMMA_4 |= {"num_kv_shared_layers": 2, "global_head_dim": 16, "final_logit_softcapping": 3.0}
GEMMA_4 |= {"vocab_size_per_layer_input": 400, "hidden_size_per_layer_input": 8}
FALCON_H1 = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16}
SWITCH = {"original_max_position_embeddings": 24}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.0, 3.0, 5.0, 9.0]}
PACKED = TODAYS_FAMILIES | {
    "learned positions": ("gpt2", {}),
    "one window for all layers": ("mistral", {"sliding_window": 8}),
    "shared keys and capped logits": ("gemma4_text", GEMMA_4),
    "experts": ("qwen3_moe", EXPERTS),
    "no attention": ("mamba", {}),
    "attention beside a state": ("falcon_h1", FALCON_H1 | {"head_dim": 8}),
    "LongRoPE": ("phi3", SWITCH | {"rope_parameters": LONGROPE | SWITCH | {"rope_theta": 1e4}}),
}


@pytest.mark.parametrize("name", PACKED)
def test_packed_passes_on_16_bit_weights_equal_the_models_own_in_float32(
    name, tmp_path, monkeypatch
):
    monkeypatch.setattr(packed, "PASS_TOKENS", 20)
    tokenizer, (family, changes) = tiny_tokenizer(), PACKED[name]
    tiny_network(len(tokenizer), family, **changes).bfloat16().save_pretrained(tmp_path)
    network = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    loaded = pretrained.load(str(tmp_path), tokenizer, "float32", "cpu", 0.1, {})
    for model in loaded, lmmagic.model(network, tokenizer=tokenizer, cache_mb=1):
        assert model.details == "float32 on cpu"
        assert_agrees(model, network, seed=2, rounds=8)


def test_recurrent_states_are_bounded_and_those_dropped_are_replayed(monkeypatch):
    monkeypatch.setattr(recurrent, "_LEAST_STATES", 1)
    monkeypatch.setattr(recurrent, "_LONG_RUN", 10)
    tokenizer, (family, changes) = tiny_tokenizer(), TODAYS_FAMILIES["Qwen3.5"]
    network = tiny_network(len(tokenizer), family, **changes)
    model = lmmagic.model(network, tokenizer=tokenizer, cache_mb=0.001)
    assert_agrees(model, network, seed=6, rounds=25)
    options = [Request((5, 6, 7, first, 9)) for first in range(40)]
    model.predict(options)
    assert len(model._engine._network._states._states) < 10


@pytest.mark.parametrize(
    ("family", "changes"),
    [("bloom", {}), ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 8})],
)
def test_attention_that_counts_slots_takes_the_plain_path_and_still_forks(family, changes):
    tokenizer = tiny_tokenizer()
    network = tiny_network(len(tokenizer), family, **changes)
    model = lmmagic.model(network, tokenizer=tokenizer)
    assert "one sequence at a time" in model.details
    assert_agrees(model, network, seed=3, rounds=8)
    forks = [Request((*range(50, 80), last)) for last in (1, 2)]
    assert [answer.computed_tokens for answer in model.predict(forks)] == [31, 1]


def test_the_self_check_notices_a_layer_that_mixes_neighbours():
    tokenizer = tiny_tokenizer()
    network = tiny_network(len(tokenizer))
    network.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output.cumsum(1))
    model = lmmagic.model(network, tokenizer=tokenizer)
    assert isinstance(model._engine, PlainEngine) and "changes its logits" in model.details


def test_a_real_model_agrees_with_transformers_in_float32():
    network = transformers.AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    model = lmmagic.model(SMALL, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL)
    prompt = "Rome is in Italy, Oslo is in Norway, and Paris is in"
    inputs = tokenizer(prompt, return_tensors="pt")
    generated = network.generate(**inputs, max_new_tokens=20, do_sample=False)[0]
    result = lmmagic.run('"{prompt}[X]" where len(TOKENS(X)) <= 20', model=model, prompt=prompt)
    assert result.prompt == tokenizer.decode(generated, skip_special_tokens=True)
    request = Request(tuple(generated.tolist()), rows=20)
    np.testing.assert_allclose(
        model.predict([request])[0].rows, uncached(network, request), atol=1e-3
    )


def test_the_cache_outlives_a_run_and_only_the_edit_is_computed(tiny):
    passage = "the cat sat on the mat. " * 8
    source = '"{passage}[A] and {tail}[B]" where len(TOKENS(A)) == 4 and len(TOKENS(B)) == 1'
    first = lmmagic.run(source, model=tiny, passage=passage, tail="tea")
    again = lmmagic.run(source, model=tiny, passage=passage, tail="tea")
    edited = lmmagic.run(source, model=tiny, passage=passage, tail="red")
    assert first.usage.computed_tokens > 40
    assert (again.prompt, again.usage.forward_passes) == (first.prompt, 0)
    assert 0 < edited.usage.computed_tokens < 12


def test_template_text_and_forced_tokens_take_no_passes_of_their_own():
    source = """
    "Drink:[A] and then a long stretch of template text[B], and more[C]"
    where A in [" green tea or black coffee", "!"] and B == " the cat sat on the mat" \\
        and len(TOKENS(C)) == 1
    """
    result = lmmagic.run(source, model=tiny_model())
    assert result.usage.forward_passes == 2
    forced = result.holes[1].steps
    assert all(step.forced and 0 < step.probability < 1 for step in forced)


def test_the_cache_is_bounded():
    model = tiny_model(cache_mb=0.05)
    capacity = len(model._engine.tree.owners)
    for index in range(40):
        holes('"{index} the cat sat on the mat[X]" where len(TOKENS(X)) < 5', model, index=index)
    assert model._engine.tree.size <= len(model._engine.tree.owners) == capacity


@pytest.mark.parametrize("place", ["forward", "arrange", "attach"])
def test_an_interrupt_leaves_the_cache_right(place, monkeypatch):
    tokenizer = tiny_tokenizer()
    network = tiny_network(len(tokenizer))
    model = lmmagic.model(network, tokenizer=tokenizer, cache_mb=0.06)
    rng, history = random.Random(4), [()]
    for _ in range(10):
        model.predict(random_requests(rng, history, 40))
        owner = model._engine._network if place == "forward" else model._engine.tree
        original = getattr(owner, place)

        def interrupted(*arguments, original=original):
            original(*arguments)
            raise KeyboardInterrupt

        request = Request((*rng.choice(history)[:30], *rng.choices(range(40), k=6)))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, place, interrupted)
            model.predict([request])
        for asked in (request, Request(history[-1])):
            np.testing.assert_allclose(
                model.predict([asked])[0].rows, uncached(network, asked), atol=2e-4
            )


def test_rows_that_overfill_the_cache_take_turns_and_are_computed_once():
    source = '"{index} {text}[X]" where len(TOKENS(X)) == 12'
    rows = [{"index": index, "text": "the cat sat on the mat. " * 8} for index in range(12)]
    roomy = lmmagic.query(source, model=tiny_model()).map(rows, progress=False)
    tight = lmmagic.query(source, model=tiny_model(cache_mb=0.12)).map(rows, progress=False)
    assert [result.prompt for result in tight] == [result.prompt for result in roomy]
    work = [sum(result.usage.computed_tokens for result in batch) for batch in (tight, roomy)]
    assert work[0] < 1.5 * work[1]
