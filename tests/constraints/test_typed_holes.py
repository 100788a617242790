import dataclasses
import datetime
import enum
import itertools
from typing import Annotated, List, Literal, NotRequired, TypedDict  # noqa: UP035

import pydantic
import pytest

import lmmagic
from tests.support.toys import Toy, holes, scripted


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@dataclasses.dataclass
class Pet:
    name: str
    age: int


@dataclasses.dataclass
class Owner:
    tags: List[str]  # noqa: UP006
    pets: list[Pet]
    town: str


class Point(TypedDict):
    x: float
    label: NotRequired[str]


class Tree(pydantic.BaseModel):
    left: "Tree | None"
    size: int = pydantic.Field(ge=1, le=9)


class Even(pydantic.BaseModel):
    n: int = pydantic.Field(ge=0, le=9)

    @pydantic.field_validator("n")
    @classmethod
    def is_even(cls, n):
        if n % 2:
            raise ValueError("odd")
        return n


SCHEMA = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}
BRACKETS = lmmagic.Grammar('start: "x" | "(" start ")"')


def typed(annotation, wanted, where="", **inputs):
    source = f'"Q:[X: T]" {where and f"where {where}"}'
    return holes(source, scripted(f"Q:{wanted}", pieces=["é"]), T=annotation, **inputs)["X"]


@pytest.mark.parametrize(
    ("annotation", "wanted", "expected"),
    [
        (int, " -12 cats", -12),
        (float, " 3.25kg", 3.25),
        (float, " 3. Then", 3.0),
        (bool, " true", True),
        (bool, "False", False),
        (str, " any", " any"),
        (r"\d+", "12", "12"),
        (Literal["a", 2], " 2", 2),
        (Colour, " blue", Colour.BLUE),
        (["tea", "coffee"], " tea", "tea"),
        (range(1, 6), " 4", 4),
        (range(0, 10**9, 7), " 7000,", 7000),
        (datetime.date, " 2024-02-29", datetime.date(2024, 2, 29)),
        (list[int], " [1, 2]", [1, 2]),
        (list[Colour], '["red"]', [Colour.RED]),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (Annotated[int, pydantic.Field(ge=10, le=20)], " 15,", 15),
        (Pet, ' {"name": "Ré \\"x\\"", "age": 3}', Pet('Ré "x"', 3)),
        (Point, '{"x": 1.5}', {"x": 1.5}),
        (list[Point], '[{"x": 2, "label": "b"}]', [{"x": 2.0, "label": "b"}]),
        (Tree, '{"left": null, "size": 2}', Tree(left=None, size=2)),
        (SCHEMA, '{"a": true}', {"a": True}),
        (BRACKETS, "((x))", "((x))"),
    ],
)
def test_the_variable_is_the_python_object(annotation, wanted, expected):
    found = typed(annotation, wanted)
    assert found == expected and type(found) is type(expected)


def test_lmqls_own_spelling_of_a_dataclass():
    toy = scripted('Q:{"name": "Rex", "age": 3}')
    assert holes('"Q:[X]" where type(X) is Pet', toy, Pet=Pet) == {"X": Pet("Rex", 3)}


def test_where_judges_the_value():
    assert int(typed(float, "3.5", "int(X) > 3")) > 3
    assert typed(float, "3.5", "X in range(1, 6)") in range(1, 6)
    assert typed(float, "3.5", "X not in range(1, 6)") == 3.5
    assert 1 <= typed(int, "9", "1 <= X <= 5") <= 5
    assert 0.25 < typed(float, "0.1", "0.25 < X < 0.5") < 0.5
    assert typed(int, "9", "X in [2, 40]") in (2, 40)
    assert typed(int, " 19999", "len(X) == 4") == 1999
    assert typed(Colour, "red", "X != Colour.RED", Colour=Colour) is Colour.BLUE
    assert typed(list[int], "[1, 2, 3, 4]", "len(X) <= 2")[0] == 1
    assert len(typed(list[int], "[]", "len(X) == 2")) == 2
    assert typed(Even, '{"n": 3}').n % 2 == 0
    first = datetime.date(2031, 5, 9)
    assert typed(datetime.date, "1999-01-01", "X > first", first=first) > first


