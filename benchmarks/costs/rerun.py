"""Unchanged cells, once other work has pushed them out of the cache; then the peak memory."""

from __future__ import annotations

import random

from IPython import get_ipython

import lmmagic
from benchmarks.costs import meter
from benchmarks.costs.figures import peak_gigabytes, report
from benchmarks.speed import programs
from benchmarks.speed.jobs import passage

CELLS = {
    "record": programs.RECORD,
    "48 free tokens": programs.FREE.replace("< 49", "== 48"),
    "256 free tokens": programs.FREE.replace("< 49", "== 256"),
    "8 seeded samples": f"sample(n=8, seed=1)\n{programs.SHORT}",
    "a beam of 4": f"beam(n=4)\n{programs.SHORT}",
}


def main() -> None:
    meter.install()
    rng = random.Random(5)
    text = passage(rng)

    def run(source: str) -> tuple[object, dict[str, float]]:
        spent = meter.measure(meter.magic, source, "--out found", text=text)
        found = get_ipython().user_ns["found"]
        return [one.prompt for one in found] if isinstance(found, list) else found.prompt, spent

    first = {title: run(source)[0] for title, source in CELLS.items()}
    rows = [{"text": passage(rng, 20)} for _ in range(8)]
    lmmagic.query(programs.SHORT.replace("17", "9")).map(rows, progress=False)
    for title, source in CELLS.items():
        again, spent = run(source)
        verdict = "the same" if again == first[title] else "another"
        print(f"{title}: {verdict} text, {spent['all'] * 1e3:.0f} ms, {spent['own'] * 1e3:.0f} own")
    report("Peak memory in GB, with the KV cache full", peak_gigabytes())
