import datetime
import enum
from typing import Annotated, Literal

import pydantic
import pytest

import lmmagic
from lmmagic.constraints.shapes import HoleShape, shape_of
from lmmagic.runtime import opening
from tests.constraints.test_tools import now, send

Colour = enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})


class Trip(pydantic.BaseModel):
    city: Annotated[str, lmmagic.Span("to Rome"), pydantic.Field(description="Where to")]


@pytest.fixture
def shape(monkeypatch):
    class Built(Exception):
        pass

    def built(*arguments, build=opening.build_constraint):
        raise Built(shape_of(build(*arguments)))

    def shape(annotation, where):
        with pytest.raises(Built) as raised:
            lmmagic.run(f'"[X: T]" where {where}', model="random", T=annotation)
        return raised.value.args[0]

    monkeypatch.setattr(opening, "build_constraint", built)
    return shape


@pytest.mark.parametrize(
    ("annotation", "where", "expected"),
    [
        (str, "X in ['a', 'bb', 'c'] and len(X) < 2 and X[0] != 'c'", HoleShape("options", ("a",))),
        (str, "(X == 'a' or X == 'b') and len(TOKENS(X)) > 0", HoleShape("options", ("a", "b"))),
        (Literal["a", 2], "True", HoleShape("options", ("a", "2"))),
        (Colour, "X.value != 'red'", HoleShape("options", ("blue",))),
        (bool, "True", HoleShape("options", ("true", "false"))),
        (int, "X in [3, 5]", HoleShape("options", ("3", "5"))),
        (float, "0 < X", HoleShape("float", schema={"type": "number", "exclusiveMinimum": 0})),
        (datetime.date, "True", HoleShape("date")),
        (lmmagic.Span("a"), "True", HoleShape("span")),
        (str, "REGEX(X, '[a-c]+')", HoleShape("regex", pattern="[a-c]+")),
        (str, "X == 'a' or len(X) > 3", None),
        (str, "STOPS_AT(X, '.')", None),
    ],
)
def test_shapes(shape, annotation, where, expected):
    assert shape(annotation, where) == expected


def test_a_schema_has_descriptions_and_marks_spans(shape):
    city = shape(Trip, "True").schema["properties"]["city"]
    assert city["description"] == "Where to" and city["x-span"] is True


def test_tools(shape):
    one, several = shape(send, "True"), shape(lmmagic.Tools(send, now), "True")
    assert (one.kind, several.kind) == ("call", "tools")
    assert [tool["name"] for tool in several.tools] == ["send", "now"]
    assert one.tools == several.tools[:1]
