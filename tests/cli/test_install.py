"""A wheel and a git URL, each installed outside the checkout. Only the dependencies are borrowed."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from lmmagic.models.registry import DEFAULT_MODEL
from tests.support import ROOT
from tests.support.lab_driver import needs_chromium, running_lab

pytestmark = pytest.mark.slow

SOURCES = ("lmmagic", "notebooks", "jupyter-config")
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")


def call(*command, cwd):
    ran = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A copy, since the checkout may have uncommitted changes, or no history."""
    folder = tmp_path_factory.mktemp("repository")
    for name in SOURCES:
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        call("git", *command, cwd=folder)
    (folder / "notebooks" / ".ipynb_checkpoints").mkdir(exist_ok=True)
    (folder / "notebooks" / ".ipynb_checkpoints" / "01-tour-checkpoint.ipynb").touch()
    return folder


def installed(requirement, folder):
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    call(folder / "bin/python", "-m", "pip", "install", "-I", *OFFLINE, requirement, cwd=folder)
    for name in ("lab", "labextensions/anywidget", "labextensions/@jupyter-widgets"):
        (folder / "share/jupyter" / name).symlink_to(Path(sys.prefix, "share/jupyter", name))
    found = call(folder / "bin/python", "-c", "import lmmagic; print(lmmagic.__file__)", cwd=folder)
    assert found.startswith(str(packages))
    return folder


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    wheels = tmp_path_factory.mktemp("wheels")
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, repository, cwd=wheels)
    return installed(*wheels.iterdir(), tmp_path_factory.mktemp("from-wheel"))


def test_installing_adds_a_kernel_and_an_extension_and_nothing_that_other_kernels_read(from_wheel):
    (record,) = from_wheel.glob("lib/python*/site-packages/lmmagic-*.dist-info/RECORD")
    files = [
        line.split(",")[0].removeprefix("../../../") for line in record.read_text().splitlines()
    ]
    ours = ("lmmagic/", "lmmagic-", "bin/lmmagic", "share/jupyter/kernels/lmmagic/")
    rest = [name for name in files if not name.startswith(ours)]
    assert rest and all(name.startswith("share/jupyter/labextensions/lmmagic/") for name in rest)
    assert not any(".ipynb_checkpoints" in name for name in files)
    assert any(name.endswith("licenses/LICENSE") for name in files)


def test_a_git_url_gives_the_lessons_and_runs_the_tour(repository, tmp_path):
    command = (
        installed(f"lmmagic @ git+file://localhost{repository}", tmp_path / "env") / "bin/lmmagic"
    )
    call(command, "lessons", cwd=tmp_path)
    copied = sorted(path.name for path in tmp_path.glob("lmmagic-lessons/**/*.ipynb"))
    assert copied == sorted(
        p.name for p in ROOT.glob("notebooks/**/*.ipynb") if "checkpoint" not in p.name
    )
    assert "billable" in call(command, "run", "lmmagic-lessons/01-tour.ipynb", cwd=tmp_path)


@needs_chromium
def test_a_wheel_opens_the_tour_in_jupyterlab_with_its_widgets(from_wheel, tmp_path):
    with running_lab(
        tmp_path, DEFAULT_MODEL, [from_wheel / "bin/lmmagic", "lab", ".", "--"]
    ) as lab:
        take_the_tour(lab)


def take_the_tour(lab):
    tour = lab.open("01-tour.ipynb")
    tour.command("notebook:clear-all-cell-outputs")
    cells = nbformat.read(tour.path, 4).cells
    first = next(i for i, cell in enumerate(cells) if cell.source.startswith("%%lmql"))
    tour.run(*(i for i, cell in enumerate(cells) if cell.cell_type == "code"))
    tour.record(first).locator(".lmm-prompt [data-at]").first.click()
    dock = tour.record(first).locator(".lmm-dock")
    dock.get_by_label("Token to look for").fill("Berlin")  # only the kernel can answer this
    tour.page.keyboard.press("Enter")
    expect(dock.locator("[data-part=found]")).to_contain_text("Berlin")
    outputs = [output for cell in tour.save().cells for output in cell.get("outputs", [])]
    assert [output for output in outputs if output.output_type == "error"] == []
    return tour
