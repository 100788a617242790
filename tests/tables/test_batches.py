import io
import threading
import warnings

import numpy
import pandas
import pytest

import lmmagic
from lmmagic.tables.table import Interrupted
from tests.support.toys import Toy, holes, scripted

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
    assert list(batch.to_pandas().columns) == ["n", "model", "X", "X_confidence", "cut", "error"]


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
    assert frame["error"][0] == "mine" and "temperature" in frame["error_predicted"][1]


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


EMPTY = {
    "None": [{"note": 2.0}, {"note": None}],
    "NaN": pandas.read_csv(io.StringIO("id,note\n1,2.0\n2,\n")),
    "NA": pandas.DataFrame({"note": [2.5, None]}).convert_dtypes(),
    "NA in a dict": [{"note": 2.0}, {"note": pandas.NA}],
    "NaT": pandas.DataFrame({"note": pandas.to_datetime(["2026-01-01", None])}),
    "float32": [{"note": 2.0}, {"note": numpy.float32("nan")}],
}


@pytest.mark.parametrize("rows", EMPTY.values(), ids=EMPTY)
@pytest.mark.parametrize(
    "source",
    [
        '"{note}[X]"',
        '"{note!r}[X]"',
        '"{[note, 1]}[X]"',
        '"{str(note).upper()}[X]"',
        'line = f"Note: {note}"\n"{line}[X]"',
        'first = f"{note}"\nsecond = first + "!"\n"{second}[X]"',
        'for item in [note]:\n    line = f"- {item}"\n"{line}[X]"',
        'lines = []\nlines.append(f"- {note}")\n"{lines[0]}[X]"',
        'lines = []\nlist.append(lines, f"- {note}")\n"{lines[0]}[X]"',
        'def line():\n    return f"- {note}"\n"{line()}[X]"',
        'if line := f"- {note}":\n    "{line}[X]"',
        '"[X: inner(note)]"',
        'chat = [{"role": "user", "content": note}]\n"{chat}[X]"',
        'return inner(text=f"Note: {note}")',
    ],
)
def test_an_empty_cell_never_reaches_the_model_as_text(source, rows):
    toy = Toy(lambda text: {None: 9})
    names = {"inner": lmmagic.query('"Say {text}[Y]"')}
    with pytest.warns(RuntimeWarning, match="1 of 2 rows .* Row 1: note is empty"):
        batch = lmmagic.Query(lmmagic.parse(source), names).map(rows, model=toy)
    assert not [
        p for p in toy.prompts if any(w in p.lower() for w in ("none", "nan", "nat", "<na"))
    ]
    assert "note is empty" in batch._repr_html_()


def test_an_error_that_an_empty_cell_may_have_caused_names_it():
    with pytest.warns(RuntimeWarning):
        batch = lmmagic.query('"{note.strip()}"').map([{"note": None}])
    assert batch.to_pandas()["error"][0].endswith("(empty in this row: note)")


@pytest.mark.parametrize("is_module", [True, False])
def test_an_empty_cell_never_reaches_a_predictor(is_module):
    import dspy

    toy, say = Toy(lambda text: {None: 9}), dspy.Predict("note -> reply")
    program = say if is_module else in_notebook("return say(note=note)", say=say)
    with pytest.warns(RuntimeWarning, match="Row 1: .*note is empty"):
        lmmagic.evaluate(program, EMPTY["NaN"], model=toy)
    assert toy.prompts and not any("nan" in prompt for prompt in toy.prompts)


def test_an_empty_number_is_not_formatted():
    with pytest.warns(RuntimeWarning, match="note is empty"):
        batch = lmmagic.query('"{note:.2f}[X]"', model=scripted("00a")).map(EMPTY["NaN"])
    assert batch[0].prompt == "2.00a"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "prompt"),
    [
        ('if note is not None:\n    "{note}"\n"{text}"', "None of it"),
        ("\"{note or 'None'} {text}\"", "None None of it"),
        ('line = f"{text}!" if pandas.isna(note) else note\n"{line}"', "None of it!"),
        ('"{options}" \nprint(note)', "['None', 'Some']"),
        ('print(note)\nshort = text[:7].upper()\n"{short}"', "NONE OF"),
        ('found = str(options[:1])\n"{found}{note or 1}"', "['None']1"),
        ('line = "/".join(options) + (note or "")\n"{line}"', "None/Some"),
        ('line = (note or "") + "Say\\nNone, or\\tNone."\n"{line}"', "Say\nNone, or\tNone."),
        ('line = (note or "") + """Say\nNone here."""\n"{line}"', "Say\nNone here."),
        ('line = (note or "") + "nan bread"[:3]\n"{line}"', "nan"),
    ],
)
def test_a_program_can_test_for_an_empty_cell(source, prompt):
    query = lmmagic.Query(lmmagic.parse(source), {"pandas": pandas, "options": ["None", "Some"]})
    assert query.map([{"note": None, "text": "None of it"}])[0].prompt == prompt


