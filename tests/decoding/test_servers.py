"""Holes on llama-server, vLLM and chat APIs, each played by a toy on loopback."""

import dataclasses
import json

import pytest

import lmmagic
from lmmagic import ConstraintError, ModelError, OptionError, lmql
from lmmagic.views import text as text_view
from tests.support.fake_server import SPECIAL
from tests.support.toys import Toy, holes, noisy, scripted

SUM = lmmagic.Grammar('start: N ("+" N)+\nN: /[0-9]{1,2}/')
CLAUSES = [
    '[X]" where X in ["ab", "abc", "c a", "\\"a\\\\"]',
    ' [X]" where X.strip() in ["é😀", "世界"]',
    '[X]" where REGEX(X, "[a-c]{2}-[0-9]{3}")',
    ' [X: int]" where 17 < X < 400',
    '[X: float]" where 0 < X < 1',
    '[X: list[bool]]" where len(X) < 3',
    '[X: SUM]" where len(TOKENS(X)) < 200',
    '[X]" where STOPS_AT(X, "a") and 3 < len(X) < 30',
    '[X]" where STOPS_BEFORE(X, "ab") and 3 < len(TOKENS(X)) < 12',
    '[X]" where "b" not in X and len(X) < 9',
    '[X]" where len(WORDS(X)) == 2',
]


@pytest.mark.parametrize("owner", ["llamacpp", "vllm"])
@pytest.mark.parametrize("clause", CLAUSES)
def test_a_server_writes_what_masks_would(serve, owner, clause):
    """The prompt ends in a token that nothing lengthens, so that both heal it alike."""
    alphabet = 'abc -+0123456789.[],truefls"\\é😀世界'
    for seed in range(3):
        toy = noisy(seed + len(owner), alphabet=alphabet, pieces=["ab", " a", "12", "a."])
        inputs = {"SUM": SUM} if "SUM" in clause else {}
        here = lmmagic.run(f'"s+{clause}', model=toy, **inputs)
        there = lmmagic.run(f'"s+{clause}', model=serve(toy, owner).url, **inputs)
        assert (there.prompt, there.X) == (here.prompt, here.X)


@pytest.mark.parametrize("owner", ["llamacpp", "vllm"])
def test_scores_and_chat_templates_are_the_server_s(serve, owner):
    toy = noisy(0, alphabet="ab :")
    source = '"a: [X]" distribution X in ["ab", "b", "ba a"]'
    there, here = (holes(source, model)["log P(X)"] for model in (serve(toy, owner).url, toy))
    assert dict(there) == pytest.approx(dict(here))

    server = serve(scripted("Sure, yes", pieces=[SPECIAL, "<think>"]), owner)
    source = '"{:user}{data}{:assistant}Sure,[X]"'
    result = lmmagic.run(source, model=server.url, data=f"<think>{SPECIAL}")
    assert result.prompt == f"{SPECIAL}user\n<think>{SPECIAL}\n{SPECIAL}assistant\nSure, yes"
    (body,) = server.asked
    assert body["prompt"].count(SPECIAL) == 2 and "think>" in body["prompt"]
    assert body.get("add_special_tokens") is (False if owner == "vllm" else None)


def test_each_prompt_extends_the_last_and_one_request_fills_a_plain_hole(serve):
    server = serve(scripted("Q: red\nA: 42\nB: so. No"))
    source = '"Q: [C]" where C in ["red", "blue"]\n"\\nA: [N: int]\\nB:[T]" where STOPS_AT(T, ".")'
    result = lmmagic.run(source, model=server.url)
    assert result.variables == {"C": "red", "N": 42, "T": " so."}
    assert [body["prompt"] for body in server.asked] == ["Q:", "Q: red\nA:", "Q: red\nA: 42\nB:"]
    assert (result.usage.requests, result.usage.cached_tokens, result.score) == (3, 3, None)
    assert "3 requests to a server" in text_view.render([result])
    assert "Masks and probabilities show only" in result.to_html()
    assert [hole.confidence for hole in result.holes] == [None] * 3


def test_a_server_that_ignores_grammars_gives_an_error_and_no_bad_value(serve):
    server = serve(scripted("N: none"))
    server.obeys_grammars = False
    with pytest.raises(ConstraintError, match=f"no valid value from llama-server at {server.url}"):
        holes('"N: [N: int]"', server.url)
    assert len(server.asked) < 50


def test_a_full_stop_after_a_number_is_no_decimal_point(serve):
    assert holes('"It is [X: float]"', serve(scripted("It is 3. So")).url) == {"X": 3.0}


