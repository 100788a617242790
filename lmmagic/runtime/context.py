"""The `context` that programs and decorators can read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lmmagic.decoding.scheduler import drive
from lmmagic.decoding.scoring import ScoringResult, score_values
from lmmagic.decoding.session import Session
from lmmagic.trace import Segment


@dataclass(eq=False, repr=False)
class ProgramContext:
    """Always describes the branch that is running, whose prompt and holes `_running` gives."""

    _run: Session
    output_writer: Any
    _running: Callable[[], tuple[Sequence[Segment], dict[str, Any]]]

    def __deepcopy__(self, memo: dict[int, Any]) -> ProgramContext:
        return self

    @property
    def prompt(self) -> str:
        return self._run.text(self._running()[0])

    @property
    def role(self) -> str:
        """Of the turn that is being written. Empty before the first role tag."""
        return next((s.text for s in reversed(self._running()[0]) if s.kind == "role"), "")

    @property
    def num_calls(self) -> int:
        return self._run.usage.model_queries

    def get_all_vars(self) -> dict[str, Any]:
        return dict(self._running()[1])

    variable_values = property(get_all_vars)

    def get_var(self, name: str) -> Any:
        return self._running()[1].get(name)

    def score(self, values: Sequence[Any] | str) -> ScoringResult:
        """How likely each value is to come next."""
        listed = [values] if isinstance(values, str) else list(values)
        return drive(self._run.counted(score_values(self._run, self._running()[0], listed)))
