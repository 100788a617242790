"""Writes a labelled row's right value into a hole, as the model would have to write it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from lmmagic.constraints.shapes import HoleShape, shape_of
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.filling import writer_for
from lmmagic.decoding.session import Session
from lmmagic.decoding.shaping.instructions import branches
from lmmagic.decoding.shaping.values import given
from lmmagic.decoding.writer import Filled
from lmmagic.tables.gold import matches, structure
from lmmagic.tables.values import is_missing, plain


def answered(session: Session, blank: Blank, gold: Any) -> Filled:
    writer, shape = writer_for(session, blank, None), shape_of(blank.constraint, False)
    if shape and shape.options:
        texts = [option_for(shape.options, gold)]
    else:
        text = _text(gold, shape)
        last = next((segment for segment in reversed(blank.segments) if segment.text), None)
        follows_word = last and last.kind != "role" and not last.text[-1].isspace()
        texts = [f" {text}", text] if follows_word else [text, f" {text}"]
    for text in texts:
        if (filled := given(writer, text, "given")) and not filled.restatement:
            return filled
    raise blank.constraint.error(f"Its label, {texts[-1].strip()!r:.200}, is no value under")


def option_for(options: Sequence[str], gold: Any) -> str:
    """The option that the label means, or else the label's own text."""
    text = str(plain(gold))
    same = (option for option in options if option.strip() == text.strip())
    alike = (
        o for o in options if matches(o.strip() == "true" if o in ("true", "false") else o, gold)
    )
    return next(same, None) or next(alike, text)


def _text(gold: Any, shape: HoleShape | None) -> str:
    if shape and shape.is_json and shape.schema:
        value = _as_typed(plain(structure(gold)), shape.schema, shape.schema)
        return json.dumps(value, ensure_ascii=False, default=str)
    text = str(_as_typed(plain(gold), shape.schema, {}) if shape and shape.schema else plain(gold))
    return text.removesuffix(" 00:00:00") if shape and shape.kind == "date" else text.strip()


def _as_typed(value: Any, schema: Any, root: Mapping[str, Any]) -> Any:
    """A cell has its column's type: 4.0 beside an empty cell, or a number for a postcode."""
    kinds = list(branches(schema, root))
    types = {kind.get("type") for kind in kinds}
    if isinstance(value, Mapping):
        record = next((kind for kind in kinds if "properties" in kind), {})
        fields, required = record.get("properties", {}), record.get("required", ())
        return {
            key: _as_typed(item, fields.get(key), root)
            for key, item in value.items()
            if key in required or not is_missing(item)
        }
    if isinstance(value, list | tuple):
        items = next((kind["items"] for kind in kinds if "items" in kind), None)
        return [_as_typed(item, items, root) for item in value]
    if isinstance(value, float) and value.is_integer() and "number" not in types:
        value = int(value)
    if is_missing(value):
        return None
    if any(kind.get("format") == "date" for kind in kinds):
        return str(value).removesuffix(" 00:00:00")
    if "string" in types or types == {None} or not isinstance(value, str):
        return str(value) if types - {"null"} == {"string"} else value
    try:
        return _as_typed(json.loads(value.lower()), schema, root)
    except ValueError:
        return value
