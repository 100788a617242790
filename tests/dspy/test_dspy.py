"""DSPy on the in-kernel model, and assertions inside DSPy modules."""

import asyncio
import functools
import subprocess
import sys
import threading
from typing import Annotated, Any, Literal

import dspy
import pydantic
import pytest
from dspy import lm15

import lmmagic
from lmmagic import Assert, AssertionFailed, ConstraintError, Suggest, SuggestionWarning
from lmmagic.dspy import LM, Adapter, Asserted, Module, QueryModule, Where, once
from tests.support.toys import noisy, scripted


class Hosted:
    """The engine of an LM that is not ours. `reply(prompt)` gives its output fields."""

    def __init__(self, reply):
        self.reply, self.prompts = reply, []

    def complete(self, request):
        self.prompts.append(request.messages[-1].parts[0].text)
        text = "".join(f"<{k}>{v}</{k}>" for k, v in self.reply(self.prompts[-1]).items())
        usage = lm15.Usage(input_tokens=1, output_tokens=5)
        return lm15.Response(None, request.model, lm15.Message.assistant(text), "stop", usage)


def hosted(reply):
    engine = Hosted(reply)
    return dspy.context(lm=dspy.BaseLM("hosted", engine=engine, cache=False)), engine


def learning(prompt):
    return {"answer": "good" if "Fix it." in prompt else "bad"}


def ours(toy):
    return dspy.context(lm=LM(toy), adapter=Adapter())


class Checked(dspy.Module):
    def __init__(self, check=Assert):
        super().__init__()
        self.answer, self.check = dspy.Predict("question -> answer"), check

    def forward(self, question):
        prediction = self.answer(question=question)
        self.check(prediction.answer[::-1] == "doog", "Fix it.")
        return prediction


class Tweeter(Module):
    def __init__(self):
        super().__init__()
        self.write = dspy.Predict("question -> tweet")

    def forward(self, question, answer="six"):
        tweet = self.write(question=question).tweet
        Assert(len(tweet) <= 14, "Shorter.")
        Assert(answer in tweet, "Name it.")
        Suggest("#" not in tweet, "No hashtags.")
        return dspy.Prediction(tweet=tweet)


def tweeting():
    return scripted("Tweet: one #two three four")


def test_dspy_loads_only_on_first_use():
    code = "import lmmagic, sys; lmmagic.run('x = print()\\nassert x is None', retries=1); lmmagic.evaluate; lmmagic.bootstrap; assert 'dspy' not in sys.modules; lmmagic.dspy.LM"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0


class Person(pydantic.BaseModel):
    age: Annotated[int, pydantic.Field(ge=0, le=99)]
    mood: Literal["calm", "cross"]


class Typed(dspy.Signature):
    text: str = dspy.InputField()
    query: Annotated[str, Where("2 <= len(WORDS(query)) <= 3 and query.startswith(text)")] = (
        dspy.OutputField(max_length=20)
    )
    stars: int = dspy.OutputField(ge=1, le=5)
    fine: bool = dspy.OutputField()
    kinds: list[Literal["a", "b"]] = dspy.OutputField(min_length=2, max_length=3)
    person: Person = dspy.OutputField()


@pytest.mark.parametrize("seed", range(3))
def test_outputs_of_every_type_parse_in_one_call_even_from_a_random_model(seed):
    with ours(noisy(seed, alphabet=map(chr, [10, *range(32, 127)]))), dspy.track_usage() as usage:
        output = dspy.Predict(Typed)(text="hi")
        (entry,) = dspy.settings.lm.history
    assert output.query.startswith("hi") and 2 <= len(output.query.split()) <= 3
    assert 1 <= output.stars <= 5 and isinstance(output.fine, bool)
    assert len(output.kinds) in (2, 3) and isinstance(output.person, Person)
    assert usage.get_total_tokens()["lmmagic/toy"]["completion_tokens"] > 10
    assert entry["response"].text.startswith("Query: hi")


def test_inputs_stay_text_and_a_field_ends_at_the_next_label():
    toy = scripted("Reasoning: so\nAnswer: 4")
    with ours(toy):
        output = dspy.ChainOfThought("question -> answer: int")(question="{x} [Y]")
    assert (output.reasoning, output.answer) == (dspy.Reasoning(content="so"), 4)
    assert "Question: {x} [Y]" in toy.prompts[0]


