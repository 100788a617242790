"""python -m benchmarks.accuracy --data DIR: how often the plainest cell is right, by each method.

Each method's answers are kept, so a run goes on from where it was stopped.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

from benchmarks.accuracy.tasks import Row, Task, tasks
from benchmarks.speed.__main__ import ROOT, python_of
from lmmagic.models.registry import DEFAULT_MODEL
from tests.support.gguf_maker import gguf_of

RELEASE, RELEASE_COMMIT = "release 0.1", "62ec593"
EVERY_KIND = ("label", "slots", "call", "number")
METHODS = {  # and the kinds of task that each has
    "default": EVERY_KIND,
    "literal": EVERY_KIND,
    "guidance": EVERY_KIND,
    RELEASE: EVERY_KIND,
    "Span": ("slots",),
    "labelled rows": ("label", "slots"),
}
RESAMPLES = 2000


def measure(method: str, names: list[str], folder: Path, given: argparse.Namespace) -> None:
    library, model, path = "lmmagic", given.model, [ROOT]
    if method == "guidance":
        library, model = "guidance", gguf_of(given.model, "q8_0")
    elif method == RELEASE:  # with its own default model
        model, path = "", [released_package(), ROOT]
    command = [
        python_of(library),
        "-P",
        "-W",
        "ignore",
        "-m",
        f"benchmarks.accuracy.with_{library}",
    ]
    command += [folder, given.data, str(given.rows), str(given.start), model, method, *names]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))}
    subprocess.run(command, env=environment, check=True)


def released_package() -> Path:
    folder = ROOT / ".peers" / RELEASE_COMMIT
    if not folder.exists():
        command = ["git", "archive", RELEASE_COMMIT, "lmmagic"]
        with (
            subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as git,
            tarfile.open(fileobj=git.stdout, mode="r|") as archive,
        ):
            archive.extractall(folder, filter="data")
    return folder


def counts(task: Task, answers: list[Row]) -> np.ndarray:
    pairs = zip(answers, task.rows, strict=True)
    return np.array([task.count(answer["value"], row["gold"]) for answer, row in pairs])


def score(some: np.ndarray) -> np.ndarray:
    """In percent, over the rows of the last axis but one."""
    return 100 * some[..., 0].sum(-1) / some[..., 1].sum(-1)


def resampled(some: np.ndarray) -> np.ndarray:
    return score(some[np.random.default_rng(0).integers(len(some), size=(RESAMPLES, len(some)))])


def with_interval(value: float, samples: np.ndarray) -> str:
    low, high = np.percentile(samples, [2.5, 97.5])
    return f"{value:.0f} ({low:.0f}-{high:.0f})"


def print_table(heading: str, columns: list[str], lines: dict[str, list[str]]) -> None:
    print(f"\n| {heading} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, cells in lines.items():
        print(f"| {name} | {' | '.join(cells)} |")


def report(listed: list[Task], found: dict[str, dict[str, list[Row]]]) -> None:
    scores = {task.name: [] for task in listed} | {"**Mean**": []}
    seconds = {task.name: [] for task in listed}
    for by_task in found.values():
        each = {t.name: counts(t, by_task[t.name]) for t in listed if t.name in by_task}
        for name in seconds:
            some, answers = each.get(name), by_task.get(name, [])
            scores[name].append(with_interval(score(some), resampled(some)) if answers else "")
            seconds[name].append(
                f"{np.mean([a['seconds'] for a in answers]):.2f}" if answers else ""
            )
        # Tasks are resampled apart, and so each is shuffled before the means are taken.
        shuffle = np.random.default_rng(0).permutation
        means = np.mean([shuffle(resampled(some)) for some in each.values()], 0)
        scores["**Mean**"].append(with_interval(np.mean([*map(score, each.values())]), means))
    print_table("Percent right", list(found), scores)
    print_table("CPU seconds a row", list(found), seconds)
    rated = {method: found[method] for method in ("default", "labelled rows") if method in found}
    errors = {t.name: [_errors(t, some.get(t.name)) for some in rated.values()] for t in listed}
    print_table("Percent wrong: all rows, and the surer half", list(rated), errors)


def _errors(task: Task, answers: list[Row] | None) -> str:
    if not answers:
        return ""
    some = counts(task, answers)
    surer = np.argsort([-(answer["confidence"] or 0) for answer in answers])[: len(answers) // 2]
    return f"{100 - score(some):.0f}, {100 - score(some[surer]):.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="has tasks/ and gsm8k.jsonl")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rows", type=int, default=100, help="half as many for word problems")
    parser.add_argument("--start", type=int, default=0, help="the first row that is scored")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS))
    parser.add_argument("--tasks", nargs="+", help="to run; the tables show all that are kept")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results/accuracy")
    given = parser.parse_args()
    if not (given.data / "gsm8k.jsonl").exists():
        sys.exit(f"{given.data} has no gsm8k.jsonl. docs/right-answers.md lists the data.")
    folder = given.results / f"{given.model.rpartition('/')[2]}-{given.start}-{given.rows}"
    folder.mkdir(parents=True, exist_ok=True)
    listed = list(tasks(given.data, given.rows, given.start))
    files = {
        method: {t.name: folder / f"{method}, {t.name}.json" for t in listed if t.kind in kinds}
        for method, kinds in METHODS.items()
    }
    for method in given.methods:
        missing = [name for name, file in files[method].items() if not file.exists()]
        if wanted := [name for name in missing if name in (given.tasks or missing)]:
            measure(method, wanted, folder, given)
    found = {
        method: {name: json.loads(file.read_text()) for name, file in some.items() if file.exists()}
        for method, some in files.items()
    }
    report(listed, {method: some for method, some in found.items() if some})


if __name__ == "__main__":
    main()
