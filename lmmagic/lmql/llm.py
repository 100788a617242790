"""`lmql.model`, `lmql.generate` and `lmql.score`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from lmmagic.api.queries import Query
from lmmagic.awaiting import in_thread
from lmmagic.models import registry
from lmmagic.models.servers.addresses import address_of

_FREE = Query.of('"{prompt}[TEXT]"\nreturn TEXT')
_BOUNDED = Query.of('"{prompt}[TEXT]" where len(TOKENS(TEXT)) <= max_tokens\nreturn TEXT')
_SCORE = Query.of('"{prompt}"\nreturn context.score(values)')


class LLM:
    """A model that loads when it is first used."""

    def __init__(self, id: Any = None, **options: Any) -> None:
        if isinstance(id, str):
            address_of(id)  # refuses a URL with a password before anything can show it
        options.pop("inprocess", None)
        if options.pop("cuda", False):
            options["device"] = "cuda"
        self.model_identifier, self._options = id, options

    def __repr__(self) -> str:
        return f"lmql.model({self.model_identifier!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> LLM:
        return self

    def __lmmagic_model__(self) -> Any:
        by_name = isinstance(self.model_identifier, str | None)
        return registry.model(self.model_identifier, **self._options) if by_name else self._wrapped

    @cached_property
    def _wrapped(self) -> Any:
        return registry.model(self.model_identifier, **self._options)

    @property
    def _choice(self) -> LLM | None:
        return None if self.model_identifier is None else self

    async def generate(self, prompt: str, max_tokens: int | None = None, **options: Any) -> Any:
        return await in_thread(lambda: self.generate_sync(prompt, max_tokens, **options))

    def generate_sync(self, prompt: str, max_tokens: int | None = None, **options: Any) -> Any:
        """The completion alone, or a list of them if `n` is above 1."""
        query = _FREE if max_tokens is None else partial(_BOUNDED, max_tokens=max_tokens)
        return query(prompt=prompt, model=self._choice, **options)

    async def score(self, prompt: str, values: str | Sequence[str], **options: Any) -> Any:
        return await in_thread(lambda: self.score_sync(prompt, values, **options))

    def score_sync(self, prompt: str, values: str | Sequence[str], **options: Any) -> Any:
        return _SCORE(prompt=prompt, values=values, model=self._choice, **options)


def model(id: Any, **options: Any) -> LLM:
    return id if isinstance(id, LLM) and not options else LLM(id, **options)


async def generate(
    prompt: str, max_tokens: int | None = None, model: Any = None, **options: Any
) -> Any:
    return await LLM(model).generate(prompt, max_tokens, **options)


def generate_sync(
    prompt: str, max_tokens: int | None = None, model: Any = None, **options: Any
) -> Any:
    return LLM(model).generate_sync(prompt, max_tokens, **options)


async def score(prompt: str, values: str | Sequence[str], model: Any = None, **options: Any) -> Any:
    return await LLM(model).score(prompt, values, **options)


def score_sync(prompt: str, values: str | Sequence[str], model: Any = None, **options: Any) -> Any:
    return LLM(model).score_sync(prompt, values, **options)
