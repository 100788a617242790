"""Drafts, replays, fused layers and the cache change what a run costs, and never what it gives."""

import collections
import warnings

import numpy as np
import pytest
import torch
import transformers

import lmmagic
from lmmagic.decoding import memo, speculation
from lmmagic.models.pytorch import engines
from tests.support.toys import SMALL, holes, tiny_model, tiny_network, tiny_tokenizer

PASSAGE = "Mara Lind, aged 42, is a baker in Bergen. Mara Lind bakes rye bread."
PROGRAMS = [
    '"{text} Again: Mara[X]" where len(TOKENS(X)) <= 14',
    '"{text}\\nAge: [AGE: int]\\nCity:[CITY]" where CITY in [" Bergen, Norway", " Bern", " Oslo"]',
    'beam(n=2) "{text} She[X]" where len(TOKENS(X)) <= 3',
    'sample(n=2, seed=1) "{text} Mara[X]" where len(TOKENS(X)) <= 4',
    '"{text} Her bread is[X]" distribution X in [" rye", " white and soft"]',
]


def texts(model):
    found = [lmmagic.run(source, model=model, text=PASSAGE) for source in PROGRAMS]
    return [[r.prompt for r in f] if isinstance(f, list) else f.prompt for f in found]


@pytest.mark.slow
def test_each_optimisation_off_gives_the_same_text_in_float32(monkeypatch):
    network = transformers.AutoModelForCausalLM.from_pretrained(SMALL, dtype=torch.float32)
    fused = lmmagic.model(SMALL, dtype="float32")
    expected = texts(fused)
    assert texts(fused) == expected  # replayed
    monkeypatch.setattr(memo, "MAX_STEPS", 0)
    fused.memory().pop(memo.Memo)
    assert texts(fused) == expected  # from the cache
    assert texts(lmmagic.model(network, tokenizer=SMALL)) == expected  # on stock layers
    monkeypatch.setattr(speculation, "MAX_DRAFT", 0)
    monkeypatch.setattr(engines, "_TOLERANCES", {4: -1})
    assert texts(lmmagic.model(network, tokenizer=SMALL)) == expected  # with none of them


def test_sampling_with_drafts_has_the_models_distribution(monkeypatch):
    tokenizer = tiny_tokenizer()
    network = tiny_network(len(tokenizer), initializer_range=0.18)
    model, digits = lmmagic.model(network, tokenizer=tokenizer), tokenizer.encode("456")
    source = 'sample(n=4) "{start}\\n[X]" where REGEX(X, "[456]+") and len(TOKENS(X)) == 3'
    monkeypatch.setattr(speculation, "_HOPELESS", 0)
    monkeypatch.setattr(model._engine, "pass_cost", 1e9)  # every draft is computed
    drafted, predict = [], model.predict
    monkeypatch.setattr(model, "recall", lambda request: None)
    monkeypatch.setattr(
        model, "predict", lambda some: drafted.extend(r.draft for r in some) or predict(some)
    )
    runs = (lmmagic.run(source, model=model, start="4545454", seed=seed) for seed in range(200))
    counts = collections.Counter(result.variables["X"] for run in runs for result in run)
    assert sum(map(bool, drafted)) > 800

    def probability(text):
        tokens = tokenizer.encode(f"4545454\n{text}")
        with torch.inference_mode():
            shares = network(torch.tensor([tokens])).logits[0, -4:-1][:, digits].softmax(-1)
        return float(shares[range(3), [digits.index(token) for token in tokens[-3:]]].prod())

    values = [a + b + c for a in "456" for b in "456" for c in "456"]
    expected = 800 * np.array([probability(value) for value in values])
    observed = np.array([counts[value] for value in values])
    assert expected.max() > 3 * expected.min() and observed.sum() == 800
    assert ((observed - expected) ** 2 / expected).sum() < 54  # chi-squared, 26 degrees, p = 0.001


def test_copying_from_the_prompt_or_the_last_run_takes_few_passes(small):
    sentence = "The quiet baker of Bergen walks beside the water every single morning."
    source = '"{before}The quiet[X]" where len(TOKENS(X)) <= 12'
    usage = lmmagic.run(source, model=small, before=f"{sentence}\n" * 2).usage
    assert usage.generated_tokens == 12 and usage.forward_passes <= 6


def test_guesses_that_keep_failing_are_no_longer_made():
    drafter, random = speculation.Drafter(), np.random.default_rng(0)
    drafter.read((1, 2, 3, 1), 0)
    assert drafter.draft((1,), 8, False)
    for _ in range(300):
        drafter.learn((int(random.integers(10**9)), 1), int(random.integers(10**9)), False)
    assert not drafter.draft((7, 1), 8, False)


def flood(model):
    for index in range(12):
        holes('"{index} on the mat {index}[X]" where len(TOKENS(X)) < 9', model, index=index)
    model._engine._clear()


@pytest.mark.parametrize(
    "decoder", ["argmax", "sample(seed=3)", "beam(n=3)", "beam_sample(seed=1)"]
)
def test_an_unchanged_run_is_replayed_whatever_ran_in_between(decoder):
    model = tiny_model()
    source = f"""{decoder}
    "Drink: [A] [B: list[bool]] [C]" where A in ["green tea", "black coffee"] and len(B) < 3 \\
        and STOPS_BEFORE(C, "a") and len(C) > 2 and len(TOKENS(C)) < 20
    "[D]" distribution D in ["red", "blue"]
    """

    def best():
        found = lmmagic.run(source, model=model)
        return found[0] if isinstance(found, list) else found

    first = best()
    flood(model)
    again = best()
    assert (again.holes, again.score) == (first.holes, first.score)
    assert first.usage.forward_passes > again.usage.forward_passes == 0
    assert again.usage.billable_tokens == first.usage.billable_tokens


def test_a_replay_never_hides_a_change(tiny):
    def value(clause, **inputs):
        return holes(f'"the cat[X]" where {clause}', tiny, **inputs)["X"]

    assert [value("X in options", options=[one]) for one in "ab"] == ["a", "b"]
    long = "(?:zz){0}" * 40  # a pattern's repr is cut short
    assert [value("REGEX(X, pattern)", pattern=long + one) for one in "ab"] == ["a", "b"]
    free = value("X in ['a', 'b'] and is_good(X)", is_good=lambda text: True)
    assert value("X in ['a', 'b'] and is_good(X)", is_good=lambda text: text != free) != free
    assert value("X in ['a', 'b'] and is_good(X)", is_good=lambda text: True) == free
    source = 'sample(temperature=9) "the cat[X]" where len(TOKENS(X)) == 6'
    assert len({holes(source, tiny, seed=seed)["X"] for seed in (1, 2, None, None)}) == 4


@pytest.mark.parametrize("check", ['"cat" in X', "hash(len(X)) % 5 == 0"])
def test_a_seeded_repair_does_not_depend_on_what_the_cache_holds(check):
    model = tiny_model()
    source = f'sample(n=2) "the[X]" where len(TOKENS(X)) < 9\nsuggest {check}'

    def run(seed):
        model.memory().clear()
        return [r.prompt for r in lmmagic.run(source, model=model, seed=seed, retries=2)]

    with warnings.catch_warnings(action="ignore"):
        assert all(run(seed) == run(seed) for seed in range(5))
