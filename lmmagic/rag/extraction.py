"""Stage 3: the metadata that a text states."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import dspy

from lmmagic.dspy import Where
from lmmagic.errors import OptionError
from lmmagic.rag import terms
from lmmagic.rag.stage import STAGE_FAILURES, Stage, reason, using, with_demos

TYPES = ("string", "number", "boolean")
_ABSENT = ("none", "null", "n/a", "unknown", "not stated", "not specified", "not mentioned")
_NUMBER = r" ?-?\d+(?:,\d{3})*(?:\.\d+)?"
_LONGEST_VALUE = 8  # words
_INSTRUCTIONS = "Copy each field's value from the text. Write none if the text does not state it."


@dataclass(frozen=True)
class _Property:
    key: str
    field: str  # its name in the signature
    type: str
    description: str
    enum: tuple[str, ...]

    @property
    def condition(self) -> str:
        value = f"{self.field}.strip()"
        if self.type == "boolean" or self.enum:
            options = [option.lower() for option in self.enum or ("true", "false")]
            stated = f"{value}.lower() in {options!r}"
        elif self.type == "number":
            stated = f"({value} in text and REGEX({self.field}, {_NUMBER!r}))"
        else:
            stated = f"({value} in text and len(WORDS({self.field})) <= {_LONGEST_VALUE})"
        return f"{value}.lower() in {_ABSENT!r} or {stated}"

    def value(self, written: str, text: str) -> Any:
        """None, unless the text bears the value out."""
        written = written.strip().strip("\"'")
        is_abbreviation = written.endswith(".") and f"{written} " in text
        if not is_abbreviation and written.lower() not in map(str.lower, self.enum):
            written = written.rstrip(".,;:?!")
        if written.lower() in _ABSENT or not written:
            return None
        if self.type == "boolean":
            words = terms.key_words(self.key.replace("_", " "))
            is_named = all(terms.mentions(text, word) for word in words)
            return written.lower() == "true" if is_named else None
        if not any(
            terms.mentions(text, written + plural) for plural in ("", "s" * bool(self.enum))
        ):
            return None
        if self.type == "number":
            if not re.fullmatch(_NUMBER, written):  # a handler may have let the clause pass
                return None
            number = written.replace(",", "")
            return float(number) if "." in number else int(number)
        if self.enum:
            return next((option for option in self.enum if option.lower() == written.lower()), None)
        # A small model that finds no value tends to copy all of the text.
        return written if 0 < len(terms.key_words(written)) < len(terms.key_words(text)) else None


class MetadataExtractor(Stage):
    """`schema` is a JSON Schema of string, number and boolean properties. `lm` is its own LM."""

    def __init__(self, schema: Mapping[str, Any], lm: Any = None) -> None:
        super().__init__()
        self._properties = _validated(schema)
        self._lm = _Kept(lm)  # not on the predictor, from which optimizers would clear it
        fields: dict[str, Any] = {"text": (str, dspy.InputField())}
        for one in self._properties:
            kind = f"one of {', '.join(one.enum)}" if one.enum else one.type
            described = dspy.OutputField(desc=f"{one.description} ({kind}, or none)".strip())
            fields[one.field] = (Annotated[str, Where(one.condition)], described)
        nothing = {one.field: _ABSENT[0] for one in self._properties}
        predictor = dspy.Predict(dspy.make_signature(fields, _INSTRUCTIONS))
        self.extract = with_demos(predictor, {"text": "tell me more about this", **nothing})

    def candidates(self, text: str) -> dict[str, list[Any]]:
        """For each property, all that could be extracted from the text. No model is asked."""
        words = text.split()
        runs = (words[i : i + n] for i in range(len(words)) for n in range(1, _LONGEST_VALUE + 1))
        phrases = {re.sub(r"['’]s\W*$", "", " ".join(run)) for run in runs}
        phrases |= {phrase.strip("()“”\"'.,;:?!") for phrase in phrases}
        found = {}
        for one in self._properties:
            written = one.enum or (("true", "false") if one.type == "boolean" else sorted(phrases))
            values = (one.value(phrase, text) for phrase in written)
            found[one.key] = [value for value in values if value is not None]
        return {key: values for key, values in found.items() if values}

    def forward(self, text: str) -> Any:
        try:
            with using(self._lm.value):
                written = self.extract(text=text)
        except STAGE_FAILURES as error:
            return dspy.Prediction(metadata={}, fallback=reason(error))
        values = {one.key: one.value(written[one.field], text) for one in self._properties}
        stated = {key: value for key, value in values.items() if value is not None}
        return dspy.Prediction(metadata=stated, fallback=None)


@dataclass(frozen=True)
class _Kept:
    value: Any

    def __deepcopy__(self, memo: dict[int, Any]) -> _Kept:
        return self


def _validated(schema: Any) -> list[_Property]:
    properties = schema.get("properties") if isinstance(schema, Mapping) else None
    if not isinstance(properties, Mapping) or not properties:
        raise OptionError('A schema is as {"properties": {"year": {"type": "number"}}}.')
    found: list[_Property] = []
    for key, described in properties.items():
        kind = described.get("type") if isinstance(described, Mapping) else None
        if kind not in TYPES:
            raise OptionError(f"The type of {key} is one of {', '.join(TYPES)}, not {kind!r}.")
        enum = described.get("enum", ())
        are_strings = isinstance(enum, list | tuple) and all(isinstance(v, str) for v in enum)
        if "enum" in described and not (kind == "string" and enum and are_strings):
            raise OptionError(f"The enum of {key} must be a list of strings, on a string.")
        field = "the_" + re.sub(r"[^a-z0-9]+", "_", str(key).lower()).strip("_")
        field += str(len(found)) * any(other.field == field for other in found)
        found.append(_Property(key, field, kind, described.get("description", ""), tuple(enum)))
    return found
