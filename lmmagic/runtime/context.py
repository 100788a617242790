"""The `context` that programs and decorators can read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lmmagic.decoding.scheduler import drive
from lmmagic.decoding.scoring import ScoringResult, score_values
from lmmagic.runtime.run import Run

if TYPE_CHECKING:
    from lmmagic.runtime.branch import Branch


class Context:
    """Always describes the branch that is running."""

    def __init__(self, run: Run) -> None:
        self._run = run

    def __deepcopy__(self, memo: dict[int, Any]) -> Context:
        return self

    @property
    def _branch(self) -> Branch:
        assert self._run.progress is not None
        return self._run.progress.branch

    @property
    def prompt(self) -> str:
        return self._run.text(self._branch.segments)

    @property
    def output_writer(self) -> Any:
        return self._run.output_writer

    @property
    def num_calls(self) -> int:
        return self._run.usage.model_queries

    @property
    def variable_values(self) -> dict[str, Any]:
        return self.get_all_vars()

    def get_all_vars(self) -> dict[str, Any]:
        return dict(self._branch.stack[-1].values)

    def get_var(self, name: str) -> Any:
        return self._branch.stack[-1].values.get(name)

    def score(self, values: Sequence[Any] | str) -> ScoringResult:
        """How likely each value is to come next."""
        listed = [values] if isinstance(values, str) else list(values)
        return drive(self._run.counted(score_values(self._run, self._branch.segments, listed)))
