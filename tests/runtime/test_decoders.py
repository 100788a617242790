import collections
import itertools
import math

import numpy as np
import pytest

import lmmagic
from tests.support.toys import Toy, holes, noisy, scripted

FLAT = Toy(lambda text: {}, alphabet="abcd")
SIX = '"[X]" where len(X) == 6'


def texts(results):
    return [result.prompt for result in results]


def test_a_seed_repeats_whatever_ran_between(tiny):
    source = 'sample(n=4)\n"the cat[X]" where len(TOKENS(X)) < 9'
    first = texts(lmmagic.run(source, model=tiny, seed=7))
    other = texts(lmmagic.run(source, model=tiny, seed=8))
    assert texts(lmmagic.run(source, model=tiny, seed=7)) == first != other
    assert len(set(first)) == 4


@pytest.mark.parametrize("decoder", ["sample(n=4)", "beam_sample(n=4)", "var(b=4)"])
def test_samples_of_a_flat_model_differ(decoder):
    assert len(set(texts(lmmagic.run(f"{decoder}\n{SIX}", model=FLAT, seed=0)))) == 4


def test_samples_run_in_lock_step():
    toy = Toy(lambda text: {}, alphabet="abcd")
    lmmagic.run(f"sample(n=8)\n{SIX}", model=toy, seed=0)
    assert [len(asked) for asked in toy.passes] == [8] * 6


@pytest.mark.parametrize(
    ("arguments", "weights"),
    [
        ("", [4, 2, 1]),
        ("temperature=0.5", [16, 4, 1]),
        ("temperature=0", [1, 0, 0]),
        ("top_k=2", [4, 2, 0]),
        ("top_p=0.5", [1, 0, 0]),
        ("top_p=0.8", [4, 2, 0]),
    ],
)
def test_sampling_follows_the_masked_distribution(arguments, weights):
    toy = Toy(lambda t: {"a": math.log(4), "b": math.log(2), "d": 5}, alphabet="abcd")
    source = f'sample(n=300, {arguments})\n"[X]" where X in ["a", "b", "c"]'
    counts = collections.Counter(texts(lmmagic.run(source, model=toy, seed=1)))
    shares = [counts[letter] / 300 for letter in "abc"]
    np.testing.assert_allclose(shares, np.array(weights) / sum(weights), atol=0.07)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ("", "aaaaaa"),
        ("repetition_penalty=2", "abaaaa"),
        ("presence_penalty=1.5", "abaaaa"),
        ("frequency_penalty=0.6", "aababa"),
    ],
)
def test_penalties(arguments, text):
    toy = Toy(lambda t: {"a": 5, "b": 4}, alphabet="abc")
    assert holes(f"argmax({arguments})\n{SIX}", toy)["X"] == text


def test_which_decoders_give_a_list():
    def run(decoder, **options):
        return lmmagic.run(f"{decoder}\n{SIX}", model=FLAT, **options)

    assert isinstance(run("sample"), lmmagic.Result)
    assert len(run("argmax(n=2)")) == len(run("var")) == 2
    assert len(run("beam_search")) == len(run("beam_var")) == 4
    assert len(run("beam(n=1)")) == len(run("beam_var(return_first=True)")) == 1
    assert isinstance(lmmagic.run('beam(n=3)\n"no holes"', model=FLAT), lmmagic.Result)
    assert run("argmax(chunksize=4, cache=False, verbose=True)").prompt == "aaaaaa"


def test_precedence_of_arguments():
    def count(source, query=(), **call):
        return len(lmmagic.query(f"{source}\n{SIX}", model=FLAT, **dict(query))(**call))

    assert count("sample(n=2)", {"n": 3}) == 3
    assert count("sample(n=2)", {"n": 3}, n=5) == 5
    assert count("beam", decoder="argmax") == 4
    assert count("", decoder="beam_sample", temperature=0.5) == 4
    assert lmmagic.run(SIX, model=FLAT, temperature=1, seed=0).prompt != "aaaaaa"
    assert lmmagic.run(f'{SIX}\nfrom "no/such-model"', model=FLAT).model == "toy"


