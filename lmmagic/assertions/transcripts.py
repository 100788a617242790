"""Makes a demonstration of a finished run."""

from __future__ import annotations

from lmmagic.assertions.demos import Demo
from lmmagic.assertions.feedback import with_counterexample
from lmmagic.assertions.query_retries import QueryRetries
from lmmagic.decoding.shaping.turns import split_system
from lmmagic.runtime.branch import Branch
from lmmagic.trace import Hole, Segment, Text


def transcript(branch: Branch, counterexamples: bool) -> Demo:
    """A finished run. As a counterexample it has each failed value and message before the fix."""
    segments: tuple[Segment, ...] = ()
    retries = QueryRetries.of(branch)
    repairs = retries.history.repairs
    own = {_holes(c.branch.segments): repairs.get(c.site) for c in branch.retry_points if c.spec}
    for segment in branch.segments:
        if counterexamples and isinstance(segment, Hole):
            told = filter(None, (retries.repair, own.get(_holes(segments))))
            if mistakes := [m for repair in told for m in repair.mistakes_in(segment.name)]:
                segments = with_counterexample(segments, mistakes)
        segments += (segment,)
    _, rest = split_system(segments)
    return tuple(Text("inserted", s.text) if isinstance(s, Hole) else s for s in rest)


def _holes(segments: tuple[Segment, ...]) -> int:
    return sum(isinstance(segment, Hole) for segment in segments)


def transcript_data(branch: Branch, counterexamples: bool) -> list[list[str]]:
    """The transcript in a form that DSPy can save."""
    return [[segment.kind, segment.text] for segment in transcript(branch, counterexamples)]
