"""Evaluation, bootstrapping, saving, and DSPy's own optimizers."""

import json

import dspy
import pandas
import pytest

import lmmagic
from lmmagic import LMMagicError, OptionError, Suggest
from lmmagic.dspy import LM, Adapter, Asserted, BootstrapWithAssertions, Module, QueryModule
from tests.support import SAVED
from tests.support.toys import scripted

SOURCE = '"Say {word}\\nReply: [REPLY]" where STOPS_BEFORE(REPLY, "\\n")\nsuggest is_good(REPLY), "Fix it."'
ROWS = [{"word": "easy"}, {"word": "hard"}, {"word": "hopeless"}]


def is_good(text):
    return text[::-1] == "doog"


def pupil():
    """Gets an easy word right, a hard one after it has seen the message, and a hopeless one never."""

    def script(prompt):
        word = max(("easy", "hard", "hopeless"), key=prompt.rfind)
        is_right = word == "easy" or (word == "hard" and "Fix it." in prompt)
        return f"Reply: {'good' if is_right else 'bad'}"

    return scripted(script)


class Replier(Module):
    def __init__(self):
        super().__init__()
        self.say = dspy.Predict("word -> reply")

    def forward(self, word):
        output = self.say(word=word)
        Suggest(is_good(output.reply), "Fix it.")
        return output


@pytest.fixture
def toy():
    model = pupil()
    with dspy.context(lm=LM(model), adapter=Adapter()):
        yield model


def as_query(toy, source=SOURCE):
    return lmmagic.Query(lmmagic.parse(source), {"is_good": is_good}, {"model": toy})


@pytest.fixture(params=["query", "module", "query as module"])
def make(request, toy):
    """Makes the program anew, as another session would."""
    makers = {
        "query": lambda: as_query(toy),
        "module": Replier,
        "query as module": lambda: Asserted(Wrapper()),
    }
    return makers[request.param]


class Wrapper(dspy.Module):
    def __init__(self):
        super().__init__()
        self.say = QueryModule(lmmagic.query(SOURCE.rpartition("\n")[0]))

    def forward(self, word):
        output = self.say(word=word)
        Suggest(is_good(output.REPLY), "Fix it.")
        return output


def first_try(program, word):
    return lmmagic.evaluate(program, [{"word": word}], retries=0).inputs[0].status


@pytest.mark.filterwarnings("error")
def test_evaluate_has_a_row_for_each_input_and_each_assertion(make):
    evaluation = lmmagic.evaluate(
        make(), pandas.DataFrame(ROWS), lambda row, _: row["word"] == "easy"
    )
    rows = [(r.inputs["word"], r.status, len(r.attempts), r.messages) for r in evaluation.inputs]
    assert rows == [
        ("easy", "passed", 1, []),
        ("hard", "repaired", 2, ["Fix it."]),
        ("hopeless", "failed", 3, ["Fix it."]),
    ]
    (assertion,) = evaluation.assertions
    assert (assertion.message, assertion.passed, assertion.repaired, assertion.failed) == (
        "Fix it.",
        1,
        1,
        1,
    )
    assert [row.generated_tokens for row in evaluation.inputs[:2]] == [4, 7]
    assert evaluation.score == pytest.approx(1 / 3) and "1 passed, 1 repaired, 1 failed" in repr(
        evaluation
    )
    assert list(evaluation.to_pandas().status) == ["passed", "repaired", "failed"]
    assert "hopeless" in evaluation._repr_html_()


def test_a_failed_assert_is_a_row_and_a_bug_is_raised(toy):
    evaluation = lmmagic.evaluate(as_query(toy, SOURCE.replace("suggest", "assert")), ROWS[2:])
    assert evaluation.inputs[0].error.startswith("AssertionFailed: Fix it.")
    with pytest.raises(ZeroDivisionError):
        lmmagic.evaluate(as_query(toy, '"{word}: [REPLY]"\nsuggest 1 / 0'), ROWS)


def test_a_counterexample_shows_the_bad_output_the_message_and_the_fix(make, toy):
    program = make()
    compiled = lmmagic.bootstrap(program, ROWS)
    reasons = [(example.kept, example.reason) for example in compiled.compilation.examples]
    assert reasons == [
        (True, "Every assertion held at once."),
        (True, "A counterexample. It was mended for: Fix it."),
        (False, "Still false after its retries: Fix it."),
    ]
    assert first_try(program, "hard") == "failed" and first_try(compiled, "hard") == "passed"
    shown = toy.prompts[-1]
    assert shown.index("bad") < shown.index("Fix it.") < shown.index("good") < shown.index("easy")
    assert "hopeless" not in shown and "Fix it." in compiled.compilation._repr_html_()


