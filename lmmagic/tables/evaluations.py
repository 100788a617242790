"""A table whose rows have been judged, and what they add up to."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lmmagic.errors import OptionError
from lmmagic.tables import frames
from lmmagic.tables.gold import matches, value_at
from lmmagic.tables.rows import Row
from lmmagic.tables.statistics import are_shares, interval
from lmmagic.tables.table import Table
from lmmagic.tables.values import as_text, plain
from lmmagic.trace import Attempt

NO_ANSWER = "(no answer)"
MOST_LABELS = 200


@dataclass
class EvaluatedAssertion:
    kind: Literal["assert", "suggest"]
    condition: str
    message: str
    passed: int  # rows on which it held at once
    repaired: int
    failed: int


class Evaluation(Table):
    kind = "evaluation"

    @property
    def inputs(self) -> list[Row]:
        return self.rows

    @property
    def scores(self) -> list[float]:
        """Of the rows that have one."""
        return [row.score for row in self.rows if row.score is not None]

    @property
    def score(self) -> float | None:
        return statistics.fmean(scores) if (scores := self.scores) else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Where the score on all rows of this kind lies, with 95% confidence."""
        return interval(self.scores)

    @property
    def generated_tokens(self) -> int:
        return sum(row.generated_tokens for row in self.rows)

    @property
    def field_scores(self) -> dict[str, float]:
        """The share that is right, for each hole that has gold and for each field of a record."""
        return {path: statistics.fmean(marks) for path, marks in self.field_marks().items()}

    def field_marks(self) -> dict[str, list[bool]]:
        marked = [row for row in self.rows if row.marks]
        paths = dict.fromkeys(path for row in marked for path in row.marks)
        parents = {path[:dot] for path in paths for dot, sign in enumerate(path) if sign == "."}
        return {
            path: [mark for row in marked if (mark := _mark(row, path)) is not None]
            for path in paths
            if path not in parents
        }

    def label_pairs(self, hole: str) -> dict[int, tuple[str, str]] | None:
        """By position, each judged row's expected label and its answer. None if no labels."""
        rows = {p: row for p, row in enumerate(self.rows) if hole in row.expected and row.marks}
        pairs = [
            (row.expected[hole], None if row.error else value_at(row.outputs, hole))
            for row in rows.values()
        ]
        if not all(_can_be_label(plain(value)) for pair in pairs for value in pair):
            return None
        spelt = {as_text(value).strip(): value for pair in pairs for value in pair}
        if not pairs or len(spelt) > MOST_LABELS:
            return None
        expected = {as_text(wanted).strip(): wanted for wanted, _ in pairs}
        labels = {"": NO_ANSWER}
        for text, value in spelt.items():  # " Yes" and "yes" are one label, spelt as the gold is
            same = (label for label, wanted in expected.items() if matches(value, wanted))
            labels.setdefault(text, next(same, text))
        return {
            position: (labels[as_text(wanted).strip()], labels[as_text(value).strip()])
            for position, (wanted, value) in zip(rows, pairs, strict=True)
        }

    def confusion(self, hole: str | None = None) -> Any:
        """The confusion matrix as a DataFrame: expected labels down, and answers across."""
        import pandas

        pairs = self.label_pairs(hole or next(iter(self.heading.gold), "")) or {}
        if not (counts := Counter(pairs.values())):
            raise OptionError(f"A confusion matrix needs gold of at most {MOST_LABELS} labels.")
        down, across = axes(counts)
        return pandas.DataFrame(
            [[counts[wanted, given] for given in across] for wanted in down],
            pandas.Index(down, name="expected"),
            pandas.Index(across, name="answer"),
        )

    @property
    def assertions(self) -> list[EvaluatedAssertion]:
        attempts = [attempt for row in self.rows for attempt in row.attempts]
        verdicts = [v for attempt in attempts for v in (*attempt.passed, *attempt.failures)]
        named = {v.place: v for v in sorted(verdicts, key=lambda verdict: bool(verdict.message))}
        counts = Counter(pair for row in self.rows for pair in _outcomes(row.attempts).items())
        return [
            EvaluatedAssertion(
                verdict.kind,
                verdict.condition,
                verdict.message,
                *(counts[place, outcome] for outcome in ("passed", "repaired", "failed")),
            )
            for place, verdict in sorted(named.items(), key=lambda item: item[0])
        ]

    def columns(self) -> tuple[list[int], frames.Columns]:
        positions, answers = super().columns()
        rows = [self.rows[position] for position in positions]
        judged: frames.Columns = {}
        if any(row.right is not None for row in rows):
            judged["right"] = [row.right for row in rows]
        if len(paths := list(self.field_marks())) > 1:
            judged |= {f"{path}_right": [_mark(row, path) for row in rows] for path in paths}
        for name in ("score", "status", "messages", "generated_tokens"):
            judged[name] = [getattr(row, name) for row in rows]
        judged["attempts"] = [len(row.attempts) for row in rows]
        return positions, frames.beside(answers, judged)

    def summary(self) -> str:
        """The score in words, such as "50% right (38% to 62%), 30 of 60"."""
        scores, mean = self.scores, self.score
        if mean is None:
            return ""
        spell = self.spelt
        span = f" ({spell(ends[0])} to {spell(ends[1])})" if (ends := self.interval) else ""
        if self.is_accuracy:
            return f"{spell(mean)} right{span}, {round(sum(scores)):,} of {len(scores):,}"
        return f"score {spell(mean)}{span}"

    def spelt(self, score: float) -> str:
        """An accuracy reads as 0% or 100% only if it is that."""
        if not self.is_accuracy:
            return f"{score:.3g}"
        digits = next((d for d in range(5) if 0 < round(100 * score, d) < 100), 0)
        return f"{score:.{digits}%}"

    @property
    def is_accuracy(self) -> bool:
        return set(self.scores) <= {0, 1}

    def settle(self) -> None:
        """A metric tells right from wrong only if all its scores lie from 0 to 1."""
        if self.heading.metric and not are_shares(self.scores):
            for row in self.rows:
                row.right = all(row.marks.values()) if row.marks else None

    def __repr__(self) -> str:
        counts = Counter[str](row.status for row in self.rows)
        order = ("passed", "repaired", "failed", "wrong", "cut", "unfinished")
        tally = ", ".join(f"{counts[status]:,} {status}" for status in order if counts[status])
        return f"<Evaluation of {self.name}: {'; '.join(filter(None, [self.summary(), tally]))}>"


