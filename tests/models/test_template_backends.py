"""The contract for a model with a start token and a thinking template: in the kernel, and served."""

import os

import pytest

import lmmagic
from lmmagic import ModelError
from lmmagic.models import registry
from lmmagic.trace import Text
from tests.support.chat_templates import ORDINARY, SPECIAL, TEMPLATES
from tests.support.gguf_maker import write_tiny
from tests.support.real_server import llama_server, ollama
from tests.support.toys import holes

TAGS = ["<|start|>", "<|end|>", *SPECIAL, *ORDINARY]
START = 1
ASKED = '"{:user}a b{:assistant}'


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("gguf") / "thinker.gguf"
    return write_tiny(path, "llama", "{{ bos_token }}" + TEMPLATES["opens"], TAGS)


@pytest.fixture(scope="module")
def local(file):
    if not os.environ.get("CI"):
        pytest.importorskip("llama_cpp")
    yield lmmagic.model(file)
    registry.unload(file)


@pytest.fixture(scope="module")
def served(file):
    with llama_server(file, "--ctx-size", "1024", "--threads", "1") as (url, _):
        model = lmmagic.model(url)
        yield model
        registry.unload(model.name)


@pytest.fixture(params=["local", "served"])
def model(request):
    return request.getfixturevalue(request.param)


def test_the_thought_is_closed_unless_the_template_is_told_otherwise(model):
    source = f'argmax(literal=True) {ASKED}[X]" where X in ["a", "b"]'
    result = lmmagic.run(source, model=model)
    assert result.prompt.endswith(f"assistant\n<think>\n\n</think>\n\n{result.X}")
    result = lmmagic.run(source, model=lmmagic.model(model, template={"enable_thinking": True}))
    assert result.prompt.endswith(f"assistant\n<think>\n{result.X}")
    assert model.encoder.thought_end == "</think>"
    assert model.encoder.call_markup == ("<tool_call>\n", "\n</tool_call>")


@pytest.mark.parametrize("prompt", [ASKED, '"a b', '"<s>a b'])
def test_every_prompt_has_one_start_token(model, prompt):
    result = lmmagic.run(prompt + '[X]" where len(TOKENS(X)) == 1', model=model)
    tokens = model.encoder.encode(result.attempts[-1].segments[:-1])
    assert tokens[0] == START and tokens.count(START) == 1
    assert result.usage.billable_tokens == len(tokens) + 1


@pytest.mark.parametrize("prompt", [ASKED, '"a b'])
def test_the_server_scores_what_the_kernel_scores(local, served, prompt):
    source = prompt + '[X]" distribution X in ["a", "b", "ab"]'
    here, there = (dict(holes(source, model, literal=True)["P(X)"]) for model in (local, served))
    assert there == pytest.approx(here, abs=0.01)


def test_data_spells_no_user_defined_token(model):
    def tags(kind):
        tokens = model.encoder.encode([Text(kind, "a<|channel|></think><tool_call><|end|>")])
        return sum(token > 263 for token in tokens)

    assert (tags("inserted"), tags("template")) == (0, 4)


@pytest.fixture(scope="module")
def on_ollama(file, tmp_path_factory):
    with ollama(file, tmp_path_factory.mktemp("ollama"), context=256) as url:
        yield f"tiny@{url}"
        registry.unload("tiny")


def test_ollama_writes_values_and_counts(on_ollama):
    call = {"id": "c", "function": {"name": "add", "arguments": '{"a": 1}'}}
    history = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "1"}]
    source = '"{:user}a{history}{:assistant}[X]" where X in ["a", "b"]'
    model = lmmagic.model(on_ollama, extra_body={"reasoning_effort": "none"})
    result = lmmagic.run(source, model=model, history=history)
    assert result.X in ("a", "b") and model.details.startswith("Ollama at")
    assert result.usage.billable_tokens > result.usage.generated_tokens > 0


@pytest.mark.parametrize("prompt", ["{:user}{text}", "{:user}{text}{:assistant}a{:user}b"])
def test_a_cut_prompt_is_noticed_on_ollama_s_openai_route(on_ollama, prompt):
    source = f'"{prompt}{{:assistant}}[X]" where X in ["a", "b"]'
    with pytest.raises(ModelError, match="too short a context.*OLLAMA_CONTEXT_LENGTH"):
        holes(source, lmmagic.model(on_ollama, chat=True, timeout=20), text="a b " * 600)


@pytest.mark.parametrize("prompt", ["{:user}{text}", "{:user}{text}{:assistant}a{:user}b"])
def test_ollama_answers_a_long_prompt_whole_or_refuses_it(on_ollama, prompt):
    source, text = f'"{prompt}{{:assistant}}[X]" where X in ["a", "b"]', "a b " * 200
    with pytest.raises(ModelError, match="too short a context.*num_ctx"):
        holes(source, on_ollama, text=text)
    roomy = lmmagic.model(on_ollama, extra_body={"options": {"num_ctx": 1024}})
    assert lmmagic.run(source, model=roomy, text=text).usage.billable_tokens > 400
