"""A file of finished rows, so that a batch that was stopped computes only the rest.

It is JSON Lines and only ever grows: a format mark, then a line for each run and for each row. A
row's key is a digest of all that its answer depends on.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from io import FileIO
from pathlib import Path
from typing import Any

from lmmagic.api import files_read
from lmmagic.api.examples import Example, Mappable
from lmmagic.api.files_read import Stamps
from lmmagic.api.fingerprints import Fingerprinter, query_parts
from lmmagic.arguments import require_version
from lmmagic.errors import OptionError, warn_user
from lmmagic.models import registry
from lmmagic.runtime.scope import Scope
from lmmagic.tables.codec import Codec, Unrestorable
from lmmagic.tables.rows import Row
from lmmagic.tables.steps import pack_steps
from lmmagic.trace import Result

FORMAT, FORMAT_VERSION = "lmmagic.checkpoint", 1
_MARK = json.dumps({"format": FORMAT, "version": FORMAT_VERSION}).encode() + b"\n"
_KEY = re.compile(rb'\{"key":"(\w+)"')
_FILES_CHANGED = "Rows that had read a file which has changed since were run again."
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise OptionError(f'checkpoint is a path, such as "rows.jsonl", not {path!r:.60}.')
        self.path = Path(path).expanduser()
        self.notes: list[str] = []  # for the user
        self._offsets: dict[str, int] = {}  # of each row's line
        self._last_run: dict[str, str] = {}
        self._keys: list[str] = []
        self._is_writable = True

    @contextlib.contextmanager
    def opened(
        self, query: Mappable, keywords: Mapping[str, Any], examples: Sequence[Example]
    ) -> Iterator[None]:
        files_read.listen()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileIO(self.path, "a") as self._writer, self.path.open("rb") as self._reader:
            self._read()
            self._begin(query, keywords, examples)
            try:
                yield
            finally:
                os.fsync(self._writer.fileno())

    def _read(self) -> None:
        line = self._reader.readline(200)
        if not line.endswith(b"\n") and _MARK.startswith(line):  # new, or stopped within its mark
            self._writer.write(_MARK[len(line) :])
            return
        try:
            mark = json.loads(line)
        except ValueError:
            mark = None
        if not isinstance(mark, dict) or mark.get("format") != FORMAT:
            raise OptionError(f"{self.path} exists and is no checkpoint. Name a new file.")
        require_version(self.path, mark.get("version"), FORMAT_VERSION)
        offset = len(line)
        for line in self._reader:
            if key := _KEY.match(line):
                self._offsets[key[1].decode()] = offset
            else:
                with contextlib.suppress(*_DAMAGE):
                    self._last_run = dict(json.loads(line)["run"])
            offset += len(line)
        if not line.endswith(b"\n"):  # the process was killed within a line
            self._writer.write(b"\n")

    def _begin(
        self, query: Mappable, keywords: Mapping[str, Any], examples: Sequence[Example]
    ) -> None:
        printer, run = Fingerprinter(), {}
        parts = query_parts(query, keywords) | {"model": model_of(query, keywords)}
        from_rows = {f"`{name}`" for name in examples[0].columns} if examples else set()
        for name, part in parts.items():
            if name in from_rows and name.strip("`") not in keywords:
                continue
            run[name] = printer.digest(part)
            if printer.opaque:
                warn_user(
                    f"The checkpoint cannot see into the {printer.opaque[0]} in {name}. "
                    f"If that has changed, delete {self.path}."
                )
                printer.opaque.clear()
        shared, seen = printer.digest(sorted(run.items())), Counter[str]()
        for example in examples:
            inputs = printer.digest(example.inputs)
            seen[inputs] += 1  # equal rows keep their own samples
            self._keys.append(printer.digest(f"{shared} {inputs} {seen[inputs]}"))
        self._codec = Codec([*_own_records(), *printer.definitions], strict=True)
        if self._offsets and self._offsets.keys().isdisjoint(self._keys):
            changed = [n for n in {**run, **self._last_run} if run.get(n) != self._last_run.get(n)]
            what = ", ".join(changed[:5]) or "the rows"
            self.notes.append(f"No row of {self.path.name} was reused. What changed: {what}.")
        if run != self._last_run:
            self._append({"run": run})

    def restored(self, position: int) -> Row | None:
        """Raises `Unrestorable` if the row holds a class that has not been seen yet."""
        if (offset := self._offsets.get(self._keys[position])) is None:
            return None
        self._reader.seek(offset)
        try:
            entry = json.loads(self._reader.readline())
            if any(files_read.stamp(path) != old for path, old in entry.get("files", {}).items()):
                self.notes += [_FILES_CHANGED] * (_FILES_CHANGED not in self.notes)
                return None
            return self._codec.decode_row(entry["row"])
        except _DAMAGE:
            return None

    def keep(self, position: int, value: Any, results: list[Result], read: Stamps) -> None:
        if (row := self.encoded(value, results)) is not None:
            files = {path: stamp for path, stamp in read.items() if stamp}
            self._append({"key": self._keys[position], "row": row, "files": files})

    def encoded(self, value: Any, results: list[Result]) -> dict[str, Any] | None:
        """Also learns the classes that the program itself defines."""
        for result in results:
            pack_steps(result)
        try:
            return self._codec.encode_row(Row({}, results, value=value))
        except Unrestorable as error:
            self._tell(f"Rows that hold a {error} are left out of the checkpoint: it holds data.")
            return None

    def _append(self, entry: dict[str, Any]) -> None:
        """In one unbuffered write, so that a killed process loses no finished row."""
        line = json.dumps(entry, separators=(",", ":")).encode() + b"\n"
        try:
            while line and self._is_writable:
                line = line[self._writer.write(line) :]
        except OSError as error:  # the rows are still worth having in memory
            self._is_writable = False
            self._tell(f"{self.path} takes no more rows: {error.strerror}. Save the batch.")

    def _tell(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
            warn_user(message)


def model_of(query: Mappable, keywords: Mapping[str, Any]) -> Any:
    """The model that its rows will use, loaded, where that can be known without running them."""
    program, chosen = query.program, {**query.options, **keywords}.get("model")
    if chosen is None and program.model:
        scope = Scope(program, {**query.names, **keywords})
        try:
            chosen = eval(program.model.code, {"__builtins__": scope.outside})
        except NameError:  # it comes from the row, or from the program's own variables
            return None
    if not program.holes:
        return chosen or registry.default_model()
    return registry.model(chosen)


def _own_records() -> list[Any]:
    """Such as a tool call or a passage."""
    modules = [module for name, module in list(sys.modules.items()) if name[:8] == "lmmagic."]
    held = (one for module in modules for one in vars(module).values())
    return [one for one in held if isinstance(one, type) and dataclasses.is_dataclass(one)]
