"""Every Python block of the manual runs as a notebook cell, one namespace for each page."""

import re

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from lmmagic.models import registry
from tests.support import ROOT
from tests.support.toys import SMALL

BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LMMAGIC_MODEL", SMALL)
    monkeypatch.setattr("builtins.input", lambda *prompt: "Name a colour.")
    started = InteractiveShell.instance(
        config=Config({"HistoryManager": {"hist_file": ":memory:"}})
    )
    started.extension_manager.load_extension("lmmagic")
    yield started
    started.restore_sys_module_state()
    InteractiveShell.clear_instance()
    registry.set_default_model(None)


@pytest.mark.filterwarnings("ignore::lmmagic.SuggestionWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.parent != ROOT))
        for page in PAGES
        if "```python" in page.read_text()
    ],
)
def test_the_examples_run(page, shell):
    for block in BLOCK.findall(page.read_text()):
        outcome = shell.run_cell(block, store_history=True)
        assert outcome.success, f"{block}\n{outcome.error_before_exec or outcome.error_in_exec}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
