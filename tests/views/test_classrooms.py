"""Where classes run: under Notebook 7, and under a JupyterHub with the settings that we ship."""

import json
import os
import shutil
import sys

import pytest
from playwright.sync_api import expect

from lmmagic.cli.main import main
from tests.support import ROOT
from tests.support.hub_driver import PROXY, running_hub
from tests.support.lab_driver import Notebook7, needs_chromium, running_lab
from tests.support.toys import SMALL, scripted

pytestmark = [pytest.mark.slow, needs_chromium]
needs_proxy = pytest.mark.skipif(
    not PROXY and os.environ.get("CI") != "true", reason="configurable-http-proxy is not on PATH"
)

SHIPPED = ROOT / "jupyter-config" / "hub"
CAPITAL = '%%lmql\n"The capital of France is[CITY]" where CITY in [" Oslo", " Paris", " Rome"]'


def test_notebook_7_has_the_tools_through_a_reload(tmp_path):
    program = (sys.executable, "-m", "notebook", "--JupyterNotebookApp.expose_app_in_browser=True")
    with running_lab(tmp_path, "random", program, Notebook7) as server:
        notebook = server.create("seven.ipynb", [CAPITAL])
        expect(notebook.cell(0).locator(".cm-lmmagic-hole")).to_have_text(["[CITY]"])
        notebook.run(0)
        notebook.edit(0, "Rome")
        expect(notebook.cell(0)).to_contain_text("Showing Run 2: CITY edited")
        expect(notebook.record(0).locator(".lmm-prompt")).to_be_focused()
        notebook.page.keyboard.press("ArrowRight")
        expect(notebook.record(0).locator(".lmm-dock")).to_contain_text("step 1 of")
        saved = json.dumps(notebook.save())
        assert "data-link" in saved and "Run 2" not in saved
        server.load(notebook)
        expect(notebook.cell(0)).to_contain_text("Showing Run 2: CITY edited")
        notebook.edit(0, "Oslo")
        expect(notebook.cell(0)).to_contain_text("Showing Run 3: CITY edited")


@needs_proxy
def test_two_students_run_one_shared_copy_of_the_model(tmp_path):
    assert main(["fetch", SMALL, "--to", str(models := tmp_path / "models")]) == 0
    settings = (SHIPPED / "in_kernel.py").read_text().replace("/srv/lmmagic-models", str(models))
    for name in "ada", "bob":  # in place of /etc/ipython
        (profile := tmp_path / name / ".IPYTHONDIR" / "profile_default").mkdir(parents=True)
        shutil.copy(SHIPPED / "ipython_config.py", profile)
    story = '%%lmql\nsample\n"Once upon a time[STORY]" where len(TOKENS(STORY)) == 6'
    cells = [CAPITAL, story, "print('Story:', STORY)"]
    with running_hub(tmp_path, settings, ["ada", "bob"]) as students:
        ada, bob = (student.create("class.ipynb", cells) for student in students)
        for notebook in ada, bob:
            notebook.run(0, 1, 2)
            expect(notebook.record(0)).to_contain_text("CITY Paris")
            expect(notebook.record(0)).to_contain_text(SMALL.partition("/")[2])
        printed = [n.cell(2).locator(".jp-OutputArea-output").inner_text() for n in (ada, bob)]
        assert printed[0] == printed[1] and len(printed[0].split()) > 2
        ada.edit(0, "Rome")
        bob.edit(0, "Oslo")
        for notebook, city in (ada, "Rome"), (bob, "Oslo"):
            expect(notebook.cell(0)).to_contain_text("Showing Run 2: CITY edited")
            expect(notebook.cell(0).locator(".lmm-prompt")).to_contain_text(f"CITY {city}")
    assert not list(tmp_path.glob("[ab]*/**/*.safetensors"))


@needs_proxy
def test_two_students_share_a_model_server(tmp_path, serve):
    server = serve(scripted("The capital of France is Paris"))
    settings = (SHIPPED / "server.py").read_text()
    assert "http://127.0.0.1:8080" in settings
    settings = settings.replace("http://127.0.0.1:8080", server.url)
    cells = [CAPITAL, "import sys; print('torch loaded:', 'torch' in sys.modules)"]
    with running_hub(tmp_path, settings, ["ada", "bob"]) as students:
        for student in students:
            notebook = student.create("class.ipynb", cells)
            notebook.run(0, 1)
            expect(notebook.cell(0)).to_contain_text("CITY Paris")
            expect(notebook.cell(0)).to_contain_text("A server wrote these holes")
            expect(notebook.cell(1)).to_contain_text("torch loaded: False")
