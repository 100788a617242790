"""One row of a table: its inputs, what the program made of them, and how that was judged."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from lmmagic.tables.steps import pack_steps
from lmmagic.trace import Attempt, Result

RETURNED = "value"  # the name of the output that a program returns
Status = Literal["passed", "repaired", "failed", "wrong", "cut", "unfinished"]


@dataclass(slots=True)
class Sample:
    """One of a row's answers. There are several under `sample(n=...)` or a beam search."""

    outputs: dict[str, Any]
    confidences: dict[str, float] = field(default_factory=dict)  # by hole


@dataclass(slots=True)
class Row:
    inputs: dict[str, Any]
    results: list[Result] = field(default_factory=list)  # of a failed row, the trace so far
    error: str | None = None
    value: Any = None  # what the program gave
    samples: list[Sample] = field(default_factory=list)
    expected: dict[str, Any] = field(default_factory=dict)  # gold values, by hole
    marks: dict[str, bool] = field(default_factory=dict)  # by hole, or by a record's field
    score: float | None = None
    right: bool | None = None  # None if it has no gold, or its metric is not from 0 to 1
    remark: str = ""  # why it has no score
    corrected: dict[str, Any] = field(default_factory=dict)  # by the user, by hole
    reused: bool = False  # from a checkpoint

    def finish(self, value: Any, results: list[Result], error: str | None = None) -> None:
        self.value, self.results, self.error = value, results, error
        is_list = isinstance(value, list) and len(value) == len(results)
        if not (is_list and (len(results) > 1 or value[:1] and value[0] is results[0])):
            value, results = [value], results[:1]
        pairs = zip(value, results, strict=False)
        self.samples = [_sample(result if error else one, result) for one, result in pairs]
        for result in self.results:
            pack_steps(result)

    @property
    def is_finished(self) -> bool:
        return bool(self.samples or self.error)

    @property
    def outputs(self) -> dict[str, Any]:
        return self.samples[0].outputs if self.samples else {}

    @property
    def confidence(self) -> float | None:
        """That of its least confident hole."""
        known = self.samples[0].confidences.values() if self.samples and not self.error else ()
        return min(known, default=None)

    @property
    def attempts(self) -> list[Attempt]:
        return self.results[0].attempts if self.results else []

    @property
    def messages(self) -> list[str]:
        """Of the assertions that were false in any attempt."""
        return list(dict.fromkeys(f.text for attempt in self.attempts for f in attempt.failures))

    @property
    def generated_tokens(self) -> int:
        return self.results[0].usage.generated_tokens if self.results else 0

    @property
    def flags(self) -> list[str]:
        """All that is worth knowing of the row, the gravest first."""
        if not self.is_finished:
            return ["unfinished"]
        results = [] if self.error else self.results
        is_unmet = any(result.attempts[-1].failures for result in results)
        facts = {
            "failed": bool(self.error),
            "wrong": self.right is False and not self.error,
            "unmet": is_unmet,
            "cut": any(result.truncated for result in results),
            "repaired": not is_unmet and any(a.failures for r in results for a in r.attempts),
            "corrected": bool(self.corrected),
            "right": self.right is True,
        }
        return [flag for flag, holds in facts.items() if holds]

    @property
    def status(self) -> Status:
        """How the run went. Only a row with nothing amiss has "passed"."""
        flags = ["failed" if flag == "unmet" else flag for flag in self.flags]
        order: tuple[Status, ...] = ("unfinished", "failed", "repaired", "wrong", "cut")
        return next((status for status in order if status in flags), "passed")


def _sample(value: Any, result: Result) -> Sample:
    traced = value if isinstance(value, Result) else result
    # A distribution's shares are the variables P(X) and log P(X).
    outputs = {name: held for name, held in traced.variables.items() if name.isidentifier()}
    if hasattr(type(value), "toDict"):  # a DSPy prediction
        outputs = dict(value)
    elif value is not traced:
        outputs[RETURNED] = value
    last = {hole.name: hole for hole in traced.holes}
    confidences = {name: hole.confidence for name, hole in last.items()}
    return Sample(outputs, {name: c for name, c in confidences.items() if c is not None})
