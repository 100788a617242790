"""The work for a hole or a token does not grow with what is written before it."""

import cProfile
import json
import pstats

import numpy as np
import pytest

import lmmagic
from lmmagic.constraints import json_reading
from tests.support.toys import Toy, scripted


def calls(source, **inputs):
    """Counted, since a time would vary with the machine."""
    toy = Toy(dict, context_window=100_000)
    row = np.zeros(len(toy.pieces), np.float32)
    row[[0, toy.ids[b"7"]]] = 6, 5
    toy.logits, toy.text = lambda tokens: row, lambda tokens: ""
    profile = cProfile.Profile()
    profile.runcall(lmmagic.run, source, model=toy, max_len=100_000, **inputs)
    package, counts = lmmagic.__path__[0], pstats.Stats(profile).stats.items()
    return sum(count for (file, *_), (count, *_) in counts if file.startswith(package))


@pytest.mark.parametrize("hole", ['[X]" where len(X) < 3', '[X: int]"'])
def test_a_late_hole_takes_no_more_calls_than_an_early_one(hole):
    source = f'for i in range(n):\n    "Item {{i}}: {hole}'
    _, few, some, many = (calls(source, n=n) for n in (1, 10, 20, 150))
    assert (many - some) / 130 < 1.05 * (some - few) / 10


def test_json_is_not_parsed_again_at_each_token(monkeypatch):
    parse, parsed = json_reading.readings, []
    monkeypatch.setattr(
        json_reading, "readings", lambda text, *rest: parsed.append(text) or parse(text, *rest)
    )
    value = {"rows": [{"n": n} for n in range(12)]}
    text = json.dumps(value)
    result = lmmagic.run('"[X: schema]"', model=scripted(text), schema={"type": "object"})
    assert value == result.X and set(parsed) - {""} == {text}
    masked = [one for one in result.holes[0].steps[5].alternatives if one.token == 0]
    assert masked and "schema" in masked[0].removed_by
