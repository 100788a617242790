import dataclasses
import datetime
import enum
from decimal import Decimal

import numpy
import pandas
import pytest

from lmmagic import OptionError
from lmmagic.tables.gold import expected_values, marks, matches

DAY = datetime.date(2026, 3, 14)
Team = enum.Enum("Team", {"IT": "tech support"})


@dataclasses.dataclass
class Bill:
    total: float
    day: datetime.date | None = None


@pytest.mark.parametrize(
    ("value", "right", "wrong"),
    [
        (" Good ", ["good", "GOOD\n", ["fine", "good"]], ["goods", "", None, ["bad"]]),
        ("café", ["cafe\u0301"], ["cafe"]),
        ("007", ["007"], ["7"]),
        ("3", [3, 3.0], [4]),
        ("[a]", ["[a]"], ["a"]),
        (1250, ["1250", "1,250", "$1,250.00", 1250.0, "1.250,0", numpy.int64(1250)], ["1.25", "x"]),
        (2**53 + 1, [str(2**53 + 1)], [2**53, str(2**53)]),
        (0.1, ["0,1", numpy.float32(0.1), Decimal("0.10"), "1e-1"], [0.1001]),
        (0, [0, "0", 0.0], [None, "", float("nan")]),
        (True, ["TRUE", "yes", 1, 1.0, numpy.True_], ["no", 2, "maybe"]),
        ("no", [False], [True]),
        (DAY, ["2026-03-14", "14 March 2026", "14/03/2026", "3/14/2026", pandas.Timestamp(DAY)], ["2026-03-15", "March 2026", "soon", 14]),
        (datetime.time(14, 30), ["14:30", "2:30 PM"], ["2:30"]),
        (Team.IT, ["IT", "Tech Support", Team.IT], ["sales"]),
        (["a", "b"], ["a; b", "['a', 'b']", '["A", "b"]', numpy.array(["a", "b"])], [["b", "a"], "a"]),
        ({"a", "b"}, [["b", "a"]], [["a", "a"], ["a"]]),
        ([], ["[]", None], [["a"]]),
        (None, [None, "", pandas.NA, ["", "a"]], ["a", 0]),
        (Bill(3), [{"total": "3"}, '{"total": 3, "day": null}', "{'total': 3.0}", Bill(3.0)], [{"total": 3, "day": DAY}, {"total": 3, "tip": 1}, "3", None]),
    ],
)  # fmt: skip
def test_a_value_equals_its_gold_however_that_is_spelt(value, right, wrong):
    assert [gold for gold in right if not matches(value, gold)] == []
    assert [gold for gold in wrong if matches(value, gold)] == []


def test_an_ambiguous_date_is_not_guessed():
    with pytest.raises(OptionError, match="'01/02/2026' may have its day or its month first"):
        matches(DAY, "01/02/2026")


def test_a_record_is_marked_by_field():
    assert marks("B", Bill(3, DAY), '{"total": 4, "day": "2026-03-14"}') == {
        "B.total": False,
        "B.day": True,
    }


def test_an_empty_gold_cell_is_no_label_but_an_empty_field_is_one():
    rows = [{"y": "a", "t": 1, "d": None}, {"y": float("nan"), "t": " ", "d": None}]
    gold = {"Y": "y", "B.total": "t", "B.day": "d"}
    assert expected_values(gold, ["Y", "B"], rows) == [{"Y": "a", "B.total": 1, "B.day": None}, {}]


@pytest.mark.parametrize(
    ("gold", "message"),
    [
        ("team", 'as in gold={"TEAM": "column"}'),
        ({"team": "team"}, "no such hole. Did you mean TEAM"),
        ({"TEAM": "Team"}, "the rows lack. Did you mean team"),
        ({"TEAM": "blank"}, "No row has a gold value"),
    ],
)
def test_a_wrong_mapping_names_its_cause(gold, message):
    with pytest.raises(OptionError, match=message):
        expected_values(gold, ["TEAM"], [{"team": "a", "blank": None}])
