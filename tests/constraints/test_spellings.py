"""Typed holes read values as people write them."""

import dataclasses
import datetime as dt
import json
import math
import random
from decimal import Decimal
from typing import Annotated

import pydantic
import pytest

import lmmagic
from tests.constraints.writing import insisting, run_typed, value

DAY = dt.date(2026, 3, 3)


def record(kind):
    return dataclasses.make_dataclass("Record", [("x", kind)])


def used(where):
    return {name: one for name, one in {"DAY": DAY, "dt": dt}.items() if name in where}


def same(found, expected):
    return found == expected and type(found) is type(expected)


@pytest.mark.parametrize(
    ("kind", "wanted", "expected"),
    [
        (float, " $1,250.00\n", 1250.0),
        (int, " $1,250.00\n", 1250),
        (Decimal, " $1,250.10.", Decimal("1250.10")),
        (float, " 1.6e-19.", 1.6e-19),
        (float, " 6.02 × 10^23 mol", 6.02e23),
        (float, " 1.6×10⁻¹⁹", 1.6e-19),
        (float, " −4.5", -4.5),
        (float, " -$5", -5.0),
        (float, " .5", 0.5),
        (float, " 1.250,75 €", 1250.75),
        (float, " 0,5", 0.5),
        (float, " 3.142", 3.142),
        (int, " 1.250.000", 1250000),
        (int, " 12,34,567", 1234567),
        (int, " 1'250", 1250),
        (int, " 2.5 million people", 2500000),
        (int, " $1.5M", 1500000),
        (bool, " Yes, it is", True),
        (int, " 5 metres", 5),
        (int, " 5 mill", 5),
        (int, " 1, 2, 3", 1),
        (int, " 7.00", 7),
        (int, " 50k views", 50000),
        (int, " 3kW", 3),
        (float, " 12.5MB", 12.5),
        (int, " $3monthly", 3),
        (float, " 1 1/2 cups", 1.5),
        (float, " -2¾", -2.75),
        (float, " ½", 0.5),
        (float, " 4 5 6", 4.0),
        (int, " 3. Then", 3),
        (int, " 1.250,00 €", 1250),
        (int, " 2,5 Mio. €", 2500000),
        (float, " 1.5 Million", 1.5e6),
        (int, " 12 lakh", 1200000),
        (int, " 03", 3),
        (float, " 5eggs", 5.0),
        (range(10**6), " 12,000", 12000),
        (Annotated[int, pydantic.Field(gt=0)], " 12,000", 12000),
        (int | None, " 12,000, I think", 12000),
        (dt.date, " 3 March 2026.", DAY),
        (dt.date, " Tuesday, March 3rd, 2026", DAY),
        (Annotated[dt.date, "When"], " 3 March 2026", DAY),
        (dt.date, " 03/03/2026", DAY),
        (dt.date, " 25/03/2026", dt.date(2026, 3, 25)),
        (dt.date, " 3/25/2026", dt.date(2026, 3, 25)),
        (dt.date, " 04.03.2026", dt.date(2026, 3, 4)),
        (dt.date, " 2026-03-04T10:00", dt.date(2026, 3, 4)),
        (dt.time, " 14:30 at the latest", dt.time(14, 30)),
        (dt.time, " 2:30 pm.", dt.time(14, 30)),
        (dt.time, " 12 a.m.", dt.time(0)),
        (dt.time, " noon", dt.time(12)),
        (dt.time, " 3 o'clock.", dt.time(3)),
        (dt.time, " 7 o'clock in the evening", dt.time(19)),
        (dt.time, " 9:30 in the lobby", dt.time(9, 30)),
        (dt.time, " 4:15 in the afternoon", dt.time(16, 15)),
        (dt.time, " 15 Uhr", dt.time(15)),
        (dt.datetime, " March 3, 2026 at 2:30 PM", dt.datetime(2026, 3, 3, 14, 30)),
        (dt.datetime, " 2 pm on 3 March 2026", dt.datetime(2026, 3, 3, 14)),
    ],
)
def test_a_hole_alone(kind, wanted, expected):
    result = run_typed(kind, wanted)
    assert same(result.X, expected)
    assert all(segment.kind != "added" for segment in result.attempts[-1].segments)


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        (float, "$1,250.00", 1250.0),
        (int, "1,250,000", 1250000),
        (Decimal, "1,250.10", Decimal("1250.10")),
        (Decimal, '"$1,250.10"', Decimal("1250.10")),
        (float, '"$1,250.00"', 1250.0),
        (float | str, '"$1,250.00"', "$1,250.00"),
        (float, "1.250,75", 1250.75),
        (int, "2.5 million", 2500000),
        (float, "1 1/2", 1.5),
        (Annotated[float, pydantic.Field(ge=0, le=5000)], "$1,250.00", 1250.0),
        (dt.date, '"3 March 2026"', DAY),
        (dt.date | None, '"March 3, 2026"', DAY),
        (dt.time, '"2:30 pm"', dt.time(14, 30)),
        (list[int], "[1, 2, 3]", [1, 2, 3]),
        (list[int], "[1,2,3]", [1, 2, 3]),
        (list[int], "[1,000, 25]", [1000, 25]),
        (list[float], "[$1,250.00, 2,300]", [1250.0, 2300.0]),
    ],
)
def test_within_json(kind, written, expected):
    assert same(value(record(kind), f'{{"x": {written}}}', text=written).x, expected)


