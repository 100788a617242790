import gc
import json
import os
import pickle
import sqlite3
import subprocess
import sys
import tracemalloc

import pytest

import lmmagic
from lmmagic import LMMagicError
from lmmagic.api.fingerprints import Fingerprinter
from lmmagic.trace import Text
from tests.support import SAVED

SOURCE = '"{greet(word)}[X]" where X in labels'
ROWS = [{"word": "a", "id": 1}, {"word": "b", "id": 2}]
NOTEBOOK = '''
import dataclasses, datetime, enum, functools, re, typing
import pydantic

labels, prefix = ["x", "y"], "Hi"
stop = {"a", "the", "of", "and"}
pattern = re.compile("a+")

class Size(enum.Enum):
    S = "small"

@dataclasses.dataclass(frozen=True)
class Day:
    day: datetime.date

class Point(typing.NamedTuple):
    x: int

class Bill(pydantic.BaseModel):
    """A bill."""
    total: int = pydantic.Field(description="In dollars")
    size: Size | None = None
    days: list[Day] = []

    @pydantic.field_validator("total")
    @classmethod
    def doubled(cls, total):
        return total * 2

Made = pydantic.create_model("Made", name=(str, "first"))

@functools.cache
def opening():
    return prefix

def greet(word, mark="!"):
    return [opening() + w + mark for w in [word] if w not in stop or pattern or Bill or Point or Made][0]
'''


def notebook(text=NOTEBOOK):
    names = {"__name__": "__main__"}
    exec(compile(text, "<cell>", "exec", dont_inherit=True), names)
    return names


def query(source=SOURCE, names=None, **options):
    return lmmagic.Query(lmmagic.parse(source), names or notebook(), {"model": "random", **options})


def reused(batch):
    return [row.reused for row in batch.rows]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.jsonl"


def test_only_new_rows_are_computed_and_the_rest_are_as_they_were(path):
    first = query().map(ROWS, checkpoint=path)
    names = notebook("\n\n" + NOTEBOOK) | {"X": "from the last run", "word": "unread", "other": 1}
    again = query(names=names).map(
        [{"word": "c"}, {"word": "b", "id": 9}, ROWS[0]], checkpoint=path
    )
    assert reused(again) == [False, True, True] and again[:0:-1] == first


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('["x", "y"]', '["y", "x"]'),
        ('"Hi"', '"Ho"'),
        ('mark="!"', 'mark="?"'),
        ("+ w +", "+ w + w +"),
        ('"the"', '"an"'),
        ('"a+"', '"a*"'),
        ("In dollars", "In euros"),
        ("A bill", "An invoice"),
        ('"small"', '"tiny"'),
        ("total * 2", "total * 3"),
        ('validator("total")', 'validator("size")'),
        ("day: datetime.date", "day: str"),
        ("x: int", "x: str"),
        ('"first"', '"second"'),
    ],
)
def test_no_row_is_reused_once_something_that_the_program_reads_has_changed(old, new, path):
    query().map(ROWS, checkpoint=path)
    batch = query(names=notebook(NOTEBOOK.replace(old, new))).map(ROWS, checkpoint=path)
    assert not any(reused(batch)) and batch.heading.notes[0].endswith(("`greet`.", "`labels`."))


def with_examples():
    return lmmagic.bootstrap(query(), [{"word": "c", "y": "x"}], gold={"X": "y"})


def test_a_compiled_query_reuses_its_rows_once_it_has_run(path):
    taught = with_examples()
    taught.map(ROWS, checkpoint=path)
    assert all(reused(taught.map(ROWS, checkpoint=path)))
    assert all(reused(with_examples().map(ROWS, checkpoint=path)))


def with_demos():
    taught = query()
    taught.demos = [(Text("template", "Hi x"),)]
    return taught