def test_the_lm_serves_plain_prompts_samples_and_other_adapters():
    lm = LM(scripted("((assistant)):hello there", '{"count": 3}'))
    assert lm("Hi") == ["hello there"] and lm("Hi", stop=[" "]) == ["hello"]
    assert lm("Hi", max_tokens=2) == ["he"] and asyncio.run(lm.acall("Hi")) == ["hello there"]
    with dspy.context(lm=LM(scripted('((assistant)):{"count": 3}')), adapter=dspy.JSONAdapter()):
        assert dspy.Predict("text -> count: int")(text="a").count == 3
    with ours(noisy(0, alphabet=map(chr, [10, *range(32, 127)]))):
        samples = dspy.Predict("text -> word", n=3, max_tokens=4, seed=1)(text="a").completions.word
    assert len(set(samples)) == 3


def test_our_errors_come_through_dspy_as_they_are():
    with ours(scripted("", context_window=20)), pytest.raises(lmmagic.ModelError, match="takes 20"):
        dspy.Predict("text -> word")(text="long " * 50)


def test_guided_repair_reads_consecutive_assertions_in_forward():
    with ours(tweeting()):
        output = Tweeter()(question="?")
    first, last = output.attempts
    assert [f.message for f in first.failures] == ["Shorter.", "Name it.", "No hashtags."]
    assert dict(first.failures[0].values) == {"len(tweet)": "19", "tweet": "'one #two three four'"}
    assert first.retried == "write" and [hole.name for hole in first.holes] == ["tweet"]
    assert len(last.passed) == 3 and last.variables == {"tweet": output.tweet}
    assert len(output.tweet) <= 14 and "six" in output.tweet and "#" not in output.tweet


def test_a_list_field_is_masked_too():
    class Lister(Module):
        def forward(self):
            output = dspy.Predict("topic -> numbers: list[int]")(topic="a")
            Assert(len(output.numbers) <= 2)
            return output

    with ours(scripted("Numbers: [1, 2, 3, 4]")):
        assert len(Lister()().numbers) <= 2


@pytest.mark.parametrize("adapter", [None, dspy.XMLAdapter(), Adapter()])
def test_another_lm_sees_its_output_and_the_message(adapter):
    context, engine = hosted(learning)
    with context, dspy.context(adapter=adapter, trace=[]):
        assert Asserted(Checked())(question="?").answer == "good"
        ((_, inputs, traced),) = dspy.settings.trace  # the failed step is no material for a demo
    assert (inputs, traced.answer) == ({"question": "?"}, "good")
    assert len(engine.prompts) == 2 and "bad" in engine.prompts[1]


def test_after_three_attempts_suggest_warns_and_assert_raises_also_after_loading(tmp_path):
    Asserted(Checked()).save(tmp_path / "program.json")
    soft, hard = Asserted(Checked(Suggest)), Asserted(Checked())
    soft.load(tmp_path / "program.json")
    hard.load(tmp_path / "program.json")
    values = iter("abcdef")
    context, engine = hosted(lambda prompt: {"answer": next(values)})
    with context:
        with pytest.warns(SuggestionWarning, match="Fix it."):
            output = soft(question="?")
        with pytest.raises(AssertionFailed, match="after 3 attempts") as raised:
            hard(question="?")
    assert len(output.attempts) == 3 and output.answer == "a" and len(engine.prompts) == 6
    assert [attempt.variables["answer"] for attempt in raised.value.attempts] == list("def")


def test_without_a_retrier_the_message_says_how_to_get_retries():
    with hosted(learning)[0]:
        with pytest.warns(SuggestionWarning, match="Asserted"):
            assert Checked(Suggest)(question="?").answer == "bad"
        with pytest.raises(AssertionFailed, match="Asserted"):
            Checked()(question="?")


def test_an_assertion_before_any_prediction_just_fails():
    class Early(Module):
        def forward(self):
            Assert(False, "Too early.")

    with pytest.raises(AssertionFailed, match="Too early.") as raised:
        Early()()
    assert len(raised.value.attempts) == 1


