"""A transformers model that the user has loaded, and still owns."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from lmmagic.models.local import Engine
from lmmagic.models.prompting import PromptEncoder
from lmmagic.models.protocol import ModelOutput, Request
from lmmagic.models.pytorch.engines import engine_for
from lmmagic.models.pytorch.torch_model import TorchModel

_ADAPTER_STATE = (
    *("active_adapter", "_active_adapter", "_disable_adapters", "_adapters_disabled"),
    *("merged_adapters", "scaling"),
)


class BorrowedModel(TorchModel):
    """Runs the model's own modules. Their owner may train or change them between two runs."""

    def __init__(
        self, name: str, model: Any, window: int, encoder: PromptEncoder, cache_mb: float | None
    ) -> None:
        self._model, self._cache_mb = model, cache_mb
        engine = self._new_engine()
        super().__init__(name, self.details, window, encoder, engine)

    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        with self._lock, self._evaluating():
            return super().predict(requests)

    def memory(self) -> dict[Any, Any]:
        """Asked for as a hole begins, which leaves time to look at the weights themselves."""
        with self._lock:
            if self._engine and self._current_edges() != self._edges:
                self._use(self._new_engine())
            return super().memory()

    def close(self) -> None:
        with self._lock:
            self._model = torch.nn.Module()
            super().close()

    def _new_engine(self) -> Engine:
        with self._evaluating():
            engine, remark = engine_for(self._model, self._cache_mb)
        dtype = str(self._model.dtype).removeprefix("torch.")
        self._state, self._edges = self._current_state(), self._current_edges()
        self.details = f"{dtype} on {self._model.device}{remark}"
        return engine

    def _current_edges(self) -> int:
        """Of each weight's first row and column, since a write to `.data` keeps its version."""
        checksum = 0
        for weight in self._model.parameters():
            if weight.numel() and not weight.is_meta:
                matrix = torch.atleast_2d(weight.detach()).flatten(0, -2)
                edges = torch.cat([matrix[0], matrix[:, 0]]).view(torch.uint8)
                checksum = zlib.crc32(edges.cpu().numpy().data, checksum)
        return checksum

    def _current_engine(self) -> Engine:
        if self._engine and self._current_state() != self._state:
            self._use(self._new_engine())
        return super()._current_engine()

    def _current_state(self) -> list[object]:
        """Changes when the model is trained, moved or hooked, or its adapters are switched."""
        state: list[object] = [_optimizer_steps()[0]]
        for module in self._model.modules():
            state += (*module._forward_hooks, *module._forward_pre_hooks)
            state += (
                (weight.data_ptr(), weight.is_inference() or weight._version)
                for weight in module._parameters.values()
                if weight is not None
            )
            own = vars(module)
            if "_active_adapter" in own or "active_adapter" in own:
                state.append(repr([own.get(key) for key in _ADAPTER_STATE]))
        return state

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Dropout is off for our passes, and the user's model is left as it was."""
        training = [module for module in self._model.modules() if module.training]
        try:
            for module in training:
                module.training = False
            yield
        finally:
            for module in training:
                module.training = True


@cache
def _optimizer_steps() -> list[int]:
    """Counted, because a fused optimizer changes weights without changing their versions."""
    steps = [0]

    def count(*_: object) -> None:
        steps[0] += 1

    register_optimizer_step_post_hook(count)
    return steps
