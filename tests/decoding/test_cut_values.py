"""A value gets the room that it needs, and one that is cut is never taken for a whole one."""

import json
import warnings

import pytest

import lmmagic
from lmmagic import limits
from tests.support.fake_server import SPECIAL
from tests.support.toys import Toy

COUNTING = " ".join(map(str, range(400)))


def reciting(text):
    """Writes this text after "A:" or as the assistant, whatever the prompt, and then ends."""

    def prefer(prompt):
        written = prompt.rpartition("A:" if "A:" in prompt else "assistant\n")[2]
        return {text[len(written) :][:1] or None: 9} if text.startswith(written) else {"}": 5}

    return Toy(prefer, pieces=[SPECIAL], context_window=2**14)


@pytest.fixture(params=["kernel", "server"])
def place(request, serve):
    return (lambda toy: toy) if request.param == "kernel" else (lambda toy: serve(toy).url)


def whole(source, model, **inputs):
    with warnings.catch_warnings(action="error"):
        return lmmagic.run(source, model=model, **inputs)


def cut(source, model, **inputs):
    with pytest.warns(RuntimeWarning, match=r"\[X\] was cut"):
        found = lmmagic.run(source, model=model, **inputs)
    result = found[0] if isinstance(found, list) else found
    assert result.truncated and "truncated" in repr(result)
    return result


def test_a_long_list_is_whole(place):
    numbers = list(range(1000, 1140))
    result = whole('"A:[X: list[int]]"', place(reciting(json.dumps(numbers))))
    assert (result.X, result.truncated) == (numbers, [])


def test_a_long_reply_is_whole_up_to_the_limit(serve, monkeypatch):
    source = '"{:user}Count.{:assistant}[X]"'
    for url in serve(reciting(COUNTING[:700])).url, serve(None, "x", [COUNTING[:1400]]).url:
        assert len(whole(source, url).X) in (700, 1400)
        with monkeypatch.context() as patch:
            patch.setattr(limits, "HOLE_TOKENS", 300)
            assert cut(source, url).holes[0].tokens == 300


def test_plain_text_warns_unless_the_program_set_the_limit(place):
    model = place(reciting(COUNTING))
    assert COUNTING[:256] == cut('"A:[X]"', model).X
    assert whole('argmax(max_len=10) "A:[X]"', model).truncated == ["X"]
    assert whole('"A:[X]" where len(TOKENS(X)) <= 300', model).truncated == []
    assert "cut" in cut('argmax(max_len=9000) "A:[X]"', model).to_html()


def test_a_cut_within_a_nested_query_is_told():
    inner = lmmagic.Query.of('"[X]"\nreturn X.strip()')
    assert cut('"A:[Y: inner]"', reciting(COUNTING), inner=inner).truncated == ["Y"]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("The cat sat. " + "I like it. " * 40, "The cat sat. I like it."),
        ("So it is " + "very " * 70, "So it is very"),
        ("1. Ash\n" + "".join(f"{n}. Old oak\n" for n in range(2, 40)), "1. Ash\n2. Old oak"),
        ("No" + "o" * 300, "No"),
    ],
    ids=["sentence", "word", "numbered", "letter"],
)
def test_a_loop_in_text_is_ended_where_it_began(place, text, kept):
    result = cut('"A:[X]"', place(reciting(text)))
    assert (result.X, "repeat itself" in result.holes[0].notes[-1]) == (kept, True)


@pytest.mark.parametrize(
    "items", [[1, 25, 7], ["ash", "oak"], [{"a": 1, "b": 2}, {"a": 3, "b": 4}]]
)
def test_a_loop_in_a_list_is_closed_where_it_began(place, items):
    model = place(reciting(json.dumps(items + items[-1:] * 400)))
    result = cut('"A:[X: list]"', model)
    assert items == result.X and result.usage.generated_tokens < 700


def test_a_beam_does_not_loop_to_the_limit():
    result = cut('beam(n=1) "A:[X: list[int]]"', reciting(json.dumps([1, 2] + [7] * 2000)))
    assert result.X == [1, 2, 7]


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ('"A:[X: list[int]]"', 150),  # within the usual room
        ('"{given}A:[X: list[int]]"', 250),
        ('"A:[X: list[int]]" where len(X) >= 250', 250),
    ],
)
def test_a_value_that_rightly_repeats_itself_is_whole(source, count):
    inputs = {"given": "0 " * count} if "given" in source else {}
    assert [0] * count == whole(source, reciting(json.dumps([0] * count)), **inputs).X
