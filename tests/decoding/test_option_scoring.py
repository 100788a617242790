"""P(X) is the probability of each whole option."""

import itertools

import numpy as np
import pytest

import lmmagic
from lmmagic.decoding.option_scoring import score_options
from lmmagic.decoding.scheduler import drive
from lmmagic.decoding.session import Session
from lmmagic.decoding.settings import Decoding
from lmmagic.trace import Text
from tests.support.toys import Toy, noisy, tiny_network, tiny_tokenizer


def shares(options, model, prompt="Q:"):
    result = lmmagic.run('"{prompt}[X]" distribution X in o', model=model, o=options, prompt=prompt)
    return dict(result.variables["P(X)"])


def chances(table):
    """A toy with these probabilities after each text."""
    pieces = {piece for row in table.values() for piece in row if piece}
    logits = {text: {k: np.log(p) for k, p in row.items()} for text, row in table.items()}
    return Toy(lambda text: logits.get(text, {None: 0}), pieces, floor=-40)


WORDS = {
    "Q:": {"car": 0.6, "New": 0.4},
    "Q:car": {"pet": 0.9, ".": 0.1},
    "Q:New": {" York": 1},
    "Q:New York": {" Times": 0.75, " is": 0.25},
}


@pytest.mark.parametrize("backend", [None, "llamacpp", "vllm"])
@pytest.mark.parametrize(
    "expected",
    [
        {"car": 0.06, "carpet": 0.54},
        {"car": 0.06, "New York": 0.4},
        {"New York": 0.1, "New York Times": 0.3, "carpet": 0.54},
    ],
)
def test_an_option_inherits_nothing_from_a_longer_text(expected, backend, serve):
    model = chances(WORDS)
    if backend:
        model = serve(model, backend).url
    total = sum(expected.values())
    normalised = {option: p / total for option, p in expected.items()}
    assert shares(list(expected), model) == pytest.approx(normalised, abs=1e-4)


def test_a_long_option_gains_nothing_from_its_easy_tokens():
    toy = chances({"Q:": {"good": 0.9, "so": 0.1}, "Q:so": {" so": 1}, "Q:so so": {" at best": 1}})
    assert shares(["good", "so so at best"], toy)["good"] == pytest.approx(0.9, abs=1e-4)


def test_a_real_model_prefers_the_short_right_label(small):
    options = ["positive", "negative", "neither positive nor negative"]
    found = shares(options, small, "Review: A wonderful film, I loved it.\nSentiment: ")
    assert found["positive"] > 0.5 > found[options[2]] * 5


@pytest.mark.parametrize("seed", range(8))
def test_a_pruned_search_finds_the_best_option_for_fewer_tokens(seed):
    options = [["".join(letters)] for letters in itertools.product("abcd", repeat=3)]

    def scored(needed):
        toy = noisy(seed, alphabet="abcd:")
        session = Session(toy, Decoding())
        return drive(score_options(session, [Text("template", ":")], options, needed)), toy

    (exact, whole), (pruned, part) = scored(None), scored([5])
    assert pruned.argmax() == exact.argmax()
    assert pruned[[5, exact.argmax()]] == pytest.approx(exact[[5, exact.argmax()]], abs=1e-4)
    assert len(part.prompts) < len(whole.prompts)


def test_a_generation_prompt_that_ends_in_a_space_is_read_whole(monkeypatch):
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role | upper }}: {{ m.content }}\n{% endfor %}"
        "{% if add_generation_prompt %}ASSISTANT: {% endif %}"
    )
    model = lmmagic.model(tiny_network(len(tokenizer)), tokenizer=tokenizer)
    read, predict = [], model.predict
    monkeypatch.setattr(model, "predict", lambda asked: read.extend(asked) or predict(asked))
    source = '"{:user}Fine?{:assistant}[A]" distribution A in ["yes", "no"]'
    result = lmmagic.run(source, model=model, literal=True)
    assert result.prompt in {model.encoder.vocabulary.spell(r.tokens).decode() for r in read}