@pytest.mark.parametrize(
    "written", ["5. März 2026", "5 mars 2026", "5 de marzo de 2026", "5 maart 2026"]
)
def test_a_month_in_the_prompts_language(written):
    day = dt.date(2026, 3, 5)
    assert value(dt.date, f" {written}", "X > DAY", text=written, DAY=DAY) == day
    assert value(list[dt.datetime], f'["{written}, 14:30"]', text=written)[0].date() == day


@pytest.mark.parametrize(
    ("text", "wanted", "expected"),
    [
        ("It draws 3kW.", " 3k", 3),
        ("Use a 0.5M solution.", " 0.5M NaCl", 0.5),
        ("We have 0.5M users.", " 0.5M", 500000),
        ("A 10km race drew 5k people.", " 5k", 5000),
    ],
)
def test_the_prompt_tells_a_suffix_from_a_unit(text, wanted, expected):
    assert value(float, wanted, text=text) == expected


@pytest.mark.parametrize(("text", "may_stop"), [("On 3 March", True), ("On 3 March, 2 pm", False)])
def test_a_day_is_not_read_as_midnight_where_the_text_has_a_time(text, may_stop):
    hole = run_typed(dt.datetime, " 3 March 2026", text=text).holes[0]
    assert hole.value.date() == DAY and may_stop == (hole.text == " 3 March 2026")


def test_a_quote_does_not_force_the_prompts_number():
    assert value(record(int), '{"x": "36"}', text="It cost $5.").x == 36
    assert value(record(int | None), '{"x": ""}', text="It cost $5.").x is None


def test_compact_json_means_what_json_says():
    assert value(list[int], "[100,200,300]") == [100, 200, 300]


def test_a_zone_needs_a_prompt_that_names_one():
    written, naive = '{"x": "2026-03-03T14:30:00Z"}', dt.datetime(2026, 3, 3, 14, 30)
    found = value(record(dt.datetime), written.replace("Z", ".000000Z"), text="at 14:30").x
    assert found == naive
    found = value(record(dt.datetime), written, text="at 14:30 UTC").x
    assert found == naive.replace(tzinfo=dt.UTC)
    assert value(record(pydantic.AwareDatetime), written).x.tzinfo


@pytest.mark.parametrize("wanted", ["5E4814", "9e299999", "9" * 40 + "e299"])
def test_numbers_are_finite(wanted):
    assert math.isfinite(value(float, wanted))
    assert math.isfinite(value(record(float), f'{{"x": {wanted}}}').x)


@pytest.mark.parametrize("decoder", ["argmax", "beam(n=1)"])
@pytest.mark.parametrize(
    ("kind", "wanted", "restated", "expected"),
    [
        (dt.date, " 03/04/2026", " 2026-04-03", dt.date(2026, 4, 3)),
        (dt.date, " 03/04/2026", " 2026-03-04", dt.date(2026, 3, 4)),
        (dt.date, " 25/4/65", " 1965-04-25", dt.date(1965, 4, 25)),
        (float, " 1.250", " 1250", 1250.0),
        (float, " 1.250", " 1.250", 1.25),
        (int, " 1.250", " 1250", 1250),
        (float, " 3/4", " 0.75", 0.75),
        (int, " 50K", " 50000", 50000),
        (int, " 7.50", " 7", 7),
        (int, " 7.50", " 8", 8),
        (list[int], "[7.5]", " [8]", [8]),
        (list[dt.date], '["03/04/2026"]', ' ["2026-03-04"]', [dt.date(2026, 3, 4)]),
        (list[int], "[1,250]", " [1250]", [1250]),
    ],
)
def test_the_model_restates_what_is_ambiguous(kind, wanted, restated, expected, decoder):
    result = run_typed(kind, wanted, text=wanted, restated=restated, decoder=decoder)
    result = result[0] if isinstance(result, list) else result
    added, hole = result.attempts[-1].segments[-2:]
    assert expected == result.X and "restated" in hole.notes[-1]
    assert added.kind == "added" and added.text.startswith(
        wanted.strip() if kind is int else wanted
    )
    assert result.prompt.endswith(added.text + hole.text)


