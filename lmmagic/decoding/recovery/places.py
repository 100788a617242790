"""Chooses where in a value to put a text of our own."""

from __future__ import annotations

import heapq
from collections.abc import Callable

from lmmagic.decoding.cursor import Cursor
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer
from lmmagic.models.protocol import Tokens

_SHORTLIST = 12
Place = tuple[Cursor, str, Tokens]


def chosen_how(writer: Writer) -> str:
    return "where the model found it likeliest" if writer.has_logits else "by a rule of thumb"


def likeliest(
    writer: Writer, places: list[Place], merit: Callable[[Cursor], float]
) -> Task[list[Place]]:
    """The best places, best first. Without logits, those with any `merit`, a rule of thumb."""
    if not writer.has_logits:
        return sorted((place for place in places if merit(place[0])), key=lambda p: -merit(p[0]))
    for length in (1, None):  # first tokens cost nothing to score, so they pick a shortlist
        scores = yield from writer.score([(c.tokens, tokens[:length]) for c, _, tokens in places])
        best = heapq.nlargest(_SHORTLIST, zip(scores, places, strict=True), key=lambda p: sum(p[0]))
        places = [place for _, place in best]
    return places
