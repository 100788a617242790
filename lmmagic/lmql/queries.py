"""`lmql.query`, `lmql.run` and `lmql.F`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lmmagic.api.certificates import Certificate
from lmmagic.api.queries import Query
from lmmagic.awaiting import in_thread, settle
from lmmagic.decoding.scheduler import drive
from lmmagic.language.parser import parse
from lmmagic.trace import Result


class LMQLQuery(Query):
    is_async = False
    gives_holes = False  # as lmql.F does, in place of a result

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        call = partial(self._call, arguments, keywords)
        return in_thread(call) if self.is_async else call()

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        value = super().__call__(*arguments, **keywords)
        if not self.gives_holes:
            return value
        return list(map(_holes, value)) if isinstance(value, list) else _holes(value)

    def aschain(self, output_keys: Sequence[str] | None = None) -> Any:
        """A LangChain runnable from a dict of inputs to a dict of holes. Needs langchain-core."""
        from langchain_core.runnables import RunnableLambda

        def invoke(inputs: dict[str, Any]) -> Any:
            # A chain passes on keys that are meant for other steps, and none is an option.
            read = {name: value for name, value in inputs.items() if self._is_input(name)}
            value = drive(self.start((), read).task())
            if not isinstance(value, Result):
                return value
            return {key: value.variables[key] for key in output_keys or value.variables}

        return RunnableLambda(invoke, name=self.__name__)


def _holes(result: Any) -> Any:
    if not isinstance(result, Result):
        return result
    return next(iter(result.variables.values())) if len(result.variables) == 1 else result.variables


def query(
    source: str | Callable[..., Any] | None = None,
    input_variables: Sequence[str] | None = None,
    is_async: bool = True,
    **options: Any,
) -> Any:
    """A query from a function's docstring, async if the function is, or from source text."""
    if source is None:
        return partial(query, **options)
    made = LMQLQuery.of(source, **options)
    made.is_async = is_async if isinstance(source, str) else inspect.iscoroutinefunction(source)
    if input_variables is not None:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        made.signature = inspect.Signature([inspect.Parameter(n, kind) for n in input_variables])
    return made


def F(template: str, constraints: str | None = None, is_async: bool = False, **options: Any) -> Any:
    """One prompt string as a function. It returns the hole's value, or a dict of several."""
    where = f" where ({constraints}\n)" if constraints else ""
    made = query(f"{template!r}{where}", is_async=is_async, **options)
    made.gives_holes = True
    return made


async def run(source: str, /, *arguments: Any, **keywords: Any) -> Any:
    return await query(source)(*arguments, **keywords)


def run_sync(source: str, /, *arguments: Any, **keywords: Any) -> Any:
    return query(source, is_async=False)(*arguments, **keywords)


async def run_file(path: str | os.PathLike[str], /, *arguments: Any, **keywords: Any) -> Any:
    program = parse(Path(path).read_text(encoding="utf-8-sig"), filename=os.fspath(path))
    return await in_thread(partial(Query(program), *arguments, **keywords))


def main(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Call a query or an async function and wait for its value, under a running event loop too."""
    return settle(function(*arguments, **keywords))


def certificate(tracer: Certificate) -> Certificate:
    return tracer
