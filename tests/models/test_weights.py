"""Weights stay in 16 bits, or in 8 on request, on the fused layers and on transformers' own."""

import threading

import numpy as np
import pytest
import torch
from torch.nn import functional

import lmmagic
from lmmagic.models.protocol import Request
from lmmagic.models.pytorch import kernels, pretrained, weights
from tests.support.toys import TODAYS_FAMILIES, tiny_network, tiny_tokenizer

needs_fbgemm = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines, reason="this torch has no fbgemm"
)


def loaded(name, folder, dtype):
    tokenizer, (family, changes) = tiny_tokenizer(), TODAYS_FAMILIES[name]
    network = tiny_network(len(tokenizer), family, initializer_range=0.1, **changes)
    network.bfloat16().save_pretrained(folder)
    return pretrained.load(str(folder), tokenizer, dtype, "cpu", 1, {})


def logits(model, start=5):
    return np.stack(model.predict([Request(tuple(range(start, start + 20)), rows=20)])[0].rows)


@pytest.mark.parametrize("name", ["Granite 4", "Gemma 3"])
def test_no_matrix_is_held_in_32_bits(name, tmp_path, monkeypatch):
    held = []
    monkeypatch.setattr(weights, "prepack", lambda some, _: held.extend(some))
    network = loaded(name, tmp_path, "float32")._engine._network
    assert len(held) > 8 and {weight.stored.dtype for weight in held} == {torch.bfloat16}
    assert name == "Granite 4" or all(part.ndim == 1 for part in network._model.parameters())


@needs_fbgemm
def test_passes_are_the_same_before_and_after_prepacking_in_the_background(tmp_path, monkeypatch):
    may_pack, packed, kernel = threading.Event(), [], kernels.fbgemm_float16

    def held_back(weight):
        may_pack.wait()
        packed.append(threading.current_thread())
        return kernel(weight)

    monkeypatch.setattr(kernels, "fbgemm_float16", held_back)
    monkeypatch.setattr(kernels, "works", lambda *_: True)
    monkeypatch.setattr(weights, "allowed_threads", lambda: 2)
    monkeypatch.setattr(weights, "_PART", 1000)
    try:
        model = loaded("Granite 4", tmp_path, "float32")
        before = logits(model)
    finally:
        may_pack.set()
    weights.wait_until_prepacked()
    model._engine._clear()
    np.testing.assert_allclose(logits(model), before, atol=1e-5)
    assert packed and threading.current_thread() not in packed
    assert all(weight.stored is None for weight in model._engine._network.weights)


@needs_fbgemm
@pytest.mark.parametrize("name", ["Granite 4", "Qwen3.5"])
def test_int8_stays_near_float32(name, tmp_path):
    exact, rounded = (loaded(name, tmp_path, dtype) for dtype in ("float32", "int8"))
    assert rounded.details == "int8 on cpu"
    assert 0 < (logits(rounded) - logits(exact)).std() < 0.1 * logits(exact).std()


@needs_fbgemm
@pytest.mark.parametrize("width", [128, 72, 7])
def test_int8_is_not_upset_by_a_far_larger_token_or_an_empty_one(width):
    torch.manual_seed(0)
    weight, rows = torch.randn(16, width), torch.randn(3, width) * torch.tensor([[1e4], [1], [0]])
    expected, product = functional.linear(rows, weight), kernels.fbgemm_int8(weight)
    for found in product(rows), torch.cat([product(row[None]) for row in rows]):
        assert ((found - expected).norm(dim=1) <= 0.05 * expected.norm(dim=1) + 1e-6).all()


def test_int8_is_refused_where_it_has_no_kernel(monkeypatch):
    monkeypatch.setattr(kernels, "works", lambda *_: False)
    with pytest.raises(lmmagic.OptionError, match="Q8_0 GGUF"):
        lmmagic.model("toy/never-fetched", dtype="int8")


@needs_fbgemm
def test_a_weight_beyond_float16s_range_is_not_clipped():
    weight = torch.full((8, 8), 2.0**20).bfloat16()
    assert kernels.fbgemm_float16(weight)(torch.ones(1, 8))[0, 0] == 2**23


@needs_fbgemm
def test_a_layer_may_still_read_a_weight_that_was_prepacked():
    stored = torch.randn(6, 8).bfloat16()
    weight = weights.Weight(stored, torch.float32)
    weight.prepack(kernels.fbgemm_float16, lambda: True)
    torch.testing.assert_close(weight.T, stored.float().T)
