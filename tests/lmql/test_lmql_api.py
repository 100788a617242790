import asyncio
import http.server
import json
import threading

import pytest

import lmmagic
from lmmagic import lmql
from lmmagic.lmql.lib import tools
from lmmagic.lmql.lib.actions import calc, inline_use, reAct, wiki
from lmmagic.models.chat_template import from_jinja
from lmmagic.models.prompting import PromptEncoder
from tests.support.chat_templates import TEMPLATES
from tests.support.toys import Toy, holes, scripted

GREETING = "Hi"


@pytest.fixture
def default_model():
    lmql.set_default_model(toy := scripted("Hi Ada\nyes. More"))
    yield toy
    lmql.set_default_model(None)


def test_a_function_query_sees_arguments_enclosing_names_and_globals(default_model):
    @lmql.query
    def greet(name, stop="."):
        """lmql
        "{GREETING}{gap}{name}\n[A]" where STOPS_BEFORE(A, stop)
        """

    gap = " "  # noqa: F841 - the docstring reads it
    assert greet("Ada").prompt == "Hi Ada\nyes"
    assert greet(name="Ada", stop="e").variables == {"A": "y"}
    assert greet.output_variables == ["A"] and "STOPS_BEFORE" in greet.lmql_code
    assert isinstance(greet("Ada"), lmql.LMQLResult)
    with pytest.warns(DeprecationWarning):
        assert greet("Ada")[0].variables == {"A": "yes"}


def test_an_unresolved_name_is_a_type_error_at_the_functions_own_line():
    @lmql.query
    def broken():
        """ "a"
        "{missing}"
        """

    with pytest.raises(TypeError, match="missing is not defined") as raised:
        broken()
    with open(__file__) as own:
        assert "{missing}" in own.readlines()[raised.value.lineno - 1]


def test_async_forms(default_model, tmp_path):
    @lmql.query(decoder="sample", temperature=0.01, n=2)
    async def twice():
        """ "Ada\n[A]" where STOPS_AT(A, ".")
        return A"""

    @lmql.query
    async def outer():
        """return twice(), await twice()"""

    path = tmp_path / "query.lmql"
    path.write_text('"{b} {a}"\r\n', encoding="utf-8-sig")

    async def main():
        assert await outer() == (["yes."] * 2,) * 2
        assert (await lmql.run('"{b} {a}"', 1, 2)).prompt == "2 1"
        assert (await lmql.run_file(path, a=1, b=2)).prompt == "2 1"
        assert (await lmql.query('"{b} {a}"', input_variables=["b", "a"])(1, 2)).prompt == "1 2"
        assert await lmql.generate("Hi ", max_tokens=3) == "Ada"
        assert (await lmql.score("Hi ", ["Bob", "Ada"])).argmax() == "Ada"
        assert await lmql.F("Hi [X]", "len(X) < 2", is_async=True)() == "A"
        assert lmql.run_sync('"Hi [X]" where len(X) < 2').variables == {"X": "A"}

    asyncio.run(main())


def test_an_async_query_awaits_on_its_callers_loop_and_can_be_cancelled():
    async def main():
        queue, barrier, ended = asyncio.Queue(), asyncio.Barrier(10), threading.Event()
        asyncio.get_running_loop().call_later(0.01, queue.put_nowait, "hi")
        assert await lmql.run("return await queue.get()", queue=queue) == "hi"
        together = (lmql.run("return barrier.wait()", barrier=barrier) for _ in range(10))
        assert sorted(await asyncio.gather(*together)) == list(range(10))
        source = 'try:\n    while True:\n        "[X]" where len(X) == 1\nfinally:\n    ended.set()'
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(lmql.run(source, model="random", ended=ended), 0.3)
        assert await asyncio.to_thread(ended.wait, 30)

    asyncio.run(asyncio.wait_for(main(), 60))


def test_f(default_model):
    assert lmql.F('Hi "{x}"\n[A]', 'STOPS_AT(A, ".")')(x="Ada") == "yes."
    assert lmql.F("Hi [A]\n[B]", "len(A) == 3 and len(B) == 1")() == {"A": "Ada", "B": "y"}


def test_generate_and_score():
    model = lmql.model(scripted("Q:ab"))
    assert model.generate_sync("Q:") == "ab"
    assert model.generate_sync("Q:ab") == ""
    assert lmql.generate_sync("Q:", 1, model=model, n=2) == ["a", "a"]
    scored = lmql.score_sync("Q:", ["ab", "z"], model=model)
    assert scored.continuations == ["ab", "z"] and list(map(len, scored.token_scores)) == [2, 1]
    assert scored.scores("mean")[0] == pytest.approx(scored.scores()[0] / 2)
    assert scored.scores("normalized")[0] == pytest.approx(scored.scores()[0] / 2**0.7)
    assert scored.probs().sum() == pytest.approx(1) and scored.logprobs().argmax() == 0


