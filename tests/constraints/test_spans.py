import dataclasses
import json
from typing import Annotated, NotRequired, Optional, TypedDict

import pydantic
import pytest

import lmmagic
from lmmagic import Span
from tests.constraints.writing import insisting, run_typed, value

TEXT = "Ada's friend O'Brien paid $1,250.00 in New York, and said \"well-known\\odd\".\nÇa va, l'école."


def places(result):
    return [(s.path, s.source[s.start : s.end]) for s in result.holes[-1].spans]


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        *((TEXT, w) for w in ["Ada", "O'Brien", "$1,250.00", "New York", '"well-known\\odd".\nÇa']),
        (TEXT, "école"),
        ("我明天去北京开会。", "北京"),
        ("Я живу в Москве, давно.", "в Москве"),
        ("मैं दिल्ली में हूँ", "दिल्ली"),
        ("서울에서 만나요", "서울"),
    ],
)
def test_whole_words_are_copied(source, wanted):
    result = run_typed(Span(source), f" {wanted}")
    assert wanted == result.X and type(result.X) is str and places(result) == [("", wanted)]
    result = run_typed(list[Span(source)], json.dumps([wanted], ensure_ascii=False))
    assert [wanted] == result.X and places(result) == [("[0]", wanted)]


@pytest.mark.parametrize("wanted", ["Yor", "rien", "250", "Paris", " ", ","])
def test_nothing_else_is(wanted):
    found = value(Span(TEXT), wanted)
    assert found != wanted and found in TEXT and found == found.strip()


def test_offsets_are_those_of_the_whole_word():
    (span,) = run_typed(Span("concatenate the cat"), "cat").holes[0].spans
    assert (span.start, span.end) == (16, 19)


def test_a_span_ends_where_the_model_leaves_the_source():
    assert value(Span(TEXT), " New Yale") == "New"


class Model(pydantic.BaseModel):
    who: Annotated[str, Span]
    where: Annotated[str | None, Span] = None


@dataclasses.dataclass
class Data:
    who: Annotated[str, Span(TEXT)]
    where: Optional[Span(TEXT)] = None  # noqa: UP045


class Keys(TypedDict):
    who: Span
    where: NotRequired[Annotated[str, Span]]


@pytest.mark.parametrize("record", [Model, Data, Keys])
def test_fields(record):
    result = run_typed(list[record], '[{"where": "New York", "who": "Ada"}]', text=TEXT)
    assert places(result) == [("[0].where", "New York"), ("[0].who", "Ada")]
    for nothing in ("null", '""'):
        result = run_typed(record, f'{{"where": {nothing}, "who": "Ada"}}', text=TEXT)
        assert record(who="Ada") == result.X and places(result) == [("who", "Ada")]


def test_optional():
    assert value(Span(TEXT) | None, "null") is None
    assert value(Span(TEXT) | None, '"Ada"') == "Ada"


def test_a_bare_span_copies_from_each_rows_own_text():
    query = lmmagic.query('"Ada asks: {text}\\nA:[X: lmmagic.Span]"', model=insisting("Ada"))
    assert [query(text=text).X for text in ("Bo", "Cy")] == ["Bo", "Cy"]


def test_a_bare_span_copies_from_the_users_last_message():
    source = '"{:user}{a}{:assistant}{a}{:user}See {b}{:assistant}{a} A:[X: lmmagic.Span]"'
    assert lmmagic.run(source, model=insisting("Ada"), a="Ada", b="Bo").X == "Bo"


def test_clauses_on_the_text_are_masks():
    assert value(Span(TEXT), "in New York", "len(WORDS(X)) <= 2") == "in New"
    assert value(Span("red or Blue"), "red", "X.lower() in ['blue']") == "Blue"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Span(3), "takes the text"),
        (lambda: Span(" "), "No value"),
        (lambda: Annotated[int, Span], "marks a string"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(lmmagic.ConstraintError, match=message):
        value(make(), "")
