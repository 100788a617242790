"""The probability of each whole option, its end included, from a tree of the options' tokens.

An option has ended where the next token continues neither its last word nor a longer option.
So "car" inherits nothing from "carpet", nor "New York" from "New York Times".
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from lmmagic.decoding.memo import Memo, digest
from lmmagic.decoding.sampling import log_total
from lmmagic.decoding.scheduler import Task, drive, together
from lmmagic.decoding.scoring import bill, replies, score_values, space_before
from lmmagic.decoding.session import Session
from lmmagic.models.protocol import Logits, Request, Tokens
from lmmagic.models.servers.server import CONCURRENCY, Server
from lmmagic.trace import Segment

Scores = NDArray[np.float64]
Options = Sequence[Sequence[str]]  # the spellings of each
_SERVED: WeakKeyDictionary[Server, Memo] = WeakKeyDictionary()
_END = -1
_NODES_AT_ONCE = 64  # each holds a logit for every token of the vocabulary
_SMALL_TREE = 16  # nodes: to score them all in the prefill costs less than a second pass
_NODES_A_ROUND = 6
_MARGIN = 1.5  # nats below the best option, past which a pruned search leaves a prefix unread
_LEAST_END = 1e-9  # one minus a sum of float32s is no more exact


def score_options(
    session: Session,
    segments: Sequence[Segment],
    options: Options,
    needed: Collection[int] | None = None,
) -> Task[Scores]:
    """Each option's log-probability, summed over its spellings. They are not normalised.

    With `needed`, only those options and the likely ones are exact. The others share the
    probability of the prefix at which the search left them.
    """
    lead = space_before(session, segments)
    owners = {lead + text: index for index, texts in enumerate(options) for text in texts}
    owners |= {lead + texts[0]: index for index, texts in enumerate(options)}
    if server := session.server:
        # Only the empty inputs of calibration need every option, and all rows share them.
        is_shared = needed is not None and len(needed) == len(options)
        memo = _SERVED.setdefault(server, Memo()) if is_shared else Memo()
        if (spelt := memo.get(key := digest(session.text(segments), list(owners)))) is None:
            task = _served(session, server, segments, list(owners), lead)
            spelt = (
                drive(task) if is_shared else (yield from task)
            )  # so that other rows wait for it
            memo.keep(key, spelt, len(spelt))
    else:
        chosen = None if needed is None else [t for t, owner in owners.items() if owner in needed]
        spelt = yield from _local(session, segments, list(owners), bool(lead), chosen)
    scores = np.full(len(options), -np.inf)
    np.logaddexp.at(scores, list(owners.values()), spelt)
    for index, texts in enumerate(options):  # options that are spelt alike tie
        scores[index] = scores[owners[lead + texts[0]]]
    return scores


def _local(
    session: Session,
    segments: Sequence[Segment],
    texts: list[str],
    without_space: bool,
    needed: list[str] | None,
) -> Task[list[float]]:
    memo = Memo.of(session.model)
    if (tree := memo.get(tree_key := digest(_Tree, texts))) is None:
        memo.keep(tree_key, tree := _Tree.of(session, texts), len(texts))
    prompt = session.encode(segments, max(map(len, tree.spelt.values())), without_space)
    bill(session, prompt, map(len, tree.spelt.values() if needed is None else ()))
    needed = needed if len(tree.children) > _SMALL_TREE else None
    if (scores := memo.get(key := digest(hash(prompt), tree_key, needed))) is None:
        search = _Search(session, prompt, tree)
        if needed is None:
            yield from search.read(tree.children)
        else:
            yield from search.read({(), *(n for text in needed for n in _path(tree.spelt[text]))})
            while promising := search.promising():
                yield from search.read(promising)
        scores = [search.estimate(tokens) for tokens in tree.spelt.values()]
        memo.keep(key, scores, 1 + len(scores) // 32)
    return list(scores)


def _path(tokens: Tokens) -> list[Tokens]:
    return [tokens[:length] for length in range(len(tokens) + 1)]


def _continuations(texts: Sequence[str]) -> dict[str, list[str]]:
    """For each text, the rest of every longer one that begins with it."""
    ordered = sorted(texts)

    def rests(text: str) -> list[str]:
        later = (ordered[i] for i in range(bisect.bisect_right(ordered, text), len(ordered)))
        return [t[len(text) :] for t in itertools.takewhile(lambda t: t.startswith(text), later)]

    return {text: rests(text) for text in texts}


@dataclass(frozen=True)
class _Tree:
    """A node is a prefix of tokens."""

    spelt: dict[str, Tokens]
    children: dict[Tokens, set[int]]
    sizes: dict[Tokens, int]  # how many texts lie at or below each node
    endings: dict[Tokens, tuple[bool, list[int]]]  # whether in a word; the tokens that go on

    @classmethod
    def of(cls, session: Session, texts: list[str]) -> _Tree:
        encode = session.model.encoder.vocabulary.encode
        tree = cls({t: tuple(encode(t)) for t in texts}, defaultdict(set), defaultdict(int), {})
        for text, rests in _continuations(texts).items():
            tokens = tree.spelt[text]
            for node, token in zip(_path(tokens), (*tokens, _END), strict=True):
                tree.children[node].add(token)
                tree.sizes[node] += 1
            tree.endings[tokens] = text[-1].isalnum(), [t for r in rests for t in encode(r)[:1]]
        return tree


class _Search:
    def __init__(self, session: Session, prompt: Tokens, tree: _Tree) -> None:
        self._session, self._prompt, self._tree = session, prompt, tree
        self._unread: dict[Tokens, float] = {(): 0.0}  # the frontier, with its log-probabilities
        self._whole: dict[Tokens, float] = {}

    def read(self, nodes: Iterable[Tokens]) -> Task[None]:
        """Each node's parent is among them, or has been read."""
        ordered = sorted(nodes)
        for start in range(0, len(ordered), _NODES_AT_ONCE):
            part, requests = ordered[start : start + _NODES_AT_ONCE], list[Request]()
            for previous, node in zip([None, *part], part, strict=False):
                rows = requests.pop().rows + 1 if node[:-1] == previous else 1
                requests.append(Request(self._prompt + node, rows))
            answers = yield from self._session.predict(requests)
            for node, logits in zip(part, itertools.chain(*answers), strict=True):
                self._expand(node, logits)

    def _expand(self, node: Tokens, logits: Logits) -> None:
        score = self._unread.pop(node) - log_total(logits)
        for token in self._tree.children[node] - {_END}:
            self._unread[(*node, token)] = score + float(logits[token])
        if node in self._tree.endings:
            vocabulary = self._session.model.encoder.vocabulary
            is_in_word, onward = self._tree.endings[node]
            goes_on = vocabulary.mask(onward) | (vocabulary.inside_word & is_in_word)
            self._whole[node] = score + log_total(logits[~goes_on])

    def promising(self) -> list[Tokens]:
        """The likeliest unread nodes that may yet rival the best option."""
        likeliest = heapq.nlargest(_NODES_A_ROUND, self._unread, key=self._unread.__getitem__)
        floor = max([*self._whole.values(), *map(self._unread.__getitem__, likeliest[:1])])
        nodes: list[Tokens] = []
        for node in likeliest:
            if self._unread[node] > floor - _MARGIN and len(nodes) < _NODES_A_ROUND:
                nodes.append(node)
                while len(onward := self._tree.children[node]) == 1 and _END not in onward:
                    nodes.append(node := (*node, *onward))
        return nodes

    def estimate(self, tokens: Tokens) -> float:
        if tokens in self._whole:
            return self._whole[tokens]
        node = next(node for node in _path(tokens) if node in self._unread)
        return self._unread[node] - math.log(self._tree.sizes[node])


def _served(
    session: Session, server: Server, segments: Sequence[Segment], texts: list[str], lead: str
) -> Task[list[float]]:
    """A server names only its likeliest next tokens, so the others count as ends."""

    def ending(text: str, rests: list[str]) -> Task[float]:
        (likeliest,) = yield from replies(session, server, server.after(segments, text, bool(lead)))
        going_on = sum(
            math.exp(logprob)
            for token, logprob in likeliest.items()
            if (text[-1].isalnum() and (token[:1].isalnum() or token[:1] == "_"))
            or (token and any(rest.startswith(token) for rest in rests))
        )
        return math.log(max(1 - going_on, _LEAST_END))

    scored = yield from score_values(session, segments, [text[len(lead) :] for text in texts])
    ends = yield from together(
        itertools.starmap(ending, _continuations(texts).items()), CONCURRENCY
    )
    return list(scored.scores() + ends)
