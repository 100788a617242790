"""The token tree gives the logits of a plain forward pass, whatever came before."""

import random

import numpy as np
import pytest
import torch

import lmmagic
from lmmagic.models.protocol import Request
from lmmagic.models.pytorch import attention, packed, pretrained
from lmmagic.models.pytorch.families import PACKABLE
from lmmagic.models.pytorch.fused_llama import FusedLlama
from lmmagic.models.pytorch.networks import StockNetwork
from lmmagic.models.pytorch.plain import PlainEngine
from tests.support.toys import (
    SMALL,
    TOKENIZER_KINDS,
    holes,
    tiny_model,
    tiny_network,
    tiny_tokenizer,
)


def uncached(network, request):
    with torch.inference_mode():
        return network(torch.tensor([request.tokens])).logits[0, -request.rows :].numpy()


def fused_model(network, tokenizer, folder, cache_mb):
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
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
        model = fused_model(network, tokenizer, tmp_path, cache_mb)
    else:
        model = lmmagic.model(network, tokenizer=tokenizer, cache_mb=cache_mb)
    assert isinstance(model._engine._network, FusedLlama if fused else StockNetwork)
    assert_agrees(model, network, seed=1, rounds=60)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
MULTIPLIERS = {"embedding_multiplier": 3, "attention_multiplier": 0.1}
MULTIPLIERS |= {"residual_multiplier": 0.3, "logits_scaling": 4}
DENSE = {"layer_types": ["attention"] * 2, "num_local_experts": 0, "mamba_n_heads": 4}
DENSE |= {"position_embedding_type": "rope", "shared_intermediate_size": 48}
SCALED = {"rope_theta": 1e4, "original_max_position_embeddings": 16}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {"sliding_window": None}) for family in ("llama", "mistral", "qwen2", "qwen3")),
        ("granite", MULTIPLIERS),
        ("granitemoehybrid", MULTIPLIERS | DENSE),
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
    model = fused_model(network, tokenizer, tmp_path, 1)
    assert isinstance(model._engine._network, FusedLlama)
    assert_agrees(model, network, seed=5, rounds=10)


@pytest.mark.parametrize("family", PACKABLE)
def test_each_packed_family_equals_separate_passes(family):
    tokenizer = tiny_tokenizer()
    window = {"sliding_window": None} if family == "mistral" else {}
    network = tiny_network(len(tokenizer), family, **window)
    model = lmmagic.model(network, tokenizer=tokenizer, cache_mb=1)
    assert isinstance(model._engine, packed.PackedEngine)
    assert_agrees(model, network, seed=2, rounds=10)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("mistral", {"sliding_window": 8}),
        ("gemma3_text", {"sliding_window": 8, "head_dim": 8}),
        ("bloom", {}),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}),
        ("mamba", {}),
    ],
)
def test_other_families_take_the_plain_path(family, changes):
    tokenizer = tiny_tokenizer()
    network = tiny_network(len(tokenizer), family, **changes)
    model = lmmagic.model(network, tokenizer=tokenizer)
    assert isinstance(model._engine, PlainEngine)
    assert_agrees(model, network, seed=3, rounds=12)


def test_a_real_model_agrees_with_transformers_in_float32():
    import transformers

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
