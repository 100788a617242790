"""python -m benchmarks.assertions --data DIR

It goes on from the results that it finds, so it can be stopped at any time and run again.
"""

from __future__ import annotations

import argparse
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

AT_ONCE = 8
MAX_TOKENS = 96  # for each output field
_ADVICE = "In the discussion, assign blame"  # how Refine's extra call begins


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of hotpotqa.jsonl")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results/assertions"))
    parser.add_argument("--model", default=registry.DEFAULT_MODEL)
    parser.add_argument("--reader", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=list(TASKS))
    parser.add_argument("--strategies", nargs="*", choices=tables.ORDER, default=tables.ORDER)
    parser.add_argument("--test", type=int, default=50, help="test questions for each task")
    parser.add_argument("--tweets", type=int, default=50, help="those for TweetRepair")
    parser.add_argument("--train", type=int, default=8, help="training questions")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start nothing later")
    return parser.parse_args()


def _batches(
    arguments: argparse.Namespace, corpus: Corpus, done: list[dict[str, Any]]
) -> Iterator[tuple[str, str, list[Any]]]:
    known = {(row["task"], row["strategy"], row["id"]) for row in done}
    for task in arguments.tasks:
        is_repair = task == "TweetRepair"
        test = corpus.test[: arguments.tweets if is_repair else arguments.test]
        for strategy in arguments.strategies:
            if not is_repair or strategy in strategies.UNCOMPILED:
                left = [example for example in test if (task, strategy, example.id) not in known]
                for start in range(0, len(left), AT_ONCE):
                    yield task, strategy, left[start : start + AT_ONCE]


def _measured(program: Any, task: Task, examples: list[Any]) -> Iterator[dict[str, Any]]:
    """A batch runs together, so its calls and seconds are shared out among its questions."""
    GLOBAL_HISTORY.clear()
    evaluation = lmmagic.evaluate(program, examples)
    calls = list(GLOBAL_HISTORY)
    advice = [call["response"] for call in calls if _ADVICE in call["request"].system]
    shared = {
        "calls": len(calls),
        "seconds": evaluation.seconds,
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
    for name, strategy, examples in list(_batches(arguments, corpus, rows)):
        if time.monotonic() - started > arguments.seconds:
            print("Stopped early. Run it again to go on.")
            return
        registry.unload()  # so that no strategy finds another's prompts cached
        model = lmmagic.model(arguments.model, cache_mb=1200)
        lmmagic.dspy.configure(model, max_tokens=MAX_TOKENS, seed=0)
        task, train = TASKS[name], corpus.train[: arguments.train]
        program = strategies.program(strategy, task, corpus, train, arguments.out)
        measured = _measured(program, task(corpus, checked=False), examples)
        new = [{"task": name, "strategy": strategy, **row} for row in measured]
        with log.open("a") as file:
            file.write("".join(f"{json.dumps(row)}\n" for row in new))
        rows += new
        print(f"{name}, {strategy}: {sum(row['seconds'] for row in new):.0f} s", flush=True)
    print(tables.render(rows))
    if arguments.reader:
        print(reading.report(rows, arguments.reader, arguments.out / "likelihoods.json"))


if __name__ == "__main__":
    main()
