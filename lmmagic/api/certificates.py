"""Inference certificates: a JSON record of what a query asked of a model and got."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import importlib.metadata
import json
import os
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from lmmagic.errors import OptionError
from lmmagic.files import write_whole
from lmmagic.trace import Result, json_form


@dataclass
class Certificate:
    """Holds prompts, values and counts, and never a model's options, where secrets could be."""

    name: str
    events: list[dict[str, Any]] = field(default_factory=list)
    children: list[Certificate] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    time: str = field(default_factory=lambda: datetime.datetime.now(datetime.UTC).isoformat())

    def asdict(self) -> dict[str, Any]:
        from pydantic_core import to_jsonable_python

        children = [child.asdict() for child in self.children]
        metrics = Counter(self.metrics)
        for child in children:
            metrics.update(child["metrics"])
        return {
            "name": self.name,
            "type": "lmql.InferenceCertificate",
            "lmql.version": f"lmmagic {importlib.metadata.version('lmmagic')}",
            "time": self.time,
            "events": to_jsonable_python(self.events, fallback=json_form),
            "children": children,
            "metrics": dict(metrics),
        }

    def __str__(self) -> str:
        return json.dumps(self.asdict(), indent=2, ensure_ascii=False)


# A context variable, since LMQL's `with traced():` collects from any query inside it.
_tracing: ContextVar[Certificate | None] = ContextVar("lmmagic_certificate", default=None)


@contextlib.contextmanager
def traced(name: str) -> Iterator[Certificate]:
    """Collect the certificates of all queries that run inside."""
    certificate = Certificate(name)
    if outer := _tracing.get():
        outer.children.append(certificate)
    token = _tracing.set(certificate)
    try:
        yield certificate
    finally:
        _tracing.reset(token)


def issue(name: str, results: list[Result], value: Any, destination: Any) -> Any:
    """Deliver a run's certificate where it is wanted, and return what the call then returns."""
    outer = _tracing.get()
    if not destination and not outer:
        return value
    certificate = Certificate(name, metrics=dataclasses.asdict(results[0].usage))
    certificate.events = [event for result in results for event in _events(result)]
    if outer:
        outer.children.append(certificate)
    if destination == "return_dict":
        return {"result": value, "certificate": certificate}
    if destination is True:
        print(certificate)
    elif callable(destination):
        destination(certificate)
    elif isinstance(destination, str | os.PathLike):
        write_whole(destination, str(certificate).encode())
    elif destination:
        raise OptionError('certificate is True, a path, a function or "return_dict".')
    return value


def _events(result: Result) -> Iterator[dict[str, Any]]:
    for number, attempt in enumerate(result.attempts, 1):
        for hole in attempt.holes:
            data = {"model": result.model, "attempt": number, "hole": hole.name}
            data |= {"where": hole.clause, "result": hole.text, "ended": hole.ended}
            yield {"name": "model.call", "data": data}
    yield {
        "name": "lmql.LMQLResult",
        "data": {"prompt": result.prompt, "variables": result.variables},
    }
