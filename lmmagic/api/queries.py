"""`Query`, and the two functions that make and run one."""

from __future__ import annotations

import copy
import inspect
import os
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Self

from lmmagic.api import saving
from lmmagic.api.batches import map_rows, warn_of_errors
from lmmagic.api.docstrings import enclosing_names, program_of
from lmmagic.api.examples import is_code
from lmmagic.api.execution import OPTIONS, Execution
from lmmagic.assertions import retrier
from lmmagic.assertions.calls import CallResult
from lmmagic.assertions.demos import Demo
from lmmagic.decoding.shaping.examples import LabelledExamples
from lmmagic.errors import OptionError, did_you_mean
from lmmagic.language.parser import parse
from lmmagic.language.program import Program
from lmmagic.reports import Compilation
from lmmagic.runtime.scope import Scope
from lmmagic.tables.progress import unseen, viewers
from lmmagic.tables.table import Batch

_parse = lru_cache(64)(parse)


class Query:
    """A program that can be called with its inputs, and with options, as keywords."""

    def __init__(
        self,
        program: Program,
        names: Mapping[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        name: str = "query",
        signature: inspect.Signature | None = None,
    ) -> None:
        self.program, self.__name__ = program, name
        self.names: Mapping[str, Any] = {} if names is None else names
        self.options = dict(options or {})
        self.signature = signature
        self.demos: Sequence[Demo] = ()
        self.examples: LabelledExamples | None = None
        self.compilation: Compilation | None = None  # set by `lmmagic.bootstrap`
        self._leading: tuple[Any, ...] = ()
        for key in self.options:
            if key not in OPTIONS:
                raise OptionError(f"There is no option {key}.{did_you_mean(key, OPTIONS)}")

    @classmethod
    def of(cls, source: str | Program | Callable[..., Any], **options: Any) -> Self:
        if isinstance(source, str | Program):
            return cls(_parse(source) if isinstance(source, str) else source, None, options)
        signature = inspect.signature(source)
        return cls(program_of(source), enclosing_names(source), options, source.__name__, signature)

    def __repr__(self) -> str:
        holes = ", ".join(self.program.holes)
        return f"<Query {self.__name__}({', '.join(self.input_variables)}) -> {holes}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __get__(self, instance: Any, owner: type | None = None) -> Self:
        if instance is None or self.signature is None:
            return self
        method = copy.copy(self)
        method._leading = (instance,)
        return method

    @property
    def input_variables(self) -> list[str]:
        """The inputs, in the order in which they are taken by position."""
        if self.signature:
            return list(self.signature.parameters)[len(self._leading) :]
        builtin = Scope(self.program, {}).is_defined
        return sorted(name for name in self.program.inputs if not builtin(name))

    @property
    def output_variables(self) -> list[str]:
        return list(self.program.holes)

    @property
    def lmql_code(self) -> str:
        return self.program.source.text.strip("\n")

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self.answer(self.start(arguments, keywords), self).value

    def answer(self, execution: Execution, callee: Any) -> CallResult:
        """Run to the end. Under a caller's assertions, this is a call that they can retry."""
        caller = retrier.active.get()
        if caller is None:
            return execution.answer(None)
        inputs = execution.scope.inputs
        request = caller.request(self.program.source.text, inputs | execution.options)
        execution.repair = request.repair
        answer = request.known or execution.answer(caller)
        caller.answered(request, answer, self.__name__, callee, inputs)
        return answer

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the demonstrations as JSON."""
        saving.save_demos(path, self.program, self.demos, self.examples)

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Take on the demonstrations that `save` wrote. No code is run."""
        self.demos, self.examples = saving.load_demos(path, self.program)
        return self

    def using(self, **options: Any) -> Self:
        """A copy with other options, such as `model` or `temperature`."""
        variant = copy.copy(self)
        variant.options = Query(self.program, None, self.options | options).options
        return variant

    def map(
        self,
        rows: Any,
        /,
        *,
        progress: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        **keywords: Any,
    ) -> Batch:
        """Run once for each row of a DataFrame, a Series or a list of dicts.

        A row that fails gives its exception. Finished rows go to the file `checkpoint`, and a later
        call computes only the rest.
        """
        batch = map_rows(self, rows, keywords, viewers[-1] if progress else unseen, checkpoint)
        warn_of_errors(batch, batch.errors)
        return batch

    def start(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Execution:
        scope, options = self._bind(arguments, keywords)
        execution = Execution(self.__name__, scope, {**self.options, **options})
        execution.demos, execution.examples = self.demos, self.examples
        return execution

    def nest(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Scope:
        scope, options = self._bind(arguments, keywords)
        program = self.program
        has_own = program.model or program.decoder not in (None, "argmax")
        if has_own or {"model", "decoder"} & {*self.options, *options}:
            message = f"Nested, {self.__name__} uses its caller's model and decoder, not its own."
            warnings.warn(message, stacklevel=2)
        return scope

    def _is_input(self, name: str) -> bool:
        if self.signature and name in self.signature.parameters:
            return True
        return name in self.program.inputs or (name in self.program.names and name not in OPTIONS)

    def _bind(
        self, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Scope, dict[str, Any]]:
        inputs = {name: value for name, value in keywords.items() if self._is_input(name)}
        options = {name: value for name, value in keywords.items() if name not in inputs}
        parameters = self.signature.parameters.values() if self.signature else ()
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        for name in [name for name in options if name not in OPTIONS]:
            if not takes_any:
                hint = did_you_mean(name, [*self.input_variables, *OPTIONS])
                raise OptionError(f"{name} is neither an input of this query nor an option.{hint}")
            inputs[name] = options.pop(name)
        if self.signature:
            own = {k: v for k, v in inputs.items() if takes_any or k in self.signature.parameters}
            bound = self.signature.bind(*self._leading, *arguments, **own)
            bound.apply_defaults()
            inputs |= bound.arguments
        elif arguments:
            names = [name for name in self.input_variables if name not in inputs]
            if len(arguments) > len(names):
                raise OptionError(f"{self!r} got {len(arguments)} inputs by position.")
            inputs |= dict(zip(self._by_position(names, len(arguments)), arguments, strict=False))
        layers: list[Any] = [inputs, self.names]
        return Scope(self.program, ChainMap(*layers)), options

    def _by_position(self, names: list[str], count: int) -> list[str]:
        """A notebook's functions and modules are names of the cell too, but hardly inputs."""
        data = [n for n in names if not is_code(self.names.get(n))]
        return data if count <= len(data) else names


def query(source: str | Program | Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """A `Query` from source text, or from a function whose docstring is the program."""
    return partial(Query.of, **options) if source is None else Query.of(source, **options)


def run(
    source: str | Program,
    /,
    model: Any = None,
    seed: int | None = None,
    retries: int | None = None,
    repair: str | None = None,
    **inputs: Any,
) -> Any:
    """Run a program, with no retries unless asked.

    Gives a `Result`, a list of them where the decoder has several, or what the program returns.
    """
    return Query.of(source, model=model, seed=seed, retries=retries, repair=repair)(**inputs)
