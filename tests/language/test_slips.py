"""A beginner's slip gets a message with its cause and its fix."""

import json

import pytest

import lmmagic
from tests.support.toys import scripted

SLIPS = [
    ('"Mood:[MOOD] where MOOD in ["good", "bad"]', 'Put " here, before where'),
    ("\"Mood:[MOOD] where MOOD in ['good', 'bad']\"", "inside the prompt"),
    ('"Answer as JSON, like {"age": 3}. [X]"', "{{"),
    ('"Reply like {sentiment: good}. [X]"', "{{"),
    ('"Reply like {sentiment}. [X]"', "{{"),
    ('"Sea:[R]" where STOPS_AT(R, ".")\n    and len(R) < 20', "End the line above"),
    ('Classify the review.\n"Review: {review}[X]"', "goes in quotes"),
    ('"Q:\n[A]"', "make that one raw"),
    ("{:user}Hello{:assistant}[X]", "goes in quotes"),
    ('"How about "[NAME]"?" where len(NAME) < 5', "quote inside"),
    ("'It's a [X]' where len(X) < 5", "apostrophe"),
    ('"Drink:[D]" where D in [tea, coffee]', "put it in quotes"),
    ('"Drink:[D]" where D in "tea", "coffee"', "in brackets"),
    ('drinks = ["tea"]\n"Drink:[D]" where D in {drinks}', "plain drinks"),
    ('drinks = ["tea"]\n"Drink:[D]" distribution D in {drinks}', "plain drinks"),
    ('n = 5\n"Drink:[D]" where len(D) < {n}', "plain n"),
    ('"Drink:[D]" where D.length < 5', "len(D)"),
    ('"Drink:[D]" where D.contains("a")', '"..." in D'),
    ('"Drink:[D]" where D.startsWith("a")', "mean startswith"),
    ('"Drink:[D]" where D == "tea" or "coffee" or "cocoa"', "always true"),
    ('"Cups:[N: int]" where N == 1 or 2', "always true"),
    ('"Drink:[D]" where "hot" and "tea" in D', "each test whole"),
    ('drinks = ["tea"]\n"Drink:[D]" where D == drinks', "`D in`"),
    ('"Drink:[D]" where distribution D in ["tea"]', "in place of where"),
    ('"[I] We have [stock[I]]"', "{stock[I]}"),
    ('"Drink:[D]"\nsample(n=5)', "Move this line up"),
    ('"Drink:[D]" where D = "tea"', "write =="),
    ('"Drink:[D]" where D == "tea" or "coffee"', "always true"),
    ('"Drink:[D]" where D is "tea"', "with =="),
    ('"Drink:[D]" where [D] in ["tea"]', "plain D"),
    ('"Drink:[D]" where "D" in ["tea"]', "Drop the quotes"),
    ('"Drink:[D]" where D in ["tea" "coffee"]', "comma between"),
    ('"Drink:[D]", where D in ["tea"]', "Drop the comma"),
    ('"Drink:[D]" if D in ["tea"]', "begins with where"),
    ('"Drink:[D]" where D in ["tea"] && len(D) < 5', "lower case"),
    ('"Drink:[D]" where len(D) =< 5', "<="),
    ('"Drink:[D]" where len(D < 5)', "Close the parenthesis"),
    ('"Drink:[D]" where length(D) < 5', "mean len"),
    ('"Drink:[D]" where WORDS(D) == 1', "len(WORDS(D))"),
    ('"Drink:[D]" where STOPS_AT(D, .)', "in quotes"),
    ('"Drink:[D]" where REGEX("[a-z]+", D)', "hole comes first"),
    ('"Drink:[D]" STOPS_AT(D, ".")', "Put where"),
    ('"Drink:[D]"\nSTOPS_AT(D, ".")', "after where"),
    ('"Drink:[D]" where len(D) < 5:', "no colon"),
    ('"Drink:{D}" where len(D) < 5', "Square brackets"),
    ('"Stars:[S: integer]"', "mean int"),
    ('"Stars:[int: S]"', "name comes first"),
    ('"{user}Hi{assistant}[X]"', "{:user}"),
    ('"{user:}Hi{assistant:}[X]"', "{:user}"),
    ('sample(n=3, temp=0.8)\n"[X]"', "mean temperature"),
    ('sample(n=3):\n    "[X]"', "no colon"),
    ('sampel(n=3)\n"[X]"', "mean sample"),
    ('sample n=3\n"[X]"', "in parentheses"),
    ('"A[X]" where len(X) < 3\n    "B[Y]"', "Move it left"),
    ('"[X]" where len(X) < 3\nassert len(X) < 3 "Short."', "comma between"),
    ('"[X]" where len(X) < 3\nassert "X is short"', "always true"),
    ('"[X]" where len(X) < 3\nsugest len(X) < 3, "Short."', "mean suggest"),
    ('"[X]" where len(X) < 3\nsuggest(len(X) < 1, "Short.")', "no parentheses"),
    ('"[X]" where len(X) < 3\nAssert len(X) < 3, "Short."', "lower case"),
    ('"[X]" where len(X) < 3\nassert is_free, "Taken."', "is_free(X)"),
    ('"[X]" assert len(X) < 3', "line of its own"),
    ('assert len(X) < 3\n"[X]" where len(X) < 3', "comes later"),
    ('%%lmql\n"[X]"', "cell of its own"),
    ('// a note\n"[X]"', "begins with #"),
    ('{:user}Hi[X]" where len(X) < 3', "never opened"),
    ('\'Hi[X]" where X in ["a"]', "one kind"),
    ('"{:userHi [X]"', "both braces"),
    ('"[X]" X in ["a"]', "Put where"),
    ('"[X]" where len(X) = 1', "write =="),
    ('"[X]" where len(X) 3', "missing or extra"),
    ('"[X]" where STOPS_AT(X. "a")', "comma for"),
    ('"[X]" where X \\ and X', "Nothing can follow"),
]


