"""python -m benchmarks.rag.quality --data DIR: refusals, answers and recall. It can be resumed.

Each set gives 100 questions, and every second one has its supporting passages removed from the
store. Seconds are the process's CPU time, so set OMP_NUM_THREADS=1 to compare them.
"""

from __future__ import annotations

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dspy

import lmmagic
from benchmarks.rag import corpora
from lmmagic import rag
from lmmagic.rag import metrics

RESULTS = Path(__file__).parents[1] / "results" / "rag"
K, TAUGHT_FROM = 5, 8
Row = dict[str, Any]


def measured(pipeline: rag.Pipeline, example: Any) -> Row:
    started = time.process_time()
    found = pipeline(example.question)
    seconds = time.process_time() - started
    (hybrid,) = (one for one in found.searches if one.origin == "question")
    return {
        "answer": found.answer,
        "written": found.overruled or found.answer,
        "support": found.evidence.support,
        "refused": not found.answered,
        "expanded": 1 not in found.skipped,
        "F1": metrics.f1(example, found),
        "recall": metrics.passage_recall(example, found),
        "hybrid recall": metrics.passage_recall(
            example, dspy.Prediction(passages=hybrid.passages[:K])
        ),
        "seconds": seconds,
    }


def resumed(path: Path, examples: list[Any], made: Callable[[], rag.Pipeline]) -> list[Row]:
    rows = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    if len(rows) < len(examples):
        pipeline = made()
        for example in examples[len(rows) :]:
            rows.append(measured(pipeline, example))
            with path.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    return rows[: len(examples)]


def report(name: str, rows: list[Row]) -> None:
    shares = ("refused", "expanded", "F1", "recall", "hybrid recall")
    cells = [f"{key} {100 * statistics.fmean(row[key] for row in rows):.1f}" for key in shares]
    seconds = statistics.median(row["seconds"] for row in rows)
    print(f"{name} ({len(rows)}): {', '.join(cells)}, median {seconds:.1f} s", flush=True)


class Trial:
    """One data set, in a store that lacks the passages of every second question."""

    def __init__(self, name: str, corpus: corpora.Corpus, count: int) -> None:
        self.name, self.corpus, self.folder = name, corpus, RESULTS / name
        examples = corpus.examples[corpora.HELD_OUT_FROM :][:count]
        self.kept, self.removed = examples[::2], examples[1::2]
        self.store = rag.Store(self.folder / "store")
        if not len(self.store):
            self.store.add(corpus.documents, progress=False)
        self.store.remove({corpus.key: [id for one in self.removed for id in one.supporting]})

    def run(self, label: str, examples: list[Any], made: Callable[[], rag.Pipeline]) -> None:
        report(f"{self.name}, {label}", resumed(self.folder / f"{label}.jsonl", examples, made))

    def default(self) -> rag.Pipeline:
        return rag.Pipeline(self.store, k=K)

    def with_all_stages(self) -> rag.Pipeline:
        return rag.Pipeline(self.store, self.corpus.schema, k=K, expand="always")

    def compiled(self) -> rag.Pipeline:
        examples = self.corpus.examples[:TAUGHT_FROM]
        return lmmagic.bootstrap(self.default(), examples, metrics.exact_match, max_demos=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--questions", type=int, default=100, help="of each set")
    parser.add_argument("--variants", type=int, default=20, help="HotpotQA questions for each")
    arguments = parser.parse_args()
    hotpot, pubmed = (
        Trial(read.__name__, read(arguments.data), arguments.questions)
        for read in (corpora.hotpotqa, corpora.pubmedqa)
    )
    for trial in hotpot, pubmed:
        trial.run("kept", trial.kept, trial.default)
        trial.run("removed", trial.removed, trial.default)
    if some := hotpot.kept[: arguments.variants]:
        hotpot.run("kept", some, hotpot.default)
        hotpot.run("all stages", some, hotpot.with_all_stages)
        hotpot.run("compiled", some, hotpot.compiled)


if __name__ == "__main__":
    main()
