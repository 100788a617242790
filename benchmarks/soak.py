"""Mixed cells with random interrupts, errors and model switches, in one real kernel.

    python -m benchmarks.soak [--cells 500] [--seed 0] [--reference FILE] [--tiny]

Each result must satisfy its constraints, and equal that of a second kernel in which every cell
got a newly loaded model. A cell that fails or is interrupted must change no variable.
"""

import argparse
import ast
import importlib.util
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from benchmarks.soak_cells import KINDS, SET_UP, TOPICS
from tests.support import toys
from tests.support.kernel_driver import Kernel

INTERRUPTED = 0.3  # the shares of cells that are sent an interrupt,
SWITCHED = 0.1  # that come after `%lm model`,
UNLOADED = 0.03  # that come after `%lm unload`,
REAL = 0.1  # and that run on a real model
UNTOUCHED = "untouched"
# Where an interrupt finds IPython or ipykernel in their own code, they send no error or no reply.
UNANSWERED = "KeyboardInterrupt, unanswered"
MEMORY = """
import gc, psutil
[lmmagic.model(model) for model in models], gc.collect()
psutil.Process().memory_info().rss // 2**20, sys.getallocatedblocks() // 1000
"""


class Cell(NamedTuple):
    kind: str
    topic: str
    model: str  # a variable of the kernel

    def source(self, names_model):
        kind, option = KINDS[self.kind], f" --model {self.model}" * names_model
        return f"{kind.header} --out r{option}\n{kind.body.replace('TOPIC', self.topic)}"


def tiny_models(folder):
    """Both kinds of tokenizer, and the fused, the packed and the plain path."""
    for family, kind, changes in (
        ("llama", "byte-level", {}),
        ("gpt2", "sentencepiece", {}),
        ("mistral", "sentencepiece", {"sliding_window": 16}),
    ):
        tokenizer = toys.tiny_tokenizer(kind, chat=True)
        tokenizer.save_pretrained(folder / family)
        toys.tiny_network(len(tokenizer), family, **changes).save_pretrained(folder / family)
        yield family, f"lmql.model({str(folder / family)!r}, dtype='float32')"


def real_models():
    yield "smol", f"lmql.model({toys.SMALL!r}, dtype='float32')"
    if importlib.util.find_spec("llama_cpp"):
        from tests.support.gguf_maker import gguf_of

        yield "gguf", f"lmql.model({str(gguf_of(toys.SMALL, 'f32'))!r})"


def started(models):
    kernel = Kernel()
    definitions = [f"{name} = {made}" for name, made in models.items()]
    error = kernel.run("\n".join([SET_UP, *definitions, f"models = [{', '.join(models)}]"])).error
    assert not error, error
    return kernel


def evaluated(kernel, code):
    """An interrupt that was meant for the cell before may come late, and hit this."""
    while "KeyboardInterrupt" in (output := kernel.run(code)).error:
        pass
    assert not output.error, output.error
    return output.value and ast.literal_eval(output.value)


def run(kernel, cell, names_model=True, interrupt_after=None):
    """The cell's error, what it left in `r`, and its seconds."""
    evaluated(kernel, f"r = X = {UNTOUCHED!r}")
    timer = threading.Timer(interrupt_after or 0, kernel.manager.interrupt_kernel)
    began = time.monotonic()
    if interrupt_after is not None:
        timer.start()
    try:
        patience = 300 if interrupt_after is None else 1 + interrupt_after
        output = kernel.run(cell.source(names_model), timeout=patience)
        is_lost = interrupt_after is not None and output.status != "ok"
        error = output.error or UNANSWERED * is_lost
    except TimeoutError:
        error = UNANSWERED
    timer.cancel()
    return error, evaluated(kernel, "seen(r)"), time.monotonic() - began


def reference_of(cells, models):
    reference = {}
    with closing(started(models)) as kernel:
        for cell in cells:
            evaluated(kernel, f"%lm unload\nlmmagic.model({cell.model});")
            reference[" ".join(cell)] = run(kernel, cell)
    return reference


def fault(kernel, cell, outcome, expected):
    """What is wrong with the outcome of a cell, if anything."""
    (error, result, _), kind = outcome, KINDS[cell.kind]
    is_untouched = result == repr(UNTOUCHED) and evaluated(kernel, f"X == {UNTOUCHED!r}")
    if "KeyboardInterrupt" in error and is_untouched:
        return None
    if "KeyboardInterrupt" in error and "Interrupted" in str(result):
        rows = zip(result, expected[1], strict=True)
        return None if all(a == b or "Interrupted" in a for a, b in rows) else "wrong rows"
    if kind.error:
        return None if kind.error in error and is_untouched else f"failed otherwise: {error}"
    if error and "KeyboardInterrupt" not in error:  # that may come once the variables are set
        return f"failed: {error}"
    if result != expected[1]:
        return f"gave {result}, not {expected[1]}"
    return None if evaluated(kernel, f"bool({kind.holds})") else f"broke {kind.holds}"


def soak(kernel, plan, reference, chance):
    counts, default = Counter(), None
    for number, cell in enumerate(plan, 1):
        if chance.random() < UNLOADED:
            evaluated(kernel, "%lm unload")
            counts["unloads"] += 1
        if chance.random() < SWITCHED:
            evaluated(kernel, f"%lm model {(default := cell.model)}")
            counts["default switches"] += 1
        expected = reference[" ".join(cell)]
        delay = chance.random() ** 2 * expected[2] if chance.random() < INTERRUPTED else None
        outcome = run(kernel, cell, cell.model != default, delay)
        ending = "interrupted" if "KeyboardInterrupt" in outcome[0] else "errors"
        counts.update([ending if outcome[0] else "results", f"on {cell.model}"])
        counts["unanswered"] += outcome[0] == UNANSWERED
        if found := fault(kernel, cell, outcome, expected):
            counts["faults"] += 1
            print(f"Cell {number}, {cell}, {found}", flush=True)
        if number % max(len(plan) // 10, 1) == 0:
            megabytes, blocks = evaluated(kernel, MEMORY)
            print(f"After {number} cells: {megabytes} MB, {blocks}k Python objects", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reference", type=Path, help="keeps the clean results for another run")
    parser.add_argument("--tiny", action="store_true", help="use no real model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tiny, real = dict(tiny_models(Path(folder))), dict([] if options.tiny else real_models())
        light = [name for name, kind in KINDS.items() if not kind.is_heavy]
        on_tiny = [Cell(k, topic, model) for k in KINDS for topic in TOPICS for model in tiny]
        on_real = [Cell(k, TOPICS[0], model) for k in light for model in real]
        kept = options.reference or Path(folder, "reference.json")
        reference = json.loads(kept.read_text()) if kept.exists() else {}
        if missing := [cell for cell in on_tiny + on_real if " ".join(cell) not in reference]:
            reference |= reference_of(missing, tiny | real)
            kept.write_text(json.dumps(reference))
        chance = random.Random(options.seed)
        pools = (
            on_real if real and chance.random() < REAL else on_tiny for _ in range(options.cells)
        )
        plan = [chance.choice(pool) for pool in pools]
        with closing(started(tiny | real)) as kernel:
            counts = soak(kernel, plan, reference, chance)
    print(", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    sys.exit(bool(counts["faults"]))


if __name__ == "__main__":
    main()
