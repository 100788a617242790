"""Tab completion and help, as a front end asks a kernel for them."""

import re
import textwrap
import warnings

import pytest

import lmmagic
from lmmagic.language.names import OPERATORS
from lmmagic.models.registry import DEFAULT_MODEL
from lmmagic.notebook.help import TOPICS
from tests.support.kernel_driver import Kernel
from tests.support.toys import scripted


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("completion")).joinpath("tiny.gguf").touch()
    started = Kernel(cwd=folder)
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


def test_only_models_are_offered_as_a_model(kernel):
    kernel.run("import lmmagic; noise = lmmagic.model('random'); name = 'owner/model'; text = 'Hi'")
    for line in "%%lmql --model ", "%lm model ":
        offered = {cell.removeprefix(line) for cell in completed(kernel, f"{line}|")}
        assert offered == {DEFAULT_MODEL, "random", "noise", "name", "tiny.gguf"}


def test_operators_have_help_unless_a_variable_has_the_name(kernel):
    assert "The phrase stays in the value" in kernel.run("STOPS_AT?").printed
    assert "regular expression" in kernel.run("?REGEX").printed
    assert "Did you mean STOPS_AT?" in kernel.run("%lm help stop_at").error
    kernel.run("sample = 1")
    assert "decoder" not in kernel.run("sample?").printed


def test_each_operator_has_an_example_that_runs():
    assert set(OPERATORS) <= set(TOPICS)
    for word, (_, example) in TOPICS.items():
        with warnings.catch_warnings(action="ignore"):
            assert word in example and lmmagic.run(example, model=scripted("4.\n"), seed=0)
