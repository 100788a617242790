"""The tasks: the plainest request for each, its rows, and their scores. Standard library only."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Counts = tuple[float, float]  # a score is the sum of the first over the sum of the second
LABELLED = 30


@dataclass
class Task:
    name: str
    kind: str  # label, slots, call or number
    request: str  # the user's turn, with the columns in braces
    rows: list[Row]  # each has its right value under "gold"
    count: Callable[[Any, Any], Counts]
    labels: list[str] = field(default_factory=list)  # or a record's keys
    folds: list[tuple[list[Row], list[Row]]] = field(default_factory=list)  # labelled, and scored

    def prompt(self, row: Row) -> str:
        return self.request.format(labels=", ".join(self.labels), **row)


def exact(value: Any, gold: Any) -> Counts:
    return float(value == gold), 1


def slot_f1(value: Any, gold: dict[str, str]) -> Counts:
    given, right = (
        {(key, str(text).strip().lower()) for key, text in (record or {}).items() if text}
        for record in (value, gold)
    )
    return 2 * len(given & right), len(given) + len(right)


def arguments(value: Any, accepted: dict[str, list[Any]]) -> Counts:
    return float(_is_accepted(value, accepted)), 1


def _is_accepted(value: Any, accepted: Any) -> bool:
    """As in BFCL, strings are compared without case, spaces and punctuation."""
    if isinstance(accepted, dict):
        return (
            isinstance(value, dict)
            and value.keys() <= accepted.keys()
            and all(
                any(_is_accepted(value.get(key, ""), one) for one in _listed(some))
                for key, some in accepted.items()
            )
        )
    if isinstance(accepted, list):
        is_alike = isinstance(value, list) and len(value) == len(accepted)
        return is_alike and all(map(_is_accepted, value, accepted))
    if isinstance(accepted, str) and isinstance(value, str):
        return len({re.sub(r"[ ,./_*^-]", "", text).lower() for text in (value, accepted)}) == 1
    return bool(value == accepted)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def tasks(data: Path, size: int, start: int) -> Iterator[Task]:
    """Rows from `start` on are scored. Labelled rows come from the end of each file."""

    def read(name: str, gold: str) -> list[Row]:
        lines = (data / f"{name}.jsonl").read_text("utf-8").splitlines()
        return [{**row, "gold": row.pop(gold)} for row in map(json.loads, lines)]

    for name in "sentiment", "news", "banking":
        rows = read(f"tasks/{name}", "label")
        known = read("tasks/banking_examples", "label") if name == "banking" else rows[-LABELLED:]
        labels, scored = sorted({row["gold"] for row in rows + known}), rows[start:][:size]
        request = "Classify the text as one of: {labels}\nText: {text}"
        yield Task(name, "label", request, scored, exact, labels, [(known, scored)])
    for name in "restaurant", "weather":
        rows = read(f"tasks/slots_{name}", "slots")
        keys, scored = sorted({key for row in rows for key in row["gold"]}), rows[:size]
        # There are only 100 rows, so each half is scored with labelled rows of the other.
        folds = [(rows[-LABELLED:], scored[:50]), (rows[:LABELLED], scored[50:])]
        request = "Extract the details of this request as JSON.\nText: {text}"
        yield Task(name, "slots", request, scored, slot_f1, keys, folds)
    yield Task("calls", "call", "{text}", read("tasks/calls", "accepted")[start:][:size], arguments)
    problems = [
        {"text": row["question"], "gold": int(row["gold"].rpartition("####")[2].replace(",", ""))}
        for row in read("gsm8k", "answer")[start:][: size // 2]
    ]
    yield Task("word problems", "number", "{text}", problems, exact)


def serve(run: Callable[[Task, str, str], list[Row]]) -> None:
    """A worker's main: run one method on some tasks, and keep each task's answers in a file."""
    folder, data, size, start, model, method, *names = sys.argv[1:]
    for task in tasks(Path(data), int(size), int(start)):
        if task.name in names:
            answers = json.dumps(run(task, method, model), default=str)
            (Path(folder) / f"{method}, {task.name}.json").write_text(answers)
            print(f"{method}: {task.name} is done.", flush=True)
