"""The same prompts and constraints in guidance, on llama.cpp. Runs in its own environment."""

from __future__ import annotations

import functools
import json
import os
import time
from typing import Any

import guidance
from jinja2 import Template
from llama_cpp import Llama

from benchmarks.accuracy.tasks import Row, Task, serve
from benchmarks.speed.with_guidance import without_start_token


@functools.cache
def loaded(file: str) -> Any:
    """The model, and its chat template's text around a request, which guidance does not know."""
    threads = int(os.environ.get("OMP_NUM_THREADS") or os.cpu_count() or 1)
    llama = Llama(file, n_ctx=2048, n_threads=threads, n_threads_batch=threads, verbose=False)
    messages = [{"role": "user", "content": "\0"}]
    template = Template(llama.metadata["tokenizer.chat_template"], trim_blocks=True)
    before, after = template.render(messages=messages, add_generation_prompt=True).split("\0")

    quiet = {"echo": False, "enable_monitoring": False}
    return without_start_token(guidance.models.LlamaCpp(llama, **quiet)), before, after


def hole(task: Task, row: Row) -> Any:
    if task.kind == "label":
        return guidance.select(task.labels, "Y")
    if task.kind == "number":
        return guidance.gen("Y", regex="-?(0|[1-9][0-9]{0,19})", temperature=0)
    fields = {key: {"type": ["string", "null"]} for key in task.labels}
    schema = row.get("parameters") or {"type": "object", "properties": fields}
    closed = schema | {"additionalProperties": False}
    return guidance.json("Y", schema=closed, temperature=0, max_tokens=256, lenient=True)


def answer(task: Task, row: Row, file: str) -> Row:
    model, before, after = loaded(file)
    started = time.process_time()
    try:
        # In one step, since each step cuts guidance's KV cache back to its own prompt.
        model += before + task.prompt(row) + after + hole(task, row)
        value = model["Y"] if task.kind == "label" else json.loads(model["Y"])
    except (ValueError, KeyError):  # it was cut at its 256 tokens
        value = None
    return {"value": value, "seconds": time.process_time() - started}


if __name__ == "__main__":
    serve(lambda task, _, file: [answer(task, row, file) for row in task.rows])
