"""Input past a stated limit is refused by name, before any model loads."""

import functools
import itertools
import re

import pytest

import lmmagic
from lmmagic import limits
from tests.support import ROOT
from tests.support.toys import holes, scripted

NO_MODEL = "no/such-model"


def folded(wrap, innermost, levels):
    return functools.reduce(lambda inner, _: wrap(inner), range(levels), innermost)


def alternating(levels):
    words = itertools.cycle(["or", "and"])
    return folded(
        lambda inner: f"('z' not in X.strip() {next(words)} {inner})", "len(X) < 3", levels
    )


def cyclic_schema():
    schema = {"type": "array"}
    schema["items"] = schema
    return schema


@pytest.mark.parametrize(
    ("source", "given", "message"),
    [
        ('"[X]" where X in given', lambda: map(str, itertools.count()), "250,000 options"),
        ('"[X: given]"', lambda: ["a"] * 250_001, "250,000 options"),
        ('"[X]" where X in given', lambda: ["é" * 1_250_001], "2,500,000 bytes in a hole's"),
        ('"[X]" distribution X in given', itertools.count, "10,000 values in a distribution"),
        ('"[X]" where all(str(n) not in X for n in given)', itertools.count, "5,000 conditions"),
        ('"[X]" where STOPS_AT(X, given)', lambda: ["a"] * 5001, "5,000 conditions"),
        ('"[X: float]" where X in given', lambda: [0.5] * 5001, "5,000 conditions"),
        (
            '"[X]" where STOPS_AT(X, given) and STOPS_BEFORE(X, given)',
            lambda: ["a"] * 2501,
            "5,000",
        ),
        (f'"[X]" where given and not {alternating(17)}', lambda: True, "16 levels"),
        ('"[X]" where X in given', lambda: "a" * 200_001, "200,000 characters in a passage"),
        ('"[X]" where REGEX(X, given)', lambda: "a" * 100_001, "100,000 characters in a regular"),
        ('"[X: given]"', lambda: r"\w?" * 1001, r"1,000 \w and \W"),
        ('"[X: given]"', lambda: "(" * 51 + "a" + ")" * 51, "50 levels of groups"),
        ('"[X: given]"', lambda: "(" * 5000 + "a" + ")" * 5000, "50 levels of groups"),
        ('"[X: given]"', lambda: {"const": "a" * 1_000_000}, "1,000,000 characters in a type's"),
        ('"[X: given]"', lambda: lmmagic.Grammar(" " * 1_000_001), "1,000,000 characters"),
        ('"[X: given]"', cyclic_schema, "100 levels"),
        ('"[X: given]"', lambda: folded(lambda inner: list[inner], int, 101), "100 levels"),
        ('"[X: given]"', lambda: folded(lambda inner: list[inner], int, 500), "100 levels"),
        ('sample(n=given)\n"[X]"', lambda: 1025, "from 1 to 1024"),
        ('beam(n=given)\n"[X]"', lambda: 257, "from 1 to 256"),
        ('var(b=given)\n"[X]"', lambda: 257, "from 1 to 256"),
        ('argmax(retries=given)\n"[X]"', lambda: 101, "from 0 to 100"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_past_a_limit(source, given, message):
    with pytest.raises(lmmagic.LMMagicError, match=re.escape(message)) as raised:
        lmmagic.run(source, model=NO_MODEL, given=given())
    assert len(raised.value.message) < 400
    assert raised.value.location or "retries" in source


@pytest.mark.parametrize(
    "source",
    [
        "".join(f"{' ' * depth}if True:\n" for depth in range(101)) + " " * 101 + "pass",
        "if x:\n    'a'\n" + "elif x:\n    'a'\n" * 2000,
    ],
    ids=["indented", "elif"],
)
def test_python_that_nests_too_deeply_is_a_syntax_error(source):
    with pytest.raises(lmmagic.QuerySyntaxError, match="levels of indentation|nested too deeply"):
        lmmagic.parse(source)


@pytest.mark.parametrize(
    ("hole", "given", "value"),
    [
        (f'[X]" where given and {alternating(16)} and STOPS_AT(X, "b")', True, "ab"),
        ('[X: given]"', "(" * 50 + "ab" + ")" * 50, "ab"),
        ('[X: given]"', "(a)b" + "".join(f"(\\{n}?\\{n}?)" for n in range(1, 16)), "ab"),
        ('[X: given]"', folded(lambda inner: {"anyOf": [inner]}, {"const": 7}, 49), 7),
        ('[X: int]" where X in given', list(range(7, 70_000, 10)), 7),
    ],
    ids=["and-or", "groups", "backreferences", "schema", "integers"],
)
def test_just_within_a_limit(hole, given, value):
    toy = scripted("Q:7" if value == 7 else "Q:ab")
    assert holes(f'"Q:{hole}', toy, given=given) == {"X": value}


def test_the_manual_states_every_limit():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    stated = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert [n for n, value in stated.items() if f"| {value:,} | `{n}` |" not in page] == []
