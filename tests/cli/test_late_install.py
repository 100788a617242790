"""Installed from a cell, into a kernel that is already running, as on Colab."""

import json
import re
import sysconfig
import venv
from contextlib import closing

import pytest

from tests.cli.test_install import OFFLINE, repository  # noqa: F401
from tests.support.kernel_driver import Kernel


@pytest.mark.slow
def test_it_works_with_no_restart_and_no_cdn(repository, tmp_path, monkeypatch):  # noqa: F811
    venv.create(tmp_path, symlinks=True)
    (packages,) = tmp_path.glob("lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    argv = [str(tmp_path / "bin/python"), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec := tmp_path / "kernels" / "bare").mkdir(parents=True)
    (spec / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "Bare"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    with closing(Kernel("bare", cwd=tmp_path)) as kernel:
        assert "ModuleNotFoundError" in kernel.run("%load_ext lmmagic").error
        kernel.run(f"%pip install -I {' '.join(OFFLINE)} {repository}")
        assert not kernel.run("%load_ext lmmagic").error
        cell = '%%assert --model random\n"[X]" where len(X) == 3\nassert X == "abc", "Spell it."'
        shown = kernel.run(cell).shown()
    assert all(part in shown for part in ("abc", "Masks", "Attempt 2", "Spell it."))
    assert not re.search(r"(src|href)=.?(https?:)?//", shown)
