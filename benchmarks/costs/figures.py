"""Prints a figure beside its target."""

from __future__ import annotations

import re
from pathlib import Path


def report(title: str, figure: float, at_most: float | None = None) -> None:
    verdict = ""
    if at_most is not None:
        verdict = f" (target {at_most:.3g}, {'met' if figure <= at_most else 'MISSED'})"
    print(f"{title}: {figure:.3g}{verdict}", flush=True)


def peak_gigabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
