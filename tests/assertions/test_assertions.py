"""Backtracking in queries."""

import pytest

import lmmagic
from lmmagic import AssertionFailed, SuggestionWarning
from tests.support.toys import scripted

REPAIRS = ["guided", "feedback"]


def learner(first, later, cue="Fix it."):
    """Follows the first script until it has been told the cue."""
    return scripted(lambda prompt: later if cue in prompt else first)


@pytest.mark.parametrize("repair", REPAIRS)
def test_a_retry_sees_the_failure_and_the_final_prompt_does_not(repair):
    toy = learner("Task\nA:bad", "Task\nA:good")
    source = '"Task\\nA:[A]"\nassert ok(A), "Fix it."\n"\\nB:[B]" where len(B) == 1'
    result = lmmagic.run(source, model=toy, retries=2, repair=repair, ok="good".__eq__)
    assert [attempt.variables["A"] for attempt in result.attempts] == ["bad", "good"]
    assert [f.message for f in result.attempts[0].failures] == ["Fix it."]
    assert result.attempts[-1].failures == []
    assert "Task\nRejected A: bad\nInstruction: Fix it.\nA:" in toy.prompts
    assert result.prompt.startswith("Task\nA:good\nB:")
    assert toy.prompts[-1] == "Task\nA:good\nB:"


def test_in_a_chat_the_feedback_is_a_turn():
    toy = learner("((assistant)):bad", "Write it again.\n((assistant)):good")
    source = '"{:user}Go{:assistant}[A]"\nassert A[::-1] == "doog", "Fix it."'
    result = lmmagic.run(source, model=toy, retries=1)
    assert any("((assistant)):bad\n((user)):Fix it." in prompt for prompt in toy.prompts)
    assert result.prompt == "((user)):Go\n((assistant)):good"


@pytest.mark.parametrize("repair", REPAIRS)
@pytest.mark.parametrize("form", ["{} False, 'No.'", "lmmagic.{}(False, 'No.')"])
def test_after_the_last_retry_assert_raises_and_suggest_warns(form, repair):
    def run(word):
        check = form.format(word.title() if "." in form[:9] else word)
        source = f'"Q:[A]"\n{check}\n"!"'
        return lmmagic.run(source, model=scripted("Q:a"), retries=2, repair=repair)

    with pytest.warns(SuggestionWarning, match="No."):
        result = run("suggest")
    assert [len(attempt.failures) for attempt in result.attempts] == [1, 1, 1]
    assert result.prompt.endswith("!")
    with pytest.raises(AssertionFailed, match="No.") as raised:
        run("assert")
    assert isinstance(raised.value, AssertionError) and raised.value.location.line == 2
    assert [len(attempt.failures) for attempt in raised.value.attempts] == [1, 1, 1]


def test_every_earlier_value_is_in_view():
    toy = scripted("Q:a")
    with pytest.raises(AssertionFailed) as raised:
        lmmagic.run('"Q:[A]" where len(A) == 1\nassert False', model=toy, retries=2)
    values = [attempt.variables["A"] for attempt in raised.value.attempts]
    assert len(set(values)) == 3
    assert all(f"Rejected A: {value.strip()}" in toy.prompts[-1] for value in values[:2])


def test_without_retries_assert_raises_at_once():
    with pytest.raises(AssertionFailed) as raised:
        lmmagic.run('"Q:[A]"\nassert A == "b"', model=scripted("Q:a"))
    assert len(raised.value.attempts) == 1


@pytest.mark.parametrize(
    "check",
    [
        'assert OUTLINE[::-1] == "doog", "Fix it."',
        'backwards = OUTLINE[::-1]\nassert backwards == "doog", "Fix it."',
        'lmmagic.Assert(DRAFT == "fine", "Fix it.", target=OUTLINE)',
        'lmmagic.Assert(DRAFT == "fine", "Fix it.", target="OUTLINE")',
    ],
)
def test_what_depends_on_the_hole_runs_again_and_nothing_before_it(check):
    log = []

    def script(prompt):
        if "Draft:" in prompt:
            return "Draft:fine;" if "good" in prompt else "Draft:poor;"
        return "Outline:good;" if "Fix it." in prompt else "Outline:bad;"

    toy = scripted(script)
    source = f"""
log.append("before")
notes = []
"Outline:[OUTLINE]" where STOPS_BEFORE(OUTLINE, ";")
log.append(OUTLINE)
notes.append(OUTLINE)
" Draft:[DRAFT]" where STOPS_BEFORE(DRAFT, ";")
{check}
return notes, DRAFT
"""
    assert lmmagic.run(source, model=toy, retries=2, log=log) == (["good"], "fine")
    assert log == ["before", "bad", "good"]
    assert not any("Fix it." in prompt and "Draft:" in prompt for prompt in toy.prompts)


def test_an_unknown_target_lists_the_valid_ones():
    source = '"[A]"\nlmmagic.Assert(False, target="B")'
    with pytest.raises(lmmagic.OptionError, match="Valid targets: A"):
        lmmagic.run(source, model=scripted(""), retries=1)


