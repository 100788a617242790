"""JSON objects as a model writes them: in its own order and layout."""

import dataclasses
import itertools
import json
from collections.abc import Iterable
from typing import NotRequired, Required, TypedDict

import llguidance
import pydantic
import pytest

import lmmagic
from lmmagic.constraints.constraint import Clause, Constraint
from lmmagic.constraints.hole_types import from_annotation
from lmmagic.constraints.matcher import Matcher
from lmmagic.constraints.vocabulary import byte_vocabulary
from tests.constraints.writing import insisting, value


@dataclasses.dataclass
class Guest:
    name: str
    age: int
    town: str = "Oslo"


class Note(TypedDict):
    title: str
    pages: NotRequired[int]


class Party(pydantic.BaseModel):
    guests: Iterable[Guest]


def constraint_of(annotation):
    return Constraint("X", [Clause("", from_annotation(annotation, True))])


def begins(annotation, text):
    return Matcher(constraint_of(annotation), byte_vocabulary()).allows(tuple(text.encode()), 0)


@pytest.mark.parametrize("keys", list(itertools.permutations(["name", "age", "town"])))
def test_keys_come_in_any_order(keys):
    given = {"name": "Ada", "age": 36, "town": "Bath"}
    assert value(Guest, json.dumps({key: given[key] for key in keys})) == Guest(**given)


def test_each_key_comes_once_and_the_required_ones_surely():
    assert not begins(Guest, '{"age": 1, "age"')
    assert not begins(Guest, '{"age": 1, "town": "x"}')
    assert not begins(Guest, '{"age": 1, "town": "x", "name": "y",')
    assert not constraint_of(Guest).check('{"age": 1, "name": "a", "age": 2}', 0)


def test_null_leaves_a_key_out():
    assert value(Guest, '{"town": null, "age": 3, "name": "Bo"}') == Guest("Bo", 3)
    assert value(Note, '{"pages": null, "title": "a"}') == {"title": "a"}
    assert not begins(Guest, '{"age": null')


@pytest.mark.parametrize("layout", [{"indent": 2}, {"indent": "\t"}, {"separators": (",", ":")}])
def test_the_layout_is_the_models(layout):
    written = json.dumps([{"age": 1, "name": "a"}, {"name": "b", "age": 2}], **layout)
    assert value(list[Guest], written) == [Guest("a", 1), Guest("b", 2)]


def test_white_space_is_bounded_in_masks_and_free_in_the_check():
    assert not begins(Guest, "{" + " " * 60) and not begins(Guest, "{\n\n\n")
    assert constraint_of(Guest).check('{\n\n  "age"  :\n 1 ,\r\n\n"name":"a"\n\n}', 0)


@pytest.mark.parametrize(("size", "required"), [(20, 0), (64, 30), (90, 3), (70, 70)])
def test_a_wide_record(size, required):
    keys = [f"k{n}" for n in range(size)]
    properties = dict.fromkeys(keys, {"type": "integer"})
    schema = {"type": "object", "properties": properties, "required": keys[:required]}
    text = json.dumps(dict.fromkeys([*keys[64:], *keys[:64][::-1]], 1))
    assert begins(schema, text) and constraint_of(schema).check(text, 0)


def test_a_comma_for_an_unknown_key_does_not_lengthen_a_number():
    assert value(Note, '{"title": "a", "pages": 12, "extra": 1}') == {"title": "a", "pages": 12}


class Folder(TypedDict, total=False):
    name: Required[str]
    folders: "list[Folder]"


@pytest.mark.parametrize(
    ("annotation", "written", "expected"),
    [
        (
            Folder,
            '{"folders": [{"name": "b"}], "name": "a"}',
            {"name": "a", "folders": [{"name": "b"}]},
        ),
        (list[int | float], "[1.0, 2]", [1.0, 2]),
        (
            {"properties": {"a": {"type": "null"}, "b": {}}, "dependentRequired": {"b": ["a"]}},
            '{"a": null, "b": 1}',
            {"a": None, "b": 1},
        ),
    ],
)
def test_values_keep_their_form(annotation, written, expected):
    assert json.dumps(value(annotation, written), sort_keys=True) == json.dumps(
        expected, sort_keys=True
    )


def test_the_keys_of_a_dict_are_masked_to_their_type():
    assert begins(dict[int, str], '{"12"') and not begins(dict[int, str], '{"a')


def test_an_iterable_is_a_list():
    written = '[{"name": "a", "age": 1}]'
    assert value(Iterable[Guest], written) == [Guest("a", 1)]
    assert value(Party, f'{{"guests": {written}}}').guests == [Guest("a", 1)]


def test_a_recursive_dataclass_of_the_program_itself():
    source = """
from __future__ import annotations
import dataclasses
@dataclasses.dataclass
class B:
    n: bool
@dataclasses.dataclass
class A:
    b: B
    children: list[A]
"[X: A]" where len(TOKENS(X)) < 60
return type(X).__name__, type(X.b).__name__
"""
    assert lmmagic.run(source, model="random") == ("A", "B")


def test_the_rows_of_a_batch_share_what_was_compiled(monkeypatch):
    compiled, compile_ = [], llguidance.LLMatcher
    monkeypatch.setattr(
        llguidance, "LLMatcher", lambda *a, **k: compiled.append(a[1]) or compile_(*a, **k)
    )
    options = [f"option {n}" for n in range(50)]
    query = lmmagic.query('"{row}A:[X]" where X in options', model=insisting("option 7"))
    batch = query.map([{"row": row, "options": list(options)} for row in "abc"])
    assert [result.X for result in batch] == ["option 7"] * 3
    assert len(compiled) == len(set(compiled)) > 0
