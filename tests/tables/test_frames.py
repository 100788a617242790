import dataclasses
import datetime
import enum
from decimal import Decimal

import pandas
import pydantic
import pytest

import lmmagic
from tests.support.toys import Toy, scripted

pytestmark = pytest.mark.filterwarnings("ignore:.*rows have no result", "ignore:Unmet")


class Size(enum.Enum):
    SMALL = "small"


@dataclasses.dataclass
class Address:
    city: str


class Guest(pydantic.BaseModel):
    age: int
    size: Size
    home: Address | None
    tags: list[str]


def capitals():
    toy = scripted("Italy:Rome", "Japan:Tokyo", "Spain:Madrid")
    return lmmagic.query('"{country}:[CITY]"', model=toy)


def returned(values):
    return lmmagic.query("return values[n]").map(
        [{"n": n} for n in range(len(values))], values=values
    )


def test_answers_land_on_their_own_rows():
    todo = pandas.DataFrame({"country": ["Peru", "Italy", "Japan", "Spain"]}).iloc[1:].copy()
    todo["city"] = capitals().map(todo).to_pandas()["CITY"]
    assert todo["city"].tolist() == ["Rome", "Tokyo", "Madrid"]


@pytest.mark.parametrize(
    "index",
    [
        pandas.Index([7, 7], name="id"),
        pandas.MultiIndex.from_tuples([("a", 1), ("b", 0)], names=["x", "y"]),
        pandas.to_datetime(["2026-01-01", "2026-07-01"]).tz_localize("Europe/Paris"),
    ],
)
def test_the_index_the_columns_and_the_dtypes_are_kept_and_saved(index, tmp_path):
    columns = {
        "country": pandas.Categorical(["Japan", "Italy"], ["Japan", "Italy", "Peru"], ordered=True),
        "count": pandas.array([2**53 + 1, None], "Int64"),
        "small": pandas.array([1.5, None], "float32"),
        "day": pandas.to_datetime(["2026-03-03", None]),
        3: [True, False],
    }
    frame = pandas.DataFrame(columns, index)
    batch = capitals().map(frame)
    frame.iloc[0, 0], original = "Peru", frame.copy()
    pandas.testing.assert_frame_equal(
        batch.to_pandas().iloc[1:, :5], original[1:], check_column_type=False
    )
    assert batch.to_pandas()["country"].tolist() == ["Japan", "Italy"]
    batch.save(tmp_path / "batch.json")
    loaded = lmmagic.load(tmp_path / "batch.json")
    pandas.testing.assert_frame_equal(loaded.to_pandas(), batch.to_pandas())
    assert loaded == batch


def test_a_name_that_is_taken_stays_the_inputs():
    query = lmmagic.query('"{text}[label]"', model=scripted("ab"))
    rows = [{"text": "a", "label": "gold", "label_predicted": "old", "score": 7, "status": "open"}]
    (line,) = lmmagic.evaluate(query, rows, gold={"label": "label"}).to_pandas().to_dict("records")
    assert rows[0].items() <= line.items()
    ours = [line[f"{name}_predicted"] for name in ("label_predicted", "score", "status")]
    assert ours == ["b", 0, "wrong"]


def test_a_hole_may_be_called_as_one_of_our_columns():
    frame = lmmagic.query('"{a}[error]"', model=scripted("ab")).map([{"a": "a"}]).to_pandas()
    assert frame["error"][0] == "b" and frame["error_predicted"][0] is None


def test_a_failed_row_changes_no_number_beside_it():
    query = lmmagic.query('1 / n\n"=[N: int]"', model=scripted("=9007199254740993"))
    frame = query.map([{"n": 1, "id": 2**53 + 1}, {"n": 0}]).to_pandas()
    assert frame["N"][0] == frame["id"][0] == 9007199254740993 and frame["N"].dtype == "Int64"


def test_the_columns_are_there_even_if_every_row_failed():
    frame = lmmagic.query('1 / n\n"[X]"').map([{"n": 0}]).to_pandas()
    assert list(frame) == ["n", "X", "X_confidence", "cut", "error"]


def test_a_cut_hole_and_an_unmet_suggestion_are_told():
    toy = Toy(lambda text: {"a" if text[0] == "1" else None: 9})
    batch = lmmagic.query('"{n}[X]"\nsuggest n != 2, "Not two."', model=toy, max_len=9).map(
        [{"n": n} for n in (0, 1, 2)]
    )
    frame = batch.to_pandas()
    assert frame["cut"].tolist() == [False, True, False]
    assert frame["unmet"].fillna("").tolist() == ["", "", "Not two."]
    assert [row.status for row in batch.rows] == ["passed", "cut", "failed"]


def test_every_sample_has_a_line():
    query = lmmagic.query('sample(n=4)\n"{n}[X]" where len(X) == 5', model="random", seed=1)
    batch = query.map(pandas.DataFrame({"n": [1, 2]}, index=["a", "b"]))
    frame = batch.to_pandas()
    assert frame["X"].tolist() == [result.X for samples in batch for result in samples]
    assert list(frame.index) == [*"aaaabbbb"] and frame["sample"].tolist() == [0, 1, 2, 3] * 2
    assert frame["X"].nunique() == 8


def test_shares_become_numbers():
    query = lmmagic.query('"{n}[Y]" distribution Y in [" yes", " no"]', model="random")
    batch = query.map([{"n": 1}])
    (line,) = batch.to_pandas().to_dict("records")
    shares = dict(batch[0].variables["P(Y)"])
    assert (line["P(Y=yes)"], line["P(Y=no)"]) == (shares[" yes"], shares[" no"])


def test_records_become_columns():
    guests = [
        Guest(age=3, size=Size.SMALL, home=Address("Oslo"), tags=["a"]),
        Guest(age=4, size=Size.SMALL, home=None, tags=[]),
    ]
    frame = returned(guests).to_pandas()
    assert frame.iloc[0, 1:5].to_dict() == {
        "value.age": 3,
        "value.size": "small",
        "value.home.city": "Oslo",
        "value.tags": ["a"],
    }
    assert "value.home" not in frame


@pytest.mark.parametrize(
    "values",
    [
        [Guest(age=3, size=Size.SMALL, home=Address("Oslo"), tags=["a"]), None],
        [[Address("Oslo")], []],
        [1, "one"],
        [[1], ["one"]],
        [10**30, None],
        [{1, 2}, (3,)],
        [{}, {}],
        [Decimal("1.50"), None],
        [datetime.date(2026, 3, 3), None],
        [datetime.datetime(2026, 3, 3, tzinfo=datetime.UTC), datetime.datetime(2026, 3, 3)],
        [object(), None],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_the_frame_goes_to_files(values, tmp_path):
    frame = returned(values).to_pandas()
    frame.to_parquet(tmp_path / "a.parquet")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    for read in pandas.read_parquet(tmp_path / "a.parquet"), pandas.read_excel(tmp_path / "a.xlsx"):
        assert list(read) == list(frame) and len(read) == 2
    assert "Address(" not in frame.to_csv()