@pytest.mark.parametrize(
    ("changed", "what"),
    [
        (lambda: query(SOURCE.replace("[X]", " [X]")), "program"),
        (lambda: query(seed=1), "seed"),
        (lambda: query(max_len=99), "max_len"),
        (lambda: query(model=lmmagic.model("random", seed=5)), "model"),
        (lambda: query(literal=True), "literal"),
        (lambda: query(thinking=4), "thinking"),
        (with_examples, "examples"),
        (with_demos, "demos"),
    ],
)
def test_no_row_is_reused_under_other_settings(changed, what, path):
    query().map(ROWS, checkpoint=path)
    batch = changed().map(ROWS, checkpoint=path)
    assert not any(reused(batch)) and batch.heading.notes[0].endswith(f"What changed: {what}.")
    assert all(reused(query().map(ROWS, checkpoint=path)))


@pytest.mark.filterwarnings("ignore:Nested")
def test_a_called_query_counts_with_what_it_reads(path):
    def outer(labels):
        return query(
            '"[Y: inner(word=word)]"',
            {"inner": query('"{word}[X]" where X in labels', {"labels": labels})},
        )

    batches = [outer(labels).map(ROWS, checkpoint=path) for labels in (["a"], ["a"], ["b"])]
    assert [any(reused(batch)) for batch in batches] == [False, True, False]


def test_a_models_weights_and_template_arguments_count():
    from tests.support.toys import tiny_model

    models = [tiny_model(chat=True), tiny_model(chat=True), tiny_model(chat=True, seed=1)]
    models += [lmmagic.model(models[0], template={"effort": level}) for level in ("low", "high")]
    first, same, *others = (Fingerprinter().digest(model) for model in models)
    assert first == same and len({first, *others}) == 4


def test_a_digest_is_the_same_in_another_process():
    script = (
        f"{NOTEBOOK}\nimport numpy, pandas\nfrom lmmagic.api.fingerprints import Fingerprinter\n"
        "data = [numpy.arange(3), pandas.DataFrame({'a': ['x'], 'b': [1.5]}), Bill(total=1)]\n"
        "printer = Fingerprinter()\nprint(printer.digest([greet, data]), printer.opaque)"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second and first.strip().endswith(b"[]")


def test_what_cannot_be_seen_into_is_named(path):
    names = {"db": sqlite3.connect(":memory:")}
    with pytest.warns(RuntimeWarning, match="cannot see into the Connection in `db`"):
        query('"{word}{db.total_changes}"', names).map(ROWS, checkpoint=path)
    names["db"].close()


def test_a_reused_value_has_its_type(path):
    source = (
        "return Bill(total=len(word), size='small', days=[Day(datetime.date.max)]), Point(1), {2}"
    )
    query(source).map(ROWS, checkpoint=path)
    later = query(source)
    batch = later.map(ROWS, checkpoint=path)
    assert all(reused(batch)) and batch == later.map(ROWS) and batch[0][0].total == 2


def test_a_class_of_the_programs_own_costs_one_run(path, capsys):
    source = (
        "import dataclasses\n@dataclasses.dataclass\nclass Pick:\n    yes: bool\n"
        'print(word)\n"{word}[X: Pick]"'
    )
    query(source).map(ROWS, checkpoint=path)
    capsys.readouterr()
    batch = query(source).map(ROWS, checkpoint=path)
    assert all(reused(batch)) and isinstance(batch[1].X.yes, bool)
    assert capsys.readouterr().out == "a\n"


def test_a_value_that_is_no_data_is_computed_again(path):
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="Rows that hold a range"):
            assert query("return range(len(word))").map(ROWS, checkpoint=path) == [range(1)] * 2


def test_equal_rows_keep_their_own_samples(path):
    sampled = query('sample\n"{word}[X]" where len(X) == 9')
    first, again = (sampled.map(ROWS[:1] * n, checkpoint=path) for n in (2, 3))
    assert again[:2] == first and len({result.X for result in again}) == 3


def test_a_file_that_was_cut_anywhere_still_serves(path):
    plain = query('"{word}[X]" where X in ["x", "y"]')
    wanted = [result.X for result in plain.map(ROWS, checkpoint=path)]
    whole = path.read_bytes()
    for size in 0, 9, 60, len(whole) - 30, len(whole) - 1:
        path.write_bytes(whole[:size])
        batch = plain.map(ROWS, checkpoint=path)
        assert [result.X for result in batch] == wanted and any(reused(batch)) == (size > 60)
        assert all(reused(plain.map(ROWS, checkpoint=path)))


