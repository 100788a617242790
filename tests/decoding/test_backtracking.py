"""Where a valid value is within reach, it is found."""

import itertools

import pytest

import lmmagic
from tests.support.toys import holes, noisy, scripted

PAIRS = ["".join(letters) for n in (2, 3) for letters in itertools.product("abc", repeat=n)]


@pytest.mark.parametrize("seed", range(3))
def test_a_text_with_many_spellings_is_tried_once(seed):
    toy = noisy(seed, alphabet="abc:", pieces=PAIRS)
    for wanted in ("cbca", "aaaa", "bcab"):
        found = holes('":[X]" where REGEX(X, "[abc]{4}") and fits(X)', toy, fits=wanted.__eq__)
        assert found["X"] == wanted


@pytest.mark.parametrize("is_served", [False, True])
def test_one_of_more_options_or_integers_than_a_search_tries_is_found(serve, is_served):
    toy = scripted("N: 100", alphabet="N: 0123456789")
    model, codes = serve(toy).url if is_served else toy, [str(n) for n in range(100, 999)]
    source = '"N: [X]" where X in codes and fits(X)'
    assert holes(source, model, codes=codes, fits="877".__eq__)["X"] == "877"
    assert holes('"N:[X: int]" where 99 < X < 999 and X % 499 == 0 and X > 500', model)["X"] == 998


@pytest.mark.parametrize("value", ["ß 12", "€5", "“a”", "世界"])
@pytest.mark.parametrize("seed", range(3))
def test_a_stripped_value_is_not_put_off_with_rare_spaces(value, seed):
    found = holes(
        '"Say:[X]" where X.strip() == value', lmmagic.model("random", seed=seed), value=value
    )
    assert found["X"].strip() == value and found["X"].index(value) <= 2


def test_a_retry_says_which_value_it_avoided():
    source = '"City: [X]" where X in ["Paris", "Rome"]\nassert judge(X)'
    result = lmmagic.run(source, model=scripted("City: Paris"), retries=1, judge="Rome".__eq__)
    assert "Avoided 'Paris', which had already failed." in result.holes[0].notes


def test_each_hole_reads_only_what_is_new_for_its_drafts(monkeypatch):
    read = []
    monkeypatch.setattr(
        "lmmagic.decoding.speculation.Drafter.read", lambda _, p, start: read.append(len(p) - start)
    )
    holes('for _ in range(20):\n    "A line:[X]\\n" where X in ["a", "b"]', "random")
    assert len(read) == 20 and max(read) < 10
