"""Where servers differ: fields that they refuse, thoughts, control tokens and tool calls."""

import pytest

import lmmagic
from lmmagic import ConstraintError, ModelError
from tests.support.chat_templates import TEMPLATES
from tests.support.toys import holes, scripted

CHOICE = '"{:user}Well?{:assistant}[X]" where X in ["yes", "no"]'
FREE = '"{:user}Hi{:assistant}[X]"'


def gemini(field):
    message = f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.'
    return 400, [{"error": {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}}]


def mistral(field):
    detail = {"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs"}
    return 422, {"object": "error", "message": {"detail": [detail]}}


def refusing(server, reply, refuses):
    def fault(handler, body):
        field = refuses(body)
        return bool(field) and handler.send(*reply(field))

    server.fault = fault
    return server


@pytest.mark.parametrize("reply", [gemini, mistral])
def test_a_refused_field_is_found_in_the_message_remembered_and_counted(serve, reply):
    server = serve(owner="system", replies=['{"value": "yes"}'])
    refusing(server, reply, lambda body: next(iter(body.keys() & {"seed", "stream_options"}), ""))
    first, second = (lmmagic.run(CHOICE, model=server.url) for _ in "12")
    assert (first.usage.requests, second.usage.requests, len(server.asked)) == (3, 1, 4)
    assert "response_format" in server.asked[-1] and first.X == second.X == "yes"
    assert second.holes[0].notes == ("The server refused seed, so it was left out.",)


def test_a_refused_value_or_a_failed_guess_costs_later_holes_nothing(serve):
    server = serve(owner="system", replies=['{"value": "yes"}'])
    refusing(server, gemini, lambda body: body.get("temperature", 0) > 2 and "temperature")
    lmmagic.run(CHOICE, model=server.url, temperature=3)
    server.fault = lambda handler, body: handler.send(400, {"error": {"message": "Too long."}})
    with pytest.raises(ModelError, match="Too long"):
        lmmagic.run(CHOICE, model=server.url)
    server.fault = lambda handler, body: False
    assert not lmmagic.run(CHOICE, model=server.url).holes[0].notes
    assert {"temperature", "response_format"} <= server.asked[-1].keys()


@pytest.mark.parametrize(
    ("source", "reply", "value"),
    [
        (FREE + ' where STOPS_BEFORE(X, "\\n")', "<think>\nHm, so.\n</think>\n\nLima\nok", "Lima"),
        (FREE, "\n<thought> a b </thought>Lima is", "Lima is"),
        (FREE, "<|channel>thought\n a <channel|>Lima", "Lima"),
        (FREE, "< 3, I <think>", "< 3, I <think>"),
        (FREE, "<", "<"),
        (CHOICE, '<think> {"value": "no"} </think> {"value": "yes"}', "yes"),
        (FREE + " where len(TOKENS(X)) <= 2", "<think> a b c d </think> One two three", "One two"),
    ],
)
def test_a_thought_in_the_content_stays_out_of_the_value(serve, source, reply, value):
    assert holes(source, serve(owner="system", replies=[reply]).url)["X"] == value


@pytest.mark.parametrize(
    "tag", ["<|turn>", "<turn|>", "</s>", "<｜User｜>", "</think>", "[TOOL_CALLS]", "<tool_call>"]
)
def test_data_spells_no_control_token_on_a_chat_api(serve, tag):
    server = serve(owner="system", replies=["no", '{"value": "a"}'])
    source = '"{:user}{tag} <b>{:assistant}[X]" where X in ["a", tag]'
    assert holes(source, server.url, tag=tag)["X"] == "a"
    said = [message["content"] for message in server.asked[-1]["messages"]]
    assert tag not in "".join(said) and said[0] == f"{tag[0]}\u200b{tag[1:]} <b>"


def test_a_chat_api_gets_calls_results_and_template_arguments(serve):
    server = serve(owner="system")
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": '{"a": 1}'}}
        for name in "fg"
    ]
    results = [{"role": "tool", "content": "1", "tool_call_id": n, "name": n} for n in "gf"]
    history = [{"role": "assistant", "content": "", "tool_calls": calls}, *results]
    model = lmmagic.model(server.url, template={"enable_thinking": False})
    holes('"{:user}Hi{history}{:assistant}[X]"', model, history=history)
    assert server.asked[0]["messages"][1:] == history
    assert server.asked[0]["chat_template_kwargs"] == {"enable_thinking": False}


def test_vllm_s_reasoning_parser_finds_the_thought_closed_or_is_named(serve):
    server = serve(scripted("maybe"), "vllm")
    server.template, server.reasoning_end = TEMPLATES["opens"], "</think>"
    assert holes(CHOICE, server.url)["X"] in ("yes", "no")
    with pytest.raises(ConstraintError, match="--reasoning-parser"):  # options could be scored
        holes('"Well? [X]" where REGEX(X, "[0-9]{4}")', server.url)


def test_vllm_stops_at_the_special_token_that_ends_a_thought(serve):
    server = serve(toy := scripted("a", pieces=["<|end|>"]), "vllm")
    server.template = TEMPLATES["channels"]
    lmmagic.run(FREE, model=server.url, thinking=4)
    assert server.asked[0]["prompt"].endswith("<|channel|>analysis<|message|>")
    assert server.asked[0]["stop_token_ids"] == toy.encode(b"<|end|>")


@pytest.mark.parametrize(("name", "fingerprint"), [("toy", "fp_ollama"), ("ollama/toy", None)])
def test_ollama_behind_a_proxy_reads_a_long_prompt_whole_or_fails(serve, name, fingerprint):
    def answer(handler, body):
        usage = {"prompt_tokens": min(len(body["messages"][0]["content"].split()), 4096)}
        choices = [{"delta": {"content": "Yes"}, "finish_reason": "stop"}]
        event = {"choices": choices, "usage": usage, "system_fingerprint": fingerprint}
        return handler.stream([event]) if body.get("stream") else handler.send(200, event)

    server, source = serve(owner="proxy", models=[name]), '"{:user}{text}{:assistant}[X]"'
    server.fault = answer
    with pytest.raises(ModelError, match="too short a context"):
        holes(source, server.url, text="word " * 5000)
    assert holes(source, server.url, text="word " * 4000)["X"] == "Yes"
    before = len(server.asked)
    assert holes(source, server.url, text="word")["X"] == "Yes" and len(server.asked) == before + 1


@pytest.mark.parametrize("source", ['"Pi is[X]"', '"\\nPi is[X]"'])
def test_a_server_gets_granite_s_line_break_once(serve, source):
    server = serve(scripted("Pi is 3"))
    server.template = TEMPLATES["trims"].replace("<|start|>", "<|start_of_role|>")
    assert holes(source, server.url)["X"] == " 3" and server.asked[0]["prompt"] == "\nPi is"
