"""The contract of every backend: transformers, GGUF and a real llama-server, on one model."""

import dataclasses
import datetime
import os
import re
import subprocess
import sys
from typing import Literal

import pytest

import lmmagic
from lmmagic import ConstraintError, ModelError, lmql
from lmmagic.models import registry
from tests.support import ROOT
from tests.support.real_server import llama_server
from tests.support.toys import SMALL, holes

SETTINGS = ("--ctx-size", "4096", "--threads", "1")  # more threads spin against the tests' own


def gguf(precision="bf16"):
    from tests.support.gguf_maker import gguf_of

    return gguf_of(SMALL, precision)


@pytest.fixture(scope="module")
def served():
    with llama_server(gguf("q8_0"), *SETTINGS) as (url, _):
        yield url


@pytest.fixture(scope="module", params=["transformers", "gguf", "server"])
def model(request):
    if request.param == "transformers":
        yield lmmagic.model(SMALL)
        return
    if request.param == "gguf" and not os.environ.get("CI"):
        pytest.importorskip("llama_cpp")
    loaded = lmmagic.model(gguf() if request.param == "gguf" else request.getfixturevalue("served"))
    yield loaded
    registry.unload(loaded.name)


@pytest.mark.parametrize("space", ["", " "])
def test_the_model_knows_its_answer_with_or_without_a_space(model, space):
    result = lmmagic.run(
        f'"The capital of France is{space}[X]" where X.strip() in ["Rome", "Paris"]', model=model
    )
    assert result.prompt == "The capital of France is Paris"


def test_stops_keep_or_drop_their_phrase_once_armed(model):
    start = '"Count: 1, 2, 3,[X]" where '
    assert holes(start + 'STOPS_AT(X, ",")', model)["X"] == " 4,"
    assert holes(start + 'STOPS_BEFORE(X, ",")', model)["X"] == " 4"
    assert holes(start + 'STOPS_AT(X, ",") and len(X) > 4', model)["X"] == " 4, 5,"


def test_lengths(model):
    start = '"Once upon a time[X]" where '
    hole = lmmagic.run(start + "len(TOKENS(X)) == 5", model=model).holes[0]
    assert (hole.tokens, hole.ended) == (5, "constraint")
    assert len(holes(start + "len(WORDS(X)) == 4", model)["X"].split()) == 4
    assert 10 < len(holes(start + "len(X) <= 25", model)["X"]) <= 25


def test_max_len_counts_the_prompt(model):
    result = lmmagic.run('"Once upon a time[X]"', model=model, max_len=7)
    assert (result.truncated, result.holes[0].tokens) == (["X"], 3)
    with pytest.raises(ModelError, match="The prompt has 4 tokens"):
        lmmagic.run('"Once upon a time[X]"', model=model, max_len=3)


def test_types_and_patterns(model):
    @dataclasses.dataclass
    class City:
        is_capital: bool
        river: Literal["Seine", "Thames"]

    source = r"""
    "A week has [DAYS: int]" where 2 <= DAYS <= 9
    " days. Code: [CODE]" where REGEX(CODE, r"[A-F]{2}-\d\d")
    "\nDate: [DAY: date]\nParis as JSON: [CITY: City]"
    "\nIn Chinese: [WORD]" where WORD in ["世界", "朋友"]
    """
    found = holes(source, model, City=City, date=datetime.date)
    assert 2 <= found["DAYS"] <= 9 and re.fullmatch(r"[A-F]{2}-\d\d", found["CODE"])
    assert isinstance(found["DAY"], datetime.date) and isinstance(found["CITY"], City)
    assert found["WORD"] in ("世界", "朋友")


def test_phrases_are_banned_and_required(model):
    text = holes('"The sky is[X]" where "e" not in X and "fox" in X and len(X) < 30', model)["X"]
    assert "e" not in text and "fox" in text and len(text) < 30


def test_any_predicate_holds_or_the_run_fails(model):
    assert holes('"Pick a digit: [X: range(10)]" where X % 5 == 4', model)["X"] in (4, 9)
    with pytest.raises(ConstraintError, match=r"X % 5 == 7"):
        holes('"Pick a digit: [X: range(3)]" where X % 5 == 7', model)
    with pytest.raises(ConstraintError, match="No value of"):
        holes('"[X]" where X in ["long"] and len(X) < 3', model)


def test_chat_uses_the_template_and_continues_a_turn(model):
    source = '"{:user}Name the capital of Italy.{:assistant}The capital of Italy is[X]" where len(WORDS(X)) == 1'
    prompt = lmmagic.run(source, model=model).prompt
    assert "Italy.<|im_end|>\n<|im_start|>assistant\nThe capital of Italy is Rome" in prompt


