"""LMQL's output writers, which watch a query as it runs and answer its `input()`."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from lmmagic.awaiting import settle
from lmmagic.errors import LMMagicError
from lmmagic.runtime.branch import Progress
from lmmagic.runtime.context import ProgramContext


class BaseOutputWriter:
    """Subclasses may override either method with an `async def` or a plain one."""

    allows_input = True  # for subclasses that do not call __init__

    def __init__(self, allows_input: bool = True) -> None:
        self.allows_input = allows_input

    def input(self, *arguments: Any) -> Any:
        if not self.allows_input:
            raise LMMagicError("This query asks for input(), and its output writer allows none.")
        return builtins.input(*arguments)

    def add_interpreter_head_state(
        self,
        variable: str,
        head: int,
        prompt: str,
        where: str,
        trace: Any,
        is_valid: bool | None,
        is_final: str,
        mask: Any,
        num_tokens: int,
        program_variables: ProgramContext,
    ) -> Any:
        """Called at each token. `trace` is the hole so far, and `mask` its allowed count."""


class PrintingOutputWriter(BaseOutputWriter):
    """Prints the prompt as it grows."""

    def __init__(self) -> None:
        super().__init__()
        self._printed = ""

    def add_interpreter_head_state(self, variable: str, head: int, prompt: str, *_: Any) -> None:
        self._print(prompt)

    def finish(self, prompt: str) -> None:
        self._print(f"{prompt}\n")
        self._printed = ""

    def _print(self, text: str) -> None:
        if not self._printed.startswith(text):
            is_longer = text.startswith(self._printed)
            print(text[len(self._printed) :] if is_longer else f"\n{text}", end="", flush=True)
            self._printed = text


class StreamingOutputWriter(PrintingOutputWriter):
    """Prints one hole, or every hole, as it grows."""

    def __init__(self, variable: str | None = None) -> None:
        super().__init__()
        self._variable = variable

    def add_interpreter_head_state(self, variable: str, *state: Any) -> None:
        if self._variable in (None, variable):
            hole = state[3]
            self._print(hole.text)

    def finish(self, prompt: str) -> None:
        self._printed = ""


def observer(writer: Any) -> Callable[[Progress], None]:
    def tell(progress: Progress) -> None:
        if progress.hole is None:
            return
        run, hole = progress.branch.run, replace(progress.hole(), text=progress.text)
        prompt = run.text((*progress.branch.segments, hole))
        allowed = hole.steps[-1].allowed if hole.steps else None
        state = hole.clause, hole, None, "var", allowed, hole.tokens, run.context
        settle(writer.add_interpreter_head_state(hole.name, 0, prompt, *state))

    return tell
