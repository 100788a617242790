"""Recurrent layers (short convolutions, Mamba, gated DeltaNet) in a pass over the token tree.

Their state is too large to keep for every token. So each token's input to such a layer is kept
with its keys and values, and the state only where branches part or end. A branch that starts
elsewhere replays those layers alone, from the nearest state before it.
"""

from __future__ import annotations

import copy
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers.cache_utils import LinearAttentionLayer

from lmmagic.models.pytorch.layout import CacheLayout
from lmmagic.models.pytorch.token_tree import Node, Pass

_KINDS = ("conv_states", "recurrent_states")
_LEAST_STATES = 16
_LONG_RUN = 32  # tokens that are worth a state, so that they are not replayed again
_REWOUND = 8  # the last tokens of a prompt, which token healing or an edit may take back

LayerState = dict[tuple[str, int], torch.Tensor]
State = dict[int, LayerState]  # by layer


@dataclass
class _Batch:
    """Unbranched runs of tokens, equally long, that one call of a mixer takes together."""

    runs: list[list[Node]]
    slots: torch.Tensor


class RecurrentStates:
    def __init__(self, layout: CacheLayout, most_bytes: int) -> None:
        self._layout = layout
        layers = (layout.cache.layers[index] for index in layout.mixers)
        size = sum(part[0].nbytes for layer in layers for part in _state_of(layer).values())
        self._most = max(most_bytes // max(size, 1), _LEAST_STATES)
        self._states: OrderedDict[Node, State] = OrderedDict()  # least recently used first

    def plan(self, work: Pass) -> RecurrentPass:
        slots = {node: len(work.cached) + row for row, node in enumerate(work.new.values())}
        resumed = {node.parent for node in slots if node.parent and node.parent not in slots}
        replayed: set[Node] = set()
        for node in resumed:
            while node.parent and node not in self._states and node not in replayed:
                replayed.add(node)
                node = node.parent
            if node in self._states:
                self._states.move_to_end(node)
        work.replayed = len(replayed)
        slots |= {node: node.slot for node in replayed}
        runs = list(_runs(sorted(slots, key=lambda node: node.depth), work.ends, replayed))
        # Branches that are all being decoded need their states, however many they are.
        self._room = self._most + 2 * len(resumed)
        starts = {run[0].parent for run in runs}
        ends = sorted(
            (run[-1] for run in runs), key=lambda n: (n not in starts, n not in work.ends)
        )
        kept: dict[Node, State] = {node: {} for node in ends[: self._room]}
        return RecurrentPass(self._layout, _batches(runs, slots), self._states, kept)

    def keep(self, done: RecurrentPass) -> None:
        self._states.update(done.kept)
        while len(self._states) > self._room:
            self._states.popitem(last=False)


@dataclass
class RecurrentPass:
    layout: CacheLayout
    batches: list[_Batch]
    known: dict[Node, State]
    kept: dict[Node, State]

    def mix(
        self, index: int, inputs: torch.Tensor, mixer: Callable[[torch.Tensor, Any], torch.Tensor]
    ) -> torch.Tensor:
        """One layer's outputs by slot, from its inputs by slot."""
        outputs = torch.empty_like(inputs)
        reached: dict[Node | None, LayerState] = {}
        for batch in self.batches:
            parents: list[Any] = [run[0].parent for run in batch.runs]
            before = [reached.get(n) or self.known[n][index] for n in parents if n.parent]
            layer = _cache_layer(self.layout.cache.layers[index], before)
            cache = transformers.Cache(layers=[layer] * len(self.layout.cache.layers))
            is_stepwise = self.layout.is_stepwise and before
            for slots in batch.slots.split(1, 1) if is_stepwise else [batch.slots]:
                outputs[slots] = mixer(inputs[slots], cache)
            after = _state_of(layer)
            for row, run in enumerate(batch.runs):
                reached[run[-1]] = {key: part[row] for key, part in after.items()}
        for node, state in self.kept.items():
            state[index] = {key: part.clone() for key, part in reached[node].items()}
        return outputs


def _runs(nodes: list[Node], ends: set[Node], replayed: set[Node]) -> Iterator[list[Node]]:
    """Cuts the nodes, which come parents first, wherever a state is wanted."""
    children: dict[Node | None, list[Node]] = {node: [] for node in nodes}
    for node in nodes:
        children.get(node.parent, []).append(node)
    taken: set[Node] = set()
    for first in (node for node in nodes if node not in taken):
        run = [first]
        while len(following := children[run[-1]]) == 1 and run[-1] not in ends:
            if len(run) >= _LONG_RUN and run[-1] in replayed and following[0] not in replayed:
                break
            run += following
        taken.update(run)
        is_prompt = len(run) >= _LONG_RUN and run[-1] not in replayed
        yield from (run[:-_REWOUND], run[-_REWOUND:]) if is_prompt else (run,)


def _batches(runs: list[list[Node]], slots: dict[Node, int]) -> list[_Batch]:
    """In an order in which each run comes after the one that it continues."""
    waves: dict[Node | None, int] = {}
    groups = defaultdict(list)
    for run in runs:
        wave = waves[run[-1]] = waves.get(run[0].parent, -1) + 1
        groups[wave, len(run), run[0].depth == 0].append(run)
    return [
        _Batch(group, torch.tensor([[slots[node] for node in run] for run in group]))
        for _, group in sorted(groups.items())
    ]


def _state_of(layer: Any) -> LayerState:
    return {
        (kind, number): part
        for kind in _KINDS
        for number, part in getattr(layer, kind).items()
        if part is not None
    }


def _cache_layer(observed: Any, states: list[LayerState]) -> Any:
    """A layer of the model's own cache that holds a copy of the states, or an empty one."""
    if not states:
        return LinearAttentionLayer(observed.number_of_states)
    layer = copy.copy(observed)
    vars(layer).update({kind: dict(getattr(observed, kind)) for kind in _KINDS})
    for kind, number in states[0]:
        getattr(layer, kind)[number] = torch.stack([state[kind, number] for state in states])
    return layer
