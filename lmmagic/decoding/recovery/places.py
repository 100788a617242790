"""Chooses where in a value to put a text of our own."""

from __future__ import annotations

import heapq

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer
from lmmagic.models.protocol import Tokens

_SHORTLIST = 12
Place = tuple[Cursor, str, Tokens]


def likeliest(writer: Writer, places: list[Place]) -> Task[list[Place]]:
    """The best places, best first. First tokens cost nothing to score, so they pick a shortlist."""
    for length in (1, None):
        scores = yield from writer.score([(c.tokens, tokens[:length]) for c, _, tokens in places])
        best = heapq.nlargest(_SHORTLIST, zip(scores, places, strict=True), key=lambda p: sum(p[0]))
        places = [place for _, place in best]
    return places
