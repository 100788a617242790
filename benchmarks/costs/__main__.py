"""python -m benchmarks.costs [--parts PART ...] [--model ID]"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time

from benchmarks.costs.figures import report
from lmmagic.models.registry import DEFAULT_MODEL
from tests.support.kernel_driver import Kernel

USUAL = ("start", "busy", "families", "divergence", "growth", "rerun")
PARTS = (*USUAL, "features", "large")
ONE_TOKEN = '"Good morning[X]" where len(TOKENS(X)) == 1'


def checked(kernel: Kernel, code: str) -> str:
    output = kernel.run(code, timeout=900)
    if output.error:
        raise SystemExit(output.error)
    return output.printed


def one_token_cell(model: str) -> float:
    started, kernel = time.perf_counter(), Kernel()
    checked(kernel, f"%%lmql --model {model}\n{ONE_TOKEN}")
    seconds = time.perf_counter() - started
    kernel.close()
    return seconds


def one_token_script(model: str) -> float:
    started, script = (
        time.perf_counter(),
        f"import lmmagic; lmmagic.run({ONE_TOKEN!r}, model={model!r})",
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=USUAL)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    given = parser.parse_args()
    if "start" in given.parts:
        seconds = statistics.median(one_token_script(given.model) for _ in range(3))
        report("Seconds from the start of a one-token script to its end", seconds, at_most=5)
        report(
            "Seconds from starting a kernel to the end of such a cell", one_token_cell(given.model)
        )
    for part in (part for part in PARTS[1:] if part in given.parts):
        kernel = Kernel()
        checked(kernel, f"%lm model {given.model}")
        print(
            checked(kernel, f"from benchmarks.costs import {part}; {part}.main()"),
            end="",
            flush=True,
        )
        kernel.close()


if __name__ == "__main__":
    main()
