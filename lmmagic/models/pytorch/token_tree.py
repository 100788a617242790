"""The KV cache's bookkeeping, as a prefix tree: which token of which prompt lives in which slot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lmmagic.models.prefixes import shared_length

_CLEARED_AHEAD = 32


class Node:
    """A token after a given prefix. Its slot is -1 unless its keys and values are stored."""

    __slots__ = ("children", "depth", "parent", "slot", "token", "used")

    def __init__(self, token: int, parent: Node | None) -> None:
        self.token, self.parent = token, parent
        self.depth: int = parent.depth + 1 if parent else -1
        self.children: dict[int, Node] = {}
        self.slot = -1
        self.used = 0


@dataclass
class Pass:
    """The tokens of one forward pass, packed into one sequence, and the cached ones they read."""

    new: dict[tuple[Node, int], Node] = field(default_factory=dict)
    cached: set[Node] = field(default_factory=set)
    roots: dict[Node, list[Node]] = field(default_factory=dict)  # a new node's cached ancestors
    ends: set[Node] = field(default_factory=set)  # of the requests, before their drafts
    replayed: int = 0  # cached tokens that recurrent layers had to take again

    @property
    def tokens(self) -> list[int]:
        return [node.token for node in self.new.values()]

    @property
    def positions(self) -> list[int]:
        return [node.depth for node in self.new.values()]

    def add(self, path: list[Node], root: Node, tokens: Sequence[int], limit: int) -> list[Node]:
        """The nodes of `tokens` after the cached `path`, while the pass is within its limit."""
        nodes = []
        node = path[-1] if path else root
        for token in tokens:
            if (node, token) not in self.new:
                if len(self.new) == limit:
                    break
                self.new[node, token] = Node(token, node)
            node = self.new[node, token]
            nodes.append(node)
        self.cached.update(path)
        if nodes:
            self.roots[nodes[0]] = path
        return nodes

    def attention(self) -> NDArray[np.bool_]:
        """For each new token, the slots that it may read. Call it once the slots are arranged."""
        start = len(self.cached)
        visible = np.zeros((len(self.new), start + len(self.new)), np.bool_)
        rows = {node: row for row, node in enumerate(self.new.values())}
        for node, row in rows.items():
            if node.parent in rows:
                visible[row] = visible[rows[node.parent]]
            else:
                visible[row, [ancestor.slot for ancestor in self.roots[node]]] = True
            visible[row, start + row] = True
        return visible


class TokenTree:
    def __init__(self, capacity: int) -> None:
        self.root = Node(-1, None)
        self.owners: list[Node | None] = [None] * capacity
        self.size = 0
        self._clock = 0
        self._last: tuple[tuple[int, ...], list[Node]] = (), []

    def path(self, tokens: tuple[int, ...]) -> list[Node]:
        """The nodes of the longest cached prefix, which count as just used."""
        last_tokens, path = self._last  # mostly the same but for a token, so the walk is short
        path = path[: shared_length(tokens, last_tokens)]
        path = path if path and path[-1].slot >= 0 else []
        node = path[-1] if path else self.root
        for token in tokens[len(path) :]:
            if (child := node.children.get(token)) is None:
                break
            path.append(node := child)
        node.used = self._clock = self._clock + 1
        self._last = tokens, path
        return path

    def arrange(self, work: Pass) -> tuple[list[int], list[int]]:
        """Gather what the pass reads into the first slots, and clear the next ones for it.

        Attention then runs over one contiguous block with nothing idle in it, and a sequence
        that goes on decoding moves nothing. Returns the slots to copy from and to.
        """
        start, end = len(work.cached), len(work.cached) + len(work.new)
        self._evict(self.size + len(work.new) - len(self.owners), work.cached)
        incoming = [node for node in work.cached if node.slot >= start]
        first = 0 if incoming else start
        outgoing = [node for node in self.owners[first:end] if node and node not in work.cached]
        if outgoing:  # each move is a pass over all layers, so make way for the next steps too
            spare = len(self.owners) - self.size - len(work.new)
            ahead = self.owners[end : end + min(_CLEARED_AHEAD, spare)]
            outgoing += [node for node in ahead if node and node not in work.cached]
            end += len(ahead)
        incoming.sort(key=lambda node: node.slot)
        moving = incoming + outgoing
        sources = [node.slot for node in moving]
        for slot in sources:
            self.owners[slot] = None
        targets = self._free_slots(0, len(incoming)) + self._free_slots(end, len(outgoing))
        for node, slot in zip(moving, targets, strict=True):
            node.slot, self.owners[slot] = slot, node
        return sources, targets

    def attach(self, work: Pass) -> None:
        """Record the pass's tokens, once their keys and values are all written."""
        for slot, node in enumerate(work.new.values(), len(work.cached)):
            assert node.parent is not None
            node.slot, node.used = slot, self._clock
            node.parent.children[node.token] = self.owners[slot] = node
        self.size += len(work.new)

    def _free_slots(self, start: int, count: int) -> list[int]:
        slots = []
        for _ in range(count):
            start = self.owners.index(None, start) + 1
            slots.append(start - 1)
        return slots

    def _evict(self, count: int, keep: set[Node]) -> None:
        if count <= 0:
            return
        idle = [node for node in self.owners if node and node not in keep]
        idle.sort(key=lambda node: -node.depth)
        for node in idle:  # a parent is used whenever its child is, so leaves go first
            assert node.parent is not None
            node.parent.used = max(node.parent.used, node.used)
        idle.sort(key=lambda node: node.used)
        for node in idle[: count + len(self.owners) // 16]:
            assert node.parent is not None
            del node.parent.children[node.token]
            self.owners[node.slot], node.slot = None, -1
            self.size -= 1
