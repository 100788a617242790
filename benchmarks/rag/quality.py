"""python -m benchmarks.rag.quality --data DIR: refusals, answers and recall. It can be resumed.

Each public set gives 100 questions, and every second one has its supporting passages removed
from the store. Seconds are the process's CPU time, so compare them with OMP_NUM_THREADS=1.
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
        "yes": found.answer == "yes",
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
    shares = ("refused", "yes", "expanded", "F1", "recall", "hybrid recall")
    cells = [f"{key} {100 * statistics.fmean(row[key] for row in rows):.1f}" for key in shares]
    seconds = statistics.median(row["seconds"] for row in rows)
    print(f"{name} ({len(rows)}): {', '.join(cells)}, median {seconds:.1f} s", flush=True)


class Trial:
    """One data set, in a store that lacks the passages of the `removed` questions."""

    def __init__(self, name: str, corpus: corpora.Corpus, removed: list[Any]) -> None:
        self.name, self.corpus, self.folder = name, corpus, RESULTS / name
        self.store = rag.Store(self.folder / "store")
        if not len(self.store):
            self.store.add(corpus.documents, progress=False)
        if gone := [id for one in removed for id in one.supporting]:
            self.store.remove({corpus.key: gone})

    def run(self, label: str, examples: list[Any], **options: Any) -> None:
        self.run_made(label, examples, lambda: rag.Pipeline(self.store, k=K, **options))

    def run_made(self, label: str, examples: list[Any], made: Callable[[], rag.Pipeline]) -> None:
        report(f"{self.name}, {label}", resumed(self.folder / f"{label}.jsonl", examples, made))

    def compiled(self) -> rag.Pipeline:
        pipeline, examples = rag.Pipeline(self.store, k=K), self.corpus.examples[:TAUGHT_FROM]
        return lmmagic.bootstrap(pipeline, examples, metrics.exact_match, max_demos=2)


def public_set(name: str, corpus: corpora.Corpus, count: int, variants: int = 0) -> None:
    examples = corpus.examples[corpora.HELD_OUT_FROM :][:count]
    kept, removed = examples[::2], examples[1::2]
    trial = Trial(name, corpus, removed)
    trial.run("kept", kept)
    trial.run("removed", removed)
    if some := kept[:variants]:
        trial.run("kept", some)
        trial.run("all stages", some, schema=corpus.schema, expand="always")
        trial.run_made("compiled", some, trial.compiled)


def everyday_set() -> None:
    trial = Trial("everyday", corpus := corpora.everyday(), [])
    verdicts = [one for one in corpus.examples if one.answer in ("yes", "no")]
    trial.run("yes or no", verdicts)
    trial.run("yes or no, no verifier", verdicts, verifier=None)
    trial.run("phrase", [one for one in corpus.examples if one.answer and one not in verdicts])
    trial.run("unanswerable", [one for one in corpus.examples if not one.answer])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--questions", type=int, default=100, help="of each public set")
    parser.add_argument("--variants", type=int, default=50, help="HotpotQA questions for each")
    given = parser.parse_args()
    public_set("hotpotqa", corpora.hotpotqa(given.data), given.questions, given.variants)
    public_set("pubmedqa", corpora.pubmedqa(given.data), given.questions)
    everyday_set()


if __name__ == "__main__":
    main()