def axes(counts: Counter[tuple[str, str]]) -> tuple[list[str], list[str]]:
    """The expected labels, and the answers in the same order so that right is the diagonal."""
    down = sorted({wanted for wanted, _ in counts})
    return down, down + sorted({given for _, given in counts} - set(down))


def _can_be_label(value: Any) -> bool:
    """A column of whole numbers holds floats once it has an empty cell."""
    return isinstance(value, str | int | None) or (isinstance(value, float) and value.is_integer())


def _mark(row: Row, path: str) -> bool | None:
    """A field that neither the answer nor its gold has is right, unless the row failed."""
    if path in row.marks:
        return row.marks[path]
    for outer, mark in row.marks.items():
        if path.startswith(f"{outer}."):
            return mark
    is_judged = row.marks and any(path.startswith(f"{hole}.") for hole in row.expected)
    return not row.error if is_judged else None


def _outcomes(attempts: Sequence[Attempt]) -> dict[tuple[int, str, str], str]:
    """An assertion that failed, and that the last attempt did not reach, is still failed."""
    ever = {verdict.place for attempt in attempts for verdict in attempt.failures}
    held = {v.place for last in attempts[-1:] for v in last.passed}
    held -= {v.place for last in attempts[-1:] for v in last.failures}
    return dict.fromkeys(ever, "failed") | {p: "repaired" if p in ever else "passed" for p in held}
