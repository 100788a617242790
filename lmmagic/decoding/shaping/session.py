"""What shaping needs of a run, beyond what decoding does."""

from dataclasses import dataclass

from lmmagic.decoding.session import Session
from lmmagic.decoding.shaping.examples import LabelledExamples


@dataclass(eq=False, kw_only=True)
class ShapingSession(Session):
    examples: LabelledExamples | None = None
