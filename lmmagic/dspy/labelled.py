"""Labelled rows as a predictor's demos, of which each call is shown the nearest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import dspy
import numpy as np
from dspy.adapters.utils import serialize_for_json

from lmmagic.decoding.shaping.similarity import index_of
from lmmagic.tables.gold import structure

Values = Mapping[str, Any]
_SHOTS = "nearest_shown"  # the key that marks such a demo: how many of them a call is shown
_EMBEDDER = "nearest_by"


def as_demos(signature: Any, rows: Sequence[Values], shots: int, embedder: str | None) -> list[Any]:
    """The rows that have an input and an output of this signature."""
    inputs, outputs = signature.input_fields, signature.output_fields
    marks = {_SHOTS: shots, _EMBEDDER: embedder}

    def value(name: str, cell: Any) -> Any:
        is_record = name in outputs and outputs[name].annotation is not str
        return serialize_for_json(structure(cell) if is_record else cell)

    return [
        dspy.Example({n: value(n, row[n]) for n in signature.fields if n in row} | marks)
        for row in rows
        if row.keys() & inputs.keys() and row.keys() & outputs.keys()
    ]


def nearest(signature: Any, demos: list[Any], inputs: Values) -> list[Any]:
    """Any other demos, and then the nearest labelled ones, the very nearest last."""
    if not (labelled := [demo for demo in demos if _SHOTS in demo]):
        return demos

    def text(values: Values) -> str:
        return "\n".join(str(values[name]) for name in signature.input_fields if name in values)

    index = index_of(tuple(map(text, labelled)), labelled[0].get(_EMBEDDER))
    similarities = index.similarities(text(inputs))
    chosen = np.argsort(-similarities, kind="stable")[: labelled[0][_SHOTS]]
    return [*(demo for demo in demos if _SHOTS not in demo), *(labelled[i] for i in chosen[::-1])]
