"""Labelled rows as few-shot examples: the nearest to each input are shown before it."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lmmagic.decoding.shaping import turns
from lmmagic.decoding.shaping.similarity import TextIndex, index_of
from lmmagic.trace import Segment, Text

REASON = "the labelled rows that are nearest to this input"


@dataclass(frozen=True)
class LabelledRun:
    """A run of the program with the right values, without its system message."""

    segments: tuple[Text, ...]
    first_hole: int  # its index among the segments
    labels: dict[str, str]  # the text of each hole that had a gold value


@dataclass(frozen=True)
class Calibration:
    """An option's logit is a weighted sum of its log-probability, its likeness, and a bias."""

    model_weight: float = 1.0
    likeness_weight: float = 0.0
    biases: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class LabelledExamples:
    runs: tuple[LabelledRun, ...]
    shots: int  # how many the model is shown
    calibrations: dict[str, Calibration] = field(default_factory=dict)  # by hole
    is_cross_validating: bool = False  # then an input is never its own example
    embedder: str | None = None  # with none, rows are compared by their spelling alone

    def __getstate__(self) -> dict[str, object]:
        """Without the caches, so that a checkpoint's key is the same before and after use."""
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def teaches(self, hole: str) -> bool:
        return bool(self.shots) and hole in self._holes

    def labelled(self, hole: str) -> tuple[tuple[str, str], ...]:
        """Each row's input and its label for the hole."""
        pairs = zip(self._texts, self.runs, strict=True)
        return tuple((text, run.labels[hole]) for text, run in pairs if hole in run.labels)

    def shown_before(self, segments: tuple[Segment, ...], shots: int) -> tuple[Segment, ...]:
        """The prompt of a program's first hole, with examples.

        What all rows share is not repeated. It stays in front, where the KV cache keeps it.
        """
        system, rest = turns.split_system(segments)
        head, tail = self._split(rest)
        similarities = self._similarities(rest)
        nearest = [i for i in np.argsort(-similarities, kind="stable") if similarities[i] > -np.inf]
        roles = [s.text for s in head if s.kind == "role"]
        is_chat = roles[-1:] != ["assistant"] and any(
            s.kind == "role" for s in self.runs[0].segments
        )
        joint = Text("role", roles[-1] if roles else "user") if is_chat else Text("added", "\n\n")
        shown = [
            s
            for i in nearest[:shots][::-1]
            for s in (*self._split(self.runs[i].segments)[1], joint)
        ]
        if is_chat and tail[:1] and tail[0].kind == "role":  # the next example opens its own turn
            shown = [segment for segment in shown if segment is not joint]
        added = (Text("role" if s.kind == "role" else "added", s.text, REASON) for s in shown)
        return (*system, *head, *added, *tail)

    def likeness(
        self, segments: Sequence[Segment], hole: str, options: Sequence[str]
    ) -> NDArray[np.float64]:
        """For each option, the summed similarity of its examples, and how many they are."""
        position = {option.strip(): index for index, option in enumerate(options)}
        found = np.zeros((2, len(options)))
        similarities = self._similarities(turns.split_system(tuple(segments))[1])
        for run, similarity in zip(self.runs, similarities, strict=True):
            index = position.get(run.labels.get(hole, ""))
            if index is not None and similarity > -np.inf:
                found[:, index] += similarity, 1
        return found

    @cached_property
    def _holes(self) -> set[str]:
        return {hole for run in self.runs for hole in run.labels}

    @cached_property
    def _texts(self) -> list[str]:
        return [self._input(run.segments[: run.first_hole]) for run in self.runs]

    @cached_property
    def _index(self) -> TextIndex:
        return index_of(tuple(self._texts), self.embedder)

    @cached_property
    def _constants(self) -> set[str]:
        """Inserted texts that every row has, such as the list of labels."""
        each = ({s.text for s in turns.inputs(r.segments[: r.first_hole])} for r in self.runs)
        return set.intersection(*each) if len(self.runs) > 1 else set()

    def _input(self, segments: Sequence[Segment]) -> str:
        before = itertools.takewhile(lambda segment: segment.kind != "hole", segments)
        texts = (segment.text for segment in turns.inputs(list(before)))
        return "\n".join(text for text in texts if text not in self._constants)

    def _similarities(self, segments: Sequence[Segment]) -> NDArray[np.float64]:
        """Minus infinity for an example that is held out."""
        found = self._index.similarities(text := self._input(segments))
        if self.is_cross_validating:
            found[[own == text for own in self._texts]] = -np.inf
        return found

    @cached_property
    def _shared(self) -> list[tuple[str, str]]:
        """The segments with which every example begins."""
        prompts = ([(s.kind, s.text) for s in run.segments[: run.first_hole]] for run in self.runs)
        columns = itertools.takewhile(
            lambda column: len(set(column)) == 1, zip(*prompts, strict=False)
        )
        return [column[0] for column in columns] if len(self.runs) > 1 else []

    def _split(self, segments: Sequence[Segment]) -> tuple[list[Segment], list[Segment]]:
        """Splits a run after the last whole line or role tag that all runs share."""
        alike = list(map(operator.eq, self._shared, ((s.kind, s.text) for s in segments)))
        for index in reversed(range([*alike, False].index(False))):
            segment = segments[index]
            line, newline, rest = segment.text.rpartition("\n")
            if segment.kind == "role" or (newline and not rest):
                return [*segments[: index + 1]], [*segments[index + 1 :]]
            if newline and segment.kind == "template":
                halves = replace(segment, text=line + newline), replace(segment, text=rest)
                return [*segments[:index], halves[0]], [halves[1], *segments[index + 1 :]]
        return [], [*segments]
