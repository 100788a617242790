"""What batches and evaluations have in common, and the batch itself."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, SupportsIndex, overload

from lmmagic.errors import LMMagicError, OptionError, did_you_mean
from lmmagic.files import write_whole
from lmmagic.tables import frames
from lmmagic.tables.codec import Codec
from lmmagic.tables.gold import value_at
from lmmagic.tables.rows import Row
from lmmagic.tables.values import plain

FORMAT_VERSION = 1


class Interrupted(LMMagicError):
    """Stands in the place of a row that an interrupt kept from finishing."""


@dataclass
class Heading:
    """What is known of a table apart from its rows."""

    name: str = "query"
    holes: list[str] = field(default_factory=list)
    read: list[Any] = field(default_factory=list)  # the columns that the program reads
    gold: dict[str, Any] = field(default_factory=dict)
    metric: str = ""
    seconds: float = 0.0
    was_interrupted: bool = False
    notes: list[str] = field(default_factory=list)


class Saved:
    """Shows itself in a notebook, and saves as JSON that `lmmagic.load` reads."""

    kind: ClassVar[str]

    def document(self) -> dict[str, Any]:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        mark = {"format": f"lmmagic.{self.kind}", "version": FORMAT_VERSION}
        write_whole(path, json.dumps(mark | self.document(), separators=(",", ":")).encode())

    def to_html(self) -> str:
        """The table, fit to be a file of its own."""
        return f'<meta charset="utf-8">{self._repr_html_()}'

    def _repr_html_(self) -> str:
        return str(_view().render(self))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(_view().as_plain_text(self))


def _view() -> Any:
    """Looked up by name, so that this module stays below the views."""
    return importlib.import_module("lmmagic.views.tables.card")


class Table(Saved):
    """`frame` is the DataFrame that the rows came from, if they came from one."""

    def __init__(self, rows: list[Row], frame: Any = None, heading: Heading | None = None) -> None:
        self.rows, self.frame, self.heading = rows, frame, heading or Heading()

    @property
    def name(self) -> str:
        return self.heading.name

    @property
    def seconds(self) -> float:
        return self.heading.seconds

    @property
    def was_interrupted(self) -> bool:
        return self.heading.was_interrupted

    @property
    def labels(self) -> Sequence[Any]:
        """What the user calls each row: its index label, or else its position."""
        return range(len(self.rows)) if self.frame is None else self.frame.index.tolist()

    def columns(self) -> tuple[list[int], frames.Columns]:
        """The columns that go beside the inputs, and the position of each line's row."""
        return frames.answer_columns(self.rows, self.heading.holes)

    def input_frame(self) -> Any:
        return frames.input_frame(self.frame, [row.inputs for row in self.rows])

    def to_pandas(self) -> Any:
        """The input's index and columns, then the answers. Each sample has a line of its own."""
        return frames.joined(self.input_frame(), *self.columns())

    def correct(self, position: int, /, **values: Any) -> None:
        """Note the right values of a row's holes. With none, its answer is right as it is."""
        row = self.rows[position]
        known = self.correctable(row)
        for name in values.keys() - known:
            raise OptionError(f"The program has no hole {name}.{did_you_mean(name, known)}")
        if not values and (row.error or not row.samples):
            raise OptionError(f"Row {self.labels[position]} has no answer to confirm.")
        row.corrected = row.corrected | values if values else {k: row.outputs[k] for k in known}

    def correctable(self, row: Row) -> list[str]:
        named = [path.partition(".")[0] for path in self.heading.gold]
        return list(dict.fromkeys(named or (not row.error and row.outputs) or self.heading.holes))

    def corrections(self) -> Any:
        """The corrected rows, with a hole's right value in its gold column or under its name."""
        positions = [position for position, row in enumerate(self.rows) if row.corrected]
        rows, frame = [self.rows[p] for p in positions], self.input_frame().take(positions).copy()
        holes = dict.fromkeys(name for row in rows for name in row.corrected) or self.heading.holes
        for path, column in (self.heading.gold or {hole: hole for hole in holes}).items():
            values = [
                value_at(row.corrected, path)
                if path.partition(".")[0] in row.corrected
                else row.inputs.get(column)
                for row in rows
            ]
            frame[column] = frames.series(list(map(plain, values))).array
        return frame

    def document(self) -> dict[str, Any]:
        codec = Codec()
        return {
            "heading": codec.encode(vars(self.heading)),
            "frame": None if self.frame is None else codec.encode(frames.layout(self.frame)),
            "rows": [codec.encode_row(row) for row in self.rows],
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        codec = Codec()
        rows = [codec.decode_row(row) for row in document["rows"]]
        layout = codec.decode(document["frame"])
        frame = frames.rebuilt(layout, [row.inputs for row in rows]) if layout else None
        return cls(rows, frame, Heading(**codec.decode(document["heading"])))


class Batch(Table, list[Any]):
    """For each row, in order: what the query gave for it, or the exception that it raised."""

    kind = "batch"

    def __init__(self, rows: list[Row], frame: Any = None, heading: Heading | None = None) -> None:
        Table.__init__(self, rows, frame, heading)
        list.__init__(self, map(_item, rows))
        self.variables: dict[str, Any] = {}  # the program's own, from the first row that passed

    @property
    def errors(self) -> dict[int, Exception]:
        return {i: self[i] for i, row in enumerate(self.rows) if row.error or not row.samples}

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...

    @overload
    def __getitem__(self, index: slice) -> Batch: ...

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if not isinstance(index, slice):
            return list.__getitem__(self, index)
        frame = self.input_frame().iloc[index]  # through which the rows keep their numbers
        part = Batch(self.rows[index], frame, replace(self.heading, seconds=0.0, notes=[]))
        part[:] = list.__getitem__(self, index)
        return part


def _item(row: Row) -> Any:
    if row.error:
        return LMMagicError(row.error)
    return row.value if row.samples else Interrupted(frames.UNFINISHED)
