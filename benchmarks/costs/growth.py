"""Our own time for each token, as a hole, a program, a chat and a kernel's history grow."""

from __future__ import annotations

import random

import lmmagic
from benchmarks.costs import meter
from benchmarks.costs.figures import report
from benchmarks.speed.jobs import review

HOLE = '"{text}[X]" where len(TOKENS(X)) == n and "#" not in X'
HOLES = '"{text}"\nfor i in range(n // 2):\n    "\\n{i}.[X]" where len(TOKENS(X)) == 2'
TURNS = (
    'for i in range(n // 2):\n    "{:user}{text[3:5]} {i}{:assistant}[X]" where len(TOKENS(X)) == 2'
)
# The program, and the tokens of its short and its long run.
GROWN = {
    "a hole": (HOLE, 20, 200),
    "two-token holes": (HOLES, 20, 200),
    "chat turns": (TURNS, 12, 120),
}


def main() -> None:
    meter.install()
    rng = random.Random(3)

    def own_ms(source: str, tokens: int, runs: int = 1) -> float:
        some = (meter.measure(lmmagic.run, source, text=review(rng), n=tokens) for _ in range(runs))
        return 1000 * min(spent["own"] for spent in some) / tokens

    first = own_ms(HOLE, 8, runs=4)
    for title, (source, few, many) in GROWN.items():
        short, long = own_ms(source, few, runs=2), own_ms(source, many)
        report(
            f"Own ms for a token of {title}, in {many} tokens ({short:.2f} in {few})",
            long,
            at_most=short * 1.2,
        )
    for index in range(100):
        meter.magic('"{index}[X]" where len(TOKENS(X)) == 1', index=index)
    report(
        f"Own ms for a token after 100 more cells ({first:.2f} at first)", own_ms(HOLE, 8, runs=4)
    )
