"""A model under other arguments for its chat template. It shares the weights and the KV cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from lmmagic.errors import OptionError
from lmmagic.models.protocol import Model, Prediction, Request
from lmmagic.models.servers.server import Server

_OURS = {"messages", "add_generation_prompt"}


def with_template(load: Callable[[], Model], arguments: Mapping[str, Any]) -> Model:
    if not isinstance(arguments, Mapping) or not all(isinstance(key, str) for key in arguments):
        raise OptionError(
            'template is a dict of variables for the chat template, such as {"reasoning_effort": '
            f'"low"}}, and not {arguments!r:.80}.'
        )
    for name in arguments.keys() & _OURS:
        raise OptionError(f"The program decides a chat template's {name}, so template cannot.")
    model = load()
    if not arguments:
        return model
    if isinstance(model, Server):
        return model.with_template(arguments)
    return TemplatedModel(model, arguments)


class TemplatedModel:
    def __init__(self, model: Model, arguments: Mapping[str, Any]) -> None:
        self.name, self.details = model.name, model.details
        self.context_window = model.context_window
        self.encoder = model.encoder.with_arguments(arguments)
        self.base, self.arguments = model, dict(arguments)

    def __repr__(self) -> str:
        return repr(self.base)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def predict(self, requests: Sequence[Request]) -> list[Prediction]:
        return self.base.predict(requests)

    def recall(self, request: Request) -> Prediction | None:
        return self.base.recall(request)

    def memory(self) -> dict[Any, Any]:
        return self.base.memory()

    def close(self) -> None:
        self.base.close()
