"""What the labelled records say of a phrase under a key, with no model."""

from __future__ import annotations

import json
import math
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np

from lmmagic.decoding.shaping.copies import places
from lmmagic.decoding.shaping.similarity import TextIndex

_SHOWN = 4  # values of a key


@dataclass(frozen=True)
class _Value:
    key: str
    phrase: str
    word_before: str
    shape: str

    @classmethod
    def of(cls, key: str, text: str, place: range) -> _Value:
        """The shape of "NY 12" is several capitals, a space, and digits."""
        phrase = text[place.start : place.stop]
        runs = groupby(map(unicodedata.category, phrase))
        shape = "".join(kind * (1 + (kind == "Lu" and len([*run]) > 1)) for kind, run in runs)
        return cls(key, phrase, "".join(text[: place.start].casefold().split()[-1:]), shape)


class Precedents:
    def __init__(self, labelled: Iterable[tuple[str, str]]) -> None:
        """Each is an input, and its record as JSON."""
        records = ((text, json.loads(record)) for text, record in labelled)
        self._rows = [(text, record) for text, record in records if isinstance(record, dict)]
        self._values = [
            _Value.of(key, text, place)
            for text, record in self._rows
            for key, value in record.items()
            if isinstance(value, str)
            for place in places(text, value)[:1]
        ]
        self._index = TextIndex([value.phrase for value in self._values])

    def __bool__(self) -> bool:
        return bool(self._values)

    def shown(self, key: str) -> list[str]:
        return list(dict.fromkeys(v.phrase for v in self._values if v.key == key))[:_SHOWN]

    def evidence(self, key: str, text: str, place: range) -> list[float]:
        """Four features, each above 0 if it speaks for the key.

        They are how this very phrase was labelled, how much more it looks like the key's values
        than like any others, and the key's odds given the word before it and given its shape.
        """
        new = _Value.of(key, text, place)
        is_own = np.array([value.key == key for value in self._values])
        labels = [
            str(record.get(key)).casefold() == new.phrase.casefold()
            for known, record in self._rows
            if new.phrase.casefold() in known.casefold() and places(known, new.phrase)
        ]
        alike = self._index.similarities(new.phrase)
        prior = (is_own.sum() + 0.5) / (len(is_own) + 0.5 * len({v.key for v in self._values}))

        def lift(feature: Callable[[_Value], str]) -> float:
            is_same = np.array([feature(value) == feature(new) for value in self._values])
            return math.log(((is_same & is_own).sum() + prior) / (is_same.sum() + 1) / prior)

        return [
            math.log((sum(labels) + 0.5) / (labels.count(False) + 0.5)),
            alike[is_own].max(initial=0) - alike[~is_own].max(initial=0),
            lift(lambda value: value.word_before),
            lift(lambda value: value.shape),
        ]


precedents_of = lru_cache(8)(Precedents)
