"""`lmmagic install-kernel`."""

from __future__ import annotations

import json
import shutil
import sys
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.paths import jupyter_data_dir

from lmmagic.cli.bundled import KERNEL, LAB_EXTENSION
from lmmagic.errors import OptionError
from lmmagic.files import write_whole


def command(prefix: Path | None, variables: list[str]) -> None:
    spec = json.loads((KERNEL / "kernel.json").read_bytes())
    spec["argv"][0] = sys.executable  # a bare "python" is the Jupyter server's
    spec["env"] = dict(map(_variable, variables))
    data = prefix / "share" / "jupyter" if prefix else Path(jupyter_data_dir())
    home = data / "kernels" / KERNEL.name
    home.mkdir(parents=True, exist_ok=True)
    write_whole(home / "kernel.json", json.dumps(spec, indent=2).encode())
    shutil.copytree(LAB_EXTENSION, data / "labextensions" / "lmmagic", dirs_exist_ok=True)
    print(f'Installed the kernel "{spec["display_name"]}" in {home}.')
    print("The clickable views also need `pip install anywidget` where the Jupyter server runs.")
    found = KernelSpecManager().find_kernel_specs().get(KERNEL.name)
    if variables and not prefix and found and not home.samefile(found):
        print(f"This environment's own Jupyter prefers {found}. --sys-prefix replaces that one.")


def _variable(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not (equals and name.isidentifier()):
        raise OptionError(f"--env takes NAME=VALUE, not {setting!r}.")
    return name, value.replace("$", "$$")  # Jupyter would expand $NAME
