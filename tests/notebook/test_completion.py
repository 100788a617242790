"""Tab completion and help, as a front end asks a kernel for them."""

import re
import textwrap

import pytest

import lmmagic
from tests.support.kernel_driver import Kernel


@pytest.fixture(scope="module")
def kernel():
    started = Kernel()
    started.run("review = rows = 1")
    yield started
    started.close()


def completed(kernel, cell):
    """The cell with each offer put in at the cursor, which `|` marks."""
    code, position = cell.replace("|", ""), cell.index("|")
    reply = kernel.client.complete(code, position, reply=True, timeout=60)["content"]
    start, end = reply["cursor_start"], reply["cursor_end"]
    return [code[:start] + match + code[end:] for match in reply["matches"]]


@pytest.mark.parametrize(
    ("cell", "rest"),
    [
        ("%%lmql --re|", ["pair", "tries"]),
        ("%%assert name --seed 1 --view w|\n'[X]'", ["idget"]),
        ("%%lmql --over ro|", ["ws"]),
        ("%lm ex|", ["plorer"]),
        ('%%lmql\n"Read {rev|', ["iew"]),
        ('%%lmql\ntotal = 1\n"""One\n{tot|}"""', ["al"]),
        ('# note\n%%lmql\n"{:as|', ["sistant"]),
        ('%%lmql\n"[N: fl|]"', ["oat"]),
        ('%%lmql\n"[[SUNK]] [SUMMARY: str]" where len(SU|', ["MMARY"]),
        ('%%lmql\n"[X]" where STOPS_|', ["AT", "BEFORE"]),
        ('%%assert\n"[X]"\nsugg|', ["est"]),
    ],
)
def test_completion(kernel, cell, rest):
    assert sorted(completed(kernel, cell)) == [cell.replace("|", end) for end in rest]


def test_python_cells_and_attributes_are_left_to_ipython(kernel):
    assert completed(kernel, "STOPS_|") == []
    assert completed(kernel, "%%lmql\nreview.bit_l|") == ["%%lmql\nreview.bit_length"]


@pytest.mark.parametrize("magic", ["lmql", "assert"])
def test_the_helps_examples_parse(kernel, magic):
    reply = kernel.client.execute(f"%%{magic}?", reply=True, timeout=60)["content"]
    page = reply["payload"][0]["data"]["text/plain"]
    examples = re.findall(rf"(?m)^ +%%{magic}(?! \[).*\n((?: +\S.*\n)+)", page)
    assert len(examples) == 2 and all(lmmagic.parse(textwrap.dedent(e)).names for e in examples)
