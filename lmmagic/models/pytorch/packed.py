"""The fast path: prefill and decode steps of many branches in one pass, over a shared KV cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import torch

from lmmagic.models.local import PASS_TOKENS, RememberedRows, cache_capacity
from lmmagic.models.protocol import Logits, ModelOutput, Request
from lmmagic.models.pytorch.threads import on_free_cores
from lmmagic.models.pytorch.token_tree import Node, Pass, TokenTree


class Network(Protocol):
    """A transformer whose attention follows a given mask and given positions."""

    slot_shapes: list[tuple[int, ...]]  # of what a token leaves in each of the KV cache's tensors
    hidden_size: int
    dtype: torch.dtype
    device: torch.device

    def forward(self, work: Pass, kv_cache: Sequence[torch.Tensor]) -> torch.Tensor:
        """The final hidden states. Slots are the cache's last dimension but one, new ones last."""

    def head(self, hidden: torch.Tensor) -> torch.Tensor: ...


class PackedEngine:
    most_branches = 2**31  # it is bounded in tokens

    def __init__(self, network: Network, cache_mb: float | None) -> None:
        self._network = network
        self.pass_cost = 8.0 if network.dtype == torch.float32 else 14.0
        self._shapes = [*network.slot_shapes, (network.hidden_size,)]
        token_bytes = sum(map(math.prod, self._shapes)) * network.dtype.itemsize
        self._capacity = max(min(cache_capacity(cache_mb, token_bytes), 2**16), 16)
        self._clear()

    def _clear(self) -> None:
        self.tree = TokenTree(self._capacity)
        self._tensors = self._empty(self._capacity)  # the KV cache, then the final hidden states
        self._remembered = RememberedRows()
        self._is_consistent = True

    @property
    def capacity(self) -> int:
        return len(self.tree.owners)

    def _empty(self, slots: int) -> list[torch.Tensor]:
        dtype, device = self._network.dtype, self._network.device
        shapes = ((*shape[:-1], slots, shape[-1]) for shape in self._shapes)
        return [torch.empty(shape, dtype=dtype, device=device) for shape in shapes]

    def recall(self, request: Request) -> ModelOutput | None:
        path = self.tree.path(request.tokens) if self._is_consistent else []
        wanted = path[-request.rows :]
        if len(path) < len(request.tokens) or any(n not in self._remembered for n in wanted):
            return None
        return ModelOutput([self._remembered[node] for node in wanted])

    @torch.inference_mode()
    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        if not self._is_consistent:  # an interrupt came while slots were being moved
            self._clear()
        self._make_room(max(len(request.tokens) + len(request.draft) for request in requests))
        predictions = [ModelOutput([]) for _ in requests]
        waiting = list(zip(requests, predictions, strict=True))
        while waiting:
            with on_free_cores():
                waiting = self._serve(waiting)
        return predictions

    def _make_room(self, longest: int) -> None:
        """The bound gives way only to a single prompt that is longer than the whole cache."""
        extra = longest - len(self.tree.owners)
        if extra > 0:
            self._is_consistent = False
            extra += longest // 4
            pairs = zip(self._tensors, self._empty(extra), strict=True)
            self._tensors = [torch.cat(pair, -2) for pair in pairs]
            self.tree.owners += [None] * extra
            self._is_consistent = True

    def _serve(
        self, waiting: list[tuple[Request, ModelOutput]]
    ) -> list[tuple[Request, ModelOutput]]:
        """One pass for as many requests as fit. Returns those that need another."""
        work, later = Pass(), []
        answered: list[tuple[ModelOutput, list[Node]]] = []
        drafted: list[Node] = []
        served: list[ModelOutput] = []
        for request, prediction in waiting:
            length, tokens = len(request.tokens), request.tokens + request.draft
            path = self.tree.path(tokens)
            missing = tokens[len(path) :] if len(path) < length else ()
            slots = len(work.cached) + min(len(work.new) + len(missing), PASS_TOKENS)
            slots += sum(node not in work.cached for node in path) if work.cached else len(path)
            if slots > len(self.tree.owners) or (missing and len(work.new) == PASS_TOKENS):
                later.append((request, prediction))
                continue
            before = len(work.new)
            path = path + work.add(path, self.tree.root, missing, PASS_TOKENS)
            prediction.computed_tokens += len(work.new) - before
            served += [prediction] if missing else []
            if len(path) < length:
                later.append((request, prediction))
            else:
                answered.append((prediction, path[length - request.rows : length]))
                work.ends.add(path[length - 1])
                drafted += path[length:]
        if work.new:
            self._forward(work)
            served[0].computed_tokens += work.replayed
            for prediction in served:
                prediction.forward_passes += 1
        rows = self._logits([n for _, nodes in answered for n in nodes] + drafted)
        for prediction, nodes in answered:
            prediction.rows = [rows[node] for node in nodes]
        return later

    def _forward(self, work: Pass) -> None:
        self._is_consistent = False
        sources, targets = self.tree.arrange(work)
        if sources:
            old, new = (torch.tensor(s, device=self._network.device) for s in (sources, targets))
            for tensor in self._tensors:
                is_large = tensor.ndim > 3 and len(sources) > 64
                for part in tensor if is_large else [tensor]:  # bounds the copy
                    part[..., new, :] = part[..., old, :]
        self._is_consistent = True

        start, end = len(work.cached), len(work.cached) + len(work.new)
        *kv_cache, hidden = (tensor[..., :end, :] for tensor in self._tensors)
        hidden[start:] = self._network.forward(work, kv_cache)

        self._is_consistent = False
        self.tree.attach(work)
        self._is_consistent = True

    def _logits(self, nodes: list[Node]) -> dict[Node, Logits]:
        """The output head runs only where it is asked for, on the stored hidden states."""
        rows = {node: self._remembered[node] for node in nodes if node in self._remembered}
        missing = [node for node in dict.fromkeys(nodes) if node not in rows]
        for start in range(0, len(missing), 32):
            batch = missing[start : start + 32]
            logits = self._network.head(self._tensors[-1][[node.slot for node in batch]])
            computed = logits.float().cpu().numpy()
            rows.update(zip(batch, (row.copy() for row in computed), strict=True))
        for node, row in rows.items():
            self._remembered.keep(node, row)
        return rows