BRANCHING = """
"[A]" where REGEX(A, "[ab]{1,2}")
if A.startswith("a"):
    " b[B]" where REGEX(B, "[ab]")
else:
    "."
"""


def exhaustive(toy):
    """Every run of BRANCHING with its log-probability, by hand."""

    def logprob(text, piece, allowed):
        row = toy.logits(toy.encode(text.encode()) or [0])
        token = {p: 0 if p is None else toy.ids[p.encode()] for p in allowed}
        return np.logaddexp.reduce([row[token[p]] for p in piece]) - np.logaddexp.reduce(
            row[list(token.values())]
        )

    everything, ending = [None, *"ab ."], [None, " ", "."]
    scores = {}
    for a in ["a", "b", *map("".join, itertools.product("ab", repeat=2))]:
        score = logprob("", a[0], "ab") + logprob(a[0], a[1:] or ending, everything)
        if a[0] == "b":
            scores[a + "."] = score + logprob(a, ".", everything)
            continue
        score += logprob(a, " ", everything) + logprob(a + " ", "b", everything)
        scores |= {f"{a} b{b}": score + logprob(a + " b", b, "ab") for b in "ab"}
    return dict(sorted(scores.items(), key=lambda item: -item[1]))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "decoder",
    [
        "beam(n=32)",
        "beam_var(n=32)",
        'var(b=32, subdecoder="beam")',
        "best_k(k=32, gamma=0, budget=99)",
    ],
)
def test_a_wide_search_equals_exhaustive_search(decoder, seed):
    toy = noisy(seed, alphabet="ab .")
    results, expected = lmmagic.run(decoder + BRANCHING, model=toy), exhaustive(toy)
    assert texts(results) == list(expected)
    assert [result.score for result in results] == pytest.approx(list(expected.values()), abs=1e-4)


def test_a_beam_weighs_the_text_after_a_hole():
    def prefer(text):
        return {"a": 1} if not text else {"!": 9 if text == "b" else -9}

    source = '"[X]!" where X in ["a", "b"]'
    toy = Toy(prefer, alphabet="ab!")
    assert lmmagic.run(source, model=toy).prompt == "a!"
    assert texts(lmmagic.run(f"beam(n=2)\n{source}", model=toy)) == ["b!", "a!"]


def test_a_beam_gives_each_text_once(tiny):
    results = lmmagic.run('beam(n=8)\n"Drink:[D]" where D in [" green tea", " red"]', model=tiny)
    assert sorted(texts(results)) == ["Drink: green tea", "Drink: red"]


def test_beams_that_fail_are_dropped_until_none_is_left():
    source = 'beam(n=4)\n"[X]" where X in ["a", "b", "c"]\nassert X in allowed'
    assert texts(lmmagic.run(source, model=FLAT, allowed="c")) == ["c"]
    with pytest.raises(lmmagic.AssertionFailed):
        lmmagic.run(source, model=FLAT, allowed="")


def test_a_beam_backtracks_for_a_predicate_as_a_last_resort():
    source = 'beam(n=2)\n"[X]" where len(X) == 2 and X[1] == "d"'
    assert all(text[1] == "d" for text in texts(lmmagic.run(source, model=FLAT)))


def test_inject_stop_and_prune():
    toy = Toy(lambda text: {"a": 3, "b": 2.9, "c": 2.8, ".": 2, None: -9}, alphabet="abc.")

    def run(arguments):
        source = '"[X]" where STOPS_AT(X, ".") and len(X) < 6'
        return lmmagic.run(f"beam_var(n=3, alpha=0, {arguments})\n{source}", model=toy)

    assert "." not in texts(run(""))
    injected, pruned = run("inject_stop=True"), run("inject_stop=True, prune=1")
    assert injected[0].prompt == pruned[0].prompt == "."
    assert pruned[0].usage.model_queries < injected[0].usage.model_queries


