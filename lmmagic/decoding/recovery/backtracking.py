"""Backtracking: goes back into a value that failed, and decodes on in another way."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from lmmagic.decoding.cursor import END, Cursor
from lmmagic.decoding.decode_loop import decode
from lmmagic.decoding.recovery.required_phrases import ranked, with_phrases
from lmmagic.decoding.recovery.sentence_endings import at_sentence_end
from lmmagic.decoding.sampling import paired
from lmmagic.decoding.scheduler import Task, together
from lmmagic.decoding.writer import Writer
from lmmagic.models.protocol import Tokens

MAX_CANDIDATES = 200
MAX_EXTRA_TOKENS = 768
_CLOSE_SECOND = 5.0  # in nats: a token further behind the best is no substitute for it
_SUBSTITUTES = 30


class Backtracking:
    """Other complete values, found by changing one choice and decoding on from there."""

    def __init__(self, writer: Writer, random: np.random.Generator, first: Cursor) -> None:
        self.count = 1
        self._writer, self._random = writer, random
        self._tokens = 0
        self._tried: defaultdict[Cursor, set[int | None]] = defaultdict(set)
        self._frontier: dict[Cursor, float] = {}
        self._reached: dict[tuple[bytes, int, bool], Tokens] = {}  # each text's first spelling
        self._learn(first)

    def _key(self, cursor: Cursor) -> tuple[bytes, int, bool]:
        counts_tokens = len(self._writer.constraint.token_ranges) > 1
        return cursor.data, cursor.count * counts_tokens, cursor.choice == END

    def _new(self, cursor: Cursor, successors: Iterator[Cursor]) -> Cursor | None:
        """The best step to a text that no other spelling has reached: a text has many."""
        return next(
            (c for c in successors if self._reached.get(self._key(c), c.tokens) == c.tokens), None
        )

    def _learn(self, ended: Cursor) -> int:
        """Note each new choice on the way to this cursor. Returns how many took a forward pass."""
        new = 0
        for cursor in ended.lineage():
            if cursor.parent is None or cursor.choice in self._tried[cursor.parent]:
                break
            new += not (cursor.step and cursor.step.forced)
            self._tried[cursor.parent].add(cursor.choice)
            self._reached.setdefault(self._key(cursor), cursor.tokens)
            if cursor.runner_up is not None:
                self._frontier[cursor.parent] = cursor.runner_up
        return new

    def _deviation(self) -> Task[Cursor | None]:
        """One step that differs from all those taken at its point so far."""
        while self._frontier and self.count < MAX_CANDIDATES and self._tokens < MAX_EXTRA_TOKENS:
            # The cheapest change and the earliest take turns, since the fault may lie anywhere.
            if self.count % 2:
                point = min(self._frontier, key=self._frontier.__getitem__)
            else:
                point = min(self._frontier, key=lambda c: (c.count, self._frontier[c]))
            del self._frontier[point]
            successors = yield from self._writer.successors(point, self._random, self._tried[point])
            if other := self._new(point, successors):
                self._writer.take(other)
                self._tokens += self._learn(other)
                self.count += 1
                return other
        return None

    def next(self) -> Task[Cursor | None]:
        if (other := (yield from self._deviation())) is None:
            return None
        ended = yield from decode(self._writer, other, self._random, self._new)
        self._tokens += self._learn(ended)
        return ended

    def batch(self, size: int) -> Task[list[Cursor]]:
        """Values that are decoded in the same passes, best first."""
        starts: list[Cursor] = []
        for _ in range(size):
            starts += filter(None, [(yield from self._deviation())])
        tasks = (with_phrases(self._writer, s, r, False) for s, r in paired(starts, self._random))
        return (yield from ranked(self._writer, (yield from together(tasks))))


def shortened(writer: Writer, failed: Cursor, random: np.random.Generator) -> Task[Cursor | None]:
    """Where a beginning of the text was valid, go on from there with tokens that keep it so."""
    if not writer.may_shorten(failed):
        return None

    def is_valid(cursor: Cursor) -> bool:
        return bool(cursor.text.strip()) and writer.constraint.check(cursor.text, cursor.count)

    def is_word_end(cursor: Cursor) -> bool:
        return not failed.text[len(cursor.text) :][:1].isalnum()

    def keep_valid(cursor: Cursor, successors: Iterator[Cursor]) -> Cursor | None:
        for other in itertools.islice(successors, _SUBSTITUTES):
            if other.regret - cursor.regret > _CLOSE_SECOND:
                break
            if other.verdict == "valid" or (not other.verdict and is_valid(other)):
                return other
        return None

    earlier = (c for c in failed.lineage() if not c.verdict and is_word_end(c))
    if (last_valid := next(filter(is_valid, earlier), None)) is None:
        return None
    if writer.has_logits:
        return (yield from decode(writer, last_valid, random, keep_valid))
    ended = writer.finish(last_valid.under(writer.constraint), "constraint")
    ended = ended.noted("Cut back to what was valid.")
    return (yield from at_sentence_end(writer, ended)) if writer.blank.tidy else ended