def test_without_counterexamples_only_the_fix_is_shown(make, toy):
    first_try(lmmagic.bootstrap(make(), ROWS[1:2], counterexamples=False), "easy")
    assert "hard" in toy.prompts[-1] and "bad" not in toy.prompts[-1]


def test_when_no_example_is_kept_each_says_why(make):
    with pytest.warns(RuntimeWarning, match="No example"):
        compiled = lmmagic.bootstrap(make(), [*ROWS, ROWS[0]], lambda *_: 0.2, threshold=0.9)
    low = "Its score, 0.2, is below the threshold of 0.9."
    reasons = [example.reason for example in compiled.compilation.examples]
    assert reasons == [low, low, "Still false after its retries: Fix it.", low]


def test_a_right_answer_after_a_wrong_step_is_no_demonstration(toy):
    class TwoSteps(Replier):
        def forward(self, word):
            Suggest(is_good(self.say(word=word).reply), "Fix it.")
            return self.say(word="easy")

    compiled = lmmagic.bootstrap(TwoSteps(), ROWS[::-2], lambda _, output: output.reply == "good")
    assert [example.kept for example in compiled.compilation.examples] == [False, True]


def test_a_teacher_writes_the_demonstrations_for_the_student(make, toy):
    compiled = lmmagic.bootstrap(make(), ROWS[2:], teacher=scripted("Reply: good"))
    assert compiled.compilation.examples[0].kept and not toy.prompts
    assert first_try(compiled, "hopeless") == "failed" and "Reply: good" in toy.prompts[-1]


def test_a_random_search_keeps_the_set_that_does_best(make):
    compiled = lmmagic.bootstrap(make(), ROWS[:2], max_demos=1, candidates=2, valset=ROWS[1:2])
    assert compiled.compilation.candidate_scores == [1.0, 0.0, 0.0]
    assert [example.kept for example in compiled.compilation.examples] == [False, True]


def test_in_a_chat_demonstrations_are_turns_after_one_system_message(toy):
    source = '"{:system}Be brief.{:user}Say {word}{:assistant}Reply: [REPLY]"'
    lmmagic.bootstrap(as_query(toy, source), ROWS[:1])(word="hard")
    turns = [
        "((system)):Be brief.",
        "((user)):Say easy",
        "((assistant)):Reply: good",
        "((user)):Say hard",
    ]
    assert toy.prompts[-1].splitlines()[:4] == turns


def test_in_a_chat_a_rejected_value_is_never_shown_as_a_reply(toy):
    source = '"{:user}Say {word}{:assistant}Reply: [REPLY]"\nsuggest is_good(REPLY), "Fix it."'
    for program in as_query(toy, source), Replier():
        lmmagic.bootstrap(program, ROWS[1:2])(word="easy")
        request, _, rest = toy.prompts[-1].partition("((assistant)):")
        assert "bad\nInstruction: Fix it." in request and "bad" not in rest


def test_a_compiled_program_saves_and_loads(make, tmp_path):
    lmmagic.bootstrap(make(), ROWS).save(tmp_path / "compiled.json")
    fresh = make()
    fresh.load(tmp_path / "compiled.json")
    assert first_try(fresh, "hard") == "passed"


def test_a_loaded_query_still_makes_three_attempts(toy, tmp_path):
    lmmagic.bootstrap(as_query(toy), ROWS).save(path := tmp_path / "compiled.json")
    with pytest.warns(lmmagic.SuggestionWarning, match="Fix it."):
        assert len(as_query(toy).load(path)(word="hopeless", retries=2).attempts) == 3
    with pytest.raises(lmmagic.AssertionFailed) as raised:
        as_query(toy, SOURCE.replace("suggest", "assert")).load(path)(word="hopeless", retries=2)
    assert len(raised.value.attempts) == 3


