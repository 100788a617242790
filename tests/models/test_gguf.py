"""llama.cpp's shared cache gives the logits of a fresh pass, and GGUF files load or say why not."""

import os
import random
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest

import lmmagic
from lmmagic import ModelError, OptionError
from lmmagic.models import registry
from lmmagic.models.llamacpp import files as gguf_files
from lmmagic.models.protocol import Request
from lmmagic.trace import Text
from tests.models.test_cache import random_requests
from tests.support.gguf_maker import gguf_of, write_tiny
from tests.support.toys import SMALL, holes

if not os.environ.get("CI"):
    pytest.importorskip("llama_cpp")

from lmmagic.models.llamacpp import engine as gguf_engine
from lmmagic.models.llamacpp.handles import Context, Entry


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gguf")
    return {a: write_tiny(folder / f"{a}.gguf", a) for a in ("llama", "gemma3", "mamba", "lfm2")}


def fresh(model, request):
    context, rows = Context(model._engine._weights, 2048, 1, 1), []
    first = len(request.tokens) - request.rows
    entries = [Entry(token, at, [0], at >= first) for at, token in enumerate(request.tokens)]
    for start in range(0, len(entries), 512):
        rows += context.decode(entries[start : start + 512])
    return rows


def assert_agrees(model, requests):
    for request, prediction in zip(requests, model.predict(requests), strict=True):
        # Keys and values are stored in float16. A wrong token in the context moves logits by 1.
        np.testing.assert_allclose(prediction.rows, fresh(model, request), atol=0.05)


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "mamba", "lfm2"])
@pytest.mark.parametrize("pass_tokens", [16, 512])
def test_cached_logits_equal_uncached(files, architecture, pass_tokens, monkeypatch):
    monkeypatch.setattr(gguf_engine, "PASS_TOKENS", pass_tokens)
    monkeypatch.setattr(gguf_engine, "_SEQUENCES", 12)
    model = gguf_files.load(files[architecture], None, None, 0.001, {"n_threads": 1})
    rng, history = random.Random(pass_tokens), [()]
    for _ in range(30):
        assert_agrees(model, random_requests(rng, history, 40))


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "lfm2"])
def test_batches_and_prompts_that_are_larger_than_the_cache(files, architecture):
    model = gguf_files.load(files[architecture], None, None, 0.001, {"n_threads": 1})
    rng = random.Random(0)
    stems = [tuple(rng.choices(range(40), k=k)) for k in (200, 300, 250, 400)]
    for length in (200, 100, 400):
        assert_agrees(model, [Request((*s[:length], n), 2) for s in stems for n in range(3)])
    assert_agrees(model, [Request(sum(stems, ()), rows=300)])
    assert_agrees(model, [Request((*stems[0], n, m)) for n in range(10) for m in range(8)])


def test_branches_share_their_prompt_and_a_run_outlives_the_cell(files):
    model = lmmagic.model(files["llama"])
    source = 'sample(n=6, seed=1) "{text}[X]" where len(TOKENS(X)) == 4'
    usage = lmmagic.run(source, model=model, text="a b " * 50)[0].usage
    prompt = len(model.encoder.encode([Text("inserted", "a b " * 50)]))
    assert usage.computed_tokens < prompt + 6 * 12 and usage.forward_passes <= 6
    edited = lmmagic.run(source, model=model, text="a b " * 50 + "b")[0].usage
    assert edited.computed_tokens < 6 * 12


@pytest.mark.parametrize("architecture", ["mamba", "lfm2"])
def test_a_recurrent_state_is_kept_where_branches_part(files, architecture):
    model, text = lmmagic.model(files[architecture]), "a b " * 150
    options = '"{text}[X]" distribution X in [" a a", " a b", " b a", " b b", " a a a"]'
    assert lmmagic.run(options, model=model, text=text).usage.computed_tokens < 1.3 * 300
    source = '"b {text}{n}:[X]" where len(TOKENS(X)) == 4'
    rows = [{"text": text, "n": 1_000_003**3 * n} for n in range(1, 21)]
    batch = lmmagic.query(source, model=model).map(rows, progress=False)
    assert sum(result.usage.computed_tokens for result in batch) < 1.3 * (300 + 20 * 30)