@pytest.mark.parametrize(
    ("kind", "wanted", "where", "expected"),
    [
        (int, " 7.90", "", 8),
        (int, " $1,250.25", "X > 0", 1250),
        (int, " -2.7", "", -3),
        (int, " 1.6e-19", "", 0),
        (int, " 3.8", "1 <= X <= 5", 4),
        (int, " 5.8", "1 <= X <= 5", 5),
        (int, " 3.8", "X in [3, 4, 9]", 4),
        (range(1, 6), " 3.8", "", 4),
        (Annotated[int, pydantic.Field(le=5)], " 3.8", "", 4),
        (int | None, " 3.8", "", 4),
        (list[int], "[1.2, 3, 3.9]", "", [1, 3, 4]),
        (dict[str, int], '{"x": $7.90}', "", {"x": 8}),
        (list[Annotated[int, pydantic.Field(le=5)]], "[3.8, 5.8]", "", [4, 5]),
    ],
)
def test_an_int_never_loses_decimals_in_silence(kind, wanted, where, expected):
    result = run_typed(kind, wanted, where)
    added, hole = result.attempts[-1].segments[-2:]
    assert same(result.X, expected) and "has decimals" in hole.notes[-1]
    assert added.kind == "added" and wanted.strip() in added.text and "whole number" in added.text


def test_whole_decimals_and_the_programs_own_point_need_no_restatement():
    assert not run_typed(list[int], "[7.00, 3]").holes[0].notes
    assert value(int, " 7.90", decoder="argmax(literal=True)") == 7
    result = lmmagic.run('"A:[X: int].[Y: int].[Z: int]"', model=insisting("192.168.100"))
    assert result.variables == {"X": 192, "Y": 168, "Z": 100}


@pytest.mark.parametrize(
    ("text", "written", "expected"),
    [
        ("Die Miete beträgt 1.250 Euro.", "1.250", 1250),
        ("Die Miete beträgt 1.250 Euro.", "1,250", 1250),
        ("Gesamt: 1.250,00 €", "1.250,00", 1250),
        ("Betrag: 3.417 €", "3.417", 3417),
        ("The flat costs 1.250 euros a month.", "1.250", 1250),
        ("What is the number in it?\nDie Stadt hat 12.517 Einwohner.", "12.517", 12517),
        ("Il paese ha 3.417 abitanti e sono tutti qui.", "3.417", 3417),
        ("Das Paket wiegt 1,250 kg.", "1,250", 1.25),
        ("Das Paket wiegt 1,250 kg.", "1.250", 1.25),
        ("Le colis pèse 1,250 kg.", "1,250", 1.25),
        ("Netto: 1,250 kg\nPreis: 3,99 €", "1,250", 1.25),
        ("Diesel kostet 1,799 € pro Liter, und das ist viel.", "1,799", 1.799),
        ("Die Länge ist 12,5 und nicht mehr.", "12,5", 12.5),
        ("Die Zahl ist 3,14159 und nicht mehr.", "3,14159", 3.14159),
        ("Was ist das Doppelte von 1.250?", "2.500", 2500),
        ("Rods: 1.250 m and 2.75 m", "1.250", 1.25),
        ("Revenue was €1.250 billion.", "1.250 billion", 1.25e9),
        ("Vincent van der Berg paid 1,250", "1,250", 1250),
        ("Jürgen Müller, München: 1,250 units", "1,250", 1250),
        ("Pages 3,4 have 1,250 words.", "1,250", 1250),
        ("El precio es $1,250 por mes.", "1,250", 1250),
        ("Der Preis ist 1,250 Euro.", "1,250", 1250),
    ],
)
def test_the_writers_convention_settles_a_separator(text, written, expected):
    for kind in [float, *[int] * (expected == int(expected))]:
        result = run_typed(kind, f" {written}", text=text)
        assert same(result.X, kind(expected)) and not result.holes[0].notes
    if written in text:
        assert value(record(float), f'{{"x": {written}}}', text=text).x == expected


