"""DSPy modules and named queries in `%%assert` cells, in a real kernel on a real model."""

import os

import pytest

from tests.support.kernel_driver import Kernel
from tests.support.toys import SMALL

SET_UP = """
import json
import dspy
from lmmagic import Suggest

def is_json(text):
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False

class Quiz(dspy.Module):
    def __init__(self):
        self.write = dspy.Predict("question, answer -> choices", max_tokens=60)

    def forward(self, question, answer):
        pred = self.write(question=question, answer=answer)
        Suggest("Lima" in pred.choices, "Offer Lima too.")
        return pred

quiz = Quiz()
"""


@pytest.fixture(scope="module")
def kernel():
    started = Kernel(env={**os.environ, "LMMAGIC_MODEL": SMALL})
    yield started
    started.close()


def test_a_module_defined_in_a_cell_is_repaired_with_no_set_up(kernel):
    assert not kernel.run(SET_UP).error
    output = kernel.run(
        "%%assert --out result\n"
        'print("once")\n'
        'pred = quiz(question="What is the capital of France?", answer="Paris")\n'
        'assert is_json(pred.choices), "Give the choices as JSON."'
    )
    assert not output.error and output.printed.count("once") == 1
    assert kernel.value("is_json(pred.choices) and 'Lima' in pred.choices") == "True"
    assert kernel.value("len(result.attempts) > 1 and dspy.settings.lm is None") == "True"
    assert "Give the choices as JSON." in output.shown("text/plain")


def test_a_named_query_is_repaired_from_another_cell(kernel):
    kernel.run(
        '%%lmql greet --define\n"{:user}Greet {name}.{:assistant}[HELLO]" where len(HELLO) < 80'
    )
    output = kernel.run('%%assert\npred = greet(name="Ada")\nassert "teapot" in pred.HELLO')
    assert not output.error and "teapot" in kernel.value("pred.HELLO")
