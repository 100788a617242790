"""Weights that stay in 16 or 8 bits, whatever dtype the model computes in."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from lmmagic.models.pytorch import kernels
from lmmagic.models.pytorch.threads import allowed_threads
from lmmagic.models.threads import CORES

_PART = 2**24  # weights; bounds the float32 copy that prepacking needs, and the wait at exit
_MOST_PACKERS, _PACKER = 4, "lmmagic prepacking"


class Weight:
    """Stands in for a parameter of `dtype` in any module: torch hands it each call that uses it."""

    def __init__(self, stored: Tensor, dtype: torch.dtype) -> None:
        self.dtype, self.shape, self.device = dtype, stored.shape, stored.device
        self.stored: Tensor | None = stored
        self.is_only_multiplied = stored.ndim == 2
        self._products = [kernels.upcasting(stored)] if stored.ndim == 2 else []

    def linear(self, inputs: Tensor, bias: Tensor | None = None) -> Tensor:
        if inputs.ndim != 2:
            rows = inputs.reshape(-1, self.shape[1])
            return self.linear(rows, bias).view(*inputs.shape[:-1], self.shape[0])
        parts = [product(inputs) for product in self._products]
        outputs = parts[0] if len(parts) == 1 else torch.cat(parts, -1)
        return outputs if bias is None else outputs.add_(bias)

    def prepack(self, kernel: kernels.Kernel, is_wanted: Callable[[], bool]) -> None:
        """Passes may go on meanwhile."""
        assert self.stored is not None
        products = []
        for part in self.stored.split(max(_PART // self.shape[1], 1)):
            if not is_wanted():
                return
            products.append(kernel(part))
        self._products, self.stored = products, None

    def _read(self) -> Tensor:
        self.is_only_multiplied = False
        if (stored := self.stored) is None:
            stored = self.stored = self.linear(torch.eye(self.shape[1], dtype=self.dtype)).T
        return stored

    def __getitem__(self, index: Any) -> Tensor:
        return self._read()[index].to(self.dtype)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self[...], name)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self[...] @ other

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        if function is functional.linear and isinstance(arguments[1], Weight):
            return arguments[1].linear(arguments[0], *arguments[2:], **keywords or {})
        if function is functional.embedding:
            return arguments[1][arguments[0]]
        plain = (one[...] if isinstance(one, Weight) else one for one in arguments)
        return function(*plain, **keywords or {})


def is_matrix(module: nn.Module, parameter: Tensor) -> bool:
    """Whether it is one of those that hold nearly all of a model's weights."""
    if isinstance(module, nn.Linear | nn.Embedding):
        return parameter.ndim == 2
    return parameter.ndim == 3 and hasattr(module, "num_experts")


def swap_weights(model: nn.Module, dtype: torch.dtype) -> None:
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if is_matrix(module, parameter):
                delattr(module, name)
                setattr(module, name, Weight(parameter.data, dtype))


def linear_weights(*modules: nn.Module) -> list[Weight]:
    """Those that may be prepacked, as far as the passes so far have shown."""
    layers = (layer for one in modules for layer in one.modules() if isinstance(layer, nn.Linear))
    weights: list[Any] = [layer.weight for layer in layers]
    return [one for one in weights if isinstance(one, Weight) and one.is_only_multiplied]


def prepack(weights: Iterable[Weight], is_int8: bool) -> None:
    """Moves weights on a CPU to the fastest kernel for them.

    fbgemm's float16 takes seconds to prepack and changes no result, so it is done in the
    background, where there is a core for it. The first cell need not wait.
    """
    later: deque[weakref.ref[Weight]] = deque()
    for weight in weights:
        if weight.stored is None or not weight.stored.is_cpu:
            continue
        is_narrow = weight.stored.dtype != weight.dtype
        kernel = kernels.fbgemm_float16 if is_narrow else kernels.onednn
        if is_int8 or kernels.works(kernel, weight.dtype):
            if is_narrow and not is_int8 and allowed_threads() > 1:
                later.append(weakref.ref(weight))
            else:
                weight.prepack(kernels.fbgemm_int8 if is_int8 else kernel, lambda: True)
    for _ in range(min(allowed_threads() // 2, _MOST_PACKERS, len(later))):
        threading.Thread(target=_work_off, args=(later,), name=_PACKER, daemon=False).start()


def _work_off(waiting: deque[weakref.ref[Weight]]) -> None:
    """Not as a daemon, which would abort the process if it ended inside torch."""
    is_running = threading.main_thread().is_alive
    with CORES.one_reserved():
        while is_running():
            try:
                weight = waiting.popleft()()
            except IndexError:
                return
            if weight is not None:  # else its model was unloaded
                weight.prepack(kernels.fbgemm_float16, is_running)


def wait_until_prepacked() -> None:
    for thread in threading.enumerate():
        if thread.name == _PACKER:
            thread.join()
