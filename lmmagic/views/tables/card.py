"""Puts a table's view together: while it fills in, and as a record that needs no kernel."""

from __future__ import annotations

import base64
import json
import zlib
from collections import Counter
from collections.abc import Sequence

from lmmagic.tables.comparisons import Comparison
from lmmagic.tables.progress import TableProgress
from lmmagic.tables.table import Batch, Table
from lmmagic.tables.values import as_text
from lmmagic.views import wording
from lmmagic.views.markup import Markup, faint, join, tag
from lmmagic.views.page import asset, bare, card
from lmmagic.views.tables import cells
from lmmagic.views.tables.records import brief_record
from lmmagic.views.tables.sheets import PAGE_ROWS, Sheet
from lmmagic.views.tables.summaries import duration, summary

SAVED_BYTES = 270_000  # which leaves room for a notebook's own escapes, within 300 KB
_SAVED_ROWS = 2000
_FLUSH_EVERY = 20_000  # characters, after which the deflated size is known exactly


def render(shown: Table | Comparison) -> Markup:
    return render_sheet(Sheet(shown))


def render_sheet(sheet: Sheet, link: str | None = None) -> Markup:
    """With `link`, the script asks the kernel for the rows and records that it lacks."""
    total, first = len(sheet.rows), sheet.order(sheet.first_sort)[:PAGE_ROWS]
    counts = Counter(group for groups in sheet.groups for group in groups)
    tally = cells.tally(counts)
    if len(sheet.tables) > 1:  # a row may be right for one program and wrong for another
        tally = cells.tally(counts - Counter(right=total), " in any")
    rest = f"The {len(first)} rows that matter most, of {total:,}." * (total > len(first))
    body = join(
        tag("style", asset("table.css")),
        summary(sheet),
        tag("div.lmm-filters", tally),
        sheet.grid(first),
        tag("div.lmm-pager", faint(rest)),
    )
    script = tag("script", asset("table.js"))
    room = SAVED_BYTES - len(card(body, script).encode())
    facts = {"total": total, "size": PAGE_ROWS, "sort": sheet.first_sort, "table": link}
    return card(body, script, packed=None, rows=_packed(sheet, room), **facts)


def _packed(sheet: Sheet, room: int) -> str:
    """Deflated JSON lines of the rows that matter most, and then of their ranks in each column."""
    deflater, parts, kept = zlib.compressobj(), [], list[int]()
    size = pending = 0
    rank_bytes = 2 * len(sheet.columns)
    for position in sheet.order(len(sheet.columns) - 1)[:_SAVED_ROWS]:
        row = [
            position,
            sheet.line(position),
            sheet.groups[position],
            brief_record(sheet, position),
        ]
        line = json.dumps([*row, sheet.words(position)[:1000]]).encode() + b"\n"
        if (size + pending + len(line) + rank_bytes * len(kept)) * 4 / 3 > room:
            break
        kept.append(position)
        parts.append(deflater.compress(line))
        size, pending = size + len(parts[-1]), pending + len(line)
        if pending > _FLUSH_EVERY:
            parts.append(deflater.flush(zlib.Z_SYNC_FLUSH))
            size, pending = size + len(parts[-1]), 0
    ranks = [_ranks([column.key(position) for position in kept]) for column in sheet.columns]
    parts += [
        deflater.compress(json.dumps(ranks, separators=(",", ":")).encode()),
        deflater.flush(),
    ]
    return base64.b64encode(b"".join(parts)).decode()


def _ranks(keys: Sequence[object]) -> list[int | None]:
    known = sorted({key for key in keys if key is not None})  # type: ignore[type-var]
    return list(map({key: rank for rank, key in enumerate(known)}.get, keys))


def streaming(progress: TableProgress) -> Markup:
    table, recent = progress.table, sorted(progress.recent)
    sheet = Sheet(table, recent)
    sheet.labels = progress.labels
    bar = tag("progress", value=progress.done, max=max(len(table.rows), 1))
    heading = tag("b", table.name), " ", bar, " ", pace(progress), " ", cells.tally(progress.flags)
    return bare(tag("div", heading), sheet.grid(recent) if recent else None)


def pace(progress: TableProgress) -> str:
    left = progress.seconds_left
    words = f"{progress.done:,} of {len(progress.table.rows):,} rows"
    return words if left is None else f"{words}, about {duration(max(left, 1))} left"


def as_plain_text(shown: Table | Comparison) -> str:
    lines = repr(shown).splitlines() if not isinstance(shown, Batch) else []
    if isinstance(shown, Batch):
        for label, row in zip(shown.labels, shown.rows[:PAGE_ROWS], strict=False):
            answers = " | ".join(as_text(sample.outputs) for sample in row.samples)
            flags = "".join(f" ({flag})" for flag in row.flags if flag != "failed")
            lines.append(f"{label}: {wording.brief(row.error or answers, 300)}{flags}")
        lines += [f"… {len(shown):,} rows in all"] * (len(shown) > PAGE_ROWS)
        lines += shown.heading.notes
    return "\n".join(lines).translate(wording.VISIBLE_CONTROLS)
