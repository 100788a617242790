"""Remembers where each line of a search ended, so that the views can draw its tree."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, replace

from lmmagic.decoding.cursor import Cursor
from lmmagic.runtime.branch import Branch
from lmmagic.trace import Hole, Pruned, Segment

MAX_PRUNED = 40


@dataclass(frozen=True)
class _Tip:
    before: tuple[Segment, ...]
    name: str
    cursor: Cursor
    score: float
    reason: str = "outscored"

    def traced(self) -> Pruned:
        holes = [(hole.name, hole.steps) for hole in self.before if isinstance(hole, Hole)]
        holes.append((self.name, self.cursor.steps))
        texts = tuple((name, tuple(step.text for step in steps)) for name, steps in holes)
        return Pruned(texts, self.score, self.reason)


class Tips:
    """The adopted hypotheses that nothing has continued, by their cursor or finished branch."""

    def __init__(self) -> None:
        self._tips: dict[Cursor | Branch, _Tip] = {}

    def grow(self, branch: Branch, name: str, cursor: Cursor, score: float) -> None:
        for earlier in cursor.lineage():
            if self._tips.pop(earlier, None):
                break
        self._tips[cursor] = _Tip(branch.segments, name, cursor, score)

    def carry(self, value: Cursor, following: Cursor | Branch, score: float) -> None:
        """The program took the value, and ran on to its next hole or its end."""
        self._tips[following] = replace(self._tips.pop(value), score=score)

    def fail(self, value: Cursor) -> None:
        self._tips[value] = replace(self._tips[value], reason="failed a check")

    def pruned(self, survivors: Iterable[Branch]) -> list[Pruned]:
        """All other lines, or those that came furthest if there are many."""
        kept = set(survivors)
        lost = (tip for key, tip in self._tips.items() if key not in kept)
        furthest = heapq.nlargest(MAX_PRUNED, lost, key=lambda t: (len(t.before), t.cursor.count))
        return [tip.traced() for tip in furthest]
