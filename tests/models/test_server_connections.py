"""Names, keys and failures of servers. Every request here goes to a mock on loopback."""

import asyncio
import threading
import traceback

import pytest

import lmmagic
from lmmagic import ModelError, OptionError, lmql
from lmmagic.models import registry
from lmmagic.models.servers.addresses import address_of
from lmmagic.models.servers.calls import Call, wait
from lmmagic.models.servers.server import Sampling
from tests.support.toys import holes, scripted

KEY = "sk-made-up-for-tests"
SAY = '"Say[X]"'
AT_ONCE = {"retry-after-ms": "1"}


@pytest.fixture
def server(serve):
    return serve(scripted("Say hello"))


def failing(times, answer):
    left = [times]

    def fault(handler, body):
        left[0] -= 1
        return left[0] >= 0 and answer(handler)

    return fault


@pytest.mark.parametrize(
    ("name", "url", "model"),
    [
        ("http://Host:8080", "http://host:8080/v1", ""),
        ("org/m:7b@https://host/api/v2/", "https://host/api/v2", "org/m:7b"),
        ("openai/gpt-4o-mini", "https://api.openai.com/v1", "gpt-4o-mini"),
        ("chatgpt", "https://api.openai.com/v1", "gpt-4o-mini"),
    ],
)
def test_names_of_servers(name, url, model):
    assert (str(address_of(name)), address_of(name).model) == (url, model)


@pytest.mark.parametrize(
    "name",
    ["openai/gpt-oss-20b", "openai/whisper-tiny", "openai-community/gpt2", "local:openai/gpt-4"],
)
def test_hub_names_stay_local(name):
    assert address_of(name) is None


def test_the_model_is_chosen_from_the_server_s_list(serve):
    url = serve(scripted("Say"), "vllm", models=("one", "two")).url
    assert repr(lmmagic.model(f"two@{url}")) == f"<two on vLLM at {url}/v1>"
    assert lmmagic.model("openai/two", endpoint=url).name == "two"
    assert lmmagic.model(f"two@{url}", chat=True).details.startswith("a chat API")
    with pytest.raises(ModelError, match="needs a model's name.* It serves: one, two"):
        lmmagic.model(url)
    with pytest.raises(ModelError, match="has no model three"):
        lmmagic.model(f"three@{url}")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        (f"http://me:{KEY}@127.0.0.1:1", {}, "no user, password or query"),
        (f"m@http://127.0.0.1:1/v1?key={KEY}", {}, "no user, password or query"),
        ("m", {"endpoint": f"me:{KEY}@127.0.0.1:1"}, "no user, password or query"),
        ("http://127.0.0.1:port", {}, "looks like"),
        ("m", {"endpoint": "ftp://127.0.0.1"}, "looks like"),
        ("http://127.0.0.1:1", {"api_key": KEY}, "saved with the notebook"),
        ("http://127.0.0.1:1", {"api_key_env": KEY}, "not the key itself"),
        ("http://127.0.0.1:1", {"time_out": 3}, "Did you mean timeout"),
        ("http://127.0.0.1:1", {"max_retries": -1}, "max_retries is a whole number"),
        ("http://127.0.0.1:1", {"dtype": "float32"}, "its own dtype"),
    ],
)
def test_bad_names_and_options_are_refused_without_an_echo(name, options, message):
    with pytest.raises(OptionError, match=message) as caught:
        lmmagic.model(name, **options)
    assert KEY not in str(caught.value)


def test_a_password_in_the_default_model_is_never_shown(monkeypatch):
    monkeypatch.setenv("LMMAGIC_MODEL", f"http://me:{KEY}@127.0.0.1:1")
    with pytest.raises(OptionError):
        registry.default_model()


def sent(server):
    return "".join(str(headers) for _, headers, _ in server.requests)


