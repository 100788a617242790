import math

import pandas
import pytest

import lmmagic
from lmmagic import OptionError
from lmmagic.tables.statistics import holm, interval, paired_p_value
from tests.support.toys import scripted

GOLD = {"Y": "label"}


def echo(source='"{text}=[Y]"', **names):
    """Answers with the first letter of its prompt."""
    toy = scripted(lambda prompt: f"={prompt[0]}")
    return lmmagic.Query(lmmagic.parse(source), names, {"model": toy}, "echo")


def labelled(texts, labels):
    return pandas.DataFrame({"text": list(texts), "label": list(labels)})


def test_right_and_wrong_rows_are_told_apart():
    evaluation = lmmagic.evaluate(echo(), labelled("aabb", "abbB"), gold=GOLD)
    assert [(row.right, row.status) for row in evaluation.rows][:2] == [
        (True, "passed"),
        (False, "wrong"),
    ]
    assert evaluation.score == 0.75 and evaluation.rows[1].expected == {"Y": "b"}
    assert (
        repr(evaluation)
        == "<Evaluation of echo: 75% right (30% to 95%), 3 of 4; 3 passed, 1 wrong>"
    )
    assert evaluation.confusion().to_dict("index") == {"a": {"a": 1, "b": 0}, "b": {"a": 1, "b": 2}}
    assert evaluation.to_pandas()["right"].tolist() == [True, False, True, True]


def test_a_row_that_scores_nothing_has_not_passed():
    evaluation = lmmagic.evaluate(echo(), labelled("ab", "aa"), lambda row, r: row["label"] == r.Y)
    assert [row.status for row in evaluation.rows] == ["passed", "wrong"]
    rated = lmmagic.evaluate(echo(), labelled("ab", "aa"), lambda row, r: 1 + 4 * (r.Y == "a"))
    assert [row.right for row in rated.rows] == [None, None] and rated.score == 3


def test_one_bad_row_loses_no_other():
    rows = labelled(["a", None, "b", "c", "d"], ["a", "a", None, "c", "d"]).set_axis([*"vwxyz"])
    query = echo('"{text}=[Y]"\n1 / (Y != "c")')
    with pytest.warns(RuntimeWarning, match="2 of 5 rows have no result. Row w: .*text is empty"):
        evaluation = lmmagic.evaluate(query, rows, gold=GOLD)
    assert [row.score for row in evaluation.rows] == [1, 0, None, 0, 1] and evaluation.score == 0.5
    assert evaluation.confusion().loc["a", "(no answer)"] == 1


@pytest.mark.parametrize("bad", [lambda: 1 / 0, lambda: None, lambda: math.nan])
def test_a_metric_that_fails_on_one_row_loses_no_other(bad):
    with pytest.warns(RuntimeWarning, match="Row 0: Scoring raised"):
        evaluation = lmmagic.evaluate(
            echo(), labelled("ab", "ab"), lambda _, r: r.Y == "b" or bad()
        )
    assert evaluation.scores == [0, 1]


def test_a_metric_that_never_works_stops_the_run_early():
    query = echo()
    with pytest.raises(KeyError, match="lable"):
        lmmagic.evaluate(query, labelled("a" * 500, "a" * 500), lambda row, _: row["lable"])
    assert len(query.options["model"].prompts) < 200


def test_an_interrupt_keeps_the_rows_and_their_score():
    def stop(text):
        if text == "z":
            raise KeyboardInterrupt

    query = echo('"{text}=[Y]"\nstop(text)', stop=stop)
    with pytest.warns(RuntimeWarning, match="2 of 3 rows"):
        evaluation = lmmagic.evaluate(query, labelled("azb", "azb"), gold=GOLD)
    assert evaluation.was_interrupted and evaluation.scores == [1]
    assert [row.status for row in evaluation.rows] == ["passed", "unfinished", "unfinished"]


def test_the_gold_column_never_reaches_the_prompt_unasked():
    query = echo('"{text}{label}=[Y]"', label=" as a letter")
    lmmagic.evaluate(query, labelled("a", ["secret"]), gold=GOLD)
    assert query.options["model"].prompts[0] == "a as a letter="
    with pytest.warns(RuntimeWarning, match="reads the gold column 'label'"):
        lmmagic.evaluate(echo('"{label}=[Y]"'), labelled("a", "b"), gold=GOLD)


def test_each_field_of_a_record_has_a_score():
    rows = [
        {"got": {"city": "Oslo", "day": None}, "slots": '{"city": "oslo"}'},
        {"got": {"city": "Rome", "day": "Monday"}, "slots": {"city": "Rome", "day": "Friday"}},
        {"got": {"city": None, "day": None}, "slots": {"city": "Bern", "mood": "glad"}},
    ]
    evaluation = lmmagic.evaluate(lmmagic.query("return got"), rows, gold={"value": "slots"})
    assert evaluation.score == pytest.approx(1 / 3)
    assert evaluation.field_scores == dict.fromkeys(
        ["value.city", "value.day", "value.mood"], 2 / 3
    )
    assert evaluation.to_pandas()["value.day_right"].tolist() == [True, False, True]