def test_each_turn_of_a_loop_has_its_own_budget():
    source = """
for _ in range(3):
    "\\nQ:[A]" where STOPS_BEFORE(A, ";")
    assert A[::-1] == "doog", "Fix it."
"""
    result = lmmagic.run(source, model=learner("\nQ:bad;", "\nQ:good;"), retries=1)
    assert result.prompt == "\nQ:good" * 3 and len(result.attempts) == 4


def test_consecutive_failures_are_reported_together_and_guided_repair_mends_them():
    source = """
"Q:[T]"
assert len(T) <= 12, "Shorter."
assert "ab" in T, "Name it."
suggest "#" not in T, "No hashtags."
"""
    result = lmmagic.run(source, model=scripted("Q:one #two three four"), retries=2)
    first, last = result.attempts
    assert [f.message for f in first.failures] == ["Shorter.", "Name it.", "No hashtags."]
    tweet = last.variables["T"]
    assert len(tweet) <= 12 and "ab" in tweet and "#" not in tweet


def test_assertions_that_conflict_still_fail_as_assertions():
    source = '"Q:[T]"\nassert len(T) < 3\nassert "long" in T'
    with pytest.raises(AssertionFailed, match="can satisfy"):
        lmmagic.run(source, model=scripted("Q:abcd"), retries=1)


def test_a_retry_still_obeys_where():
    source = '"Q:[T]" where T in ["a", "b"]\nsuggest T == "c"'
    with pytest.warns(SuggestionWarning):
        result = lmmagic.run(source, model=scripted("Q:a"), retries=3)
    assert {attempt.variables["T"] for attempt in result.attempts} <= {"a", "b"}


def test_a_failed_assert_guards_the_next_but_other_exceptions_surface():
    toy = learner("Q:x", "Q:7")
    source = '"Q:[N]"\nassert N.isdigit(), "Fix it."\nassert int(N) > 5'
    assert lmmagic.run(source, model=toy, retries=1).variables == {"N": "7"}
    with pytest.raises(ValueError, match="invalid literal"):
        lmmagic.run('"Q:[N]"\nassert int(N) > 5', model=toy, retries=1)


def test_a_check_may_run_an_asserted_query():
    toy = learner("Q:bad", "Q:good")
    judge = lmmagic.query('"Q:[V]"\nassert V[::-1] == "doog", "Fix it."\nreturn True', retries=1)
    result = lmmagic.run('"Q:[A]"\nassert judge()', model=toy, retries=1, judge=judge)
    assert len(result.attempts) == 1


def test_each_sample_retries_on_its_own():
    source = 'sample(n=3, temperature=0.1)\n"Q:[A]"\nassert A[::-1] == "doog", "Fix it."'
    results = lmmagic.run(source, model=learner("Q:bad", "Q:good"), retries=1, seed=0)
    assert [(r.prompt, len(r.attempts)) for r in results] == [("Q:good", 2)] * 3


def test_tokens_can_be_counted_outside_where():
    source = '"Q:[A]"\nreturn len(TOKENS(A)), len(TOKENS("four"))'
    assert lmmagic.run(source, model=scripted("Q:ab")) == (2, 4)


def test_a_long_range_with_a_step_is_not_listed():
    source = '"Q:[N: int]" where N in range(0, 10**9, 7)'
    assert lmmagic.run(source, model=scripted("Q:15")).variables["N"] % 7 == 0


def test_a_caller_counts_the_tokens_of_the_hole_that_is_returned():
    inner = lmmagic.query('"Q:[LONG]" where STOPS_AT(LONG, ";")\n"[SHORT]"\nreturn SHORT')
    source = '"[A: inner]" where len(TOKENS(A)) < 4'
    assert lmmagic.run(source, model=scripted("Q:thinking;ok"), inner=inner).variables["A"] == "ok"


def test_an_earlier_attempt_that_stands_keeps_its_place_in_the_story():
    source = '"A:[A]" where len(A) == 1\nsuggest never(A), "No."'
    with pytest.warns(SuggestionWarning):
        result = lmmagic.run(source, model=scripted("A:a"), retries=2, never=lambda _: False)
    assert result.attempts[-1].number == 1
    made = sorted(result.attempts, key=lambda attempt: attempt.number)
    assert [(a.follows, a.retried) for a in made] == [(None, "A"), (1, "A"), (2, None)]
    assert made[0].feedback == "Rejected A: a\nInstruction: No.\n"


@pytest.mark.parametrize(
    ("source", "retries", "step"),
    [
        ('"[A]"\nassert no(A)', 0, "not retried: use %%assert"),
        ('assert no(1)\n"[A]"', 1, "put it after"),
        ('"[A]" where len(A) == 1\nassert no(A)', 1, "Add a message"),
        ('"[A]" where len(A) == 1\nassert no(A), "No."', 1, "Allow more retries"),
    ],
)
def test_a_failed_assert_names_the_next_step(source, retries, step):
    with pytest.raises(AssertionFailed, match=f"set no variable.*{step}"):
        lmmagic.run(source, model=scripted("a"), retries=retries, no=lambda _: False)
