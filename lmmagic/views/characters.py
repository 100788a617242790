"""Tokens as people read them: a character that took several tokens is shown whole."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import regex

from lmmagic.trace import Step

_WHITE_SPACE = str.maketrans({" ": "·", "\n": "↵", "\t": "⇥"})
_GRAPHEME = regex.compile(r"\X")
_BYTES = regex.compile(r"⟨[^⟨]*: [0-9A-F ]+⟩$")  # how a token's label names part of a character


def spelt(text: str) -> str:
    """A token with its white space made visible."""
    whole = _BYTES.sub("", text)
    return whole.translate(_WHITE_SPACE) + text[len(whole) :]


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


def begun(steps: Sequence[Step], index: int) -> str:
    """The character of which a step's token holds only some bytes, if there is one."""
    step = steps[index]
    labels = (o.text for o in (*step.alternatives, *step.best_allowed) if o.token == step.token)
    if step.text and not _BYTES.search(next(labels, "")):
        return ""
    return next((later.text[0] for later in steps[index + 1 : index + 4] if later.text), "")


def step_label(steps: Sequence[Step], index: int) -> str:
    step = steps[index]
    if step.ends:
        return "(end)"
    if character := begun(steps, index):
        return f"{spelt(step.text)}part of {character}"
    return spelt(step.text) or "part of a character"