def test_an_ambiguous_gold_date_leaves_its_row_unscored():
    query = lmmagic.query("import datetime\nreturn datetime.date(2026, 1, day)")
    rows = [{"day": 2, "gold": "01/02/2026"}, {"day": 20, "gold": "20/01/2026"}]
    with pytest.warns(RuntimeWarning, match="1 of 2 rows have no score. '01/02/2026' may"):
        assert lmmagic.evaluate(query, rows, gold={"value": "gold"}).scores == [1]


def test_a_comparison_says_what_was_fixed_and_whether_that_is_chance(tmp_path):
    rows = labelled("a" * 2 + "b" * 10, "a" * 2 + "b" * 9 + "a")
    queries = {"always a": echo('"a{text}=[Y]"'), "echo": echo()}
    comparison = lmmagic.evaluate(queries, rows, gold=GOLD)
    (found,) = comparison.differences.values()
    assert (found.fixed, found.broke) == (list(range(2, 11)), [11])
    assert found.p_value == pytest.approx(22 / 1024) and "“echo” is better than “always a”" in str(
        found
    )
    assert comparison.summary().loc["echo", "fixed"] == 9
    assert comparison.to_pandas()["echo: Y"].tolist() == rows["text"].tolist()
    few = lmmagic.evaluate(list(queries.values()), rows[:4], gold=GOLD)
    assert list(few.evaluations) == ["echo", "echo 2"] and "could be chance (p = 0.5)" in repr(few)
    comparison.save(tmp_path / "both.json")
    assert repr(lmmagic.load(tmp_path / "both.json")) == repr(comparison)


def test_settings_and_finished_evaluations_can_be_compared():
    rows, query = labelled("ab", "ab"), echo()
    other = query.using(model=scripted("=b"))
    first, second = (lmmagic.evaluate(one, rows, gold=GOLD) for one in (query, other))
    assert lmmagic.compare({"old": first, "new": second}).differences["new"].broke == [0]
    with pytest.raises(OptionError, match="they differ in text at row 0"):
        lmmagic.compare([first, lmmagic.evaluate(query, rows[::-1], gold=GOLD)])
    with pytest.raises(OptionError, match="Did you mean temperature"):
        query.using(temprature=1)


def test_a_mistake_in_the_last_query_costs_no_run():
    first = echo()
    with pytest.raises(OptionError, match="no such hole"):
        lmmagic.evaluate([first, echo('"{text}[Z]"')], labelled("a", "a"), gold=GOLD)
    assert not first.options["model"].prompts


def test_corrected_rows_are_rows_that_evaluate_takes():
    rows = labelled("abc", "xbc").set_axis([5, 6, 7])
    batch = echo().map(rows[["text"]])
    batch.correct(2, Y="z")
    batch.correct(0)
    assert batch.corrections().to_dict("index") == {
        5: {"text": "a", "Y": "a"},
        7: {"text": "c", "Y": "z"},
    }
    assert lmmagic.evaluate(echo(), batch.corrections(), gold={"Y": "Y"}).scores == [1, 0]
    evaluation = lmmagic.evaluate(echo(), rows, gold=GOLD)
    evaluation.correct(0)
    assert evaluation.corrections().to_dict("index") == {5: {"text": "a", "label": "a"}}


def test_the_statistics_agree_with_scipy():
    stats = pytest.importorskip("scipy.stats")
    assert interval([1] * 7 + [0] * 13) == pytest.approx(
        stats.binomtest(7, 20).proportion_ci(method="wilson")
    )
    for count in 2, 5, 6, 40:
        scores = [(n * 7) % 11 + 2.5 for n in range(count)]
        assert interval(scores) == pytest.approx(
            stats.ttest_1samp(scores, 0).confidence_interval(), rel=2e-3
        )
    for gains, losses in (0, 1), (12, 3), (520, 480):
        wanted = stats.binomtest(gains, gains + losses).pvalue
        assert paired_p_value([1] * gains + [-1] * losses + [0] * 9) == pytest.approx(wanted)
    changes = [0.5, 0.25, -0.1, 0.9, 0.3, -0.2, 0.4, 0.05]
    exact = stats.permutation_test([changes], sum, permutation_type="samples", vectorized=False)
    assert paired_p_value(changes) == pytest.approx(exact.pvalue, abs=0.01)
    assert holm([0.04, 0.01, 0.03]) == pytest.approx([0.06, 0.03, 0.06])
