"""python -m benchmarks.assertions --data DIR

It goes on from the results that it finds, so it can be stopped at any time and run again.
"""

from __future__ import annotations

import argparse
import itertools
import json
import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dspy
from dspy.clients.base_lm import GLOBAL_HISTORY

import lmmagic
from benchmarks.assertions import reading, strategies, tables
from benchmarks.assertions.data import Corpus
from benchmarks.assertions.tasks import TASKS, Task
from lmmagic.models import registry

AT_ONCE = 17
MAX_TOKENS = 96  # for each output field
_ADVICE = "In the discussion, assign blame"  # how Refine's extra call begins


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of hotpotqa.jsonl")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/assertions"))
    parser.add_argument("--model", default=registry.DEFAULT_MODEL)
    parser.add_argument("--reader", help="a larger model, to say how the repaired tweets read")
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--strategies", nargs="*", choices=tables.ORDER, default=tables.ORDER)
    parser.add_argument("--test", type=int, default=50, help="test questions for each task")
    parser.add_argument("--train", type=int, default=16, help="training questions")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start nothing later")
    return parser.parse_args()


def _batches(
    arguments: argparse.Namespace, corpus: Corpus, done: list[dict[str, Any]]
) -> Iterator[tuple[str, str, list[Any]]]:
    """The strategies take turns on each batch, so that their first attempts are in the memo."""
    known = {(row["task"], row["strategy"], row["id"]) for row in done}
    test = corpus.test[: arguments.test]
    for task, start in itertools.product(arguments.tasks, range(0, len(test), AT_ONCE)):
        for strategy in arguments.strategies:
            left = [e for e in test[start : start + AT_ONCE] if (task, strategy, e.id) not in known]
            if left and (strategy != strategies.REFINE or task == "TweetGen"):  # it is slow
                yield task, strategy, left


def _measured(program: Any, task: Task, examples: list[Any]) -> Iterator[dict[str, Any]]:
    """A batch runs together, so its calls are shared out among its questions."""
    GLOBAL_HISTORY.clear()
    evaluation = lmmagic.evaluate(program, examples)
    calls = list(GLOBAL_HISTORY)
    advice = [call["response"] for call in calls if _ADVICE in call["request"].system]
    shared = {
        "calls": len(calls),
        "advice tokens": sum(response.usage.output_tokens for response in advice),
    }
    for example, row in zip(examples, evaluation.inputs, strict=True):
        output = dspy.Prediction(**row.outputs)
        intrinsic = task.intrinsic(example, output)
        first = min(row.attempts, key=lambda attempt: attempt.number)
        yield {
            **example,
            "outputs": row.outputs,
            "first tweet": first.variables.get("tweet"),
            "status": row.status,
            "demos": sum(len(predictor.demos) for predictor in program.predictors()),
            "scores": intrinsic | task.extrinsic(example, output, intrinsic),
            "tokens": row.generated_tokens,
            **{name: total / len(examples) for name, total in shared.items()},
        }


def main() -> None:
    arguments, started = _arguments(), time.monotonic()
    logging.getLogger("dspy").setLevel(logging.ERROR)
    corpus, log = Corpus(arguments.data), arguments.out / "runs.jsonl"
    arguments.out.mkdir(parents=True, exist_ok=True)
    log.touch()
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    model = lmmagic.model(arguments.model, cache_mb=1200)
    lmmagic.dspy.configure(model, max_tokens=MAX_TOKENS, seed=0)
    dspy.configure(num_threads=AT_ONCE)
    for name, strategy, examples in list(_batches(arguments, corpus, rows)):
        if time.monotonic() - started > arguments.seconds:
            print("Stopped early. Run it again to go on.")
            return
        task, train = TASKS[name], corpus.train[: arguments.train]
        program = strategies.program(strategy, task, corpus, train, arguments.out)
        measured = _measured(program, task(corpus, checked=False), examples)
        new = [{"task": name, "strategy": strategy, **row} for row in measured]
        with log.open("a") as file:
            file.write("".join(f"{json.dumps(row)}\n" for row in new))
        rows += new
        print(f"{name}, {strategy}: done at {time.monotonic() - started:.0f} s", flush=True)
    print(tables.render(rows))
    if arguments.reader:
        print(reading.report(rows, arguments.reader, arguments.out / "likelihoods.json"))


if __name__ == "__main__":
    main()
