"""An interrupt never leaves a module half imported, or a widget half made."""

import importlib
import signal
import sys
import time

import pytest

from lmmagic.interrupts import uninterrupted, whole_imports
from tests.support.kernel_driver import Kernel

SLOW = "import signal, time\nsignal.raise_signal(signal.SIGINT)\ntime.sleep(0.2)\nis_whole = True"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "slow_library.py").write_text(SLOW)
    monkeypatch.syspath_prepend(tmp_path)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield tmp_path
    signal.signal(signal.SIGINT, inherited)
    sys.modules.pop("slow_library", None)


@pytest.mark.parametrize("seconds_after", [0, 60])
def test_an_interrupt_waits_for_the_import_and_no_longer(folder, seconds_after):
    with pytest.raises(KeyboardInterrupt), whole_imports():
        importlib.import_module("slow_library")
        for _ in range(seconds_after * 100):
            time.sleep(0.01)
        assert not seconds_after
    assert sys.modules["slow_library"].is_whole
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_short_step_ends_first(folder):
    with pytest.raises(KeyboardInterrupt), whole_imports(), uninterrupted():
        signal.raise_signal(signal.SIGINT)
        has_ended = True
    assert has_ended


def test_in_a_cell(folder):
    kernel = Kernel(cwd=folder)
    try:
        assert kernel.run("%%lmql\nimport slow_library").error == "KeyboardInterrupt"
        assert kernel.value("import sys; sys.modules['slow_library'].is_whole") == "True"
    finally:
        kernel.close()
