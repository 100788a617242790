"""Nested queries that let a model call tools: `where inline_use(X, [calc])` and `reAct`."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lmmagic.api.queries import Query
from lmmagic.awaiting import settle
from lmmagic.language.parser import parse
from lmmagic.lmql.lib.tools import calc, wiki

__all__ = ["calc", "inline_use", "reAct", "wiki"]

Tools = Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]


@dataclass(frozen=True)
class _Tool:
    name: str
    function: Callable[..., Any]

    def section(self, title: str) -> str:
        found = re.search(
            rf"^\s*{title}:\s*(.*)", inspect.getdoc(self.function) or "", re.MULTILINE
        )
        return found[1].strip() if found else ""

    @property
    def description(self) -> str:
        text = re.split(r"Example:|Result:", inspect.getdoc(self.function) or "")[0]
        return f"- {self.name}: {' '.join(text.split())}"


class _Toolbox:
    def __init__(self, tools: Tools) -> None:
        named = tools.items() if isinstance(tools, Mapping) else ((t.__name__, t) for t in tools)
        self.tools = {name: _Tool(name, function) for name, function in named}
        self.names = list(self.tools)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Toolbox:
        return self

    def describe(self, example: str) -> str:
        lines = []
        for tool in self.tools.values():
            call, result = tool.section("Example"), tool.section("Result")
            lines += [tool.description, *([example.format(call, result)] if call else [])]
        return "\n".join(lines)

    def call(self, name: str, written: str) -> str:
        """A tool's failure goes back to the model, which wrote the arguments."""
        arguments, keywords = _arguments(written)
        try:
            return str(settle(self.tools[name].function(*arguments, **keywords)))
        except Exception as error:
            return f"Error: {error}"


def _arguments(written: str) -> tuple[list[Any], dict[str, Any]]:
    """Literals are parsed. Anything else is passed on as one string, and is never evaluated."""
    inner = written.strip().removesuffix(")")
    try:
        match ast.parse(f"tool({inner})", mode="eval").body:
            case ast.Call(ast.Name("tool"), arguments, keywords):
                named = {str(k.arg): ast.literal_eval(k.value) for k in keywords}
                return [ast.literal_eval(argument) for argument in arguments], named
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    return [inner.strip("\"'")], {}


def _action(name: str, source: str) -> Query:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter("tools", kind), inspect.Parameter("max_calls", kind, default=8)]
    return Query(parse(source), {"Toolbox": _Toolbox}, None, name, inspect.Signature(parameters))


inline_use = _action(
    "inline_use",
    r"""
toolbox = Toolbox(tools)
manual = toolbox.describe("  <<{} | {}>>")
"\n(You can call these tools within your text, as shown.\n{manual})\n"
written = ""
for calls in range(max_calls + 1):
    "[TEXT]" where STOPS_AT(TEXT, "<<") and (calls < max_calls or "<<" not in TEXT)
    written += TEXT
    if not TEXT.endswith("<<"):
        break
    "[TOOL]([ARGUMENTS]" where TOOL in toolbox.names and len(TOKENS(ARGUMENTS)) <= 64 \
        and STOPS_BEFORE(ARGUMENTS, ["|", ">>", "\n"])
    result = f"{'' if ARGUMENTS.endswith(' ') else ' '}| {toolbox.call(TOOL, ARGUMENTS)}>>"
    "{result}"
    written += f"{TOOL}({ARGUMENTS}{result}"
return written
""",
)

reAct = _action(
    "reAct",
    r"""
toolbox = Toolbox(tools)
manual = toolbox.describe("  Action: {}\n  Observation: {}")
"\n(Work in steps of Thought, Action and Observation, then give the Answer. The actions:\n"
"{manual})\n"
written = ""
for calls in range(max_calls + 1):
    kinds = ["Action", "Answer"] if calls < max_calls else ["Answer"]
    "Thought:[THOUGHT]\n[KIND]:" where STOPS_BEFORE(THOUGHT, "\n") and KIND in kinds
    written += f"Thought:{THOUGHT}\n{KIND}:"
    if KIND == "Answer":
        "[ANSWER]" where STOPS_BEFORE(ANSWER, "\n")
        return written + ANSWER
    " [TOOL]([ARGUMENTS]" where TOOL in toolbox.names and len(TOKENS(ARGUMENTS)) <= 64 \
        and STOPS_BEFORE(ARGUMENTS, "\n")
    observation = f"\nObservation: {toolbox.call(TOOL, ARGUMENTS)}\n"
    "{observation}"
    written += f" {TOOL}({ARGUMENTS}{observation}"
""",
)
