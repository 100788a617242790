"""A model under other arguments for its chat template. It shares the weights and the KV cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

from lmmagic.errors import OptionError
from lmmagic.models.protocol import Model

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
    # A model whose template may be rendered elsewhere passes the arguments on by itself.
    return getattr(model, "with_template", partial(TemplatedModel, model))(arguments)


class TemplatedModel:
    def __init__(self, model: Model, arguments: Mapping[str, Any]) -> None:
        self.name, self.details = model.name, model.details
        self.context_window = model.context_window
        self.encoder = model.encoder.with_arguments(arguments)
        self.base, self.close = model, model.close
        self.predict, self.recall, self.memory = model.predict, model.recall, model.memory

    def __repr__(self) -> str:
        return repr(self.base)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
