"""The results as Markdown."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from benchmarks.assertions.strategies import COMPILED, REFINE, UNCOMPILED
from benchmarks.assertions.tasks import TASKS

ORDER = [*UNCOMPILED, *COMPILED, REFINE]
Rows = list[dict[str, Any]]


def render(rows: Rows) -> str:
    tables = (
        "\n".join(_table(task, [row for row in rows if row["task"] == task])) for task in TASKS
    )
    return "\n".join(filter(None, tables))


def _table(task: str, rows: Rows) -> Iterator[str]:
    """Scores are percentages. Calls and tokens are for each question."""
    if not rows:
        return
    metrics = list(rows[0]["scores"])
    header = [task, "n", "demos", *metrics, "calls", "tokens"]
    yield f"| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|"
    for strategy in ORDER:
        if own := [row for row in rows if row["strategy"] == strategy]:
            scores = [f"{100 * fmean(row['scores'][name] for row in own):.0f}" for name in metrics]
            calls, tokens, advice = (
                fmean(row[key] for row in own) for key in ("calls", "tokens", "advice tokens")
            )
            generated = f"{tokens:.0f} ({tokens - advice:.0f})" if advice else f"{tokens:.0f}"
            cells = [strategy, len(own), own[0]["demos"], *scores, f"{calls:.1f}", generated]
            yield f"| {' | '.join(map(str, cells))} |"
    yield ""
