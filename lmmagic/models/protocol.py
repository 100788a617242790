"""What the runtime needs of a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from lmmagic.models.prompting import PromptEncoder

Tokens = tuple[int, ...]
Logits = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class Request:
    """Asks for the next-token logits at the last `rows` positions."""

    tokens: Tokens
    rows: int = 1
    draft: Tokens = ()  # for speculative decoding; it changes the cost and never the answer
    chances: tuple[float, ...] = ()  # for each token of the draft, the chance of reaching it
    can_wait: bool = False  # while the cache is full, it may get no rows and be asked again


@dataclass(slots=True)
class ModelOutput:
    rows: list[Logits]  # read-only, over the whole vocabulary
    computed_tokens: int = 0
    forward_passes: int = 0


@runtime_checkable
class Model(Protocol):
    name: str
    details: str  # how it runs, for people
    context_window: int

    @property
    def encoder(self) -> PromptEncoder: ...

    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        """Answer all requests in as few passes as possible. Safe to call from any thread."""

    def recall(self, request: Request) -> ModelOutput | None:
        """The answer, if it takes no computation."""

    def memory(self) -> dict[Any, Any]:
        """Where the runtime keeps what it learns of this model. It lasts as long as the weights."""

    def close(self) -> None:
        """Free the weights and the KV cache."""
