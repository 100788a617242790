"""Any run that is on the screen can be had in Python, and slips in a cell's layout are named."""

import os
import re

import pytest

from tests.support.kernel_driver import Kernel

CELL = '%%lmql\n"[X]" where X in ["ab", "cd"]'


@pytest.fixture(scope="module")
def kernel():
    started = Kernel(env={**os.environ, "LMMAGIC_MODEL": "random"})
    yield started
    started.close()


def told(output):
    """The Python that a record gives for its run."""
    return re.search(r"In Python: <code>(.*?)</code>", output.shown())[1]


def test_out_has_a_cells_result(kernel):
    code = told(kernel.run(CELL))
    assert re.fullmatch(r"Out\[\d+\]", code) and kernel.value(f"{code}.X == X") == "True"
    assert not kernel.run(f'%%lmql --out r\n"{{{code}.X}} {{{code}}}"').error
    assert kernel.value("r.prompt.startswith(X + ' Result(')") == "True"


@pytest.mark.parametrize("ending", ["assert False", "return 5", "1 / 0"])
def test_a_run_that_is_not_the_cells_value_is_reached_too(kernel, ending):
    code = told(kernel.run(f"{CELL}\n{ending}"))
    kernel.run(CELL)
    assert kernel.value(f"{code}\nlen(result.holes[0].value)") == "2"


def test_an_explored_run_is_reached_after_other_cells(kernel):
    number = told(kernel.run(CELL))[4:-1]
    kernel.run('%%lmql\n"[Y]" where Y == "y"')
    kernel.run("%reload_ext lmmagic")
    kernel.run(f"run = %lm explorer {number}\nrun.edit(run.result.holes[0], 'cd'); run.rerun();")
    assert (
        kernel.value(f"r = %lm run {number}.2\nr.X, r is run.runs[1].results[0]") == "('cd', True)"
    )
    assert "has no Run 9. Its runs: 1, 2, 3." in kernel.run(f"%lm run {number}.9").error
    assert "no run of cell 999" in kernel.run("%lm run 999").error
    assert "as in %lm run 7.2" in kernel.run("%lm run").error


def test_a_false_assert_says_what_it_left_and_what_to_do(kernel):
    error = kernel.run(f'{CELL}\nassert X == "z"').error
    assert "set no variable" in error and "%%assert" in error


@pytest.mark.parametrize("above", ["topic = 'cats'", "%load_ext lmmagic\nimport os\n"])
def test_code_above_the_magic_is_named(kernel, above):
    error = kernel.run(f"{above}\n{CELL}").error
    assert "%%lmql must be the first line" in error and ".py" not in error
    assert f"line {above.count(chr(10)) + 2}" in error


def test_a_magic_within_a_string_or_another_magic_is_left_alone(kernel):
    assert kernel.value(f"text = '''\n{CELL}\n'''\nlen(text.splitlines())") == "3"
    assert not kernel.run(f"%%time\n{CELL}").error
