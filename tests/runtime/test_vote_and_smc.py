"""The decoders that make one answer, or a distribution, of many samples."""

import collections
import itertools
import math

import numpy as np
import pytest

import lmmagic
from tests.support.toys import Toy, scripted


def chain(table, alphabet="abc", pieces=()):
    """A model whose probabilities depend on the last character. None is the end."""

    def prefer(text):
        return {piece: math.log(p) for piece, p in table.get(text[-1:], table[""]).items()}

    return Toy(prefer, pieces, alphabet=alphabet, floor=-30)


TABLE = {
    "": {"a": 0.8, "b": 0.2},
    "a": {"a": 0.05, "b": 0.05, "c": 0.85, None: 0.05},
    "b": {"a": 0.3, "b": 0.3, "c": 0.1, None: 0.3},
}


def probability(text, before=""):
    pairs = zip([before, *text], [*text, None], strict=True)
    return math.prod(TABLE[last].get(piece, 0) for last, piece in pairs)


def distance(results, exact):
    """Total variation from the exact distribution."""
    found = collections.Counter()
    for result in results:
        found[result.prompt] += result.weight or 1 / len(results)
    return sum(abs(found[t] - p / sum(exact.values())) for t, p in exact.items()) / 2


WORDS = ["".join(letters) for n in (1, 2, 3) for letters in itertools.product("ab", repeat=n)]
CASES = {
    "forced tokens": ('"[X]" where X in ["aab", "bab", "b"]', ["aab", "bab", "b"]),
    "a pattern": ('"[X]" where REGEX(X, "[ab]{1,3}")', WORDS),
    "a predicate": (
        '"[X]" where REGEX(X, "[ab]{1,3}") and X[::-1] == X',
        [word for word in WORDS if word[::-1] == word],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_smc_approaches_the_conditional_distribution_and_sample_does_not(case):
    source, valid = CASES[case]
    exact = {text: probability(text) for text in valid}
    weighted = lmmagic.run(f"smc(n=400)\n{source}", model=chain(TABLE), seed=0)
    sampled = lmmagic.run(f"sample(n=100)\n{source}", model=chain(TABLE), seed=0)
    assert distance(weighted, exact) < 0.09 and distance(sampled, exact) > 0.2
    weights = [result.weight for result in weighted]
    assert weights == sorted(weights, reverse=True) and sum(weights) == pytest.approx(1)
    assert len({result.prompt for result in weighted}) == len(weighted)


def test_a_later_hole_and_an_assert_reweigh_an_earlier_hole():
    source = '"[X][Y]" where X in ["a", "b"] and Y in ["a", "b"]\nassert X + Y != "bb"'
    exact = {x + y: probability(x) * probability(y, x) for x, y in ["aa", "ab", "ba"]}
    assert distance(lmmagic.run(f"smc(n=400)\n{source}", model=chain(TABLE), seed=0), exact) < 0.08


def test_smc_weighs_a_healed_token_like_a_longer_one():
    table = {"": {" ": 0.05, " a": 0.05, " c": 0.9}, " ": {"b": 1}, "a": {None: 1}, "b": {None: 1}}
    toy = chain(table, alphabet="abc: ", pieces=[" a", " c"])
    results = lmmagic.run('smc(n=200)\n": [X]" where X in ["a", "b"]', model=toy, seed=0)
    np.testing.assert_allclose([result.weight for result in results], 0.5, atol=0.1)


def test_when_every_particle_fails_the_value_is_still_valid():
    source = 'smc(n=2)\n"[X]" where len(X) == 2 and X[::-1] == "ba"\n"[Y]" where Y == "b"'
    (result,) = lmmagic.run(source, model=scripted("bb", alphabet="ab"), seed=0)
    assert (result.prompt, result.weight) == ("abb", 1)
    assert "unweighted" in result.holes[0].notes[-1]


@pytest.mark.parametrize("decoder", ["smc", "vote"])
def test_a_seed_repeats_and_an_assert_that_all_fail_is_raised(decoder):
    source = f'{decoder}\n"[X]" where REGEX(X, "[ab]{{3}}")'
    first, again = (lmmagic.run(source, model=chain(TABLE), seed=3) for _ in range(2))
    assert repr(first) == repr(again)
    with pytest.raises(lmmagic.AssertionFailed):
        lmmagic.run(f"{source}\nassert not X", model=chain(TABLE))
    assert lmmagic.run(f'{decoder}\n"a"', model=chain(TABLE)).prompt == "a"


# The likeliest working, "a", leads to 1. The other three together are likelier, and lead to 2.
SUMS = {"": {"a": 0.34, "b": 0.22, "c": 0.22, "d": 0.22}, "a": {"1": 1}}
SUMS |= {letter: {"2": 1} for letter in "bcd"} | {digit: {None: 1} for digit in "12"}
WORKED = '"[WORKING][N: int]" where len(WORKING) == 1'


def test_a_vote_finds_the_commonest_answer_where_argmax_does_not(tmp_path):
    toy = chain(SUMS, alphabet="abcd12")
    assert lmmagic.run(WORKED, model=toy).N == 1
    result = lmmagic.run(WORKED, model=toy, decoder="vote", n=60, temperature=1, seed=0)
    assert result.N == 2 and [value for value, _ in result.votes] == [2, 1]
    np.testing.assert_allclose([share for _, share in result.votes], [0.66, 0.34], atol=0.12)
    result.save(tmp_path / "result.json")
    assert lmmagic.load(tmp_path / "result.json").votes == result.votes


def test_a_sample_that_fails_an_assert_has_no_vote():
    source = f"vote(n=20)\n{WORKED}\nassert N == 1\nreturn N, WORKING"
    assert lmmagic.run(source, model=chain(SUMS, alphabet="abcd12"), seed=0) == (1, "a")


def test_spellings_of_one_answer_vote_together_on_the_hole_that_came_last():
    source = """vote(n=12)
for turn in range(2):
    "[X]" where X in ["a", " a", "a."]
    if not turn:
        "[Y]" where Y in ["a", "b"]
"""
    result = lmmagic.run(source, model=Toy(lambda text: {}, alphabet="ab ."), seed=0)
    assert result.votes == [(result.X, 1)]


def test_a_function_of_the_users_called_vote_is_still_called():
    assert lmmagic.run('"[X]"\nvote(X)\nreturn 1', model=scripted("a"), vote=print) == 1


def test_a_server_can_vote_but_has_no_particles(serve):
    url = serve(chain(SUMS, alphabet="abcd12"), "llamacpp").url
    result = lmmagic.run(f"vote(n=5)\n{WORKED}", model=url, seed=0)
    assert result.votes[0][0] == result.N and sum(s for _, s in result.votes) == pytest.approx(1)
    with pytest.raises(lmmagic.ModelError, match="as smc does"):
        lmmagic.run(f"smc\n{WORKED}", model=url)
