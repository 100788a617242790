"""Runs a task's cell in lmmagic."""

from __future__ import annotations

import time
from typing import Any

import pydantic

import lmmagic
from benchmarks.accuracy.tasks import Row, Task

HOLES = {
    "label": '[Y]" where Y in options',
    "slots": '[Y: Details]"',
    "call": '[Y: lmmagic.Tools(tool)]"',
    "number": '[Y: int]"',
}


def cell(task: Task, model: str | None, has_spans: bool, **options: Any) -> lmmagic.Query:
    source = f'"{{:user}}{task.request}{{:assistant}}{HOLES[task.kind]}'.replace("\n", "\\n")
    keys = task.labels if task.kind == "slots" else []
    fields: Any = dict.fromkeys(keys, ((lmmagic.Span if has_spans else str) | None, None))
    names = {"labels": ", ".join(task.labels), "options": task.labels, "lmmagic": lmmagic}
    names["Details"] = pydantic.create_model("Details", **fields)
    return lmmagic.Query(lmmagic.parse(source), names, {"model": model, **options})


def answers(query: lmmagic.Query, rows: list[Row]) -> list[Row]:
    """Each row's value, confidence and share of the batch's CPU time."""
    tools = [{key: row.get(key) for key in ("name", "description", "parameters")} for row in rows]
    inputs = [{"text": row["text"], "tool": tool} for row, tool in zip(rows, tools, strict=True)]
    started = time.process_time()
    batch = query.map(inputs, progress=False)
    seconds = (time.process_time() - started) / len(rows)
    return [{**_answer(result), "seconds": seconds} for result in batch]


def _answer(result: Any) -> Row:
    if isinstance(result, Exception):
        return {"value": None, "confidence": 0.0, "error": str(result)}
    value = result.Y.model_dump() if isinstance(result.Y, pydantic.BaseModel) else result.Y
    confidence = result.holes[-1].confidence
    return {"value": getattr(value, "arguments", value), "confidence": confidence}


def run(task: Task, method: str, model: str | None) -> list[Row]:
    query = cell(task, model, method == "Span", literal=method == "literal")
    if method != "labelled rows":
        return answers(query, task.rows)
    return [
        answer
        for known, scored in task.folds
        if scored
        for answer in answers(lmmagic.bootstrap(query, known, gold={"Y": "gold"}), scored)
    ]
