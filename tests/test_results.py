import dataclasses
import json

import pytest

import lmmagic
from tests.support import SAVED
from tests.support.toys import scripted

SOURCE = """
"{:user}{word}{:assistant}[A]" where STOPS_AT(A, ".")
assert "b" not in A, "No b."
" [N: int] [M]" where N == 4 distribution M in ["x", "y"]
"""


def test_a_result_is_saved_and_loaded_whole(tmp_path):
    result = lmmagic.run(SOURCE, model=scripted("((assistant)):ab."), retries=1, word="é🦉")
    result.save(tmp_path / "result.json")
    loaded = lmmagic.load(tmp_path / "result.json")
    assert loaded == result and len(loaded.attempts) == 2
    assert loaded.to_html() == result.to_html()


def test_a_result_saved_in_format_1_opens():
    result = lmmagic.load(SAVED / "result-v1.json")
    assert [attempt.variables["A"] for attempt in result.attempts][0] == "ab."
    assert result.variables["N"] == 4 and result.holes[0].steps[0].probability > 0.9


def test_a_result_saved_in_format_2_opens():
    result = lmmagic.load(SAVED / "result-v2.json")
    assert (result.N, result.holes[0].thought, result.votes) == (4, "It is 4.", [(4, 1.0)])
    assert [s.text for s in result.attempts[-1].segments if s.is_added][-1] == "Answer: "


def test_objects_are_saved_in_their_json_form(tmp_path):
    @dataclasses.dataclass
    class Pet:
        name: str

    lmmagic.run('"[X: Pet]"', model=scripted('{"name": "Rex"}'), Pet=Pet).save(tmp_path / "r")
    assert lmmagic.load(tmp_path / "r").variables == {"X": {"name": "Rex"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not a saved result"),
        ("[]", "no format mark"),
        (json.dumps({"format": "lmmagic.result", "version": 99}), "version 99"),
        (json.dumps({"format": "lmmagic.result", "version": 1}), "not a saved result"),
    ],
)
def test_other_files_are_refused(content, message, tmp_path):
    (tmp_path / "file").write_text(content)
    with pytest.raises(lmmagic.LMMagicError, match=message):
        lmmagic.load(tmp_path / "file")
