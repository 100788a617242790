"""`Where`, a constraint on an output of a signature."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from lmmagic.assertions.expressions import Variables
from lmmagic.constraints.conditions import Unknown
from lmmagic.constraints.functions import FUNCTIONS
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.reader import Reader
from lmmagic.constraints.subject import Subject
from lmmagic.errors import OptionError
from lmmagic.language.code import Expression
from lmmagic.language.parser import parse_condition

_parsed = lru_cache(1024)(parse_condition)


@dataclass(frozen=True)
class Where:
    """A `where` clause on an output: `query: Annotated[str, Where("len(WORDS(query)) < 9")]`.

    It can read the signature's inputs and its earlier outputs.
    """

    condition: str

    def __post_init__(self) -> None:
        if not isinstance(self.condition, str):
            raise OptionError(f"Where takes a condition as text, not {self.condition!r}.")
        _parsed(self.condition)  # a mistake is reported where it was written

    @property
    def expression(self) -> Expression:
        return _parsed(self.condition)


def wheres_of(field: Any) -> list[Where]:
    return [marker for marker in field.metadata if isinstance(marker, Where)]


def broken_clauses(signature: Any, values: Mapping[str, Any]) -> Iterator[str]:
    """For an LM that cannot be masked: the `Where` clauses that its outputs break."""
    names = Variables({**FUNCTIONS, **values})
    for name, field in signature.output_fields.items():
        for where in wheres_of(field):
            value, expression = values[name], where.expression
            is_text = isinstance(value, str)
            typed = None if is_text else Typed("value", Unknown(), partial(_given, value))
            condition = Reader(Subject(expression, names, name, typed=typed)).read(expression.node)
            # Words stand in for tokens, which only the LM could count.
            if not condition.check(str(value), len(str(value).split())):
                yield where.condition


def _given(value: Any, text: str) -> Any:
    return value
