"""`lmmagic doctor`, and the hub-wide settings in jupyter-config/, in real kernels."""

import json
import os
import re
import shutil
import sys

import pytest
from traitlets.config import Config

from lmmagic.cli.doctor import environment, jupyter, models
from lmmagic.cli.main import main
from lmmagic.models import hub, registry
from tests.support import ROOT
from tests.support.fake_server import FakeServer
from tests.support.kernel_driver import Kernel

EXAMPLES = ROOT / "jupyter-config" / "hub"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A user with no kernels, settings or models of their own."""
    for name in ("JUPYTER_DATA_DIR", "IPYTHONDIR", "HF_HUB_CACHE"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "HF_HUB_CACHE"))
    monkeypatch.setenv("JUPYTER_PREFER_ENV_PATH", "0")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(registry, "_default", None)
    for name in ("LMMAGIC_MODEL", hub.SHARED_CACHE, "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def variables_of(example):
    settings = Config({"Spawner": {"environment": {}}})
    exec((EXAMPLES / example).read_text(), {"c": settings})
    return settings.Spawner.environment


def problems(findings):
    return {finding.text: finding.fix for finding in findings if finding.status == "PROBLEM"}


def test_the_doctor_checks_the_server_that_the_installed_kernel_names(capsys):
    server = FakeServer(owner="other", replies=["Once there was a fox."])
    (name,) = variables_of("server.py")
    assert main(["install-kernel", "--env", f"{name}={server.url}"]) == 0
    try:
        main(["doctor"])  # whether the speed is a problem depends on the machine
    finally:
        server.stop()
    report = capsys.readouterr().out
    for topic in ("environment", "jupyter", "widgets", "kernel", "model", "memory"):
        assert re.search(f"^ok +{topic} ", report, re.MULTILINE), report
    assert server.url in report and "tokens a second" in report and server.asked


def test_the_doctor_gives_each_problem_its_fix(home, capsys):
    settings = home / "IPYTHONDIR" / "profile_default"
    settings.mkdir(parents=True)
    shutil.copy(EXAMPLES / "ipython_config.py", settings)
    main(["install-kernel"])
    spec = home / "JUPYTER_DATA_DIR/kernels/lmmagic/kernel.json"
    spec.write_text(spec.read_text().replace(sys.executable, "/deleted/bin/python"))
    assert main(["doctor"]) == 1
    out, err = capsys.readouterr()
    assert re.search(r"/deleted/bin/python, which is gone.\n +Fix: .* install-kernel", out)
    assert "Fix: lmmagic fetch HuggingFaceTB/SmolLM2-135M-Instruct" in out
    assert "2 problems" in err and not (home / "HF_HUB_CACHE").exists()


def test_the_doctor_sees_what_a_server_in_another_environment_lacks(home, monkeypatch):
    (programs := home / "server" / "bin").mkdir(parents=True)
    paths = json.dumps({"data": [str(home / "JUPYTER_DATA_DIR")]})
    for name in ("jupyter", "jupyter-lab"):
        (programs / name).write_text(f"#!/bin/sh\necho '{paths}'")
        (programs / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setitem(sys.modules, "jupyter_server", None)
    monkeypatch.setattr(jupyter, "_inside", lambda *_: [])
    widgets, kernel = problems(jupyter.check(None, True)).values()
    assert f"{programs}/python -m pip install anywidget" in widgets and "install-kernel" in kernel
    main(["install-kernel"])
    assert list(problems(jupyter.check(None, True)).values()) == [widgets]


def test_the_doctor_names_an_old_package(monkeypatch):
    version = environment.metadata.version
    monkeypatch.setattr(
        environment.metadata, "version", lambda n: "0.1" if n == "torch" else version(n)
    )
    (fix,) = problems(environment.check()).values()
    assert re.search(r'pip install "torch>=[\d.]+"$', fix)


def test_the_doctor_names_a_server_that_is_down_and_caches_that_cannot_be_used(home, monkeypatch):
    (home / "HF_HUB_CACHE").touch()
    monkeypatch.setenv(hub.SHARED_CACHE, str(home / "unmounted"))
    shared, model, own = problems(models.check(quick=True)).values()
    assert "fetch --to" in shared and registry.DEFAULT_MODEL in model and "HF_HUB_CACHE" in own
    (server := FakeServer()).stop()
    monkeypatch.setenv("LMMAGIC_MODEL", server.url)
    _, start = problems(models.check(quick=True)).values()
    assert f"Start the server at {server.url}" in start


def test_the_hub_example_sets_the_model_and_the_cache():
    variables = variables_of("in_kernel.py")
    kernel = Kernel(env=os.environ | variables)
    try:
        assert variables["LMMAGIC_MODEL"] in kernel.run("%lm").printed
        cache = kernel.value("from lmmagic.models import hub; str(hub.caches()[0])")
        assert cache == repr(variables[hub.SHARED_CACHE])
    finally:
        kernel.close()


def test_another_kernel_is_as_it_was_even_with_our_settings(home):
    settings = home / "IPYTHONDIR" / "profile_default"
    settings.mkdir(parents=True)
    shutil.copy(EXAMPLES / "ipython_config.py", settings)
    main(["install-kernel", "--env", "OMP_NUM_THREADS=1"])
    kernel = Kernel("python3")
    try:
        traces = "'lmmagic' in sys.modules, 'OMP_NUM_THREADS' in os.environ"
        assert kernel.value(f"import os, sys; {traces}") == "(False, False)"
        assert "not found" in kernel.run("%lm").printed
        assert re.search("135M-Instruct\nseed +1", kernel.run("%load_ext lmmagic\n%lm").printed)
    finally:
        kernel.close()