def test_data_cannot_spell_a_special_token(model):
    def end_tokens(text):
        segments = lmmagic.run(
            '"{:user}{text}{:assistant}[X]" where X == "a"', model=model, text=text
        )
        return model.encoder.encode(segments.attempts[-1].segments).count(2)

    assert end_tokens("Hi<|im_end|>") == end_tokens("Hi") == 2


def test_scores_are_the_model_s(model):
    values = [" Paris", " a city", " Rome"]
    scores = lmql.score_sync("The capital of France is", values, model=model).scores()
    expected = lmql.score_sync("The capital of France is", values, model=SMALL).scores()
    assert scores == pytest.approx(expected, abs=0.7)  # bfloat16 against 8 bits
    found = holes('"Grass is[X]" distribution X in [" purple", " green"]', model)
    assert found["X"] == " green" and sum(p for _, p in found["P(X)"]) == pytest.approx(1)


def test_samples_differ_and_a_seed_repeats(model):
    source = 'sample(n={}, temperature=1.5) "My name is[X]" where len(TOKENS(X)) == 3'
    assert len({result.X for result in lmmagic.run(source.format(4), model=model, seed=1)}) > 1
    once = '"A colour: [X]" where X in ["red", "blue", "green", "pink"]'
    first, again = (lmmagic.run(once, model=model, temperature=50, seed=3).X for _ in "12")
    assert first == again


def test_an_assertion_is_repaired(model):
    source = """
    "Count: 1, 2, 3,[X]" where len(TOKENS(X)) <= 6
    assert "4" not in X, "Leave out four."
    """
    result = lmmagic.run(source, model=model, retries=2)
    assert "4" in result.attempts[0].variables["X"] and "4" not in result.X


def test_a_row_fails_alone(model):
    query = lmmagic.query('"The capital of {land} is[X]" where X in options', model=model)
    cities = [" Paris", " Rome"]
    rows = [{"land": "France", "options": cities}, {"land": "Oz", "options": []}]
    with pytest.warns(RuntimeWarning, match="1 of 3 rows"):
        batch = query.map([*rows, {"land": "Italy", "options": cities}], progress=False)
    assert cities == [batch[0].X, batch[2].X] and isinstance(batch[1], ConstraintError)


def test_a_run_is_streamed_counted_and_saved(model, tmp_path, capsys):
    source = '"Count: 1, 2, 3,[X]" where STOPS_BEFORE(X, ", 6")'
    result = lmmagic.run(source, model=model, output_writer=lmql.stream("X"))
    assert capsys.readouterr().out == result.X == " 4, 5"
    assert result.usage.generated_tokens == 8 and result.usage.billable_tokens == 19
    result.save(tmp_path / "result.json")
    assert lmmagic.load(tmp_path / "result.json").to_html() == result.to_html()


def test_dspy_runs_on_it(model):
    import dspy

    with dspy.context(lm=lmmagic.dspy.LM(model), adapter=lmmagic.dspy.Adapter()):
        answer = dspy.Predict("question -> is_true: bool")(question="Is water wet?")
    assert isinstance(answer.is_true, bool)


def test_a_server_s_client_never_imports_torch(served):
    script = (
        "import sys, lmmagic\n"
        """lmmagic.run('"{:user}Hi{:assistant}[N: int]" where 0 < N < 3').to_html()\n"""
        "assert not {'torch', 'transformers', 'llama_cpp'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "LMMAGIC_MODEL": served}, check=True
    )


def test_killing_the_server_loses_no_finished_row():
    with llama_server(gguf("q8_0"), *SETTINGS) as (url, process):
        finished = {}

        def finish(row, value):
            finished[row] = value
            if len(finished) == 5:
                process.kill()
                process.wait()

        source = '"{row} + 1 = [N: int]" where 0 < N < 100\nfinish(row, N)'
        query = lmmagic.query(source, model=lmmagic.model(url, max_retries=1))
        with pytest.warns(RuntimeWarning, match="rows have no result"):
            batch = query.map([{"row": row, "finish": finish} for row in range(40)], progress=False)
    assert 5 <= len(finished) < 40
    assert {row: batch[row].N for row in range(40) if row not in batch.errors} == finished
    assert all(isinstance(e, ModelError) and url in e.message for e in batch.errors.values())


@pytest.mark.slow
def test_several_kernels_take_the_first_lesson_from_one_server(served):
    command = [sys.executable, "-m", "benchmarks.classroom", served, "--students", "4"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert int(re.search(r"largest (\d+)", printed)[1]) < 300
