"""What batches and their table cost apart from the model, in CPU time on one thread.

python -m benchmarks.tables [rows] [options] [memory] [paging] [browser] [--model ID]
"""

from __future__ import annotations

import argparse
import gc
import random
import string
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas

import lmmagic
from lmmagic.views.tables import link
from lmmagic.views.tables.card import render_sheet
from lmmagic.views.tables.sheets import Sheet

SHORT = '"{text}: [X]" where X in ["a", "b", "c"]'
# From a click to the painting of the rows that it asked for.
CLICK = """async (element) => {
    const body = element.closest(".lmm").querySelector(".lmm-sheet > tbody");
    const changed = new Promise((done) => new MutationObserver(done).observe(body, { childList: true }));
    const started = performance.now();
    element.click();
    await changed;
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - started;
}"""  # noqa: E501


def frame(count: int) -> Any:
    return pandas.DataFrame({"text": [f"Row {n}" for n in range(count)]})


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def rows(arguments: argparse.Namespace) -> None:
    query = lmmagic.query(SHORT, model="random")
    query.map(frame(20), progress=False)
    for count in arguments.sizes:
        given = frame(count)
        batch, seconds = timed(lambda: query.map(given, progress=False))  # noqa: B023
        exporting = timed(batch.to_pandas)[1]
        print(f"{count:,} rows: {seconds / count * 1e3:.2f} ms a row; to_pandas {exporting:.2f} s")
        del batch
    with tempfile.TemporaryDirectory() as folder:
        path, given = Path(folder) / "rows.jsonl", frame(2000)
        for title in "Writing a checkpoint", "Resuming from it":
            seconds = timed(lambda: query.map(given, progress=False, checkpoint=path))[1]
            print(f"{title}: {seconds / len(given) * 1e3:.2f} ms a row")


def options(arguments: argparse.Namespace) -> None:
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=8)) for _ in range(20_000)]
    query = lmmagic.query('"{text}: [X]" where X in words', model="random")
    query(text="", words=words[:9])
    first = timed(lambda: query.map(frame(1), progress=False, words=words))[1]
    rest = timed(lambda: query.map(frame(100), progress=False, words=words))[1] / 100
    print(f"20,000 shared options: {first * 1e3:.0f} ms at first, then {rest * 1e3:.1f} ms a row")


def memory(arguments: argparse.Namespace) -> None:
    source = '"{text}: a long story.[X]" where len(TOKENS(X)) == 100 and " the" not in X'
    query = lmmagic.query(source, model=arguments.model)
    query.map(frame(1), progress=False)
    tracemalloc.start()
    batch = query.map(frame(9)[1:], progress=False)
    lmmagic.model(arguments.model).memory().clear()
    gc.collect()
    held, count = tracemalloc.get_traced_memory()[0], len(batch)
    del batch
    gc.collect()
    freed = held - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    print(f"A row of 100 tokens on {arguments.model} keeps {freed / count / 1000:.1f} KB")


def paging(arguments: argparse.Namespace) -> None:
    sheet = Sheet(lmmagic.query(SHORT, model="random").map(frame(10_000), progress=False))
    markup, seconds = timed(lambda: render_sheet(sheet))
    print(f"10,000 rows are shown in {seconds:.2f} s and {len(markup.encode()) / 1000:.0f} KB")
    plain = {"action": "page", "page": 0, "sort": 0, "descending": True, "group": "", "search": ""}
    changes = {f"sort by column {n}": {"sort": n} for n in range(len(sheet.columns))}
    changes |= {"page": {"page": 250}, "filter": {"group": "cut"}, "search": {"search": "row 9"}}
    for title, change in changes.items():
        seconds = timed(lambda: link.answer(sheet, plain | change))[1]  # noqa: B023
        print(f"  {title}: {seconds * 1e3:.0f} ms")


def browser(arguments: argparse.Namespace) -> None:
    """In wall time, from a click in JupyterLab to the painted rows."""
    from tests.support.lab_driver import running_lab

    cells = ["rows = [{'text': f'Row {n}'} for n in range(10_000)]", f"%%lmql --over rows\n{SHORT}"]
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder), "random") as lab:
        notebook = lab.create("paging.ipynb", cells)
        notebook.run(0, 1)
        shown = notebook.cell(1)
        shown.get_by_text("Rows 1–15 of 10,000").wait_for()
        targets = [*shown.locator(".lmm-sheet th").all(), *[shown.get_by_text("Next ›")] * 3]
        for target in targets:
            print(f"  {target.inner_text()}: {target.evaluate(CLICK):.0f} ms")


def main() -> None:
    parts = {part.__name__: part for part in (rows, options, memory, paging, browser)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--model", default="random", help="for the memory of a row")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
