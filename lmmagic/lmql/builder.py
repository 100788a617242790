"""`lmql.QueryBuilder`, which puts a query together clause by clause."""

from __future__ import annotations

import ast
import json
from dataclasses import dataclass
from typing import Any, Self

from lmmagic.errors import OptionError, did_you_mean
from lmmagic.language.sections import DECODERS
from lmmagic.lmql import queries


@dataclass(frozen=True)
class BuiltQuery:
    query_string: str

    async def run(self, *arguments: Any, **keywords: Any) -> Any:
        return await queries.run(self.query_string, *arguments, **keywords)

    def run_sync(self, *arguments: Any, **keywords: Any) -> Any:
        return queries.run_sync(self.query_string, *arguments, **keywords)


class QueryBuilder:
    def __init__(self) -> None:
        self._decoder = self._prompt = self._model = self._distribution = ""
        self._conditions: list[str] = []

    def set_decoder(self, decoder: str = "argmax", **options: Any) -> Self:
        if decoder not in DECODERS:
            raise OptionError(f"There is no decoder {decoder}.{did_you_mean(decoder, DECODERS)}")
        listed = ", ".join(f"{name}={value!r}" for name, value in options.items())
        self._decoder = f"{decoder}({listed})" if listed else decoder
        return self

    def set_prompt(self, prompt: str) -> Self:
        if self._prompt:
            raise OptionError("A query has one prompt. Give all of it to one call of set_prompt.")
        self._prompt = json.dumps(prompt, ensure_ascii=False)
        return self

    def set_model(self, model: str) -> Self:
        self._model = f"from {json.dumps(model, ensure_ascii=False)}"
        return self

    def set_where(self, where: str) -> Self:
        """Add a condition, which must hold along with the earlier ones."""
        self._conditions.append(f"({where})" if _binds_loosely(where) else where)
        return self

    def set_distribution(self, variable: str, expr: str) -> Self:
        self._distribution = f"distribution {variable} in {expr}"
        return self

    def build(self) -> BuiltQuery:
        if not self._prompt:
            raise OptionError("A query needs a prompt. Call set_prompt before build.")
        where = "where " + " and ".join(self._conditions) if self._conditions else ""
        clauses = (self._decoder, self._prompt, self._model, where, self._distribution)
        return BuiltQuery(" ".join(filter(None, clauses)))


def _binds_loosely(condition: str) -> bool:
    try:
        node = ast.parse(condition.strip(), mode="eval").body
    except SyntaxError:  # which the query's own parser reports, with its place
        return False
    return isinstance(node, ast.IfExp) or isinstance(getattr(node, "op", None), ast.Or)