def in_notebook(source, **names):
    return lmmagic.Query(lmmagic.parse(source), names)


def test_a_variable_never_stands_in_for_a_column_unseen():
    query = in_notebook('"{review}"', review="stale")
    with pytest.raises(lmmagic.OptionError, match="the column is Review"):
        query.map([{"Review": "a"}])
    with pytest.raises(lmmagic.OptionError, match="reads no column.*The rows have: text"):
        query.map([{"text": "a"}])
    with pytest.raises(lmmagic.OptionError, match="the column is Review_Text"):
        in_notebook('"{n}{reviewtext}"', reviewtext="stale").map([{"n": 1, "Review Text": "a"}])
    with pytest.warns(RuntimeWarning, match="Row 1: This row has no review"):
        query.map([{"review": "a"}, {}])
    assert query.map([{"review": "a"}, {}], review="given")[1].prompt == "given"


def test_a_column_named_as_a_hole_is_not_read():
    with pytest.raises(lmmagic.OptionError, match="reads no column"):
        in_notebook('"[label]" where label in ["a"]').map([{"label": "a"}])


def test_columns_with_spaces_and_series_are_inputs():
    frame = pandas.DataFrame({"unit price ($)": [3], "text": ["a"]}, index=["first"])
    assert in_notebook('"{unit_price}"').map(frame)[0].prompt == "3"
    for query in in_notebook('"{text}"'), in_notebook('"{review}"', review="stale"):
        batch = query.map(frame.text)
        assert batch[0].prompt == "a" and list(batch.to_pandas().index) == ["first"]
    with pytest.raises(lmmagic.OptionError, match="A Series gives one input"):
        in_notebook('"{a}{b}"').map(frame.text)


def test_a_slice_is_a_batch_that_keeps_its_row_numbers():
    part = lmmagic.query("return n * 2").map([{"n": n} for n in range(9)])[5:7]
    assert part == [10, 12] and part.to_pandas()["value"].to_dict() == {5: 10, 6: 12}


def test_a_pass_that_runs_out_of_memory_keeps_the_finished_rows():
    class Exhausted(Toy):
        def predict(self, requests):
            if len(done) >= 80:
                raise MemoryError
            return super().predict(requests)

    done = []
    query = in_notebook('"{n}[X]"\ndone.append(n)', done=done)
    with pytest.warns(RuntimeWarning, match="120 of 200 rows"):
        batch = query.map([{"n": n} for n in range(200)], model=Exhausted(lambda _: {None: 9}))
    assert list(batch.errors) == list(range(80, 200)) and batch[79].prompt == "79"
    assert batch.to_pandas()["error"][199] == "MemoryError"


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(RuntimeWarning, match="1 of 2") as caught:
        lmmagic.query("return 1 / n").map([{"n": 0}, {"n": 1}])
    assert caught[0].filename == __file__


def test_evaluations_in_threads_leave_the_warning_filters_alone():
    def meet():
        barrier.wait(30)
        seen.append(list(warnings.filters))

    barrier, seen = threading.Barrier(2), []
    query = in_notebook('"{n}"\nmeet()\nsuggest False', meet=meet).using(retries=0)
    lmmagic.evaluate(query, [{"n": 0}], meet=lambda: None)  # imports may add filters
    before = list(warnings.filters)
    threads = [threading.Thread(target=lmmagic.evaluate, args=(query, [{"n": 1}])) for _ in "ab"]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert seen == [before, before] and warnings.filters == before


def test_a_chat_that_fails_before_its_hole_loads_no_model(monkeypatch):
    from lmmagic.models import registry

    monkeypatch.setattr(registry, "model", pytest.fail)
    with pytest.warns(RuntimeWarning, match="n is empty"):
        lmmagic.query('"{:user}Hi"\n"{n}{:assistant}[X]"').map([{"n": None}])


@pytest.mark.filterwarnings("error")
def test_a_model_may_answer_none_in_a_row_with_an_empty_cell():
    source = '"[X]" where X == "None"\nline = f"{X}{note or 0}"\n"{line}"'
    assert lmmagic.query(source).map([{"note": None}], model="random")[0].prompt == "NoneNone0"
