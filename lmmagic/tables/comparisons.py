"""Evaluations of the same rows side by side, each tested against the first."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lmmagic.errors import OptionError
from lmmagic.tables import frames
from lmmagic.tables.evaluations import Evaluation
from lmmagic.tables.statistics import LEVEL, holm, paired_p_value
from lmmagic.tables.table import Saved
from lmmagic.tables.values import as_text


@dataclass(frozen=True)
class Difference:
    """How one evaluation differs from the baseline, on the rows that both scored."""

    name: str
    baseline: str
    gain: float  # in the mean score
    fixed: list[int]  # the positions of the rows that score higher
    broke: list[int]
    p_value: float  # adjusted for the number of comparisons

    @property
    def is_significant(self) -> bool:
        return self.p_value < LEVEL

    def __str__(self) -> str:
        name, baseline = f"“{self.name}”", f"“{self.baseline}”"
        if not (self.fixed or self.broke):
            return f"{name} scores as {baseline} does on every row."
        rows = "row" if len(self.fixed) == 1 else "rows"
        counts = f"fixed {len(self.fixed):,} {rows} and broke {len(self.broke):,}"
        p = "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"
        if not self.is_significant:
            return f"Against {baseline}, {name} {counts}. That could be chance ({p})."
        verdict = "better" if self.gain > 0 else "worse"
        return f"{name} is {verdict} than {baseline}: it {counts}. Chance is unlikely ({p})."


class Comparison(Saved):
    kind = "comparison"

    def __init__(self, evaluations: Mapping[str, Evaluation]) -> None:
        self.evaluations = dict(evaluations)

    def __getitem__(self, name: str) -> Evaluation:
        return self.evaluations[name]

    @property
    def baseline(self) -> Evaluation:
        return next(iter(self.evaluations.values()))

    @property
    def differences(self) -> dict[str, Difference]:
        first, *others = self.evaluations
        changes = [_changes(self.baseline, self[name]) for name in others]
        p_values = holm([paired_p_value(list(some.values())) for some in changes])
        return {
            name: Difference(
                name,
                first,
                statistics.fmean(some.values()),
                [position for position, change in some.items() if change > 0],
                [position for position, change in some.items() if change < 0],
                p_value,
            )
            for name, some, p_value in zip(others, changes, p_values, strict=True)
            if some
        }

    def summary(self) -> Any:
        """A DataFrame with a line for each evaluation."""
        import pandas

        lines, differences = [], self.differences
        for name, one in self.evaluations.items():
            low, high = one.interval or (None, None)
            line = {"score": one.score, "low": low, "high": high, "seconds": one.seconds}
            line["generated_tokens"] = one.generated_tokens
            if found := differences.get(name):
                line |= {"fixed": len(found.fixed), "broke": len(found.broke), "p": found.p_value}
            lines.append(line)
        return frames.input_frame(None, lines).set_axis(pandas.Index(self.evaluations, name="name"))

    def to_pandas(self) -> Any:
        """The input's index and columns, then each evaluation's as "name: column"."""
        columns: frames.Columns = {}
        for name, one in self.evaluations.items():
            positions, own = one.columns()
            firsts = [i for i, p in enumerate(positions) if not i or positions[i - 1] != p]
            columns |= {
                f"{name}: {key}": [values[i] for i in firsts] for key, values in own.items()
            }
        return frames.joined(self.baseline.input_frame(), range(len(self.baseline.rows)), columns)

    def correct(self, position: int, /, **values: Any) -> None:
        self.baseline.correct(position, **values)

    def corrections(self) -> Any:
        return self.baseline.corrections()

    def document(self) -> dict[str, Any]:
        return {"evaluations": {name: one.document() for name, one in self.evaluations.items()}}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        saved = document["evaluations"].items()
        return cls({name: Evaluation.from_document(one) for name, one in saved})

    def __repr__(self) -> str:
        lines = [
            f"{name}: {one.summary() or 'no score'}; {one.seconds:.1f} s, "
            f"{one.generated_tokens:,} tokens"
            for name, one in self.evaluations.items()
        ]
        return "\n".join([*lines, *map(str, self.differences.values())])


def compare(evaluations: Mapping[str, Evaluation] | Sequence[Evaluation]) -> Comparison:
    """Set finished evaluations of the same rows side by side. The first is the baseline."""
    named = by_name(evaluations)
    if len(named) < 2 or not all(isinstance(one, Evaluation) for one in named.values()):
        raise OptionError('compare takes two evaluations or more, as {"before": a, "after": b}.')
    (first, baseline), *others = named.items()
    for name, other in others:
        if why := _mismatch(baseline, other):
            raise OptionError(f"{first} and {name} cannot be compared: {why}.")
    return Comparison(named)


def by_name(given: Any) -> dict[str, Any]:
    """A dict as it is, and a list by its items' own names."""
    if isinstance(given, Mapping):
        return {str(name): one for name, one in given.items()}
    named: dict[str, Any] = {}
    for number, one in enumerate(given if isinstance(given, Sequence) else [given], 1):
        own = one.name if isinstance(one, Evaluation) else getattr(one, "__name__", None)
        name = own or type(one).__name__
        named[f"{name} {number}" if name in named else name] = one
    return named


def _mismatch(first: Evaluation, second: Evaluation) -> str:
    if len(first.rows) != len(second.rows):
        return f"they have {len(first.rows):,} and {len(second.rows):,} rows"
    measures = [(one.heading.metric, {*one.heading.gold.values()}) for one in (first, second)]
    if measures[0] != measures[1]:
        return "they were scored by different metrics or gold columns"
    used = [*first.heading.read, *second.heading.read, *first.heading.gold.values()]
    for label, one, other in zip(first.labels, first.rows, second.rows, strict=True):
        for name in (name for name in used if name in one.inputs and name in other.inputs):
            if as_text(one.inputs[name]) != as_text(other.inputs[name]):
                return f"they differ in {name} at row {label}"
    return ""


def _changes(before: Evaluation, after: Evaluation) -> dict[int, float]:
    return {
        position: new.score - old.score
        for position, (old, new) in enumerate(zip(before.rows, after.rows, strict=True))
        if old.score is not None and new.score is not None
    }