def test_a_date_that_does_not_exist_is_masked():
    assert typed(datetime.date, "1900-02-29") < datetime.date(1900, 3, 1)


def test_keywords_that_masks_lack_are_still_enforced():
    schema = {"type": "array", "items": {"enum": [1, 2]}, "uniqueItems": True}
    found = typed(schema, "[1, 1]")
    assert len(found) == len(set(found))


def stubborn(*favourites):
    """Never wants to close anything."""
    order = [*favourites, ",", "[", "{", '"', "1", " "]
    return Toy(lambda text: {piece: 30 - rank for rank, piece in reversed(list(enumerate(order)))})


FAVOURITES = [("a",), ('"',), ("1",), ("\\",), ("\n", "é")]
OPEN_ENDED = [Owner, list[int], list[list[str]], Tree, Point, dict]


@pytest.mark.parametrize(
    ("annotation", "favourites", "where"),
    [
        *itertools.product(OPEN_ENDED, FAVOURITES, ["where len(TOKENS(X)) <= 60"]),
        *zip(OPEN_ENDED, itertools.cycle(FAVOURITES), itertools.repeat("")),
    ],
)
def test_a_model_that_never_closes_still_ends_with_a_valid_object(annotation, favourites, where):
    result = lmmagic.run(f'"Q:[X: T]" {where}', model=stubborn(*favourites), T=annotation)
    (hole,) = result.holes
    assert hole.text.strip()[0] + hole.text[-1] in ("[]", "{}")
    assert isinstance(hole.value, Owner | Tree | list | dict)
    assert hole.tokens <= (60 if where else 512)
    assert all("Closed early" in note or "made to fill them" in note for note in hole.notes)


def test_closing_early_keeps_whole_items_and_lets_the_model_fill_the_rest():
    wanted = 'Q:{"tags": [' + '"red", ' * 200
    toy = scripted(lambda text: '], "pets": [], "town": "Oslo"}' if '"]' in text else wanted)
    result = lmmagic.run('"Q:[X: Owner]" where len(TOKENS(X)) < 100', model=toy, Owner=Owner)
    assert set(result.variables["X"].tags) == {"red"} and result.variables["X"].town == "Oslo"


@pytest.mark.parametrize("decoder", ["argmax", "beam(n=2)"])
def test_a_grammar_is_closed_within_its_budget(decoder):
    source = f'{decoder}\n"[X: T]" where len(TOKENS(X)) < 20\nreturn X'
    found = lmmagic.run(source, model=stubborn("("), T=BRACKETS)
    for text in found if isinstance(found, list) else [found]:
        assert text.strip() == "(" * text.count(")") + "x" + ")" * text.count(")")


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (object(), "cannot be the type"),
        (lmmagic.Grammar("start: missing"), "cannot be decoded"),
        ({"type": "wrong"}, "not a JSON Schema"),
        (Literal[()], "No value"),
    ],
)
def test_a_type_that_cannot_be_decoded_is_named(annotation, message):
    with pytest.raises(lmmagic.ConstraintError, match=message):
        typed(annotation, "")


@pytest.mark.parametrize(
    ("kind", "wishes", "expected"),
    [
        (list[str], [' ["fig"]', " [ ]", " fig, plum"], ["fig"]),
        (list[int], [" [4]", " []", " 4, 5"], [4]),
        (dict[str, int], [' {"a": 1}', " { }", " a is 1"], {"a": 1}),
        (list[str], [' ["fig"]', " []"], []),
        (list[str], [' ["fig"]', " []", " none"], []),
    ],
)
def test_a_list_is_empty_only_if_the_model_meant_that(kind, wishes, expected):
    def prefer(text):
        said, ranked = text.partition("Q:")[2], enumerate(wishes, 2)
        return {w[len(said) :] or None: 5.0 * rank for rank, w in ranked if w.startswith(said)}

    assert expected == lmmagic.run('"Q:[X: T]"', model=Toy(prefer, [" none"]), T=kind).X
