"""Rules for the strings and numbers of a JSON Schema that have limits. llguidance compiles them."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import llguidance

from lmmagic.constraints import python_regex
from lmmagic.constraints.atoms import Number

BOUNDS = {"minimum": ">=", "maximum": "<=", "exclusiveMinimum": ">", "exclusiveMaximum": "<"}
_OPTIONS = {"whitespace_flexible": False, "lenient": True}
# A string cannot end before its pattern has matched, so a model could put that off for ever.
_BEFORE_MATCH = 80

Schema = dict[str, Any]


def number_limits(parts: Sequence[Schema]) -> list[Schema]:
    limits = []
    for part in parts:
        for key in (*BOUNDS, "multipleOf"):
            if key in part and not isinstance(part[key], bool):
                strict = f"exclusive{key.title()}"  # a flag, in draft 4
                limits.append({strict if part.get(strict) is True else key: part[key]})
    return limits


def bounds(schemas: Sequence[Schema]) -> tuple[Number, ...]:
    return tuple(Number(BOUNDS[key], one[key]) for one in schemas for key in BOUNDS if key in one)


def string_limits(parts: Sequence[Schema]) -> list[Schema]:
    keys = ("minLength", "maxLength", "format")
    limits = [{key: part[key]} for part in parts for key in keys if key in part]
    return limits + [{"pattern": _regular(part["pattern"])} for part in parts if "pattern" in part]


def _regular(pattern: str) -> str:
    """Without lookaround and backreferences, which are checked on the finished value."""
    try:
        return f"^{search_term(pattern)[1:-1]}$"
    except re.error:  # pydantic's patterns are in Rust's dialect, as llguidance's are
        return pattern


def search_term(pattern: str) -> str:
    compiled = re.compile(pattern, re.ASCII if r"\d" in pattern and r"\w" not in pattern else 0)
    return python_regex.translate(compiled, "search", _BEFORE_MATCH).term


def rule(name: str, limits: Sequence[Schema]) -> str | None:
    """Empty if there are no limits, and None if they cannot hold together.

    Where they are too much for llguidance, the last are left to the check of the finished value.
    """
    for count in range(len(limits), 0, -1):
        schema = {"type": name, "allOf": limits[:count], "x-guidance": _OPTIONS}
        problem = _problem(body := f"%json {json.dumps(schema)}")
        if not problem:
            return body
        if "Unsatisfiable" in problem:
            return None
    return ""


@lru_cache(1024)
def _problem(body: str) -> str:
    is_error, messages = llguidance.LLMatcher.validate_grammar_with_warnings(f"start: {body}")
    return messages[0] if is_error else ""
