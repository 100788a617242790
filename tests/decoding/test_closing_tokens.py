"""A model that closes a value with a token that runs on past it."""

import pytest

import lmmagic
from tests.support.toys import Toy


def weather(city: str):
    """The weather."""


def closing_with(written, closing, after):
    """It writes the text, and then would rather go on than close it with any other token."""

    def prefer(text):
        if len(text) <= len(written):
            return {written[len(text) - 1]: 20}
        return {closing + after: 20, "!": 10} if not text.endswith(closing) else {None: 20}

    return Toy(prefer, [closing, closing + after])


@pytest.mark.parametrize("after", ["\n", "}", ",", "]}\n"])
@pytest.mark.parametrize(
    ("kind", "written", "closing"),
    [
        (dict[str, str], '{"city": "Lima', '"}'),
        (list[str], '["Lima', '"]'),
        (str | None, '"Lima', '"'),
        (lmmagic.Tools(weather), '{"name": "weather", "arguments": {"city": "Lima', '"}}'),
    ],
)
def test_the_value_ends_where_the_model_ends_it(kind, written, closing, after):
    model = closing_with(written, closing, after)
    (hole,) = lmmagic.run('":[X: kind]"', model=model, kind=kind).holes
    assert hole.text == written + closing and not hole.notes
    assert hole.steps[-1].probability > 0.99 and not hole.steps[-1].overruled
