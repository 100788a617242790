"""A call of a predictor or a named query, made under assertions."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from lmmagic.assertions.repair import Repair, Target
from lmmagic.constraints.subject import Finished
from lmmagic.runtime.branch import Branch
from lmmagic.trace import Segment


@dataclass(frozen=True)
class CallResult:
    """What a call came to. `value` is what its caller gets."""

    value: Any
    outputs: Mapping[str, Any] = field(default_factory=dict)
    finished: Mapping[str, Finished] = field(default_factory=dict)
    segments: tuple[Segment, ...] = ()
    branch: Branch | None = None  # of a query, as it ended


@dataclass(frozen=True)
class PendingCall:
    """A call that is about to be made. If `known` is set, it was made before and need not be."""

    site: Hashable
    question: tuple[Hashable, str]  # what is called, and the repr of its inputs
    repair: Repair | None
    known: CallResult | None
    callers: Mapping[FrameType, int]  # with the instruction at which each stands


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedCall(Target):
    request: PendingCall
    inputs: Mapping[str, Any]
    segments: tuple[Segment, ...]
    position: int  # how many segments the calling query had written
    branch: Branch | None
