"""`lmmagic lessons`."""

from __future__ import annotations

import os
from pathlib import Path

from lmmagic.cli.bundled import LESSONS
from lmmagic.files import copy_whole


def command(folder: Path) -> None:
    """A lesson that is there stays as it is, so deleting one is the way to a fresh copy."""
    names = lesson_names()
    missing = [name for name in names if not os.path.lexists(folder / name)]
    for name in missing:
        copy_whole(LESSONS / name, folder / name)
    kept = f", {len(names) - len(missing)} left as they were" if missing != names else ""
    print(f"The lessons are in {folder.absolute()}: {len(missing)} copied{kept}.", flush=True)


def lesson_names() -> list[Path]:
    names = (path.relative_to(LESSONS) for path in LESSONS.rglob("*.ipynb"))
    return sorted(name for name in names if ".ipynb_checkpoints" not in name.parts)
