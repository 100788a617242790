"""`lmmagic run FILE --over ROWS`."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any

from lmmagic.api.batches import map_rows
from lmmagic.api.examples import names_read
from lmmagic.api.queries import Query
from lmmagic.api.trials import quietly
from lmmagic.cli import row_files
from lmmagic.errors import LMMagicError, OptionError
from lmmagic.tables import frames
from lmmagic.tables.progress import text_bar, unseen
from lmmagic.tables.table import Batch
from lmmagic.views import wording


def run_batch(
    query: Query,
    values: dict[str, Any],
    over: Path,
    out: Path | None,
    checkpoint: Path | None,
    as_json: bool,
) -> None:
    """Unless one is named, the checkpoint lasts until every row has been written."""
    if out and out.suffix.lower() not in row_files.WRITTEN:
        raise OptionError(f"--out is a file that ends in one of {', '.join(row_files.WRITTEN)}.")
    named = [path.resolve() for path in (over, out, checkpoint) if path]
    if len(set(named)) < len(named):
        raise OptionError("--over, --out and --checkpoint each need a file of their own.")
    if not (rows := row_files.read_rows(over, names_read(query))):
        raise OptionError(f"{over} has no rows.")
    kept = checkpoint or Path(f"{query.__name__}.{over.stem}.checkpoint.jsonl")
    is_new = not kept.exists()
    try:
        with contextlib.redirect_stdout(sys.stderr), quietly():
            batch = map_rows(query, rows, values, text_bar if sys.stderr.isatty() else unseen, kept)
    except LMMagicError:  # which is raised only where no row has finished
        if is_new:
            kept.unlink(missing_ok=True)
        raise
    errors = batch.errors
    reused = sum(row.reused for row in batch.rows)
    _say(f"{len(batch) - len(errors):,} of {len(batch):,} rows done, {reused:,} of them earlier.")
    for note in batch.heading.notes:
        _say(note)
    again = f"The same command runs only the others, with the checkpoint {kept}."
    if batch.was_interrupted:
        _say(again)
        raise KeyboardInterrupt
    _write(_columns(batch), out, as_json)
    if errors:
        first = min(errors)
        cause = str(batch.rows[first].error).translate(wording.VISIBLE_CONTROLS)
        failed = wording.counted(len(errors), "row")
        raise LMMagicError(f"{failed} failed. Row {first + 1}: {cause}\n{again}")
    if not checkpoint:
        kept.unlink()


def _say(words: str) -> None:
    print(words, file=sys.stderr)


def _columns(batch: Batch) -> frames.Columns:
    positions, answers = batch.columns()
    names = dict.fromkeys(name for row in batch.rows for name in row.inputs)
    inputs = {name: [batch.rows[p].inputs.get(name) for p in positions] for name in names}
    return frames.beside(inputs, answers)


def _write(columns: frames.Columns, out: Path | None, as_json: bool) -> None:
    if out:
        row_files.write_rows(out, columns)
        return
    text = row_files.as_json_lines(columns) if as_json else row_files.as_csv(columns)
    print(text.translate(wording.VISIBLE_CONTROLS) if sys.stdout.isatty() else text, end="")
