"""The peak memory of a 3B model, whose checkpoint is 6.2 GB."""

from __future__ import annotations

import lmmagic
from benchmarks.costs.figures import peak_gigabytes, report
from lmmagic.models.pytorch.weights import wait_until_prepacked

MODEL = "HuggingFaceTB/SmolLM3-3B"
QUESTION = '"{:user}What is the capital of Peru?{:assistant}[A]" where len(TOKENS(A)) <= 8'


def main() -> None:
    model = lmmagic.model(MODEL)
    wait_until_prepacked()
    print(model, repr(lmmagic.run(QUESTION, model=model).variables["A"]))
    report(f"Peak memory in GB of {MODEL}", peak_gigabytes(), at_most=8)
