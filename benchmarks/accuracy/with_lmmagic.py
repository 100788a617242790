"""Runs a task's cell in lmmagic."""

from __future__ import annotations

import time
from typing import Any

import pydantic

import lmmagic
from benchmarks.accuracy.tasks import Row, Task, serve

HOLES = {
    "label": '[Y]" where Y in options',
    "slots": '[Y: Details]"',
    "call": '[Y: lmmagic.Tools(tool)]"',
    "number": '[Y: int]"',
}


def cell(task: Task, model: str | None, has_spans: bool, **options: Any) -> lmmagic.Query:
    hole = HOLES[task.kind]
    if not hasattr(lmmagic, "Tools"):  # release 0.1
        hole = hole.replace("lmmagic.Tools(tool)", "tool['parameters']")
    source = f'"{{:user}}{task.request}{{:assistant}}{hole}'.replace("\n", "\\n")
    keys = task.labels if task.kind == "slots" else []
    fields: Any = dict.fromkeys(keys, ((lmmagic.Span if has_spans else str) | None, None))
    names = {"labels": ", ".join(task.labels), "options": task.labels, "lmmagic": lmmagic}
    names["Details"] = pydantic.create_model("Details", **fields)
    return lmmagic.Query(lmmagic.parse(source), names, {"model": model, **options})


def answers(query: lmmagic.Query, rows: list[Row]) -> list[Row]:
    """Each row's value, confidence and share of the batch's CPU time."""
    tools = [{key: row.get(key) for key in ("name", "description", "parameters")} for row in rows]
    inputs = [{"text": row["text"], "tool": tool} for row, tool in zip(rows, tools, strict=True)]
    query.map(
        [{**inputs[0], "text": "Say 1."}], progress=False
    )  # loads the model, and prefills what rows share
    _wait_until_idle()
    started = time.process_time()
    batch = query.map(inputs, progress=False)
    seconds = (time.process_time() - started) / len(rows)
    return [{**_answer(result), "seconds": seconds} for result in batch]


def _wait_until_idle() -> None:
    """Weights are prepacked in the background, which is no row's time."""
    before = -1.0
    while (used := time.process_time()) > before + 0.005:
        before = used
        time.sleep(0.2)


def _answer(result: Any) -> Row:
    if isinstance(result, Exception):
        return {"value": None, "confidence": 0.0, "error": str(result)}
    value = result.Y.model_dump() if isinstance(result.Y, pydantic.BaseModel) else result.Y
    confidence = result.holes[-1].confidence
    return {"value": getattr(value, "arguments", value), "confidence": confidence}


def run(task: Task, method: str, model: str | None) -> list[Row]:
    query = cell(
        task, model or None, method == "Span", **{"literal": True} if method == "literal" else {}
    )
    if method != "labelled rows":
        return answers(query, task.rows)
    return [
        answer
        for known, scored in task.folds
        if scored
        for answer in answers(lmmagic.bootstrap(query, known, gold={"Y": "gold"}), scored)
    ]


if __name__ == "__main__":
    serve(run)