@pytest.mark.parametrize("kind", ["query", "module"])
def test_files_of_version_one_load_and_later_ones_are_refused(kind, toy, tmp_path):
    program, path = as_query(toy) if kind == "query" else Replier(), SAVED / f"{kind}-v1.json"
    program.load(path)
    assert first_try(program, "hard") == "passed"
    (tmp_path / "later.json").write_text(path.read_text().replace('"version": 1', '"version": 3'))
    with pytest.raises(LMMagicError, match="version 3"):
        program.load(tmp_path / "later.json")


def test_a_file_of_another_program_is_refused(toy):
    with pytest.raises(LMMagicError, match="the holes"):
        lmmagic.query('"[OTHER]"').load(SAVED / "query-v1.json")
    with pytest.raises(LMMagicError, match="not a saved query"):
        as_query(toy).load(SAVED / "module-v1.json")
    with pytest.raises(LMMagicError, match="not a saved module"):
        Replier().load(SAVED / "query-v1.json")
    with pytest.raises(LMMagicError, match="no predictor self. It has: say"):
        Asserted(dspy.Predict("word -> reply")).load(SAVED / "module-v1.json")


def test_a_predictor_with_its_own_lm_saves_no_class_and_keeps_the_lm(toy, tmp_path):
    program, own = Replier(), LM(scripted("Reply: good"))
    program.say.lm = own
    program.save(tmp_path / "program.json")
    assert not json.loads((tmp_path / "program.json").read_text())["say"]["lm"]
    program.load(tmp_path / "program.json")
    assert program.say.lm is own and program.deepcopy().say.lm.engine is own.engine


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lmmagic.evaluate("text", ROWS), "a query or a DSPy module"),
        (lambda: lmmagic.evaluate(Replier(), []), "no rows"),
        (lambda: lmmagic.evaluate(Replier(), ROWS, retrys=1), "Did you mean retries"),
        (lambda: lmmagic.evaluate(Replier(), ROWS[:1], lambda *_: "yes"), "A metric returns"),
        (lambda: lmmagic.bootstrap(Replier(), ROWS, max_demos=0), "max_demos"),
        (lambda: lmmagic.bootstrap(Replier(), ROWS[:1], candidates=2), "too few"),
        (lambda: lmmagic.bootstrap(lmmagic.query("x = 1"), ROWS), "no holes"),
    ],
)
def test_bad_arguments_name_their_cause(toy, call, message):
    with pytest.raises(OptionError, match=message):
        call()


def metric(example, output, trace=None, name=None, step=None):
    return float(output.reply == "good")


def optimized(name, program, rows, writer):
    few = {"max_bootstrapped_demos": 2, "max_labeled_demos": 0}
    match name:
        case "ours":
            return BootstrapWithAssertions(metric).compile(program, trainset=rows)
        case "BootstrapFewShot":
            return dspy.BootstrapFewShot(metric, **few).compile(program, trainset=rows)
        case "random search":
            return dspy.BootstrapRS(metric, num_candidate_programs=1, **few).compile(
                program, trainset=rows
            )
        case "COPRO":
            return dspy.COPRO(writer, metric, breadth=2, depth=1).compile(
                program, trainset=rows, eval_kwargs={}
            )
        case "MIPROv2":
            optimizer = dspy.MIPROv2(metric, writer, auto=None, num_candidates=2, **few)
            return optimizer.compile(
                program, trainset=rows, valset=rows, num_trials=2, minibatch=False
            )
        case "SIMBA":
            optimizer = dspy.SIMBA(
                metric=metric, bsize=3, num_candidates=2, max_steps=1, prompt_model=writer
            )
            return optimizer.compile(program, trainset=rows)
    return dspy.GEPA(metric, max_metric_calls=9, reflection_lm=writer).compile(
        program, trainset=rows
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", ["ours", "BootstrapFewShot", "random search", "COPRO", "MIPROv2", "SIMBA", "GEPA"]
)
def test_optimizers_run_on_our_lm_and_their_result_still_retries(name, toy):
    rows = [dspy.Example(**row).with_inputs("word") for row in ROWS]
    writer = LM(
        scripted("Instruction: Fix it.", '{"new_instruction": "Fix it."}', context_window=50_000),
        max_tokens=40,
    )
    program = Replier()
    program.repair = "feedback"
    compiled = optimized(name, program, rows, writer)
    is_taught = compiled.say.demos or writer.history or name in ("random search", "SIMBA")
    assert is_taught and not program.say.demos
    assert compiled(word="hard").reply == "good" and len(compiled(word="hopeless").attempts) == 3