class Essay(Module):
    def __init__(self, style):
        super().__init__()
        self.style, self.searches = style, []
        self.aim = dspy.Predict("topic -> aim")
        self.outline = dspy.ChainOfThought("aim -> outline")
        self.draft = dspy.Predict("outline -> draft")
        self.judge = dspy.Predict("text -> fine: bool")

    def forward(self):
        aim = self.aim(topic="tea").aim
        once(self.searches.append, aim)
        outline = self.outline(aim=aim).outline
        size = len(outline)
        draft = self.draft(outline=outline).draft
        if self.style == "read":
            Assert(outline == "good", "Fix it.")
        elif self.style == "derived":
            Assert(size == 4, "Fix it.")
        elif self.style == "judged":
            Assert(
                self.judge(text=outline).fine,
                "Fix it.",
            )
        else:
            target = self.outline if self.style == "object" else self.style
            Assert(draft == "from good", "Fix it.", target=target)
        return dspy.Prediction(draft=draft)


def essayist(prompt):
    word = "good" if "Fix it." in prompt or "good" in prompt else "bad"
    if "<topic>" in prompt or "<text>" in prompt:
        return {"aim": "p"} if "<topic>" in prompt else {"fine": word == "good"}
    return {"plan": "so", "outline": word} if "<aim>" in prompt else {"draft": f"from {word}"}


@pytest.mark.parametrize("style", ["read", "derived", "judged", "object", "outline"])
def test_feedback_goes_to_the_outline_alone_and_earlier_work_is_kept(style):
    context, engine = hosted(essayist)
    essay = Essay(style)
    with context:
        assert essay().draft == "from good"
    (told,) = [prompt for prompt in engine.prompts if "Fix it." in prompt]
    assert "<past_outline>" in told and essay.searches == ["p"]
    assert sum("<topic>" in prompt for prompt in engine.prompts) == 1


def test_an_unknown_target_lists_the_predictors():
    with hosted(essayist)[0], pytest.raises(lmmagic.OptionError, match="aim, outline, draft"):
        Essay("outlin")()


def test_a_looped_predictor_gets_feedback_in_one_turn_and_fixes_are_kept():
    class Hops(Module):
        def forward(self):
            ask, answers = dspy.Predict("question -> answer"), []
            for hop in ("hard one", "easy", "hard two"):
                answer = ask(question=hop).answer
                Assert(answer == "good", "Fix it.")
                answers.append(answer)
            return answers

    context, engine = hosted(lambda prompt: learning(prompt.replace("easy", "Fix it.")))
    with context:
        assert Asserted(Hops(), retries=1)() == ["good"] * 3
    assert ["Fix it." in prompt for prompt in engine.prompts] == [False, True, False, False, True]


def test_a_failed_assert_guards_the_next_but_a_bug_surfaces():
    class Number(Module):
        def forward(self, is_guarded):
            text = dspy.Predict("question -> answer")(question="?").answer
            Assert(text.isdigit() or not is_guarded, "Fix it.")
            Assert(int(text) > 5)
            return text

    with hosted(lambda prompt: {"answer": "7" if "Fix it." in prompt else "x"})[0]:
        assert Number()(True) == "7"
        with pytest.raises(ValueError, match="invalid literal"):
            Number()(False)


def test_modules_nest_and_a_judge_may_have_assertions():
    class Outer(Module):
        def __init__(self):
            super().__init__()
            self.inner, self.judge = Tweeter(), Tweeter()

        def forward(self):
            tweet = self.inner(question="?").tweet
            Assert(self.judge(question=tweet).tweet and tweet.startswith("a"), "Begin with a.")
            return tweet

    with ours(tweeting()):
        tweet = Outer()()
    assert tweet.startswith("a") and "six" in tweet and len(tweet) <= 14


def test_threads_retry_at_the_same_time_and_apart():
    together = threading.Barrier(4, timeout=60)

    def reply(prompt):
        together.wait()
        return learning(prompt)

    context, engine = hosted(reply)
    rows = [dspy.Example(question=f"q{i}").with_inputs("question") for i in range(4)]
    evaluate = dspy.Evaluate(devset=rows, metric=lambda _, out: out.answer == "good", num_threads=4)
    with context:
        assert evaluate(Asserted(Checked())).score == 100
    assert len(engine.prompts) == 8