def test_another_file_is_left_as_it_is(path):
    path.write_text('{"word": "a"}\n')
    with pytest.raises(lmmagic.OptionError, match="is no checkpoint"):
        query().map(ROWS, checkpoint=path)
    assert path.read_text() == '{"word": "a"}\n'


def test_an_evaluation_resumes_and_is_scored_anew(path):
    lmmagic.evaluate(query(), ROWS, lambda *_: 0, checkpoint=path)
    again = lmmagic.evaluate(query(), ROWS, lambda _, result: result.X in "xy", checkpoint=path)
    assert all(reused(again)) and again.score == 1


def test_a_saved_file_names_no_code_to_run(tmp_path):
    query("return Bill(total=len(word), size='small'), greet").map(ROWS).save(
        file := tmp_path / "b"
    )
    assert lmmagic.load(file)[0] == ({"total": 2, "size": "small", "days": []}, "__main__.greet")
    whole = file.read_text()
    for text, message in [
        (whole[:-9], "not a whole saved batch"),
        (whole.replace('"tuple"', '"os.system"'), "unknown kind 'os.system'"),
        (whole.replace('"version":1', '"version":2'), "version 2"),
    ]:
        file.write_text(text)
        with pytest.raises(LMMagicError, match=message):
            lmmagic.load(file)


def test_files_of_version_one_open():
    batch = lmmagic.load(SAVED / "batch-v1.json")
    assert batch.to_pandas()["CITY"].dropna().to_dict() == {"it": "Rome", "jp": "Tokyo"}
    assert batch[0].holes[0].steps[0].text == "R" and "is empty" in str(batch[2])
    assert lmmagic.load(SAVED / "evaluation-v1.json").scores == [1, 0, 0]
    assert lmmagic.load(SAVED / "comparison-v1.json").differences["second"].broke == [0]


def test_a_checkpoint_of_version_one_gives_its_rows(path):
    """Its key is replaced, since a new setting rightly changes every key."""
    plain = query('"{word}[CITY]" where CITY == "x"')
    plain.map(ROWS[:1], checkpoint=path)
    key = json.loads(path.read_text().splitlines()[-1])["key"]
    mark, run, row, *_ = (SAVED / "checkpoint-v1.jsonl").read_text().splitlines()
    path.write_text("\n".join([mark, run, row.replace(json.loads(row)["key"], key)]))
    assert plain.map(ROWS[:1], checkpoint=path)[0].CITY == "Rome"


def test_a_row_of_100_tokens_is_small_and_whole():
    long = query('"{word}[X]" where len(TOKENS(X)) == 100 and "e" not in X')
    alone = long(word="0")
    long.map(ROWS[:1], progress=False)
    tracemalloc.start()
    batch = long.map([{"word": str(n)} for n in range(4)], progress=False)
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    first = pickle.dumps(batch[0].holes[0])
    del batch
    gc.collect()
    freed = held - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert pickle.loads(first) == alone.holes[0] and freed / 4 < 15_000


def test_a_reused_tool_call_can_run(path):
    tool = "def shout(loud: bool):\n    return 'HI' if loud else 'hi'"
    for _ in range(2):
        batch = query('"{word}[CALL: shout]"', notebook(tool)).map(ROWS, checkpoint=path)
    assert all(reused(batch)) and batch[0].CALL.run() in ("HI", "hi")
    assert list(batch.to_pandas())[2:4] == ["CALL.name", "CALL.arguments.loud"]


def test_a_row_is_run_again_once_a_file_that_it_read_has_changed(tmp_path):
    source = """
    with open(folder / "log", "a") as log:
        log.write(word)
    text = (folder / f"{word}.txt").read_text()
    "{text}[X]" where X == text
    """
    query = lmmagic.query(source, model="random")

    def run(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.txt").write_text(text)
        batch = query.map(ROWS, folder=tmp_path, checkpoint=tmp_path / "rows", progress=False)
        return [(result.X, row.reused) for result, row in zip(batch, batch.rows, strict=True)]

    assert run(a="one", b="two") == [("one", False), ("two", False)]
    assert run(a="one", b="three") == [("one", True), ("three", False)]
    assert run() == [("one", True), ("three", True)]
