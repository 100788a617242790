"""python -m benchmarks.costs [start] [features] [growth] [rerun] [--model ID]"""

from __future__ import annotations

import argparse
import statistics
import time

from lmmagic.models.registry import DEFAULT_MODEL
from tests.support.kernel_driver import Kernel

PARTS = ("start", "features", "growth", "rerun")


def checked(kernel: Kernel, code: str) -> str:
    output = kernel.run(code, timeout=900)
    if output.error:
        raise SystemExit(output.error)
    return output.printed


def first_token(model: str) -> float:
    started, kernel = time.perf_counter(), Kernel()
    checked(kernel, f'%%lmql --model {model}\n"Good morning[X]" where len(TOKENS(X)) == 1')
    seconds = time.perf_counter() - started
    kernel.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    given = parser.parse_args()
    if "start" in given.parts:
        seconds = statistics.median(first_token(given.model) for _ in range(3))
        print(f"From starting the kernel to the end of a one-token cell: {seconds:.1f} s")
    for part in (part for part in PARTS[1:] if part in given.parts):
        kernel = Kernel()
        checked(kernel, f"%lm model {given.model}")
        print(checked(kernel, f"from benchmarks.costs import {part}; {part}.main()"), flush=True)
        kernel.close()


if __name__ == "__main__":
    main()