@pytest.mark.parametrize(
    "text", ["1 GBP = 1.172 EUR", "The diesel is €1.172 now.", "El pueblo tiene 1.172 y más."]
)
def test_a_separator_that_nothing_settles_is_restated(text):
    assert "restated" in run_typed(float, " 1.172", text=text).holes[0].notes[0]


def test_clauses_settle_what_is_ambiguous():
    assert value(dt.date, " 03/04/2026", "X.month == 4") == dt.date(2026, 4, 3)
    assert value(float, " 1.250", "X > 100", text="1.250") == 1250


@pytest.mark.parametrize(
    ("kind", "wanted", "where", "expected"),
    [
        (float, " $1,250.00", "X > 0", 1250),
        (float, " $1,250.00", "1000 <= X <= 2000", 1250),
        (float, " 1.6e-19", "0 < X < 1", 1.6e-19),
        (int, " 4/5", "1 <= X <= 5", 4),
        (int, " 4,000", "1 <= X <= 5", 4),
        (int, " 1,250", "X in [1250, 3]", 1250),
        (dt.date, " 3 March 2026", "X in [DAY.replace(day=9), DAY]", DAY),
        (dt.date, " March 3, 2026", "DAY.replace(day=1) < X <= DAY", DAY),
        (dt.time, " 2:30 pm", "dt.time(9) <= X < dt.time(17)", dt.time(14, 30)),
        (dt.time, " 2 pm", "X in [dt.time(2), dt.time(14)]", dt.time(14)),
    ],
)
def test_under_clauses(kind, wanted, where, expected):
    assert value(kind, wanted, where, text=wanted, **used(where)) == expected


@pytest.mark.parametrize(
    ("kind", "where"),
    [
        (int, "1 <= X <= 5"),
        (float, "0.25 < X < 0.5"),
        (dt.date, "X in [DAY, DAY.replace(year=2031)]"),
        (dt.date, "X > DAY.replace(year=9998)"),
        (dt.time, "dt.time(9) <= X < dt.time(9, 30)"),
    ],
)
def test_bounds_are_masks(kind, where):
    source = f'sample(n=4, seed=0)\n"[X: T]" where {where}'
    for result in lmmagic.run(source, model="random", T=kind, **used(where)):
        assert eval(where, {"X": result.X, "DAY": DAY, "dt": dt})
        assert not any("backtracking" in note for note in result.holes[0].notes)


def spellings(chance):
    amount = Decimal(chance.randrange(10 ** chance.randint(3, 11))) / 100
    for form in ("{:,.2f}", "${:,.2f}", "{:.2f}"):
        yield chance.choice([(float, float(amount)), (Decimal, amount)]), form.format(amount)
    yield (Decimal, amount + 1000), f"{amount + 1000:,.2f}".translate(str.maketrans(",.", ".,"))
    whole = chance.randrange(-(10**9), 10**9)
    yield (int, whole), chance.choice(["{:,}", "{}"]).format(whole)
    tiny = float(f"{chance.random():.4f}e{chance.randint(-200, 200)}")
    yield (float, tiny), repr(tiny)
    moment = dt.datetime(1950, 1, 1) + dt.timedelta(minutes=chance.randrange(6 * 10**7))
    dates = [
        "%Y-%m-%d",
        "%d %B %Y",
        "%B %d, %Y",
        "%b %d %Y",
        "%A, %d %b %Y",
        "%Y/%m/%d",
        "%d.%m.%Y",
    ]
    times = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M%p"]
    date, time = (moment.strftime(chance.choice(forms)) for forms in (dates, times))
    yield (dt.date, moment.date()), date
    yield (dt.time, moment.time()), time
    yield (dt.datetime, moment), date + chance.choice([" ", " at ", ", "]) + time


@pytest.mark.parametrize("seed", range(6))
def test_every_value_in_the_ordinary_spellings(seed):
    chance = random.Random(seed)
    for (kind, expected), text in spellings(chance):
        assert same(value(kind, f" {text}{chance.choice(['', '.', ', so', ' in all'])}"), expected)
        written = text if kind in (int, float, Decimal) else json.dumps(text)
        assert same(value(dict[str, kind], f'{{"x": {written}}}', text=text)["x"], expected)