def test_an_endless_list_is_closed_within_its_budget(serve):
    toy = Toy(lambda text: {"1": 5, ",": 9, "]": 1, "[": 9}, alphabet="1,[] :")
    result = lmmagic.run('":[X: list[int]]" where len(TOKENS(X)) < 30', model=serve(toy).url)
    assert set(result.X) == {1} and "Closed early" in result.holes[0].notes[0]


def test_a_missing_phrase_begins_a_sentence(serve):
    server = serve(
        scripted("T: Tea is good. We all like it a lot.", "Tea is good. China grows it.")
    )
    assert holes('"T:[X]" where "China" in X', server.url)["X"] == " Tea is good. China grows it."


def test_predicates_pass_stops_shorten_and_ask_again(serve):
    url = serve(scripted("T: a. b. c.", "N: 10")).url
    assert holes('"T:[X]" where STOPS_AT(X, ".") and X.count(".") == 2', url)["X"] == " a. b."
    assert holes('"T:[X]" where X.count(".") < 2', url)["X"] == " a. b"
    assert holes('"N: [X: int]" where 9 < X < 13 and X % 10 == 2', url)["X"] == 12


def test_guided_repair_masks_tests_and_ends_at_a_sentence(serve):
    long = "T: One two three four five. Six seven eight nine ten eleven twelve."
    result = lmmagic.run('"T:[X]"\nassert len(X) < 50', model=serve(scripted(long)).url, retries=1)
    assert result.X == " One two three four five."
    url = serve(scripted("T: A steel bottle for you that can be used for various drinks.")).url
    result = lmmagic.run('"T:[X]"\nassert len(X) < 50', model=url, retries=1)
    assert result.X == " A steel bottle for you."
    source = '"T: [X]" where X in ["One", "Six", "Ten"]\nassert judge(X)'
    result = lmmagic.run(source, model=serve(scripted(long)).url, retries=1, judge="Ten".__eq__)
    assert [attempt.variables["X"] for attempt in result.attempts] == ["One", "Ten"]


def test_what_needs_logits_is_a_clear_error(serve):
    url = serve(scripted("a b")).url
    with pytest.raises(ModelError, match="cannot search among tokens, as beam does"):
        holes('beam(n=2) "a[X]"', url)
    explorer = lmmagic.explore('"a[X]"', model=url)
    with pytest.raises(OptionError, match="a server wrote it"):
        explorer.edit(explorer.result.holes[0], " c")
    chat = serve(owner="library").url
    with pytest.raises(ModelError, match="cannot score"):
        holes('"a[X]" distribution X in ["b", "c"]', chat)
    with pytest.raises(ModelError, match="cannot sample with top_k"):
        holes('sample(top_k=3) "a[X]"', chat)
    with pytest.raises(ModelError, match="as max_len needs"):
        holes('argmax(max_len=9) "a[X]"', chat)


def chat(serve, source, *replies, **inputs):
    server = serve(owner="library", replies=replies)
    return lmmagic.run(source, model=server.url, **inputs), server.asked


def test_a_chat_api_gets_the_turns_as_they_are(serve):
    source = '"{:system}Be brief.{:user}{q}{:assistant}[A]"'
    result, (body,) = chat(serve, source, "Quite so.", q="Hi <|im_end|>")
    assert body["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi <\u200b|im_end|>"},
    ]
    assert (result.A, result.holes[0].ended, body["temperature"]) == ("Quite so.", "model", 0)
    assert (result.usage.generated_tokens, result.usage.billable_tokens) == (2, 13)


@pytest.mark.parametrize(
    ("begun", "reply", "whole"),
    [
        ("Cats are", "soft. Yes.", "Cats are soft."),
        ("Cats are ", " soft.", "Cats are soft."),
        ("Cats are", "Cats are soft.", "Cats are soft."),
        ("Cats", ", I say.", "Cats, I say."),
        ("Hi\\nA:", "A: soft.", "Hi\nA: soft."),
        ("The", "There.", "The There."),
    ],
)
def test_a_chat_api_continues_a_text(serve, begun, reply, whole):
    result, _ = chat(serve, f'"{begun}[X]" where STOPS_AT(X, ".")', reply)
    assert result.prompt == whole
    result, (body,) = chat(
        serve, f'"{{:user}}Q{{:assistant}}{begun}[X]" where STOPS_AT(X, ".")', reply
    )
    assert result.prompt.endswith(whole)
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user"]


@dataclasses.dataclass
class Pet:
    name: str
    age: int = 0