def test_threads_share_forward_passes(monkeypatch):
    monkeypatch.setattr("lmmagic.dspy.pooling._PATIENCE", 60)
    toy, words, all_in = tweeting(), ("aa", "bb", "cc", "dd"), threading.Barrier(4, timeout=60)

    class Gathered(dspy.Signature):
        """No thread begins to decode before all four have come."""

        question: str = dspy.InputField()
        gate: Any = dspy.InputField()
        tweet: Annotated[str, Where("gate() >= 0 and question in tweet")] = dspy.OutputField()

    rows = [{"question": word, "gate": lambda: all_in.wait()} for word in words]
    with ours(toy):
        outputs = dspy.Predict(Gathered, max_tokens=30).batch(rows, num_threads=4)
    assert all(word in output.tweet for word, output in zip(words, outputs, strict=True))
    assert all(f"Question: {word}" in "".join(toy.passes[0]) for word in words)


def test_async_modules_retry():
    class Later(Module):
        async def aforward(self, word):
            output = await dspy.Predict("question -> tweet").acall(question="?")
            Assert(word in output.tweet)
            return output

    async def both():
        return await asyncio.gather(Later().acall("six"), Later().acall("ten"))

    with ours(tweeting()):
        six, ten = asyncio.run(both())
    assert "six" in six.tweet and "ten" in ten.tweet


def test_where_is_checked_and_retried_on_another_lm():
    class Short(dspy.Signature):
        question: str = dspy.InputField()
        answer: Annotated[str, Where("len(WORDS(answer)) == 1 and STOPS_AT(answer, '.')")] = (
            dspy.OutputField()
        )

    context, _ = hosted(lambda prompt: {"answer": "one" if "must hold" in prompt else "one two"})
    with context, dspy.context(adapter=Adapter()):
        assert Asserted(dspy.Predict(Short))(question="?").answer == "one"
        with pytest.raises(ConstraintError, match="breaks len"):
            dspy.Predict(Short)(question="?")


def test_a_program_needs_no_set_up_for_modules_and_runs_earlier_lines_once():
    log = []
    source = """
log.append("before")
pred = write(question="?")
assert "six" in pred.tweet, "Name it."
inner = tweeter(question="again", answer="ten")
return pred.tweet, inner.tweet
"""
    write = dspy.Predict("question -> tweet")
    tweet, inner = lmmagic.run(
        source, model=tweeting(), retries=1, log=log, write=write, tweeter=Tweeter()
    )
    assert "six" in tweet and "ten" in inner and log == ["before"]


def test_a_module_needs_no_set_up_in_a_test_a_placeholder_or_a_return():
    source = 'if tweeter(question="?").tweet:\n    "{tweeter(question=1).tweet}"\nreturn context.prompt, tweeter(question="?").tweet'
    prompt, tweet = lmmagic.run(source, model=tweeting(), retries=1, tweeter=Tweeter())
    assert "six" in prompt and "six" in tweet


def test_a_statement_that_is_run_again_starts_from_the_same_variables():
    source = "out = []\nfor q in 'ab':\n    out.append(checked(question=q).answer)\nreturn out"
    with hosted(learning)[0]:
        assert lmmagic.run(source, retries=1, checked=Checked()) == ["good", "good"]


def test_a_query_is_a_module_that_assertions_repair():
    class Outer(Module):
        def __init__(self):
            super().__init__()
            self.write = QueryModule(lmmagic.query('"{question}\\nTweet: [TWEET]"'))

        def forward(self):
            output = self.write(question="?")
            Assert("#" not in output.TWEET, "No hashtags.")
            return output

    with ours(tweeting()):
        output = Outer()()
    assert output.TWEET.startswith("one") and "#" not in output.TWEET and len(output.attempts) == 2


def test_a_hole_shows_its_type_and_stops_as_a_user_would_write_them():
    with ours(scripted("Word: a\nSizes: [1]")):
        output = Asserted(dspy.Predict("text -> word, sizes: list[int]"))(text="?")
    word, sizes = (hole.clause for hole in output.attempts[0].holes)
    assert (
        word == r"len(word.strip()) >= 1 and STOPS_BEFORE(word, ['\nText:', '\nWord:', '\nSizes:'])"
    )
    assert sizes == "sizes: list[int]"


def test_a_where_is_read_once_and_where_it_is_written():
    where = Where("len(answer) < 5  # short")
    assert where.expression is Where(where.condition).expression
    with pytest.raises(lmmagic.QuerySyntaxError, match="“ is a curly quote"):
        Where("answer in [“a”]")


