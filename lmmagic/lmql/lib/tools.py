"""The built-in tools. A tool's docstring is what the model is told about it."""

from __future__ import annotations

import ast
import json
import math
import operator
import re
import urllib.parse
from collections.abc import Callable
from typing import Any

from lmmagic.lmql import http

WIKIPEDIA_API = "https://en.wikipedia.org/w/api.php"
_MAX_DIGITS = 1000
_PERCENT = re.compile(r"([\d.]{1,40}) ?%(?:( of\b)|(?! *[-+]?[\w(.]))")  # and not a remainder
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": abs, "min": min, "max": max, "sqrt": math.sqrt}


def calc(expression: str) -> int | float:
    """Evaluates an arithmetic expression.

    Example: calc("12 * (3 + 4)")
    Result: 84
    """
    text = str(expression).translate(str.maketrans("×÷−", "*/-", "$")).replace("^", "**")
    text = _PERCENT.sub(lambda found: f"({found[1]} / 100){' *' * bool(found[2])}", text)
    try:
        value = _evaluate(ast.parse(text.strip().removesuffix("="), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError, TypeError):
        raise ValueError(f"{expression!r:.80} is not arithmetic") from None
    if isinstance(value, complex):
        raise ValueError("the result is not a real number")
    return int(value) if value == round(value) else float(f"{value:.12g}")


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_evaluate(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
            first, second = _evaluate(left), _evaluate(right)
            if isinstance(sign, ast.Pow) and math.log10(abs(first) or 1) * second > _MAX_DIGITS:
                raise ValueError("the result is too large")
            return _OPERATORS[type(sign)](first, second)
        case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_evaluate, arguments))
    raise SyntaxError


def wiki(query: str) -> str:
    """Looks a subject up on Wikipedia and gives the start of its article.

    Example: wiki("Danube")
    Result: The Danube is the second-longest river in Europe.
    """
    search = {"generator": "search", "gsrsearch": query, "gsrlimit": 1}
    extract = {"prop": "extracts", "exintro": 1, "explaintext": 1, "exsentences": 2}
    fields = {"action": "query", "format": "json", **search, **extract}
    answer = json.loads(http.get(f"{WIKIPEDIA_API}?{urllib.parse.urlencode(fields)}"))
    pages = answer.get("query", {}).get("pages", {}).values()
    return next((" ".join(page.get("extract", "").split()) for page in pages), "No results.")
