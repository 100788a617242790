"""The paper's five strategies, then guided repair and `dspy.Refine`."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

import dspy

import lmmagic
from benchmarks.assertions.data import Corpus
from benchmarks.assertions.tasks import Task
from lmmagic.dspy import Asserted

DEMOS = 2
THRESHOLD = 0.6  # of the goal, for a run to become a demonstration
UNCOMPILED = ("Vanilla", "Infer w/ Assert", "Guided")
COMPILED = ("Compile", "Compile w/ Assert", "C+Infer w/ Assert")
REFINE = "Refine"


def program(strategy: str, task: type[Task], corpus: Corpus, train: list[Any], folder: Path) -> Any:
    plain, checked = task(corpus, checked=False), task(corpus, checked=True)
    if strategy == REFINE:

        def reward(inputs: dict[str, Any], output: Any) -> float:
            return statistics.fmean(plain.intrinsic(dspy.Example(**inputs), output).values())

        return dspy.Refine(plain, N=3, reward_fn=reward, threshold=1.0)
    if strategy == "Guided":
        return Asserted(checked)
    is_retried = "Infer" in strategy
    student = Asserted(checked if is_retried else plain, repair="feedback")
    if strategy in COMPILED:
        with_assertions = strategy != "Compile"
        saved = folder / f"{task.__name__}-{'asserted' if with_assertions else 'plain'}.json"
        if not saved.exists():
            teacher, options = checked if with_assertions else plain, {"max_demos": DEMOS}
            compiled = lmmagic.bootstrap(teacher, train, plain.goal, threshold=THRESHOLD, **options)
            print(compiled.compilation)
            compiled.save(saved)
        student.load(saved)
    return student