def test_each_key_goes_to_its_own_server_only(serve, monkeypatch):
    hosted, default, named, other = (serve(owner="system") for _ in range(4))
    secrets = {
        "OPENAI_API_KEY": "key-of-openai",
        "OPENAI_ORG_ID": "org-of-openai",
        "OPENAI_PROJECT_ID": "project-of-openai",
        "OPENAI_CUSTOM_HEADERS": "X-Own: header-of-openai",
        "LMMAGIC_API_KEY": "key-of-default",
        "OWN_KEY": "key-of-named",
    }
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("OPENAI_BASE_URL", hosted.url)
    monkeypatch.setenv("LMMAGIC_MODEL", default.url)
    by_name = lmmagic.model(named.url, api_key_env="OWN_KEY")
    proxied = lmmagic.model("openai/gpt-4o", endpoint=other.url)
    for model in ("openai/gpt-4o", None, by_name, other.url, proxied):
        assert holes(SAY, model) == {"X": " Hello."}
    for owner, server in {"openai": hosted, "default": default, "named": named}.items():
        assert f"Bearer key-of-{owner}" in sent(server)
        assert sent(server).count("-of-") == sent(server).count(f"-of-{owner}")
    assert "-of-" not in sent(other) and "authorization" not in sent(other).lower()
    assert "max_completion_tokens" in hosted.asked[0]