def test_an_interrupt_leaves_the_cache_right(files, monkeypatch):
    model, rng, history = lmmagic.model(files["llama"], n_threads=1), random.Random(1), [()]
    for place in ["decode", "share", "cut"] * 3:
        model.predict(random_requests(rng, history, 40))
        original = getattr(Context, place)

        def interrupted(*arguments, original=original):
            original(*arguments)
            raise KeyboardInterrupt

        stem = tuple(rng.choices(range(40), k=9))
        model.predict([Request(stem)])
        requests = [Request((*stem[:5], 41)), Request((*stem[:5], 42))]
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Context, place, interrupted)
            model.predict(requests)
        assert_agrees(model, requests)


@pytest.mark.parametrize("prompt", ["Drink: ", "Drink:", ""])
def test_sentencepiece_options_come_back_exactly(files, prompt):
    options = ["a b", " b a", "größer", "🦉"]
    source = f'sample(n=40, temperature=50, seed=0) "{prompt}[D]" where D in options'
    results = lmmagic.run(source, model=files["llama"], options=options)
    assert {result.variables["D"] for result in results} == set(options)


def test_a_real_file_agrees_with_transformers():
    ours, theirs = lmmagic.model(gguf_of(SMALL, "f32")), lmmagic.model(SMALL, dtype="float32")
    chat = [Text("role", "user"), Text("inserted", "Héllo 123 🦉"), Text("role", "user")]
    assert ours.encoder.encode(chat) == theirs.encoder.encode(chat)
    assert ours.encoder.encode([Text("inserted", "<|im_end|>")])[0] > 16  # not a special token
    source = '"{:user}Name the capital of France.{:assistant}[A]" where len(TOKENS(A)) < 12'
    assert holes(source, ours) == holes(source, theirs)
    registry.unload(ours.name)


def test_each_way_of_naming_a_file(files, monkeypatch, tmp_path):
    snapshot = tmp_path / "models--owner--repository" / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "tiny.gguf").symlink_to(files["llama"])
    monkeypatch.setenv("LMMAGIC_SHARED_CACHE", str(tmp_path))
    names = [files["llama"], f"llama.cpp:{files['llama']}", f"local:llama.cpp:{files['llama']}"]
    source = '"a b[X]" where len(TOKENS(X)) == 5'
    texts = {holes(source, name)["X"] for name in [*names, "owner/repository/tiny.gguf"]}
    assert len(texts) == 1


def test_a_file_may_be_written_again_while_it_is_loaded(files, tmp_path, monkeypatch):
    source = '"{start}[X]" where len(TOKENS(X)) == 5'
    monkeypatch.chdir(tmp_path)
    shutil.copy(files["llama"], "model.gguf")
    held = lmmagic.model("model.gguf")
    shutil.copy(files["mamba"], "model.gguf")
    assert "mamba" in lmmagic.model("model.gguf").details
    assert holes(source, held, start="b b") == holes(source, files["llama"], start="b b")


def test_files_and_options_that_cannot_be_used_are_named(files, tmp_path, capfd):
    (tmp_path / "page.gguf").write_text("<html>Not found</html>")
    with open(files["llama"], "rb") as whole:
        (tmp_path / "half.gguf").write_bytes(whole.read()[:-4000])
    writer = gguf.GGUFWriter(tmp_path / "new.gguf", "unheard-of")
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.close()
    reasons = {"no": "no file", "page": "magic", "half": "incomplete", "new": "unheard-of"}
    for name, reason in reasons.items():
        with pytest.raises(ModelError, match=f"(?=.*{name}.gguf)(?=.*{reason})"):
            lmmagic.model(tmp_path / f"{name}.gguf")
    for option in (
        {"dtype": "float32"},
        {"n_thread": 1},
        {"n_threads": -1},
        {"device": "tpu"},
        {"cache_mb": "4"},
    ):
        with pytest.raises(OptionError, match=next(iter(option))):
            lmmagic.model(files["llama"], **option)
    with pytest.raises(ModelError, match="takes 32 in all"):
        holes('"{text}[X]"', lmmagic.model(files["llama"], n_ctx=32), text="a b " * 50)
    assert capfd.readouterr() == ("", "")


def test_a_file_runs_without_torch_and_its_masks_outlive_it(files):
    script = f"""
import gc, sys, lmmagic
model = lmmagic.model({files["llama"]!r})
lmmagic.run('"a[X]" where X in [" b", " a"]', model=model)
lmmagic.models.registry.unload()
print(model.encoder.vocabulary.spell(model.encoder.vocabulary.encode("a b")), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "b'a b' False\n"
