"""One program within a branch: the outermost query, or a nested one."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from lmmagic.constraints.subject import Finished
from lmmagic.language.program import HoleSpec, Native, Part, Placeholder, Prompt
from lmmagic.models import messages
from lmmagic.runtime.decorators import LMQLDecorator
from lmmagic.runtime.interpreter import Interpreter
from lmmagic.tables import empty_cells
from lmmagic.tables.values import is_missing
from lmmagic.trace import Text


@dataclass(frozen=True)
class NestedCall:
    """The caller's hole, while a nested query fills it."""

    spec: HoleSpec
    start: int  # where the callee's segments begin
    node: ast.expr | None  # the call, if it stands in a where
    decorators: tuple[LMQLDecorator, ...]


@dataclass(eq=False)
class Activation:
    interpreter: Interpreter
    call: NestedCall | None = None
    prompt: Prompt | None = None  # the string that is being written
    pending: tuple[Part, ...] = ()  # and what is left of it
    statement: Native | None = None  # about to run, through the retry hooks
    finished: dict[str, Finished] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    def fork(self) -> Activation:
        copies = {"finished": dict(self.finished), "values": dict(self.values)}
        return replace(self, interpreter=self.interpreter.fork(), **copies)  # type: ignore[arg-type]

    def begin(self, prompt: Prompt) -> None:
        """A string's placeholders are evaluated before its holes, unless they wait for one."""
        late = self.interpreter.program.late_placeholders
        pieces = (
            [p] if isinstance(p, HoleSpec) or p in late else self.texts(p) for p in prompt.parts
        )
        self.pending = tuple(piece for some in pieces for piece in some)
        self.prompt = prompt

    def texts(self, part: Text | Placeholder) -> Iterator[Text]:
        if not isinstance(part, Placeholder):
            yield part
            return
        value = self.interpreter.evaluate(part.expression)
        if isinstance(value, Text):  # from a query of lmmagic's own
            yield value
        elif messages.is_chat(value):
            for message in value if empty_cells.running.get() else ():
                if not message.get("tool_calls"):
                    self._spelt(part, message.get("content"))
            yield from messages.segments_of(value, part.source)
        else:
            yield Text("inserted", self._spelt(part, value), part.source)

    def _spelt(self, part: Placeholder, value: Any) -> str:
        """In a batch, a row's empty cell must not become the text "None" or "nan"."""
        text, program = str(value), self.interpreter.program
        if cells := empty_cells.running.get():
            names = part.expression.names
            if is_missing(value) and not names.isdisjoint(cells.values):
                raise empty_cells.EmptyCell.of(part.source)
            if cells.spelt_in(text):
                is_own = program.source.text == cells.program  # a callee's inputs are all computed
                read = program.origins(names) if is_own else set(names)
                computed = read & program.assigned if is_own else read - set(program.holes)
                variables = {name: self.interpreter.lookup(name) for name in read}
                cells.check(text, part.source, variables, computed, is_own)
        return text

    def unreached(self, names: frozenset[str]) -> set[str]:
        """Those that are holes with no value yet, or that this string is about to decode again."""
        again = {part.name for part in self.pending if isinstance(part, HoleSpec)}
        holes = names.intersection(self.interpreter.program.holes)
        return {name for name in holes if name in again or name not in self.finished}