def run(source, script="ab"):
    names = {"review": "Good", "is_free": lambda name: False, "json": json}
    return lmmagic.Query(lmmagic.parse(source), names)(model=scripted(script))


@pytest.mark.parametrize(("source", "fix"), SLIPS)
def test_the_message_names_the_fix(source, fix):
    with pytest.raises(lmmagic.LMMagicError) as caught:
        run(source)
    assert fix in caught.value.message and caught.value.location


@pytest.mark.parametrize(
    "source",
    [
        '"[X] where X is a word"',
        'one = "ab"\n"[X]" where X in {one}',
        '"{3: <5}{2.5: .1f}[X]"',
        '"[X]" where (X or "none") in ["ab", "none"]',
        '"[X]" where X in ["a"\n    "b", "c"]',
        'for turn in range(2):\n    assert not turn or X\n    "[X]" where X == "ab"',
        'assert all(X for X in "ab")\n"[X]"',
    ],
)
def test_what_only_looks_like_a_slip_runs(source):
    assert "X" in run(source).variables


@pytest.mark.parametrize(
    ("source", "note"),
    [('"[X]"\nassert json.loads(X)', "lmmagic.succeeds"), ('print(X)\n"[X]"', "is a hole")],
)
def test_an_error_of_pythons_gets_a_note(source, note):
    with pytest.raises((ValueError, NameError)) as caught:
        run(source)
    assert note in caught.value.__notes__[0]


@pytest.mark.parametrize(
    "source",
    [
        'print("The capital is [CITY]")',
        'answer = "The capital is [CITY]"',
        'prompt = f"The capital of {country}:[CITY]"\n"{prompt}"',
        '"[X]"\nif X:\n    print("People: [CITY: int]")',
        '"[X]"\nchat = "{:user}Capital?{:assistant}[CITY]"',
        '"[X]"\ntext += "[CITY]"\nreturn CITY',
    ],
)
def test_a_hole_that_is_printed_or_assigned_warns(source):
    with pytest.warns(RuntimeWarning, match=r"\[CITY\] in line \d is plain text"):
        lmmagic.parse(source)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "source",
    [
        'print("[INFO] Started")',
        'print("Use row[N] or [1]")',
        'text = "The [MASK] sat."\n"{text} [X]"',
        '"[X]"\nprint(f"[X] is {X}")',
        'text = "The [MASK] sat."\nreturn fill(text)',
        "inner = '\"Say [N: int]\"'\nprint(lmmagic.run(inner))",
    ],
)
def test_other_brackets_in_a_string_are_left_alone(source):
    lmmagic.parse(source)


def test_a_misspelt_role_warns():
    with pytest.warns(UserWarning, match="Did you mean assistant"):
        lmmagic.parse('"{:asistant}[X]"')


def test_a_hole_that_runs_past_its_closing_fence_says_how_to_stop_it():
    script, source = "```sql\nSELECT 1\n```\nThis selects.", '"```sql\\n[SQL]\\n```"'
    assert "STOPS_BEFORE(SQL, '```')" in run(source, script).holes[0].notes[0]
    assert not run(f"{source} where STOPS_BEFORE(SQL, '```')", script).holes[0].notes
