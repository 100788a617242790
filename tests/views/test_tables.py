import json
import random
import re

import pandas
import pytest
from IPython.lib.pretty import pretty

import lmmagic
from lmmagic import OptionError
from lmmagic.notebook.options import parse_options
from lmmagic.views.tables.link import answer
from lmmagic.views.tables.sheets import Sheet
from tests.support.toys import Toy, scripted

pytestmark = pytest.mark.filterwarnings("ignore:.*rows have no result")


def words(markup):
    visible = re.sub(r"(?s)<(style|script)>.*?</\1>|</?span[^>]*>", "", markup)
    return " ".join(re.sub(r"<[^>]*>", " ", visible).split())


def page(sheet, **changes):
    request = {
        "action": "page",
        "page": 0,
        "sort": 0,
        "descending": False,
        "group": "",
        "search": "",
    }
    return list(map(int, re.findall(r'data-row="(\d+)"', answer(sheet, request | changes)["html"])))


def test_wrong_rows_never_read_as_passed():
    rows = [{"n": n, "gold": n % 2 * n} for n in range(1, 61)]
    half = lmmagic.query("return n")
    for scoring in {"gold": {"value": "gold"}}, {"metric": lambda row, n: n == row["gold"]}:
        shown = words(lmmagic.evaluate(half, rows, **scoring).to_html())
        assert (
            "Evaluation of query" in shown
            and "50% right 30 of 60 · 95% interval 38% to 62%" in shown
        )
        assert "✗ 30 wrong ✓ 30 right" in shown and "passed" not in shown


def test_what_is_amiss_comes_first_and_can_be_filtered():
    toy = Toy(lambda text: {"a" if text.startswith("31") else None: 9})
    query = lmmagic.query('"{n}[X]"\nassert n != 20, "Not twenty."', model=toy, max_len=6)
    batch = query.map(pandas.DataFrame({"n": range(40)}, index=range(100, 140)))
    assert re.search(
        r"Status 120 20 .*failed .*Not twenty\. 131 31 aaaa .*✂ cut 1", words(batch.to_html())
    )
    sheet = Sheet(batch)
    assert page(sheet, group="cut") == [31] and page(sheet, page=2) == list(range(30, 40))
    assert page(sheet, sort=1, descending=True)[:2] == [39, 38]  # as numbers
    assert page(sheet, search="twenty") == [20]


def test_every_sample_is_shown():
    batch = lmmagic.query('sample(n=4)\n"{n}[X]" where REGEX(X, "[a-z]{6}")', model="random").map(
        [{"n": 1}]
    )
    assert all(
        result.X in words(batch.to_html()) and result.X in pretty(batch) for result in batch[0]
    )


def test_rows_that_an_interrupt_left_are_not_said_to_wait():
    query = lmmagic.query("if n == 2:\n    raise KeyboardInterrupt\nreturn n")
    shown = words(query.map([{"n": n} for n in range(5)]).to_html())
    assert "Interrupted, with 3 rows not run." in shown and "3 unfinished" in shown


@pytest.mark.parametrize("length", [30, 20_000])
def test_a_saved_table_stays_within_300_kb(length):
    chance = random.Random(0)
    rows = [
        {"a": "$雪" * 80 + chance.randbytes(length).hex()} for _ in range(50_000 // length + 90)
    ]
    batch = lmmagic.query('"{a}"\nreturn a').map(rows, progress=False)
    assert (
        100_000
        < len(json.dumps([batch.to_html(), pretty(batch)], ensure_ascii=False).encode())
        < 300_000
    )


def test_a_correction_is_read_as_the_holes_type():
    batch = lmmagic.query('"{n}=[N: int]"', model=scripted("=4")).map([{"n": 1}])
    request = {"action": "correct", "row": 0}
    with pytest.raises(OptionError, match="N is a number, as in 4"):
        answer(Sheet(batch), request | {"fields": {"N": "five"}})
    answer(Sheet(batch), request | {"fields": {"N": " 5"}})
    assert batch.corrections()["N"].tolist() == [5]


def test_a_modules_answer_stands_beside_the_expected_one():
    import dspy

    class Stages(dspy.Module):
        def forward(self, question):
            return dspy.Prediction(
                question=question, searches=[object()], reasoning="So.", answer="Oslo"
            )

    rows = [{"id": 1, "level": "hard", "question": "Where?", "answer": "Bergen"}]
    shown = words(lmmagic.evaluate(Stages(), rows, lambda row, out: 0.5).to_html())
    assert "0 Where? Oslo Bergen 1 0.5 ✗ partly right" in shown and "object" not in shown


@pytest.mark.parametrize(
    ("line", "rows"),
    [
        ("q --over df.head(3) --out b", "df.head(3)"),
        (
            """q --out b --over df[df["a b"] == "x --y"]  # the few --seed 1""",
            'df[df["a b"] == "x --y"]',
        ),
        ("--over rows q --out b", "rows"),
        ("q --over a + b[1: 3] --out b", "a + b[1: 3]"),
        ("q --over='df.head(n = 3)' --out b", "df.head(n = 3)"),
    ],
)
def test_over_takes_an_expression(line, rows):
    options = parse_options("lmql", line)
    assert (options.NAME, options.over, options.out, options.seed) == ("q", rows, "b", None)


def test_the_time_left_leaves_out_the_start(monkeypatch):
    from lmmagic.tables.progress import TableProgress

    progress = TableProgress(lmmagic.query("return n").map([{"n": n} for n in range(100)]))
    estimates = []
    for position in range(48):  # a minute to load, and then 16 rows in each 8 seconds
        monkeypatch.setattr(TableProgress, "seconds", 68 + position // 16 * 8)
        progress.count(position)
        estimates.append(progress.seconds_left)
    assert estimates[14] is None and estimates[47] == 26
