"""python -m benchmarks.speed: sets up the peers, times all engines in turn, prints the table."""

from __future__ import annotations

import argparse
import json
import random
import select
import statistics
import subprocess
import sys
import time
import venv
from pathlib import Path
from typing import Any

import psutil

from benchmarks.speed.jobs import TITLES, inputs
from lmmagic.models.registry import DEFAULT_MODEL
from tests.support.gguf_maker import gguf_of

ROOT = Path(__file__).parents[2]
PEERS = {
    "guidance": ["guidance==0.3.1", "transformers==4.57.*", "torch", "llama-cpp-python==0.3.38"],
    "lmql": ["lmql==0.7.3", "transformers==4.44.*", "torch", "accelerate"],
}
OURS, OURS_GGUF = "lmmagic", "lmmagic, GGUF"
LLAMA, TRANSFORMERS, LMQL = "guidance, llama.cpp", "guidance, transformers", "LMQL"
COMPARED = [(OURS, LLAMA), (OURS_GGUF, LLAMA), (OURS, TRANSFORMERS), (OURS, LMQL)]
SLOW = (TRANSFORMERS, LMQL)
PATIENCE = 120  # seconds for one query


def python_of(library: str) -> Any:
    if library not in PEERS:
        return sys.executable
    folder, wanted = ROOT / ".peers" / library, " ".join(PEERS[library])
    if not (folder / "ready").exists() or (folder / "ready").read_text() != wanted:
        venv.create(folder, with_pip=True)
        install = ["-m", "pip", "install", "-q", "-c", ROOT / "constraints.txt", *PEERS[library]]
        subprocess.run([folder / "bin" / "python", *install], check=True)
        (folder / "ready").write_text(wanted)
    return folder / "bin" / "python"


class Worker:
    """An engine in a process of its own, which stays loaded and is idle between its turns."""

    def __init__(self, library: str, *settings: Any) -> None:
        module = f"benchmarks.speed.with_{library}"
        self._command = [python_of(library), "-W", "ignore", "-m", module, *settings]
        self._start()

    def _start(self) -> None:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(self._command, cwd=ROOT, text=True, **pipes)
        self.time("shots", "To warm up.")

    def time(self, job: str, text: Any) -> Any:
        """The seconds and the output. None for a job that it lacks, fails at, or never ends."""
        print(json.dumps([job, text]), file=self.process.stdin, flush=True)
        is_ready = select.select([self.process.stdout], [], [], PATIENCE)[0]
        if is_ready and (line := self.process.stdout.readline()):
            self._wait_until_idle()
            return json.loads(line)
        self.stop()
        if text == "To warm up.":
            raise SystemExit(f"{self._command} does not start.")
        self._start()
        return None

    def _family(self) -> list[psutil.Process]:
        own = psutil.Process(self.process.pid)
        return [*own.children(recursive=True), own]

    def _wait_until_idle(self) -> None:
        """An engine that decodes ahead in the background must not slow the next one down."""
        family, before = self._family(), -1.0
        while (used := sum(sum(one.cpu_times()[:2]) for one in family)) > before + 0.025:
            before = used
            time.sleep(0.1)

    def stop(self) -> None:
        for one in self._family():
            one.kill()


def print_table(seconds: dict[str, dict[str, list[float]]]) -> None:
    print(f"\n| Job | {' | '.join(seconds)} |\n|---|{'--:|' * len(seconds)}")
    for job, title in TITLES.items():
        cells = (f"{statistics.median(s[job]):.2f}" if s[job] else "none" for s in seconds.values())
        print(f"| {title} | {' | '.join(cells)} |")
    print("\n| Engine | Peer | Geometric mean | Least ratio |\n|---|---|--:|--:|")
    for ours, peer in (pair for pair in COMPARED if set(pair) <= set(seconds)):
        # Each ratio is of two runs on the same input, one just after the other.
        ratios = [
            statistics.median(theirs / own for theirs, own in zip(times, seconds[ours][job]))  # noqa: B905
            for job, times in seconds[peer].items()
            if times
        ]
        print(f"| {ours} | {peer} | {statistics.geometric_mean(ratios):.2f} | {min(ratios):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a SmolLM2")
    parser.add_argument("--dtype", default="bfloat16", help="of lmmagic on torch")
    parser.add_argument("--gguf", default="bf16", choices=["bf16", "f32", "q8_0"])
    parser.add_argument("--repeats", type=int, default=5, choices=range(1, 7))
    parser.add_argument("--slow-repeats", type=int, default=1, help=f"for {' and '.join(SLOW)}")
    parser.add_argument("--seed", default="0", help="chooses the inputs")
    parser.add_argument("--outputs", action="store_true", help="also print what each engine wrote")
    given = parser.parse_args()
    file = gguf_of(given.model, given.gguf)
    engines = {
        OURS: ("lmmagic", given.model, given.dtype),
        OURS_GGUF: ("lmmagic", file),
        LLAMA: ("guidance", file),
        TRANSFORMERS: ("guidance", given.model),
        LMQL: ("lmql", given.model),
    }
    repeats = {name: given.slow_repeats if name in SLOW else given.repeats for name in engines}
    workers = {name: Worker(*engine) for name, engine in engines.items() if repeats[name]}
    seconds: dict[str, dict[str, list[float]]] = {n: {job: [] for job in TITLES} for n in workers}
    for job, texts in inputs(random.Random(given.seed), given.repeats).items():
        for turn, text in enumerate(texts):
            for name, worker in workers.items():
                if turn < repeats[name] and (reply := worker.time(job, text)):
                    seconds[name][job].append(reply[0])
                    if given.outputs:
                        print(f"{job}, {name}, {reply[0]:.2f} s: {reply[1]!r:.300}", flush=True)
    for worker in workers.values():
        worker.stop()
    print_table(seconds)


if __name__ == "__main__":
    main()
