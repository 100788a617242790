"""What compilation found, as plain data."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lmmagic.trace import Attempt


@dataclass
class ConsideredExample:
    inputs: dict[str, Any]
    outputs: dict[str, Any]
    kept: bool
    reason: str
    attempts: list[Attempt] = field(default_factory=list)  # more than one in a counterexample
    score: float | None = None


@dataclass
class Compilation:
    examples: list[ConsideredExample]
    candidate_scores: list[float] = field(default_factory=list)  # of a random search

    def __repr__(self) -> str:
        rows = [(e.inputs, "kept" if e.kept else "dropped", e.reason) for e in self.examples]
        scores = ", ".join(f"{score:.3g}" for score in self.candidate_scores)
        table = _table([("input", "verdict", "reason"), *rows])
        return f"{table}\n\nCandidates' scores: {scores}" if scores else table

    def _repr_html_(self) -> str:
        # Looked up by name, so that this module stays below the views.
        return str(importlib.import_module("lmmagic.views.reports").render_compilation(self))


def _table(rows: Sequence[Sequence[Any]]) -> str:
    """Plain text. The last column is whole, and the others are cut to fit."""
    texts = [[repr(str(cell))[1:-1].replace("\\'", "'") for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*texts, strict=True)]
    lines = (
        [f"{c[:w]:{w}}" for c, w in zip(row[:-1], widths, strict=False)] + row[-1:] for row in texts
    )
    return "\n".join("  ".join(line).rstrip() for line in lines)