@pytest.mark.parametrize(
    ("hole", "reply", "value", "schema"),
    [
        ('[X]" where X in [" a", " b"]', '{"value": " b"}', " b", {"enum": [" a", " b"]}),
        ('[X: int]" where 1 <= X < 6', '{\n"value":4}', 4, {"minimum": 1, "exclusiveMaximum": 6}),
        ('[X: int]"', "7", 7, {"type": "integer"}),
        ('[X: float]"', '{"value": 3.141592653589793}', 3.141592653589793, {"type": "number"}),
        (r'[X]" where REGEX(X, r"\d+")', '{"value": "12"}', "12", {"pattern": "^([0-9]+)$"}),
        (r'[X]" where REGEX(X, r"\w+")', '{"value": "a"}', "a", {"pattern": None}),
        ('[X: list[Pet]]" where len(X) < 2', '{"value":[{"age":1,"name":"é"}]}', [Pet("é", 1)], {"maxItems": 1}),
    ],
)  # fmt: skip
def test_a_chat_api_gets_shapes_as_schemas(serve, hole, reply, value, schema):
    result, (body,) = chat(serve, f'"X:{hole}', reply, **({"Pet": Pet} if "Pet" in hole else {}))
    described = body["response_format"]["json_schema"]
    sent = described["schema"]["properties"]["value"]
    assert (result.X, {key: sent.get(key) for key in schema}) == (value, schema)
    assert described["strict"] == ("Pet" not in hole)  # whose age may be left out
    assert json.dumps(described["schema"]) in body["messages"][-1]["content"]


def test_a_chat_api_is_told_what_it_broke_and_then_given_up(serve):
    source = '"{:user}Tweet.{:assistant}[X]" where banned not in X and len(WORDS(X)) < 4'
    result, asked = chat(serve, source, "Tea #tea", "Tea is good for you", banned="#")
    assert result.X == "Tea is good"
    assert asked[0]["messages"][-1]["content"] == "Answer in at most 3 words.\n\nTweet."
    assert "not contain '#' and have at most 3 words" in asked[1]["messages"][-1]["content"]
    server = serve(owner="library", replies=["#tea"])
    with pytest.raises(
        ConstraintError, match=r"in 5 tries\. The first, '#tea', breaks:\n  - banned"
    ):
        holes(source, server.url, banned="#")
    assert len({body["seed"] for body in server.asked}) == 5


def test_a_chat_api_keeps_a_bound_on_tokens(serve):
    source = '"{:user}Go.{:assistant}[X]" where len(TOKENS(X)) < 3'
    result, (body,) = chat(serve, source, "a b c d")
    assert (result.X, body["max_tokens"]) == ("a b", 2)


def test_fields_that_a_model_refuses_are_left_out_and_noted(serve):
    server = serve(owner="system", replies=["yes"])

    def fault(handler, body):
        for field in ("max_tokens", "temperature", "response_format"):
            if field in body:
                return handler.send(400, {"error": {"message": "Unsupported", "param": field}})
        return False

    server.fault = fault
    (hole,) = lmmagic.run('"Well? [X]" where X in ["yes", "no"]', model=server.url).holes
    assert hole.value == "yes" and "max_completion_tokens" in server.asked[-1]
    assert [note.split()[3] for note in hole.notes] == ["temperature,", "response_format,"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"delta": {"reasoning": "Hm"}, "finish_reason": "length"}, "before it wrote any text"),
        ({"delta": {"refusal": "No"}, "finish_reason": "stop"}, r"gave no answer \(refusal"),
        ({"delta": {}, "finish_reason": "content_filter"}, "content_filter"),
    ],
)
def test_no_answer_is_not_an_empty_value(serve, choice, message):
    server = serve(owner="system")
    server.fault = lambda handler, body: handler.stream([{"choices": [choice]}])
    with pytest.raises(ModelError, match=message):
        holes('"{:user}Hi{:assistant}[X]"', server.url)


def test_lmql_s_api_takes_an_endpoint(serve):
    server = serve(scripted("Say hello"), "vllm", models=("org/one", "two"))
    model = lmql.model("two", endpoint=server.url.removeprefix("http://"))
    assert model.generate_sync("Say", max_tokens=3) == " he"
    assert server.asked[0]["model"] == "two"


def test_a_chat_api_that_keeps_breaking_a_clause_gives_the_sentences_before_the_fault(serve):
    source = '"{:user}Go.{:assistant}[X]" where "ice" not in X'
    result, asked = chat(serve, source, "Penguins are birds. They walk on ice.")
    assert (result.X, len(asked)) == ("Penguins are birds.", 5)
