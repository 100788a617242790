"""What all branches of one run share: a decoding session, a referee and the observers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from lmmagic.decoding.session import Session
from lmmagic.decoding.writer import Filled
from lmmagic.trace import Attempt, Hole, Pruned

if TYPE_CHECKING:
    from lmmagic.language.program import Checks, Native
    from lmmagic.runtime.branch import Branch
    from lmmagic.runtime.opening import OpenHole


class Referee(Protocol):
    """Decides what a false assertion leads to."""

    @property
    def retries(self) -> int: ...

    def review(self, branch: Branch, checks: Checks) -> None:
        """Let the branch go on, send it back to a checkpoint, or raise."""

    def amend(self, branch: Branch, opened: OpenHole) -> OpenHole:
        """The hole as a retry should see it."""

    def execute(self, branch: Branch, statement: Native) -> None:
        """Run a statement that may call a predictor or a query."""

    def attempts(self, branch: Branch, current: Attempt) -> list[Attempt]:
        """All attempts so far, ending in `current` with its verdicts."""


@dataclass(frozen=True)
class Progress:
    """The branch that moved last, and its hole so far. The hole is built only if it is read."""

    branch: Branch
    name: str = ""
    text: str = ""
    hole: Callable[[], Hole] | None = None
    found: tuple[OpenHole, Filled] | None = None  # a value that the branch is about to get


@dataclass(eq=False)
class Run(Session):
    referee: Referee
    observers: Sequence[Callable[[Progress], None]] = ()
    output_writer: Any = None
    progress: Progress | None = None
    pruned: list[Pruned] = field(default_factory=list)

    def report(self, progress: Progress) -> None:
        self.progress = progress
        for observer in self.observers:
            observer(progress)
