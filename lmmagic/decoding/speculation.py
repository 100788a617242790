"""Prompt-lookup speculative decoding: drafts the next tokens, so that one pass serves several.

A draft is what followed the same few tokens the last time: in the prompt, the template, a failed
attempt, another row or an earlier run. It only fills the KV cache, and each token is still sampled
from the model's logits, so it cannot change the output.
"""

from __future__ import annotations

from typing import NamedTuple

from lmmagic.models.protocol import Tokens

MAX_DRAFT = 12
_PRIOR_BY_MATCH = {6: 0.75, 3: 0.55, 2: 0.35, 1: 0.15}  # longest first
TAIL = max(_PRIOR_BY_MATCH)
_HOPELESS = 0.05
_MAX_ENTRIES = 60_000


class _Kind(NamedTuple):
    """Guesses of one kind are right about as often as each other."""

    match: int
    confirmed: int  # how often in a row the model wrote it, up to 3
    is_contested: bool  # something else has followed these tokens too


class Drafter:
    def __init__(self) -> None:
        self._following: dict[Tokens, tuple[int, _Kind]] = {}
        self._record: dict[tuple[_Kind, bool], tuple[float, int]] = {}  # hit rate, and tries

    def read(self, prompt: Tokens, start: int) -> None:
        for match in _PRIOR_BY_MATCH:
            fresh, contested = _Kind(match, 0, False), _Kind(match, 0, True)
            for end in range(max(start, match), len(prompt)):
                before, token = prompt[end - match : end], prompt[end]
                if self._following.setdefault(before, (token, fresh))[0] != token:
                    self._following[before] = token, contested
        if len(self._following) > _MAX_ENTRIES + len(_PRIOR_BY_MATCH) * len(prompt):
            self._following = dict(list(self._following.items())[_MAX_ENTRIES // 2 :])

    def learn(self, tail: Tokens, token: int, is_sampled: bool) -> None:
        """The model wrote `token` after `tail`."""
        if guess := self._guess(tail):
            rate, tries = self._standing(guess[1], is_sampled)
            rate += ((guess[0] == token) - rate) / (tries + 1)
            self._record[guess[1], is_sampled] = rate, min(tries + 1, 64)
        for match in _PRIOR_BY_MATCH:
            last, kind = self._following.pop(tail[-match:], (token, _Kind(match, 0, False)))
            confirmed = min(kind.confirmed + 1, 3) if last == token else 1
            kind = _Kind(match, confirmed, kind.is_contested or last != token)
            self._following[tail[-match:]] = token, kind

    def draft(
        self, tail: Tokens, room: int, is_sampled: bool, chance: float = 1.0
    ) -> list[tuple[int, float]]:
        """Tokens that may follow, each with the chance that decoding gets as far as it."""
        drafted: list[tuple[int, float]] = []
        while len(drafted) < min(room, MAX_DRAFT) and (guess := self._guess(tail)):
            chance *= self._standing(guess[1], is_sampled)[0]
            if chance < _HOPELESS:
                break
            drafted.append((guess[0], chance))
            tail = (*tail[1 - TAIL :], guess[0])
        return drafted

    def _guess(self, tail: Tokens) -> tuple[int, _Kind] | None:
        return next(filter(None, (self._following.get(tail[-n:]) for n in _PRIOR_BY_MATCH)), None)

    def _standing(self, kind: _Kind, is_sampled: bool) -> tuple[float, int]:
        prior = _PRIOR_BY_MATCH[kind.match] / (1 + is_sampled)
        return self._record.get((kind, is_sampled), (prior, 4))
