"""Guided repair, handlers, conflicts and the best attempt, in queries."""

import json
import re
import warnings

import pytest

import lmmagic
from lmmagic import AssertionFailed, OptionError, SuggestionWarning, handlers
from tests.support.toys import Toy, replier, scripted

LIMIT = 9


def is_short(text, limit=LIMIT):
    """A docstring does not make it opaque."""
    return len(text) <= limit


def has_few_words(text):
    words = text.split()
    return len(words) < 3


def mentions(text, *, word):
    return word.lower() in text.lower()


def is_clean(text):
    return is_short(text, 30) and not any(mark in text for mark in "#@")


def is_object(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


HELPERS = {f.__name__: f for f in (is_short, has_few_words, mentions, is_clean)}


def stubborn():
    return scripted("Q:one #two three four five")


@pytest.mark.parametrize(
    "condition",
    [
        "len(T) < 8",
        "len(T.split()) == 2",
        "len(WORDS(T)) <= 2",
        "len(TOKENS(T)) < 5",
        "'six' in T",
        "'SIX'.lower() in T.lower()",
        "'#' not in T",
        "'THREE' not in T.upper()",
        "T.count('#') == 0",
        "T.startswith('zero')",
        "T.endswith(('e', 'o')) and len(T) < 9",
        "re.fullmatch('[a-z]{3}', T)",
        "re.search('#[a-z]', T) is None",
        "len(re.findall('#[a-z]+', T)) == 0",
        "T in ['left', 'right']",
        "len(T) < 8 if re else True",
        "is_short(T)",
        "has_few_words(T)",
        "mentions(T, word='Six')",
        "is_clean(T)",
    ],
)
def test_one_guided_retry_mends_what_feedback_does_not(condition):
    source, names = f'"Q:[T]"\nassert {condition}', {"re": re, **HELPERS}
    query = lmmagic.Query(lmmagic.parse(source), names, {"model": stubborn(), "retries": 1})
    first, last = query().attempts
    assert first.variables["T"] == "one #two three four five"  # the first try is never masked
    assert [verdict.line for verdict in last.passed] == [2] and not last.failures
    with pytest.raises(AssertionFailed):
        query(repair="feedback")


def test_a_helper_that_parses_json_gives_a_mask_that_bars_an_empty_object():
    toy = scripted("Q:Sure!", "{}", '{"a": "b"}')
    result = lmmagic.run('"Q:[T]"\nassert is_object(T)', model=toy, retries=1, is_object=is_object)
    assert list(json.loads(result.variables["T"]).values()) == ["b"]


def test_a_lambda_is_read_too():
    fits = lambda text: len(text) < 5  # noqa: E731
    result = lmmagic.run('"Q:[T]"\nassert fits(T)', model=stubborn(), retries=1, fits=fits)
    assert result.holes[0].clause == "assert fits(T)"


def test_a_failure_has_the_values_of_its_parts_and_calls_nothing_twice():
    calls = []

    def score(text):
        calls.append(text)
        return 2

    source = '"Q:[T]"\nsuggest len(T) > 0\nassert score(T.upper()) > limit'
    with pytest.raises(AssertionFailed) as raised:
        lmmagic.run(source, model=scripted("Q:hi"), score=score, limit=3)
    (attempt,) = raised.value.attempts
    values = {"score(T.upper())": "2", "T.upper()": "'HI'", "T": "'hi'", "limit": "3"}
    assert dict(attempt.failures[0].values) == values and calls == ["HI"]
    assert [verdict.condition for verdict in attempt.passed] == ["len(T) > 0"]


def ranking(*words):
    """Prefers the words in this order, whatever it is told."""
    logits = {word: 20.0 - index for index, word in enumerate(words)}
    return Toy(lambda text: logits if text.endswith(":") else {None: 20.0}, words)


def test_an_opaque_check_picks_among_distinct_candidates_within_one_retry():
    seen = []

    def is_fourth(text):
        seen.append(text)
        return text[::-1] == "lwo"

    toy = ranking("cat", "dog", "eel", "owl", "yak")
    result = lmmagic.run('"Q:[A]"\nassert is_fourth(A)', model=toy, retries=1, is_fourth=is_fourth)
    assert [attempt.variables["A"] for attempt in result.attempts] == ["cat", "owl"]
    assert seen == ["cat", "dog", "eel", "owl", "owl"]


def test_a_candidate_that_repeats_the_feedback_is_passed_over():
    source = '"Q:[A]"\nassert A[::-1] != "tac", "Not a cat."'
    result = lmmagic.run(source, model=ranking("cat", "Not a cat.", "dog"), retries=1)
    assert result.variables["A"] == "dog"


def test_mending_a_later_assertion_keeps_an_earlier_one():
    source = '"Q:[T]"\nassert "one" in T\nsize = 0\nassert T.startswith("six") and len(T) < 12'
    result = lmmagic.run(source, model=scripted("Q:one", "six"), retries=1)
    assert len(result.attempts) == 2 and "one" in result.variables["T"]


def test_each_assertion_has_its_own_budget():
    source = '"Q:[A]"\nword = A[::-1]\nassert word != "tac"\nword += ""\nassert word != "god"'
    result = lmmagic.run(source, model=ranking("cat", "dog", "eel"), retries=1)
    assert [attempt.variables["A"] for attempt in result.attempts] == ["cat", "dog", "eel"]


@pytest.mark.parametrize("repair", ["guided", "feedback"])
def test_an_empty_intersection_is_named(repair):
    source = '"Q:[T]"\nassert "#" not in T\nassert len(T) < 3\nassert "long" in T'
    with pytest.raises(AssertionFailed) as raised:
        lmmagic.run(source, model=stubborn(), retries=1, repair=repair)
    sentence = "No value of T can satisfy `assert len(T) < 3` and `assert 'long' in T` together."
    assert raised.value.attempts[-1].conflicts == (sentence,) and sentence in str(raised.value)


def test_only_the_suggestion_that_conflicts_gives_way():
    source = '"Q:[T]" where len(T) < 12\nsuggest len(T) > 20\nsuggest "#" not in T'
    with pytest.warns(SuggestionWarning, match=r"len\(T\) > 20"):
        result = lmmagic.run(source, model=stubborn(), retries=1)
    assert "#" not in result.variables["T"]
    assert "`len(T) < 12` and `suggest len(T) > 20`" in result.attempts[-1].conflicts[0]


def test_assertions_that_take_turns_are_named():
    toy = scripted(lambda text: "Q:dog" if text.rfind("Bark.") > text.rfind("Purr.") else "Q:cat")
    source = '"Q:[A]"\nassert A[::-1] == "god", "Bark."\nassert A[::-1] == "tac", "Purr."'
    with pytest.raises(AssertionFailed, match="take turns to fail") as raised:
        lmmagic.run(source, model=toy, retries=2, repair="feedback")
    assert [bool(attempt.conflicts) for attempt in raised.value.attempts][:3] == [
        False,
        False,
        True,
    ]


def test_an_exhausted_suggestion_keeps_the_best_attempt():
    source = """
"Q:[A]"
word = A + ""
word = word[::-1]
suggest False, "Never."
suggest word == "god", "Bark."
" then [B]" where B in [A]
"""
    with pytest.warns(SuggestionWarning) as caught:
        result = lmmagic.run(source, model=ranking("cat", "dog", "eel", "owl"), retries=2)
    assert result.prompt == "Q:dog then dog"
    assert [(a.number, a.variables["A"]) for a in result.attempts] == [
        (1, "cat"),
        (3, "eel"),
        (4, "owl"),
        (2, "dog"),
    ]
    assert [str(warning.message) for warning in caught] == ["Unmet: Never."]


def test_a_suggestion_never_costs_an_assertion_that_held():
    source = '"Q:[A]"\nword = A[::-1]\nassert word == "tac"\nsuggest word == "god"'
    with pytest.warns(SuggestionWarning):
        result = lmmagic.run(source, model=ranking("cat", "dog", "eel", "owl"), retries=2)
    assert result.variables["A"] == "cat"


NEVER = '"Q:[A]"\nassert False, "Hard."\nsuggest False, "Soft."'


@pytest.mark.parametrize(
    ("chain", "attempts", "warned"),
    [
        ([handlers.log_only], 1, ["Hard.", "Soft."]),
        ([handlers.bypass], 1, []),
        ([handlers.backtrack, handlers.log_only], 3, ["Hard.", "Soft."]),
        ([handlers.only("assert", handlers.bypass), handlers.backtrack], 3, ["Soft."]),
        ([lambda failure: "retry" if failure.retries_used < 1 else "ignore"], 2, []),
    ],
)
def test_handlers_compose(chain, attempts, warned):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = lmmagic.run(NEVER, model=scripted("Q:a"), retries=2, handlers=chain)
    assert len(result.attempts) == attempts and len(result.attempts[-1].failures) == 2
    assert [str(w.message).removeprefix("Unmet: ") for w in caught] == warned


def test_a_handler_can_harden_a_suggestion_but_cannot_retry_for_ever():
    toy = scripted("Q:a")
    with pytest.raises(AssertionFailed, match="Soft."):
        lmmagic.run('"Q:[A]"\nsuggest False, "Soft."', model=toy, handlers=[lambda _: "raise"])
    with pytest.raises(AssertionFailed, match="after 2 attempts"):
        chain = [handlers.backtrack, lambda _: "raise"]
        lmmagic.run('"Q:[A]"\nsuggest False', model=toy, retries=1, handlers=chain)
    with pytest.raises(AssertionFailed, match="after 3 attempts"):
        lmmagic.run(NEVER, model=toy, retries=2, handlers=[lambda _: "retry"])


@pytest.mark.parametrize("chain", [handlers.bypass, ["bypass"], [lambda _: "skip"]])
def test_a_bad_handler_is_an_error(chain):
    with pytest.raises(OptionError, match="andler"):
        lmmagic.run(NEVER, model=scripted("Q:a"), handlers=chain)


def test_an_exception_in_a_condition_is_not_hidden_by_a_handler():
    with pytest.raises(ZeroDivisionError):
        lmmagic.run(
            '"Q:[A]"\nsuggest 1 / 0', model=scripted("Q:a"), retries=2, handlers=[handlers.bypass]
        )


def test_a_named_query_is_retried_and_its_judge_is_not():
    toy, log = scripted("Q:one #two", "Fine?yes"), []
    write = lmmagic.query('"Q:[T]"\nreturn T', model=toy)
    judge = lmmagic.query('log.append(text)\n"{text} Fine?[V]"\nreturn V == "yes"', model=toy)
    source = (
        'log.append("start")\ntext = write()\nassert judge(text=text, log=log) and "#" not in text'
    )
    result = lmmagic.run(source, retries=1, write=write, judge=judge, log=log)
    assert result.attempts[0].retried == "query" and "#" not in result.variables["T"]
    assert log.count("start") == 1 and not any("Rejected V" in prompt for prompt in toy.prompts)


def test_a_judge_of_candidates_uses_the_programs_model_and_is_asked_once_about_each():
    asked = []
    judge = lmmagic.query('note(text)\n"Judge:[V]"\nreturn text == "eel"')
    source = '"Q:[A]"\nassert judge(text=A, note=note)'
    toy = ranking("cat", "dog", "eel")
    result = lmmagic.run(source, model=toy, retries=1, judge=judge, note=asked.append)
    assert result.variables["A"] == "eel" and asked == ["cat", "dog", "eel"]
    assert toy.prompts.count("Judge:") == 3


def test_a_function_form_inside_a_function_of_the_program_retries_the_hole():
    source = (
        'def check(text):\n    lmmagic.Assert(text == "dog", "Bark.")\n"Q:[A]"\ncheck(A)\nassert A'
    )
    result = lmmagic.run(source, model=ranking("cat", "dog"), retries=1)
    assert [attempt.variables["A"] for attempt in result.attempts] == ["cat", "dog"]


PROSE = "The cat sat down on the mat. It was a very warm day."


@pytest.mark.parametrize(
    ("script", "condition", "repaired"),
    [
        (f"{PROSE} So it slept.", "len(T) <= 45", "The cat sat down on the mat."),
        (f'"{PROSE}"', "len(T) <= 45", '"The cat sat down on the mat."'),
        (f"{PROSE}#cats", "'#' not in T", PROSE),
    ],
)
def test_a_repair_ends_at_a_sentence_end(script, condition, repaired):
    result = lmmagic.run(f'"Q:[T]"\nassert {condition}', model=scripted(f"Q:{script}"), retries=1)
    assert result.variables["T"] == repaired


def test_a_repair_keeps_an_ending_that_is_the_models_own():
    toy = scripted(lambda prompt: f"Q:{PROSE} Yours, Ada" if "Rejected" in prompt else "Q:#")
    result = lmmagic.run('"Q:[T]"\nassert "#" not in T', model=toy, retries=1)
    assert result.variables["T"].endswith("Yours, Ada")


def test_a_repair_leaves_a_loop():
    toy = scripted("Q:We met Ann, " + "and Bob, " * 30)
    source = '"Q:[T]" where len(TOKENS(T)) < 250\nassert len(T) < 200'
    result = lmmagic.run(source, model=toy, retries=1)
    assert result.variables["T"].endswith(".") and result.variables["T"].count("Bob") < 2


def test_a_phrase_is_spelt_as_the_prompt_has_it():
    source = '"About McCoy\\nQ:[T]"\nassert "mccoy" in T.lower()'
    result = lmmagic.run(source, model=scripted("Q:it is so"), retries=1)
    assert re.search(r"\bMcCoy\b", result.variables["T"])


@pytest.mark.slow
def test_a_real_model_is_repaired_into_whole_sentences(small):
    source = """
"{:user}Write a tweet, with hashtags, about visiting the capital of France.{:assistant}[TWEET]"
assert len(TWEET) <= 140, "Keep it within 140 characters."
assert "Seine" in TWEET, "Name the Seine."
assert "#" not in TWEET, "No hashtags."
"""
    first, last = lmmagic.run(source, model=small, retries=1).attempts
    assert first.failures and re.search(r"\bSeine\b.*[.!?]\W*$", last.variables["TWEET"], re.DOTALL)


def test_opening_words_do_not_use_up_a_length_bound():
    long = "Oslo lies by a fjord. It has woods and many museums, and it is the capital too."
    toy = replier(
        lambda asked: [f"Sure, here is a short one:\n\n{long}" if "short" in asked else long]
    )
    source = '"{:user}Oslo?{:assistant}[A]"\nassert len(A) <= 36, "Keep it short."'
    assert lmmagic.run(source, model=toy, retries=1).A == "Oslo lies by a fjord."


@pytest.mark.parametrize(
    ("check", "told"),
    [
        ("len(A.split()) <= 1", "It must have at most 1 words."),
        ("word in A and 'a b' not in A", "It must contain 'hat' and not contain 'a b'."),
        ("A.istitle()", "It must hold that A.istitle()."),
        ("word in A, 'Use {word}, not {other}.'", "Use hat, not {other}."),
    ],
)
def test_feedback_is_in_words(check, told):
    source = f'"{{:user}}{{word}}?{{:assistant}}[A]"\nsuggest {check}'
    with pytest.warns(lmmagic.SuggestionWarning):
        toy = replier(lambda _: ["a b"])
        result = lmmagic.run(source, model=toy, retries=1, repair="feedback", word="hat")
    assert any(told in attempt.feedback for attempt in result.attempts if attempt.feedback)


def test_a_candidate_that_repeats_the_instructions_is_passed_over():
    toy = replier(lambda request: ["owls", "Write a search query.", "barn owl diet"])
    source = """
    "{:system}Write a short search query.{:user}Owls?{:assistant}[Q]"
    assert is_new(Q), "Make it another query."
    """
    result = lmmagic.run(
        source, model=toy, retries=1, is_new={"Write a search query.", "barn owl diet"}.__contains__
    )
    assert result.Q == "barn owl diet"