@pytest.mark.parametrize("wrap", [lambda f, x: lambda: f(x), functools.partial])
def test_once_calls_again_when_what_a_function_has_captured_is_repaired(wrap):
    searches = []

    class Index:
        def search(self, query):
            searches.append(query)
            return f"on {query}"

    search = Index().search

    class Searcher(Module):
        def forward(self):
            once(wrap(search, "fixed"))
            query = dspy.Predict("question -> answer")(question="?").answer
            found = once(wrap(search, query))
            Assert(query == "good", "Fix it.")
            return found

    with hosted(learning)[0]:
        assert Searcher()() == "on good"
    assert searches == ["fixed", "bad", "good"]


def test_a_call_with_other_options_is_not_answered_from_memory():
    class Sized(Module):
        def forward(self):
            answer = dspy.Predict("question -> answer")(question="?").answer
            config = {"max_tokens": len(answer)}
            tweet = dspy.Predict("question -> tweet")(question="?", config=config).tweet
            Assert(len(answer) > 4)
            return len(answer), len(tweet)

    with ours(scripted("Answer: ab", "Tweet: " + "x" * 300)):
        answer, tweet = Sized()()
    assert tweet == min(answer, 300) > 4


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def agent_script(prompt):
    if "Result of add: 5" not in prompt:
        return 'Next thought: so\nTool calls: {"name": "add", "args": {"a": 2, "b": 3}}'
    answer = "five" if "In words." in prompt else "5"
    return f'Next thought: so\nTool calls: {{"name": "submit", "args": {{"answer": "{answer}"}}}}'


def test_react_calls_a_tool_reads_its_result_and_is_retried(tmp_path):
    class Agent(Module):
        def __init__(self):
            super().__init__()
            self.agent = dspy.ReAct("question -> answer", [add], max_iters=3)

        def forward(self, question):
            output = self.agent(question=question)
            Assert(output.answer.isalpha(), "In words.")
            return output

    with ours(toy := scripted(agent_script)):
        output = Agent()(question="2 + 3?")
        assert (output.answer, output.termination_reason) == ("five", "submit")
        assert [attempt.retried for attempt in output.attempts] == ["react", None]
        assert "add(a: integer, b: integer) Add two numbers." in toy.prompts[0]
        lmmagic.bootstrap(Agent(), [{"question": "2 + 3?"}]).save(tmp_path / "agent.json")
        (loaded := Agent()).load(tmp_path / "agent.json")
        assert loaded.agent.react.demos and loaded(question="3 + 2?").answer == "five"
        assert toy.prompts[-1].index("Question: 2 + 3?") < toy.prompts[-1].index("Question: 3 + 2?")


def test_react_ends_with_typed_outputs_even_on_a_model_that_never_submits():
    calling = scripted(lambda prompt: agent_script(""))
    with ours(calling):
        output = dspy.ReAct("question -> fine: bool", [add], max_iters=1)(question="?")
    assert output.termination_reason == "forced_submit" and isinstance(output.fine, bool)


class OneLine(Module):
    def __init__(self):
        super().__init__()
        self.step = dspy.Predict("question -> answer")

    def forward(self, question):
        p = self.step(question=question); Assert(p.answer[::-1] == "doog", "Fix it."); return p  # noqa: E702  # fmt: skip


def test_a_predictor_on_the_line_of_its_assert_is_no_judge():
    with hosted(learning)[0]:
        assert OneLine()(question="?").answer == "good"


@pytest.mark.parametrize("kind", ["bool", "str"])
def test_a_judge_on_an_earlier_line_is_not_talked_round(kind):
    class Judged(Module):
        def __init__(self):
            super().__init__()
            self.write = dspy.Predict("question -> answer")
            self.judge = dspy.Predict(f"text -> fine: {kind}")

        def forward(self, question):
            written = self.write(question=question)
            verdict = self.judge(text=written.answer)
            if kind == "bool":
                Assert(verdict.fine, "Fix it.")
            else:
                Assert(verdict.fine.lower() == "yes", "Fix it.")
            return written

    def reply(prompt):
        if "<text>" not in prompt:
            return learning(prompt)
        is_fine = "good" in prompt or "Fix it." in prompt
        return {"fine": is_fine if kind == "bool" else ["No", "Yes"][is_fine]}

    with hosted(reply)[0]:
        assert Judged()(question="?").answer == "good"