class TestDistribution:
    def test_lmqls_mean_is_an_argument(self):
        toy = noisy(0, alphabet="ab:")
        result = lmmagic.run('":[X]" distribute X in ["a", "bab"]', model=toy, agg="mean")

        def mean(value):
            rows = [toy.logits(toy.encode(f":{value[:i]}".encode())) for i in range(len(value))]
            pairs = zip(rows, toy.encode(value.encode()), strict=True)
            return np.mean([row[token] - np.logaddexp.reduce(row) for row, token in pairs])

        shares = np.exp([mean("a"), mean("bab")])
        shares /= shares.sum()
        values, found = zip(*result.variables["P(X)"], strict=True)
        assert list(values) == result.distribution_values == ["a", "bab"]
        assert found == pytest.approx(shares, abs=1e-5)
        assert [p for _, p in result.variables["log P(X)"]] == pytest.approx(np.log(found))
        assert result.prompt == ":" + values[shares.argmax()] == ":" + result.variables["X"]
        assert (len(toy.passes), result.usage.decoder_calls) == (1, 2)

    def test_it_escapes_the_bias_of_masking(self):
        def prefer(text):
            return {"": {"sun": 9, "bright": 7}, "sun": {"ny": 12}}.get(text, {})

        toy = Toy(prefer, ["sun", "ny", "bright"])
        assert holes('"[W]" distribution W in ["sunk", "bright"]', toy)["W"] == "bright"
        masked = lmmagic.run('"[W]" where W in ["sunk", "bright"]', model=toy)
        assert masked.variables["W"] == "sunk" and masked.holes[0].steps[-1].unlikely
        assert "The mask led to" in masked.to_html()

    def test_a_space_may_stand_on_either_side(self, tiny):
        def shares(source):
            return [share for _, share in holes(source, tiny)["P(C)"]]

        before = shares('"Colour: [C]" distribution C in ["red", "blue"]')
        assert before == pytest.approx(shares('"Colour:[C]" distribution C in [" red", " blue"]'))

    def test_return_does_not_skip_it(self):
        source = '"Q:[X]"\nreturn X, context.get_var("P(X)")[0][0]\ndistribution X in [1, 2]'
        assert lmmagic.run(source, model=scripted("Q:2")) == (2, 1)

    @pytest.mark.parametrize("gap", [" ", "\n"])
    def test_the_papers_spelling(self, gap):
        assert holes(f'"Q:[X]"{gap}distribute X over ["a", "b"]', scripted("Q:b"))["X"] == "b"

    def test_several_may_stand_anywhere(self, tmp_path):
        source = (
            '"Q:[A]!" distribution A in ["a", "b"]\n'
            '"[B] so [C]" distribution B in ["c", "d"] where C in ["e", "f"]'
        )
        result = lmmagic.run(source, model=scripted("Q:b!c so f"))
        assert result.prompt == "Q:b!c so f"
        assert [max(result.variables[f"P({n})"], key=lambda p: p[1])[0] for n in "AB"] == ["b", "c"]
        result.save(tmp_path / "result.json")
        assert lmmagic.load(tmp_path / "result.json").variables == result.variables

    def test_it_needs_values(self):
        with pytest.raises(lmmagic.ConstraintError, match="non-empty values"):
            lmmagic.run('"[X]" distribution X in []', model=FLAT)


def test_the_papers_usage_counts():
    source = '"Q:[A]; and [B]" where STOPS_AT(A, ".") and B == "xyz"'
    usage = lmmagic.run(source, model=scripted("Q:ab. more")).usage
    assert (usage.decoder_calls, usage.model_queries, usage.generated_tokens) == (1, 3, 6)
    assert usage.billable_tokens == len("Q:ab.; and xyz")
