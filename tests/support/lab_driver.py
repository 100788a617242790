"""Drives a real JupyterLab in Chromium."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import ROOT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "docmanager-extension/plugin": {"autosave": False},
}
_PATIENCE = int(os.environ.get("LMMAGIC_TEST_PATIENCE", 90)) * 1000  # milliseconds
# For a notebook's first cell, after which it can import the tests' toy models.
FINDING_TOYS = f"import sys; sys.path.append({str(ROOT)!r})"

needs_chromium = pytest.mark.skipif(
    not CHROMIUM and os.environ.get("CI") != "true", reason="chromium is not on PATH"
)


def own_settings(folder: Path):
    """The variables by which a Jupyter server keeps all its files in this folder."""
    for name, settings in _SETTINGS.items():
        path = folder / ".settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = {name: str(folder / f".{name}") for name in (*homes, "JUPYTERLAB_WORKSPACES_DIR")}
    return environment | {"JUPYTERLAB_SETTINGS_DIR": str(folder / ".settings")}


@contextlib.contextmanager
def chromium():
    assert CHROMIUM, "CI needs chromium on PATH"
    with sync_playwright() as playwright:
        expect.set_options(timeout=_PATIENCE)
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


@contextlib.contextmanager
def running_lab(folder, model, program=(sys.executable, "-m", "jupyterlab"), front_end=None):
    """A server with settings and trust of its own, and a browser."""
    front_end = front_end or Lab
    environment = own_settings(folder) | {"LMMAGIC_MODEL": model}
    command = [
        *(*program, "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *("--port=0", f"--IdentityProvider.token={secrets.token_hex()}", "--expose-app-in-browser"),
        "--LabApp.extension_manager=readonly",
    ]
    with open(folder / ".log", "w") as log:
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log
        )
    try:
        address = _address(server, folder)
        with chromium() as browser:
            yield front_end(browser, folder, address["url"], address["token"])
    finally:
        server.terminate()
        server.wait(30)


def _address(server, folder):
    described = folder / ".JUPYTER_RUNTIME_DIR" / f"jpserver-{server.pid}.json"
    while not (described.exists() and described.read_text().endswith("}")):
        assert server.poll() is None, (folder / ".log").read_text()
        time.sleep(0.1)
    return json.loads(described.read_text())


class Lab:
    def __init__(self, browser, folder, url, token):
        self.browser, self.folder, self._url, self._token = browser, folder, url, token

    def create(self, name, cells, **window):
        kernel = {"name": "lmmagic", "display_name": "Python (lmmagic)", "language": "python"}
        code = [nbformat.v4.new_code_cell(source) for source in cells]
        notebook = nbformat.v4.new_notebook(cells=code, metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.folder / name)
        return self.open(name, **window)

    def open(self, name, kernel=True, without=None, width=1280, height=900, scale=1):
        size = {"width": width, "height": height}
        page = self.browser.new_page(viewport=size, device_scale_factor=scale)
        page.set_default_timeout(_PATIENCE)
        if without:  # an extension that the page does not get
            page.route(f"**/lab/extensions/{without}/**", lambda route: route.abort())
        return self.load(Notebook(page, self.folder / name), kernel)

    def load(self, notebook, kernel=True):
        """Loads the page afresh. A kernel that the notebook has goes on running."""
        self._go_to(notebook, kernel)
        notebook.evaluate("panel.context.ready")
        if kernel:
            notebook.evaluate(
                "panel.sessionContext.ready.then(() => panel.sessionContext.session.kernel.info)"
            )
        return notebook

    def _go_to(self, notebook, kernel):
        page = notebook.page
        page.goto(f"{self._url}lab/workspaces/{secrets.token_hex(4)}?token={self._token}")
        page.wait_for_function("window.jupyterapp?.restored.then(() => true)")
        factory = {"factory": "Notebook", "kernelPreference": {"shouldStart": kernel}}
        notebook.command("docmanager:open", path=notebook.path.name, **factory)
        page.evaluate("jupyterapp.shell.collapseLeft()")


class Notebook7(Lab):
    """Jupyter Notebook has a page for each notebook."""

    def _go_to(self, notebook, kernel):
        notebook.page.goto(f"{self._url}notebooks/{notebook.path.name}?token={self._token}")
        notebook.page.wait_for_function("Boolean(window.jupyterapp?.shell.currentWidget?.context)")


class Notebook:
    def __init__(self, page, path):
        self.page, self.path, self.errors = page, path, []
        page.on("dialog", lambda dialog: dialog.accept())  # on leaving a page with unsaved changes
        page.on("pageerror", lambda error: self.errors.append(error.stack or str(error)))
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))

    def command(self, name, **arguments):
        script = "async ([name, given]) => void await jupyterapp.commands.execute(name, given)"
        self.page.evaluate(script, [name, arguments])

    def evaluate(self, expression):
        self.page.evaluate(
            f"async () => {{ const panel = jupyterapp.shell.currentWidget; await ({expression}); }}"
        )

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def record(self, index):
        """The cell's run, once its script has made it clickable."""
        record = self.cell(index).locator(".lmm:has(.lmm-prompt[tabindex]):visible").first
        expect(record).to_be_visible()
        return record

    def edit(self, index, text):
        """Types a new value for the first hole of the cell's run."""
        record = self.record(index)
        record.locator(".lmm-prompt [data-at]").first.click()
        record.get_by_label("New value").fill(text)
        record.get_by_role("button", name="Decode on").click()

    def run_instead(self, index, source):
        self.evaluate(f"panel.content.widgets[{index}].model.sharedModel.setSource({source!r})")
        self.run(index)

    def start(self, index):
        self.evaluate(f"void ({_run_cell(index)})")

    def run(self, *indices):
        for index in indices:
            self.evaluate(_run_cell(index))

    def save(self):
        self.evaluate("panel.context.save()")
        return nbformat.read(self.path, as_version=4)

    def close(self):
        self.evaluate("panel.sessionContext.shutdown()")
        self.page.close()


def _run_cell(index):
    """In one step, since an output that takes the focus would make its own cell the active one."""
    return (
        f"panel.content.activeCellIndex = {index}, jupyterapp.commands.execute('notebook:run-cell')"
    )
