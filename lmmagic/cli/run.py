"""`lmmagic run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from lmmagic.errors import OptionError


def command(
    path: Path,
    inputs: list[str],
    as_json: bool,
    save: bool,
    over: Path | None,
    out: Path | None,
    checkpoint: Path | None,
    **settings: Any,
) -> None:
    given = {name: value for name, value in settings.items() if value is not None}
    if (out or checkpoint) and not over:
        raise OptionError("--out and --checkpoint are for a batch, so they need --over.")
    if path.suffix.lower() == ".ipynb":
        if inputs or as_json or over:
            raise OptionError("Inputs, --over and --json are for programs, and this is a notebook.")
        from lmmagic.cli.notebooks import run_notebook

        run_notebook(path, given, save)
        return
    if save:
        raise OptionError("--save is for notebooks. For a program, use --json > FILE.")
    from lmmagic.cli.programs import read_inputs, read_query, run_program

    query, values = read_query(path, given, has_rows=over is not None), read_inputs(inputs)
    if over:
        from lmmagic.cli.batches import run_batch

        run_batch(query, values, over, out, checkpoint, as_json)
    else:
        run_program(path, query, values, as_json)
