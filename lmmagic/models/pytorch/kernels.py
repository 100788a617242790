"""Matrix products on weights that were prepacked for this CPU.

The operators are private to torch, and some builds and processors lack them.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Product = Callable[[Tensor], Tensor]  # from rows of inputs to rows of outputs
Kernel = Callable[[Tensor], Product]  # prepacks a weight

_ROWS = (1, 2, 4, 8, 12, 16, 24, 32, *range(48, 193, 16), 224, 256, 320, 384, 448, 512)
_TILE = 2**17  # weights; once upcast they still fit in a core's cache
_ROTATED = 64  # dimensions that one Hadamard matrix mixes


def upcasting(weight: Tensor) -> Product:
    """Needs no prepacking and runs anywhere, but a short pass takes twice as long."""
    tiles = weight.split(max(_TILE // weight.shape[1], 32)) if weight.is_cpu else [weight]

    def product(rows: Tensor) -> Tensor:
        if rows.dtype == weight.dtype:
            return functional.linear(rows, weight)
        return torch.cat([functional.linear(rows, tile.to(rows.dtype)) for tile in tiles], -1)

    return product


def onednn(weight: Tensor) -> Product:
    """Computes in the weight's own dtype."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    operator: Any = torch.ops.mkldnn._linear_pointwise.default

    def product(rows: Tensor) -> Any:
        # oneDNN compiles and keeps most of a megabyte of code for each shape, so few are used.
        count = len(rows)
        extra = next((size for size in _ROWS if size >= count), count) - count
        padded = functional.pad(rows, (0, 0, 0, extra)) if extra else rows
        return operator(padded, packed, None, "none", [], "")[:count]

    return product


def fbgemm_float16(weight: Tensor) -> Product:
    """Computes in float32. A bfloat16 weight fits float16 to within 3e-8, if it is in its range."""
    wide = weight.float()
    if max(map(abs, wide.aminmax())) >= torch.finfo(torch.float16).max:
        return upcasting(weight)
    packed = torch.ops.quantized.linear_prepack_fp16(wide, None)
    operator = _direct(torch.ops.quantized.linear_dynamic_fp16)
    return lambda rows: operator(rows, packed)


def fbgemm_int8(weight: Tensor) -> Product:
    """Eight-bit weights with a scale for each output, and activations with one for each token.

    Activations get seven bits, since AVX2 overflows on eight. A few of them are far larger than
    the rest, so both sides are first rotated, which spreads those out and keeps the product.
    """
    rotation = _hadamard(size := math.gcd(weight.shape[1], _ROTATED))

    def rotated(rows: Tensor) -> Tensor:
        return torch.mm(rows.reshape(-1, size), rotation).view(rows.shape)

    unit, largest = _normalized(rotated(weight.float()))
    scales, zeros = largest.flatten().double() / 127, torch.zeros(len(weight), dtype=torch.long)
    with warnings.catch_warnings(action="ignore"):  # that torch has deprecated quantized tensors
        levels = unit.mul_(127).round_().to(torch.int8)
        quantized = torch._make_per_channel_quantized_tensor(levels, scales, zeros, 0)
    packed = torch.ops.quantized.linear_prepack(quantized, None)
    operator = _direct(torch.ops.quantized.linear_dynamic)  # has one scale for all rows

    def product(rows: Tensor) -> Any:
        if rows.shape[0] == 1:
            return operator(rotated(rows), packed, True)
        unit, largest = _normalized(rotated(rows))
        return operator(unit, packed, True).mul_(largest)

    return product


def _direct(operator: Any) -> Any:
    """Without torch's search of the arguments for fake tensors, a twentieth of a decode step."""
    return operator.default._op


def _normalized(rows: Tensor) -> tuple[Tensor, Tensor]:
    largest = rows.abs().amax(-1, keepdim=True).clamp_min_(1e-12)
    return rows.div_(largest), largest


@cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / 2**0.5, _hadamard(size // 2))


@cache
def works(kernel: Kernel, dtype: torch.dtype) -> bool:
    identity = torch.eye(8, dtype=dtype)
    try:
        return torch.allclose(kernel(identity)(identity), identity, atol=0.05)
    except (AttributeError, RuntimeError):
        return False
