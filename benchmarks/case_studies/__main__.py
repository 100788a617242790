"""python -m benchmarks.case_studies --data DIR: the notebooks' own queries, beside the baseline."""

from __future__ import annotations

import argparse
import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat
from IPython.core.interactiveshell import InteractiveShell

import lmmagic
from benchmarks.case_studies.baseline import Baseline, together
from benchmarks.case_studies.tasks import STUDIES, Study, is_right
from lmmagic.models.registry import DEFAULT_MODEL, unload
from lmmagic.trace import Usage

NOTEBOOKS = Path(__file__).parents[2] / "notebooks" / "case-studies"
COUNTS = ("decoder_calls", "model_queries", "billable_tokens", "computed_tokens")
Inputs = Sequence[dict[str, Any]]


def definitions(study: Study) -> dict[str, Any]:
    """The variables that the notebook's cells tagged `benchmark` define."""
    shell = InteractiveShell.instance()
    shell.extension_manager.load_extension("lmmagic")
    for cell in nbformat.read(NOTEBOOKS / f"{study.notebook}.ipynb", as_version=4).cells:
        if "benchmark" in cell.metadata.get("tags", ()):
            shell.run_cell(cell.source).raise_error()
    return shell.user_ns


def means(answers: list[tuple[Any, Usage]], expected: Sequence[str]) -> list[float]:
    rows = [
        [is_right(given, right), *(getattr(usage, name) for name in COUNTS)]
        for (given, usage), right in zip(answers, expected, strict=True)
    ]
    return [statistics.fmean(column) for column in zip(*rows, strict=True)]


def with_baseline(model: Any, name: str, shared: Any, inputs: Inputs) -> list[tuple[Any, Usage]]:
    each = [Baseline(model) for _ in inputs]
    steps = (getattr(one, name)(shared, **given) for one, given in zip(each, inputs, strict=True))
    return list(zip(together(model, steps), (one.usage for one in each), strict=True))


def row(title: str, engine: str, values: list[float], baseline: list[float] | None = None) -> str:
    accuracy, calls, queries, billable, computed = values
    cells = [f"{accuracy:.0%}", f"{calls:.1f}", f"{queries:.0f}", f"{billable:,.0f}"]
    cells += [f"{computed:,.0f}"]
    if baseline:
        cells[3] += f" ({billable / baseline[3] - 1:+.0%})"
        cells[4] += f" ({baseline[4] / computed:.1f}x fewer)"
    return f"| {title} | {engine} | {' | '.join(cells)} |"


def with_empty_cache(name: str) -> Any:
    unload()
    return lmmagic.model(name, device="cpu", cache_mb=1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--questions", type=int, default=50)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    arguments = parser.parse_args()
    titles = [name.replace("_", " ").capitalize() for name in COUNTS]
    print(f"| Study | | Accuracy | {' | '.join(titles)} |\n|---|---|{'--:|' * 5}")
    for name in arguments.studies:
        study = STUDIES[name]
        shared = definitions(study)
        questions = itertools.islice(study.questions(arguments.data, shared), arguments.questions)
        inputs, expected = zip(*questions, strict=True)
        model = with_empty_cache(arguments.model)
        theirs = means(with_baseline(model, name, shared, inputs), expected)
        print(row(study.title, "baseline", theirs), flush=True)
        for label, more in study.variants.items():
            model = with_empty_cache(arguments.model)
            batch = shared[name].map(list(inputs), progress=False, model=model, **more)
            ours = means([(one.variables[study.answer], one.usage) for one in batch], expected)
            print(row("", label, ours, theirs), flush=True)


if __name__ == "__main__":
    main()
