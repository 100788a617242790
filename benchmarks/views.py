"""What tracing and the views cost, in a real JupyterLab.

python -m benchmarks.views [overhead] [size] [reruns] [click] [--model ID]
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import Any

from lmmagic.models.registry import DEFAULT_MODEL
from tests.support.lab_driver import running_lab

STORY = '"Once upon a time[STORY]" where len(TOKENS(STORY)) == {} and " the" not in STORY'
RUNS = 4

# Two runs of one cell differ by more than the views cost, so their share is timed within a run.
TIMED = """
import time, lmmagic
from lmmagic.api import exploration
from lmmagic.notebook import display, inspectors
from lmmagic.decoding import local

spent = {"tracing": 0.0, "display": 0.0}

def timed(owner, name, account):
    function = getattr(owner, name)
    def wrapper(*arguments, **keywords):
        started = time.perf_counter()
        try:
            return function(*arguments, **keywords)
        finally:
            spent[account] += time.perf_counter() - started
    setattr(owner, name, wrapper)

for name in ("annotate", "new_step"):
    timed(local.LocalWriter, name, "tracing")
timed(exploration._Origin, "bookmark", "tracing")
timed(exploration.Execution, "trace_so_far", "display")
timed(display.Display, "frame", "display")
timed(inspectors, "connect", "display")

def measure(options, number):
    spent.update(tracing=0.0, display=0.0)
    started = time.perf_counter()
    get_ipython().run_cell_magic("lmql", options, f'"Tale {number}. "\\n' + BODY)
    return time.perf_counter() - started, spent["tracing"], spent["display"]
"""
MEMORY = "import gc, psutil; gc.collect(); print(psutil.Process().memory_info().rss / 2**20)"
# From a click on a token that is on the screen to the painting of its panel.
CLICK = """async (token) => {
    const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    token.scrollIntoView({ block: "nearest" });
    await painted();
    const started = performance.now();
    token.click();
    await painted();
    if (token.ariaCurrent !== "true") throw new Error("The click selected nothing.");
    return performance.now() - started;
}"""


def printed(notebook: Any, index: int) -> list[float]:
    notebook.run(index)
    outputs = notebook.save().cells[index].outputs
    text = "".join(output.text for output in outputs if output.get("name") == "stdout")
    return [float(number) for number in text.split()]


def overhead(lab: Any) -> None:
    options = [""] * (1 + RUNS)
    cells = [f"print(*measure({line!r}, {number}))" for number, line in enumerate(options)]
    setup = f"{TIMED}\nBODY = {STORY.format(200)!r}"
    notebook = lab.create("overhead.ipynb", [setup, *cells])
    notebook.run(0)
    _, *runs = (printed(notebook, index + 1) for index in range(len(cells)))  # one loads the model
    total, tracing, display = (sum(column) for column in zip(*runs, strict=True))
    bare = total - tracing - display
    print(f"200 tokens: tracing adds {tracing / bare:.1%} and display {display / bare:.1%}")
    notebook.close()


def size(lab: Any) -> None:
    notebook = lab.create("size.ipynb", [f"%%lmql\n{STORY.format(200)}"])
    notebook.run(0)
    notebook.record(0)
    notebook.save()
    print(f"A notebook with a 200-token run: {notebook.path.stat().st_size / 1000:.0f} KB")
    notebook.close()


def reruns(lab: Any) -> None:
    notebook = lab.create("reruns.ipynb", [f"%%lmql\n{STORY.format(100)}", MEMORY])
    for count in range(1, 61):
        notebook.run(0)
        if count in (10, 35, 60):
            (memory,) = printed(notebook, 1)
            saved = notebook.path.stat().st_size / 1000
            print(f"After {count} runs: kernel {memory:.1f} MB, notebook {saved:.1f} KB")
    notebook.close()


def click(lab: Any) -> None:
    """On the random model, since the cost of a click does not depend on who wrote the tokens."""
    notebook = lab.create("click.ipynb", [f"%%lmql --model random\n{STORY.format(2000)}"])
    notebook.run(0)
    tokens = notebook.record(0).locator(".lmm-prompt [data-at]")
    times = [tokens.nth(index).evaluate(CLICK) for index in range(0, 2000, 50)]
    median, longest = statistics.median(times), max(times)
    print(f"A click among {tokens.count():,} tokens: {median:.0f} ms, at most {longest:.0f} ms")
    notebook.close()


def main() -> None:
    parts = {part.__name__: part for part in (overhead, size, reruns, click)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder), arguments.model) as lab:
        for name in arguments.parts:
            parts[name](lab)


if __name__ == "__main__":
    main()
