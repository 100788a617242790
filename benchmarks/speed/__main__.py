"""python -m benchmarks.speed: times lmmagic and its peers in turn, on the same inputs."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import math
import random
import select
import statistics
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.speed.jobs import TITLES, inputs
from lmmagic.models.registry import DEFAULT_MODEL
from tests.support.gguf_maker import gguf_of

ROOT = Path(__file__).parents[2]
PEERS = {
    "guidance": ["guidance==0.3.1", "transformers==4.57.*", "torch", "llama-cpp-python==0.3.38"],
    "lmql": ["lmql==0.7.3", "transformers==4.44.*", "torch", "accelerate"],
}
SMOLLM2 = "HuggingFaceTB/SmolLM2-360M-Instruct"  # LMQL's transformers predates Granite
SMOLLM2_START = "<|im_start|>"


class Engine(NamedTuple):
    library: str
    model: str = DEFAULT_MODEL
    gguf: str = ""  # the file's precision
    dtype: str = ""
    is_slow: bool = False  # so it takes one input of each job


ENGINES = {
    "lmmagic": Engine("lmmagic"),
    "lmmagic, GGUF": Engine("lmmagic", gguf="bf16"),
    "guidance, llama.cpp": Engine("guidance", gguf="bf16"),
    "lmmagic, int8": Engine("lmmagic", dtype="int8"),
    "guidance, Q8_0": Engine("guidance", gguf="q8_0"),
    "lmmagic, SmolLM2": Engine("lmmagic", SMOLLM2),
    "guidance, transformers, SmolLM2": Engine("guidance", SMOLLM2, is_slow=True),
    "LMQL, SmolLM2": Engine("lmql", SMOLLM2, is_slow=True),
}
# For each part: an engine, the one that it is compared with, and the least ratio that we aim for.
PARTS = {
    "16-bit": [("lmmagic", "guidance, llama.cpp", 2.0)],
    "gguf": [("lmmagic, GGUF", "guidance, llama.cpp", None)],
    "int8": [("lmmagic, int8", "guidance, Q8_0", 2.5)],
    "smollm2": [("lmmagic", "lmmagic, SmolLM2", 1 / 1.15)],
    "slow-peers": [
        ("lmmagic, SmolLM2", "guidance, transformers, SmolLM2", None),
        ("lmmagic, SmolLM2", "LMQL, SmolLM2", None),
    ],
}
PATIENCE = 120  # seconds for one query
WARM_UP = "To warm up."


def python_of(library: str) -> Any:
    if library not in PEERS:
        return sys.executable
    folder, wanted = (ROOT / ".peers").resolve() / library, " ".join(PEERS[library])
    if not (folder / "ready").exists() or (folder / "ready").read_text() != wanted:
        venv.create(folder, with_pip=True)
        install = ["-m", "pip", "install", "-q", "--no-compile", "-c", ROOT / "constraints.txt"]
        subprocess.run([folder / "bin" / "python", *install, *PEERS[library]], check=True)
        (folder / "ready").write_text(wanted)
    return folder / "bin" / "python"


class Worker:
    """An engine in a process of its own, which stays loaded and is idle between its turns."""

    def __init__(self, engine: Engine) -> None:
        module = f"benchmarks.speed.with_{engine.library}"
        settings = [gguf_of(engine.model, engine.gguf) if engine.gguf else engine.model]
        if engine.library == "lmmagic":
            settings += [SMOLLM2_START if engine.model == SMOLLM2 else "", engine.dtype]
        self._command = [python_of(engine.library), "-W", "ignore", "-m", module, *settings]
        self._start()

    def _start(self) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(self._command, cwd=ROOT, text=True, **pipes)
        self.time("shots", WARM_UP)

    def time(self, job: str, text: Any) -> Any:
        """The seconds and the output. None for a job that it lacks, fails at, or never ends."""
        print(json.dumps([job, text]), file=self.process.stdin, flush=True)
        patience = None if text == WARM_UP else PATIENCE
        is_ready = select.select([self.process.stdout], [], [], patience)[0]
        if is_ready and (line := self.process.stdout.readline()):
            self._wait_until_idle()
            return json.loads(line)
        self.close()
        if text == WARM_UP:
            raise SystemExit(f"{self._command} ended with {self.process.wait()} as it started.")
        self._start()
        return None

    def _family(self) -> list[psutil.Process]:
        own = psutil.Process(self.process.pid)
        return [*own.children(recursive=True), own]

    def _wait_until_idle(self) -> None:
        """An engine that works on in the background must not slow the next one down."""
        family, before = self._family(), -1.0
        while (used := sum(sum(one.cpu_times()[:2]) for one in family)) > before + 0.025:
            before = used
            time.sleep(0.1)

    def close(self) -> None:
        for one in self._family():
            one.kill()


def print_tables(seconds: dict[str, dict[str, list[float]]], pairs: list[Any]) -> None:
    print(f"\n| Job | {' | '.join(seconds)} |\n|---|{'--:|' * len(seconds)}")
    for job in next(iter(seconds.values())):
        cells = (f"{statistics.median(s[job]):.2f}" if s[job] else "none" for s in seconds.values())
        print(f"| {TITLES[job]} | {' | '.join(cells)} |")
    print("\n| Engine | Times as fast as | Geometric mean | Least ratio | Target |")
    print("|---|---|--:|--:|--:|")
    for ours, peer, target in pairs:
        # Each ratio is of two runs on the same input, one just after the other.
        ratios = [
            statistics.median(theirs / own for theirs, own in zip(times, seconds[ours][job]))  # noqa: B905
            for job, times in seconds[peer].items()
            if times
        ] or [math.nan]
        mean = statistics.geometric_mean(ratios)
        verdict = f"{target:.2f}, {'met' if mean >= target else 'MISSED'}" if target else ""
        print(f"| {ours} | {peer} | {mean:.2f} | {min(ratios):.2f} | {verdict} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS][:-1])
    parser.add_argument("--jobs", nargs="+", choices=TITLES, default=[*TITLES])
    parser.add_argument("--repeats", type=int, default=3, choices=range(1, 7))
    parser.add_argument("--seed", default="0", help="chooses the inputs")
    parser.add_argument("--outputs", action="store_true", help="also print what each engine wrote")
    given = parser.parse_args()
    pairs = [pair for part in given.parts for pair in PARTS[part]]
    names = [name for name in ENGINES if any(name in pair for pair in pairs)]
    seconds: dict[str, dict[str, list[float]]] = {n: {j: [] for j in given.jobs} for n in names}
    texts = inputs(random.Random(given.seed), given.repeats)
    with contextlib.ExitStack() as running:
        workers = {n: running.enter_context(contextlib.closing(Worker(ENGINES[n]))) for n in names}
        for job, turn, name in itertools.product(given.jobs, range(given.repeats), names):
            is_due = not (turn and ENGINES[name].is_slow)
            if is_due and (reply := workers[name].time(job, texts[job][turn])):
                seconds[name][job].append(reply[0])
                if given.outputs:
                    print(f"{job}, {name}, {reply[0]:.2f} s: {reply[1]!r:.300}", flush=True)
    print_tables(seconds, pairs)


if __name__ == "__main__":
    main()
