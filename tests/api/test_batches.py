import io

import pandas
import pytest

import lmmagic
from lmmagic.api.batches import Interrupted
from tests.support.toys import holes, scripted

ECHO = '"{word}={word};{word}=[X]" where STOPS_BEFORE(X, ";")'


def copier():
    return scripted(lambda prompt: prompt.partition(";")[0] + ";" + prompt.partition(";")[0] + ";")


def test_rows_run_together_and_keep_their_order():
    toy, words = copier(), ["a" * length + "b" for length in (5, 1, 3)]
    results = lmmagic.query(ECHO, model=toy).map([{"word": w, "unused": 1} for w in words])
    assert [result.variables["X"] for result in results] == words
    assert len(toy.passes[0]) == 3 and len(toy.passes) == 7


def test_a_batch_equals_its_rows_run_alone(tiny):
    source = 'sample\n"{n} cats[X]" where len(TOKENS(X)) < 6'
    frame = pandas.DataFrame({"n": range(40), "model": "a column, not an option"})
    batch = lmmagic.query(source, model=tiny, seed=3).map(frame)
    assert [r.variables for r in batch] == [holes(source, tiny, seed=3, n=n) for n in range(40)]
    assert list(batch.to_pandas().columns) == ["n", "model", "X", "error"]


def test_a_failing_row_is_reported_in_its_place():
    query = lmmagic.query(f"{ECHO}\nassert X != 'b', 'No b.'\n1 / len(X)", model=copier())
    with pytest.warns(RuntimeWarning, match="3 of 5 rows"):
        batch = query.map([{"word": "a"}, {"word": "b"}, {"word": ""}, {}, {"word": "c"}])
    kinds = [lmmagic.AssertionFailed, ZeroDivisionError, lmmagic.UnknownNameError]
    assert [type(value) for value in batch] == [lmmagic.Result, *kinds, lmmagic.Result]
    assert list(batch.errors) == [1, 2, 3]
    assert batch.to_pandas()["error"].notna().tolist() == [False, True, True, True, False]


def test_a_bad_option_from_one_row_stays_in_that_row():
    query = lmmagic.query('sample(temperature=t)\n"[X]" where len(X) == 1', model="random")
    with pytest.warns(RuntimeWarning, match="1 of 2 rows"):
        frame = query.map([{"t": 1, "error": "mine"}, {"t": -1}]).to_pandas()
    assert frame["error"][0] == "mine" and "temperature" in frame["run error"][1]


def test_an_interrupt_keeps_the_finished_rows():
    def stop_at(word):
        if word == "long":
            raise KeyboardInterrupt

    query = lmmagic.query(f"{ECHO}\nstop_at(X)", model=copier())
    with pytest.warns(RuntimeWarning, match="interrupted"):
        batch = query.map([{"word": w} for w in ("longer", "a", "long")], stop_at=stop_at)
    assert [type(value) for value in batch] == [Interrupted, lmmagic.Result, Interrupted]


def test_mistakes_that_concern_every_row_are_raised(tmp_path):
    query = lmmagic.query(ECHO, model=copier())
    with pytest.raises(lmmagic.UnknownNameError, match="The rows have: Word"):
        query.map([{"Word": "a"}])
    with pytest.raises(lmmagic.OptionError, match="Row 0 is 'a'"):
        query.map(["a"])
    with pytest.raises(lmmagic.OptionError, match="n is a whole number"):
        query.map([{"word": "a"}], n=0)
    with pytest.raises(lmmagic.ModelError):
        query.map([{"word": "a"}], model=tmp_path / "missing")
    assert query.map([]) == []


def test_an_empty_cell_never_reaches_the_model_as_text():
    rows = pandas.read_csv(io.StringIO("id,note\n1,ab\n2,\n"))
    with pytest.warns(RuntimeWarning, match="Row 1: note is empty"):
        batch = lmmagic.query('"{note}[X]"', model=scripted("abc")).map(rows)
    assert list(batch.errors) == [1] and batch[0].variables == {"X": "c"}
    assert "note is empty" in batch._repr_html_()
    guarded = lmmagic.query("return note if isinstance(note, str) else 'none'")
    assert guarded.map(rows) == ["ab", "none"]