def test_a_hosted_model_needs_its_key_before_any_request(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    with pytest.raises(ModelError, match="Set the environment variable OPENAI_API_KEY"):
        lmmagic.model("chatgpt")
    monkeypatch.setenv("OPENAI_API_KEY", f"{KEY}\nmore")
    with pytest.raises(OptionError, match="characters that no key has"):
        lmmagic.model("chatgpt")
    assert not server.requests


@pytest.mark.parametrize("status", [200, 307, 400, 401, 500])
def test_a_key_is_in_nothing_that_is_kept(serve, server, monkeypatch, tmp_path, status):
    elsewhere = serve(owner="system")
    monkeypatch.setenv("OWN_KEY", KEY)
    model = lmmagic.model(server.url, api_key_env="OWN_KEY")
    headers = {"Location": f"{elsewhere.url}/v1/completions", **AT_ONCE}
    said = {"error": {"message": f"Bad key {KEY[:12] if status == 401 else KEY}"}}
    server.fault = lambda handler, body: status != 200 and handler.send(status, said, headers)
    kept = [repr(model), repr(vars(model)), repr(vars(model._connection))]
    try:
        result = lmmagic.run(SAY, model=model, certificate=lambda made: kept.append(str(made)))
    except ModelError as error:
        assert f"{server.url}/v1 answered {status}" in error.message and not error.__context__
        result = error.result
        kept += traceback.format_exception(error)
    result.save(tmp_path / "result.json")
    kept += [result.to_html(), (tmp_path / "result.json").read_text()]
    assert KEY in sent(server) and KEY[:12] not in "".join(kept) and not elsewhere.requests
    assert bool(result.error) == (status != 200)


@pytest.mark.parametrize("status", [429, 500, 503])
def test_busy_servers_get_a_few_retries(server, status):
    def busy(handler):
        return handler.send(status, {"error": {"message": "Busy"}}, AT_ONCE)

    server.fault = failing(3, busy)
    assert holes(SAY, server.url) == {"X": " hello"}
    server.fault = failing(99, busy)
    with pytest.raises(ModelError, match=f"The server at {server.url}/v1 answered {status}: Busy"):
        holes(SAY, server.url)
    assert len(server.asked) == 8


@pytest.mark.parametrize("owner", ["llamacpp", "library"])
@pytest.mark.parametrize("last", [[], [{"error": {"message": "Out of memory"}}]])
def test_a_broken_stream_starts_again_and_is_never_a_value(serve, owner, last):
    server = serve(scripted("Say hello"), owner, replies=["hello"])
    half = {"choices": [{"text": " bye", "delta": {"content": " bye"}}]}
    model = lmmagic.model(server.url, max_retries=1)
    server.fault = failing(1, lambda handler: handler.stream([half, *last]))
    assert holes(SAY, model) == {"X": " hello"}
    server.fault = failing(2, lambda handler: handler.stream([half, *last]))
    with pytest.raises(ModelError, match=f"{server.url}/v1 broke off its answer 2 times"):
        holes(SAY, model)


def test_something_else_at_the_address_is_a_clear_error(server):
    server.fault = lambda handler, body: handler.stream([{"choices": "none"}])
    with pytest.raises(ModelError, match="does not speak OpenAI's API"):
        holes(SAY, server.url)
    with pytest.raises(ModelError, match="answered 404"):
        lmmagic.model(f"{server.url}/elsewhere")
    with pytest.raises(ModelError, match="half a character"):
        holes('"{text}[X]"', server.url, text="\ud800")


@pytest.fixture
def silent(server):
    """The server takes requests for a prompt with "wait" in it, and never answers them."""
    server.arrived, release = threading.Event(), threading.Event()
    server.fault = lambda _, body: (
        "wait" in body["prompt"] and (server.arrived.set() or release.wait())
    )
    yield server
    release.set()


def test_silence_times_out(silent):
    with pytest.raises(ModelError, match=f"{silent.url}/v1 does not answer: timed out"):
        holes('"wait[X]"', lmmagic.model(silent.url, timeout=0.3, max_retries=0))


def test_rows_do_not_wait_for_each_other_and_an_interrupt_keeps_them(silent):
    def count():
        done.append(1)
        if len(done) == 20:
            raise KeyboardInterrupt

    done = []
    query = lmmagic.query('"{word}[X]"\ncount()', model=silent.url)
    rows = [{"word": word, "count": count} for word in ["wait", *["Say"] * 20]]
    with pytest.warns(RuntimeWarning, match="2 of 21 rows"):
        batch = query.map(rows, progress=False)
    assert batch.was_interrupted and 0 in batch.errors


def test_samples_are_asked_for_at_once(server):
    everyone = threading.Barrier(8, timeout=60)
    server.fault = lambda handler, body: everyone.wait() < 0
    source = 'sample(n=8) "Say[X]" where len(TOKENS(X)) < 3'
    assert len(lmmagic.run(source, model=server.url)) == 8
    assert len({body["seed"] for body in server.asked}) == 8


def test_a_cancelled_call_stops_waiting(silent):
    ended = threading.Event()

    async def main():
        source = 'try:\n    "wait[X]"\nfinally:\n    ended.set()'
        task = asyncio.create_task(lmql.run(source, model=silent.url, ended=ended))
        await asyncio.to_thread(silent.arrived.wait, 60)
        task.cancel()

    asyncio.run(main())
    assert ended.wait(60)


def test_a_refused_row_fails_alone(server):
    refusal = {"error": {"message": "Too long"}}
    server.fault = lambda handler, body: body["prompt"] == "Bad" and handler.send(400, refusal)
    rows = [{"word": word} for word in ("Say", "Bad", "Say")]
    with pytest.warns(RuntimeWarning, match="1 of 3 rows .* answered 400: Too long"):
        batch = lmmagic.query('"{word}[X]"', model=server.url).map(rows, progress=False)
    assert batch[0].X == batch[2].X == " hello"


def test_a_cancelled_call_frees_its_slot_and_is_not_retried(server):
    arrived, release, slots = threading.Event(), threading.Event(), threading.Semaphore(1)

    def fault(handler, body):
        arrived.set()
        return release.wait(60) and handler.send(503, "Busy", AT_ONCE)

    server.fault = fault
    call = Call(lmmagic.model(server.url).complete("Say", False, None, Sampling(1, 0, 0)), slots)
    assert arrived.wait(60)
    call.cancel()
    assert slots.acquire(blocking=False)
    release.set()
    wait([call], 60)
    assert call.has_news and len(server.asked) == 1 and not slots.acquire(blocking=False)


def test_an_unloaded_server_says_so(server):
    model = lmmagic.model(server.url)
    model.close()
    with pytest.raises(ModelError, match="was unloaded"):
        holes(SAY, model)


def test_odd_replies(serve):
    server = serve(owner="system")
    halves = [{"choices": [{"delta": {"content": half}}]} for half in ("\ud83d", "\ude00 ok")]
    end = {"choices": [{"delta": None, "finish_reason": "stop"}]}
    server.fault = lambda handler, body: handler.stream([*halves, end])
    assert holes('"{:user}Hi{:assistant}[X]"', server.url) == {"X": "😀 ok"}
    server.fault = lambda handler, body: handler.send(400, {"error": {"param": ["a"]}})
    with pytest.raises(ModelError, match="answered 400"):
        holes(SAY, server.url)
