"""Tokens as people read them: a character that took several tokens is shown whole."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import regex

from lmmagic.trace import Step

_WHITE_SPACE = str.maketrans({" ": "·", "\n": "↵", "\t": "⇥"})
_GRAPHEME = regex.compile(r"\X")


def spelt(text: str) -> str:
    """A token with its white space made visible."""
    return text.translate(_WHITE_SPACE)


def clusters(steps: Sequence[Step]) -> list[range]:
    """The steps, grouped so that no group ends within a character or before its accent."""
    text = "".join(step.text for step in steps)
    boundaries = {grapheme.end() for grapheme in _GRAPHEME.finditer(text)}
    offsets = itertools.accumulate(len(step.text) for step in steps)
    edges = [
        index
        for index, (step, offset) in enumerate(zip(steps, offsets, strict=True), 1)
        if index == len(steps) or steps[index].ends or (step.text and offset in boundaries)
    ]
    return [range(start, end) for start, end in itertools.pairwise([0, *edges])]


def completed(steps: Sequence[Step], index: int) -> str:
    """A step's text, or the character of which it is the first bytes."""
    return next((step.text for step in steps[index : index + 4] if step.text), "")


def step_label(steps: Sequence[Step], index: int) -> str:
    step = steps[index]
    if step.ends:
        return "(end)"
    return spelt(step.text) or f"part of {completed(steps, index)[:1] or 'a character'}"
