"""The plainest cell of each kind, on the default model. Toys cannot show what a wording does."""

import datetime as dt
from typing import Literal

import pydantic
import pytest

import lmmagic
from lmmagic.models.registry import DEFAULT_MODEL

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("first cells")]


class Person(pydantic.BaseModel):
    name: str
    age: int


class Contact(pydantic.BaseModel):
    name: str
    email: str | None = None
    company: str | None = None


@pytest.mark.parametrize(
    ("request_", "kind", "right"),
    [
        ("How many legs does a spider have?", int, 8),
        ("What is 15% of 80?", float, 12),
        ("How many minutes are in 3 hours?", int, 180),
        ("When is the train? Platform 4, departs 09:15.", dt.time, dt.time(9, 15)),
        ("Is a whale a fish?", bool, False),
        ("The parcel weighs 3.25kg. How heavy is it?", float, 3.25),
        ("We meet on 3 March 2026. When do we meet?", dt.date, dt.date(2026, 3, 3)),
        ("Which language is this? Je voudrais un café.", Literal["German", "French"], "French"),
        ("Extract the cities: We flew from Oslo to Rome.", list[str], ["Oslo", "Rome"]),
        ("Which people are mentioned? Anna met Tom in Berlin.", list[str], ["Anna", "Tom"]),
        ("List the first five prime numbers.", list[int], [2, 3, 5, 7, 11]),
        ("Give each person's score: Ann 5, Bob 7.", dict[str, int], {"Ann": 5, "Bob": 7}),
        ("Give the name and age: Ann is 31.", tuple[str, int], ("Ann", 31)),
        ("Extract the people: Ann is 31.", list[Person], [Person(name="Ann", age=31)]),
        (
            "Extract the contact: Hi, this is Maria Lopez from Acme, in Lima.",
            Contact,
            Contact(name="Maria Lopez", company="Acme"),
        ),
    ],
)
def test_the_answer_is_right(request_, kind, right):
    source = '"{:user}{text}{:assistant}[X: T]"'
    assert right == lmmagic.run(source, model=DEFAULT_MODEL, text=request_, T=kind).X
