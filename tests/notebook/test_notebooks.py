"""The notebooks are saved in a form that GitHub shows, and the lessons' exercises work."""

import os
import re

import nbformat
import pytest

from lmmagic.models.registry import DEFAULT_MODEL
from lmmagic.notebook.exercises import NOT_YET, PASSED
from tests.support import ROOT
from tests.support.kernel_driver import Kernel
from tests.support.real_server import llama_server, require

FOLDER = ROOT / "notebooks"
LESSONS = sorted(FOLDER.glob("*.ipynb"))
CASE_STUDIES = sorted(FOLDER.glob("case-studies/*.ipynb"))
SOLUTION = re.compile(r"```python\n(.*)\n```", re.DOTALL)
# The cells that a class on a server only reads: searches, and tables of options.
IN_THE_KERNEL = re.compile(r"\b(beams?|smc|tickets)\b")


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def cells_of(path, kind=None):
    return [cell for cell in nbformat.read(path, 4).cells if kind in (None, cell.cell_type)]


def role(cell):
    """A lesson's cell may be tagged as an exercise, its check or its solution."""
    return next(iter(cell.metadata.get("tags", [])), None)


@each(LESSONS + CASE_STUDIES)
def test_a_notebook_is_saved_from_one_clean_run(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    code = cells_of(path, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert any("text/html" in output.get("data", {}) for output in outputs)
    assert [o for o in outputs if o.output_type == "error" or o.get("name") == "stderr"] == []
    assert "widgets" not in notebook.metadata
    text = path.read_text(encoding="utf-8")
    assert not re.findall(r"vnd\.jupyter\.widget|site-packages|/tmp/|/home/", text)
    assert len(text) < 500_000


@each(LESSONS + CASE_STUDIES)
def test_the_links_lead_somewhere(path):
    prose = "\n".join(cell.source for cell in cells_of(path, "markdown"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", re.sub(r"(?s)```.*?```|`.*?`", "", prose))
    assert [target for target in targets if not (path.parent / target).exists()] == []


@each(LESSONS)
def test_a_lesson_has_goals_a_seed_and_unsolved_exercises_with_solutions(path):
    cells = cells_of(path)
    assert "**Goals.**" in cells[0].source
    assert "LMMagics.seed" in cells_of(path, "code")[0].source
    roles = list(filter(None, map(role, cells)))
    assert roles == ["exercise", "check", "solution"] * max(len(roles) // 3, 1)
    for cell in cells:
        if role(cell) == "check":
            assert NOT_YET in str(cell.outputs)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """On the default model, in an empty folder: a notebook needs no file beside it."""
    monkeypatch.delenv("LMMAGIC_MODEL", raising=False)
    started = Kernel(cwd=tmp_path)
    yield started
    started.close()


def run_all(kernel, path, solved=False, skipping=None):
    """Runs the notebook from top to bottom, and gives what its checks printed."""
    solutions = (SOLUTION.search(c.source)[1] for c in cells_of(path) if role(c) == "solution")
    verdicts = []
    for cell in cells_of(path, "code"):
        source = next(solutions) if solved and role(cell) == "exercise" else cell.source
        if skipping and skipping.search(source):
            continue
        output = kernel.run(source, headless=True)
        assert not output.error, f"{source}\n{output.error}"
        if role(cell) == "check":
            verdicts.append(output.shown("text/plain"))
    return verdicts


@pytest.mark.slow
@each(LESSONS)
def test_each_starter_gets_a_hint_and_each_solution_passes(path, kernel):
    for verdict in run_all(kernel, path):
        assert verdict.startswith(NOT_YET) and "Checking it raised" not in verdict, verdict
    kernel.run("%reset -f")  # the model stays loaded
    for verdict in run_all(kernel, path, solved=True):
        assert PASSED in verdict, verdict


@pytest.mark.slow
@each(CASE_STUDIES)
def test_a_case_study_runs(path, kernel):
    run_all(kernel, path)
    assert kernel.value("len(_.holes) > 1") == "True"


@pytest.fixture(scope="module")
def server():
    require("llama-server")
    from tests.support.gguf_maker import gguf_of

    arguments = "--parallel", "4", "--ctx-size", "8192", "--threads", "1"
    with llama_server(gguf_of(DEFAULT_MODEL, "q8_0"), *arguments) as (url, _):
        yield url


@pytest.mark.slow
@each([path for path in LESSONS if path.stem != "03-masks"])
def test_a_lesson_is_solved_on_a_shared_server(path, server, tmp_path):
    kernel = Kernel(env={**os.environ, "LMMAGIC_MODEL": server}, cwd=tmp_path)
    try:
        verdicts = run_all(kernel, path, solved=True, skipping=IN_THE_KERNEL)
    finally:
        kernel.close()
    assert [verdict for verdict in verdicts if PASSED not in verdict] == []
