"""Repairs that masks alone would leave in the middle of a word or a sentence."""

import pytest

import lmmagic
from tests.support.toys import scripted


def test_a_required_full_stop_does_not_cut_a_word():
    script = "Q:A penguin is a bird of the south, known for its ability to waddle on the ice."
    source = '"Q:[T]"\nassert len(T) <= 63\nassert T.endswith(".")'
    repaired = lmmagic.run(source, model=scripted(script), retries=1).variables["T"]
    assert len(repaired) > 30 and script[2 + len(repaired) - 1] in " ,"


@pytest.mark.parametrize("most", [1, 3])
def test_too_many_words_are_mended_with_those_that_say_something_new(most):
    toy = scripted("A:The capital of Egypt is Cairo.", pieces=["The", " capital", " of", " is"])
    source = f'"What is the capital of Egypt?\\nA:[A]"\nassert len(A.split()) <= {most}'
    assert lmmagic.run(source, model=toy, retries=1).variables["A"] == " Cairo"
