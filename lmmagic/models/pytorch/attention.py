"""Splits a pass's attention into blocks, so that unrelated branches do not read each other."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

_TALLEST = 64  # rows; a causal prompt in one block would compute both halves of its square
# What a block costs on a CPU, in units of one query reading one key.
_CALL_COST, _KEY_COST = 1200, 8

Visible = NDArray[np.bool_]


@dataclass
class _Block:
    rows: slice
    columns: slice | torch.Tensor
    mask: torch.Tensor

    def read(self, slots: torch.Tensor) -> torch.Tensor:
        if isinstance(self.columns, slice):
            return slots[:, :, self.columns]
        return slots.index_select(2, self.columns)


class BlockAttention:
    """Planned once for a pass, and then run in each layer."""

    def __init__(self, visible: Visible, heads: int, kv_heads: int, dtype: torch.dtype) -> None:
        self._kv_heads = kv_heads
        self._blocks = []
        for rows in _row_blocks(visible):
            read = np.flatnonzero(visible[rows].any(0))
            span = slice(read[0], read[-1] + 1)
            is_dense = len(read) > 0.7 * (span.stop - span.start)  # else gathering costs less
            mask = additive_mask(visible[rows, span if is_dense else read], dtype)
            # Heads that share keys are stacked as more queries, which spares copying the cache.
            stacked = mask.repeat_interleave(heads // kv_heads, 0)
            self._blocks.append(_Block(rows, span if is_dense else torch.from_numpy(read), stacked))

    def __call__(
        self, queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, scale: float | None
    ) -> torch.Tensor:
        """From queries by token and head, to each token's attended values in one row."""
        count, _, size = queries.shape
        stacked = queries.unflatten(1, (self._kv_heads, -1)).transpose(0, 1)
        parts = []
        for block in self._blocks:
            some = stacked[:, block.rows].reshape(1, self._kv_heads, -1, size)
            read = block.read(keys), block.read(values)
            parts.append(
                functional.scaled_dot_product_attention(some, *read, block.mask, scale=scale)
            )
        attended = parts[0] if len(parts) == 1 else torch.cat(parts, 2)
        return attended.reshape(self._kv_heads, count, -1).transpose(0, 1).reshape(count, -1)


def additive_mask(visible: Visible, dtype: torch.dtype) -> torch.Tensor:
    mask = torch.full(visible.shape, torch.finfo(dtype).min, dtype=dtype)
    return mask.masked_fill_(torch.from_numpy(visible), 0)


def _row_blocks(visible: Visible) -> list[slice]:
    """A row joins the block before it, unless that costs more than a block of its own."""
    starts, read = [0], visible[0]
    width = np.count_nonzero(read)
    for row in range(1, len(visible)):
        height, joined = row - starts[-1], read | visible[row]
        own, wider = np.count_nonzero(visible[row]), np.count_nonzero(joined)
        growth = wider * (_KEY_COST + height + 1) - width * (_KEY_COST + height)
        if height == _TALLEST or growth > _CALL_COST + own * (_KEY_COST + 1):
            starts.append(row)
            joined, wider = visible[row], own
        read, width = joined, wider
    return [slice(*ends) for ends in zip(starts, [*starts[1:], len(visible)], strict=True)]