def test_models_are_lazy_and_random_is_seeded():
    lmql.model("no/such-model", cuda=True, inprocess=True)
    texts = [lmql.model("random", seed=seed).generate_sync("a", 12) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    source = 'argmax "a[X]" from lmql.model("random", seed=1) where len(TOKENS(X)) <= 12'
    assert lmmagic.run(source).variables["X"] == texts[0]


def test_imports_of_lmql_inside_a_program():
    source = """
import lmql
import lmql.lib.chat
from lmql.demo import gsm8k_samples
from lmql.language.qstrings import TemplateVariable
from lmql.runtime.program_state import ProgramState
from lmql.lib.actions import calc
return lmql.lib.chat.__name__, "<<" in gsm8k_samples(), calc("1+1")
"""
    assert lmmagic.run(source) == ("lmmagic.lmql.lib.chat", True, 2)


def test_a_chat_with_an_output_writer():
    class Chat(lmql.lib.chat.ChatMessageOutputWriter):
        def __init__(self):
            self.said, self.events, self.prompts = ["one", "two"], [], []

        async def input(self, *arguments):
            return self.said.pop(0)

        async def add_interpreter_head_state(self, variable, head, prompt, *others):
            self.prompts.append(prompt)

        def begin_message(self, variable):
            self.events.append(variable.name)

        def complete_message(self, message):
            self.events.append(message)

    source = """
from lmql.lib.chat import message
for _ in range(2):
    "{:user}{await input()}{:assistant}[@message R]" where STOPS_AT(R, ".")
"""
    writer, toy = Chat(), scripted("one\n((assistant)):1.", "two\n((assistant)):2.")
    result = lmmagic.run(source, model=toy, output_writer=writer)
    assert writer.events == ["R", "1.", "R", "2."] and writer.prompts[-1] == result.prompt
    with pytest.raises(lmmagic.LMMagicError, match="allows none"):
        lmmagic.run(source, model=toy, output_writer=lmql.headless)


def test_the_built_in_writers(capsys):
    def printed(writer):
        source = '"Q:[A],[B]." where len(A) == 2 and len(B) == 2'
        lmmagic.run(source, model=scripted("Q:ab,cd"), output_writer=writer)
        return capsys.readouterr().out

    assert printed(lmql.silent) == ""
    assert printed(lmql.stream("B")) == "cd"
    assert printed(lmql.printing) == printed(lmql.printing) == "Q:ab,cd.\n"


def test_certificates(tmp_path, capsys):
    query = lmmagic.query('"Q:[A]"', model=scripted("Q:é", pieces=["é"]))
    query(certificate=True)
    printed = json.loads(capsys.readouterr().out)
    assert set(printed) == {"name", "type", "lmql.version", "time", "events", "children", "metrics"}
    assert printed["events"][0]["data"]["result"] == "é"
    query(certificate=tmp_path / "c.json")
    assert json.loads((tmp_path / "c.json").read_bytes())["events"] == printed["events"]
    received = []
    query(certificate=received.append)
    both = query(certificate="return_dict")
    assert both["result"].variables == {"A": "é"}
    assert both["certificate"].asdict()["events"] == received[0].asdict()["events"]
    with lmql.traced("two") as tracer:
        query(), query()
    whole = lmql.certificate(tracer).asdict()
    assert (len(whole["children"]), whole["metrics"]["decoder_calls"]) == (2, 2)


def test_aschain(default_model):
    chain = lmql.query('"Hi {name}\\n[A]" where STOPS_AT(A, ".")').aschain()
    assert (chain | (lambda found: found["A"].upper())).invoke({"name": "Ada"}) == "YES."


def after_manual(script):
    return scripted(
        lambda prompt: (
            prompt[: prompt.rfind(")\n", 0, prompt.find("\nThought") + 1 or None) + 2] + script
        )
    )


def test_inline_use():
    toy = after_manual('It is <<calc("6*7") | 42>> in all.')
    result = lmmagic.run('"Q:[X]" where use(X, [calc])', model=toy, use=inline_use, calc=calc)
    assert result.prompt == 'Q:It is <<calc("6*7") | 42>> in all.'
    assert "Evaluates an arithmetic expression" in toy.prompts[0]


def test_react():
    script = "Thought: add\nAction: calc(1 + 2)\nObservation: 3\nThought: done\nAnswer: 3\n"
    found = holes('"Q:[X]" where act(X, [calc])', after_manual(script), act=reAct, calc=calc)
    assert found["X"] == script.strip()


def with_tool_format(*replies):
    """A toy with a chat template for tools, which gives the replies in turn."""
    opening = "<|start|>assistant\n<think>\n\n</think>\n\n"

    def prefer(prompt):
        reply = replies[min(prompt.count("<|start|>tool\n"), len(replies) - 1)]
        return {reply[len(prompt.rpartition(opening)[2]) :][:1] or None: 10}

    toy, template = Toy(prefer), from_jinja(TEMPLATES["switch"], "", "")
    toy.encoder = PromptEncoder(toy.vocabulary, toy.vocabulary.encode, (), template, 0)
    return toy


def native_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.mark.parametrize("prompt", ["Q: 6*7?\\nA:", "{:user}6*7?{:assistant}"])
@pytest.mark.parametrize(
    ("action", "retold"),
    [
        (inline_use, 'So <<calc("6*7") | 42>> <<share(a=42, b=0) | Error: division by zero>> 42.'),
        (
            reAct,
            'Thought: So\nAction: calc("6*7")\nObservation: 42\n'
            "Action: share(a=42, b=0)\nObservation: Error: division by zero\nAnswer: 42.",
        ),
    ],
)
def test_actions_call_in_the_model_s_own_format(prompt, action, retold):
    async def divide(a: int, b: int):
        return a / b

    calls = "So\n" + native_call("calc", expression="6*7"), native_call("share", a=42, b=0)
    toy, named = with_tool_format(*calls, "42."), {"calc": calc, "share": divide}
    result = lmmagic.run(f'"{prompt}[X]" where act(X, named)', model=toy, act=action, named=named)
    assert retold == result.X and result.prompt.endswith(retold) and "tools" not in result.prompt
    assert f"{calls[0]}<|end|>\n<|start|>tool\n42<|end|>" in toy.prompts[-1]
    assert '"description": "Evaluates an arithmetic expression."' in toy.prompts[-1]


def test_native_calls_end_at_max_calls():
    toy = with_tool_format(native_call("calc", expression="1"))
    value = holes('"[X]" where act(X, [calc], max_calls=2)', toy, act=reAct, calc=calc)["X"]
    assert value.count("Action:") == 2 and "\nAnswer:" in value


def test_a_model_that_only_calls_tools_is_stopped():
    calls = []

    def tool(text):
        calls.append(text)

    toy = Toy(lambda text: {"<": 9} if not text.endswith("(") else {"|": 9})
    holes('"[X]" where use(X, [tool], max_calls=2)', toy, use=inline_use, tool=tool)
    assert len(calls) <= 2


def test_model_written_arguments_are_never_evaluated(tmp_path):
    received, path = [], tmp_path / "x"

    def echo(text):
        received.append(text)

    for written in f"open('{path.name}', 'w')", "1) + (2":
        holes(
            '"Q:[X]" where use(X, [echo])',
            after_manual(f"<<echo({written}) | None>>"),
            use=inline_use,
            echo=echo,
        )
        assert received.pop() == written
    for expression in f"open({str(path)!r}, 'w')", "9**9**9", "().__class__", "1 +":
        with pytest.raises(ValueError):
            calc(expression)
    assert not path.exists()
    assert (calc("2 ^ 3 × $1.5 ="), calc("0.1 + 0.2"), calc("-7 // 2")) == (12, 0.3, -4)
    assert list(map(calc, ["12% of 650", "80 * (1 - 25%)", "17 % 5", "17%-5"])) == [78, 60, 2, -3]


def test_fetch_and_wiki_against_a_local_server(monkeypatch):
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"query": {"pages": {"7": {"extract": "A river."}}}}).encode()
            )

        def log_message(self, *arguments):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setattr(tools, "WIKIPEDIA_API", url)
        source = 'return lmql.http.fetch(url + "?q=a b", "query.pages.7.extract")'
        assert lmmagic.run(source, url=url) == wiki("Po&action=edit") == "A river."
        server.shutdown()
    assert paths[0] == "/?q=a%20b" and "gsrsearch=Po%26action%3Dedit" in paths[1]


def test_a_query_is_built_clause_by_clause(default_model):
    builder = lmql.QueryBuilder().set_decoder("sample", n=2).set_prompt('Say "{word}"\n[A]')
    built = builder.set_where('A == "a" or A == "b"').set_where('A != "a"').build()
    assert [r.prompt for r in built.run_sync(word="Hi")] == ['Say "Hi"\nb'] * 2
    built = lmql.QueryBuilder().set_prompt("Hi [A]").set_model("random").set_decoder()
    built = built.set_distribution("A", '["x", "y"]').build()
    assert built.query_string == 'argmax "Hi [A]" from "random" distribution A in ["x", "y"]'
    assert lmql.main(built.run).distribution_values == ["x", "y"]
    for mistake in lmql.QueryBuilder().build, lambda: builder.set_prompt("Again"):
        with pytest.raises(lmmagic.OptionError, match="prompt"):
            mistake()
    with pytest.raises(lmmagic.OptionError, match="argmax"):
        builder.set_decoder("argmx")


def test_main_waits_for_a_query_under_a_running_loop(default_model):
    async def caller():
        return lmql.main(lmql.query('"Hi {name}\\n[A]" where STOPS_AT(A, ".")'), name="Ada")

    assert asyncio.run(caller()).A == "yes."
