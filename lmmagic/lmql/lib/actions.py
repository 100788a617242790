"""Nested queries that let a model call tools: `where inline_use(X, [calc])` and `reAct`.

A model whose chat template has a format for tools calls them in that, masked to their signatures,
and the action's value retells the exchange. Any other is shown the action's own notation.
"""

from __future__ import annotations

import ast
import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lmmagic.api.queries import Query
from lmmagic.awaiting import settle
from lmmagic.constraints.tools import ToolCall, Tools
from lmmagic.language.parser import parse
from lmmagic.lmql.lib.tools import calc, wiki
from lmmagic.models import registry
from lmmagic.trace import Text

__all__ = ["calc", "inline_use", "reAct", "wiki"]

Functions = Sequence[Callable[..., Any]] | Mapping[str, Callable[..., Any]]


def _section(tool: Callable[..., Any], title: str) -> str:
    found = re.search(rf"^\s*{title}:\s*(.*)", inspect.getdoc(tool) or "", re.MULTILINE)
    return found[1].strip() if found else ""


def _purpose(tool: Callable[..., Any]) -> str:
    return " ".join(re.split(r"Example:|Result:", inspect.getdoc(tool) or "")[0].split())


class _Toolbox:
    def __init__(self, tools: Functions) -> None:
        self.tools = dict(tools) if isinstance(tools, Mapping) else {t.__name__: t for t in tools}
        self.names = list(self.tools)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Toolbox:
        return self

    def describe(self, example: str) -> str:
        lines = []
        for name, tool in self.tools.items():
            lines.append(f"- {name}: {_purpose(tool)}")
            if call := _section(tool, "Example"):
                lines.append(example.format(call, _section(tool, "Result")))
        return "\n".join(lines)

    def call(self, name: str, written: str) -> str:
        arguments, keywords = _arguments(written)
        return _outcome(lambda: self.tools[name](*arguments, **keywords))


def _outcome(run: Callable[[], Any]) -> str:
    """A tool's failure goes back to the model, which wrote the arguments."""
    try:
        return str(settle(run()))
    except Exception as error:
        return f"Error: {error}"


class _NativeFormat:
    """The tools, and the markup of a call, as the running model's chat template has them."""

    def __init__(self, toolbox: _Toolbox, markup: tuple[str, str]) -> None:
        self.type = Tools(*(_named(tool, name) for name, tool in toolbox.tools.items()))
        schemas = [
            t.to_dict() | {"description": _purpose(toolbox.tools[t.name])} for t in self.type
        ]
        self.schemas = Text("tools", json.dumps(schemas, ensure_ascii=False))
        self.opening, self.closing = (Text("template", text) for text in markup)
        self.tag = markup[0].strip()

    def __deepcopy__(self, memo: dict[int, Any]) -> _NativeFormat:
        return self

    @classmethod
    def of(cls, toolbox: _Toolbox) -> _NativeFormat | None:
        """None too where a call opens with a special token, which no hole can write."""
        encoder = registry.model().encoder
        if not (markup := encoder.call_markup) or not (tag := markup[0].strip()):
            return None
        special = map(encoder.vocabulary.label, encoder.vocabulary.special)
        return None if any(one and tag.startswith(one) for one in special) else cls(toolbox, markup)


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def named(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    named.__name__ = name
    return named


@dataclass(frozen=True)
class _Words:
    """What the model says in a turn, up to a call if it begins one."""

    text: str
    calls: bool

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class _Exchange:
    steps: list[tuple[str, ToolCall, str]]  # what the model said first, its call, and the result
    answer: str

    def __str__(self) -> str:
        return self.stepwise()

    def inline(self) -> str:
        calls = (f"{said} <<{_spelt(call)} | {result}>>" for said, call, result in self.steps)
        return " ".join(filter(None, map(str.strip, [*calls, self.answer])))

    def stepwise(self) -> str:
        lines = []
        for said, call, result in self.steps:
            lines += [f"Thought: {said}"] * bool(said)
            lines += [f"Action: {_spelt(call)}", f"Observation: {result}"]
        return "\n".join([*lines, f"Answer: {self.answer}"])


def _spelt(call: ToolCall) -> str:
    """As a call in Python. A lone argument needs no name."""
    listed = [
        f"{name}=" * (len(call.arguments) > 1)
        + (json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value))
        for name, value in call.arguments.items()
    ]
    return f"{call.name}({', '.join(listed)})"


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


def _query(name: str, source: str, *required: str, **names: Any) -> Query:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(one, kind) for one in required]
    parameters.append(inspect.Parameter("max_calls", kind, default=8))
    return Query(parse(source), names, None, name, inspect.Signature(parameters))


# The tag is a stop phrase here, so that the exchange can write it again as a control token.
_words = _query(
    "words",
    r"""
"[TEXT]" where STOPS_AT(TEXT, tag) and (max_calls > 0 or tag not in TEXT)
return Words(TEXT.removesuffix(tag), TEXT.endswith(tag))
""",
    "tag",
    Words=_Words,
)

_exchange = _query(
    "exchange",
    r"""
"{native.schemas}"
if context.role != "assistant":
    "{:assistant}"
steps = []
while True:
    "[SAID: words(native.tag, max_calls - len(steps))]"
    if not SAID.calls:
        return Exchange(steps, SAID.text.strip())
    "{native.opening}[CALL: native.type]{native.closing}"
    result = outcome(CALL.run)
    steps = [*steps, (SAID.text.strip(), CALL, result)]
    "{[dict(role='tool', content=result)]}{:assistant}"
""",
    "native",
    words=_words,
    outcome=_outcome,
    Exchange=_Exchange,
)


def _action(name: str, retell: Callable[[_Exchange], str], in_own_notation: str) -> Query:
    source = r"""
toolbox = Toolbox(tools)
if native := NativeFormat.of(toolbox):
    "[EXCHANGE: exchange(native, max_calls)]"
    return retell(EXCHANGE)
"""
    names = {"Toolbox": _Toolbox, "NativeFormat": _NativeFormat, "exchange": _exchange}
    return _query(name, source + in_own_notation, "tools", retell=retell, **names)


inline_use = _action(
    "inline_use",
    _Exchange.inline,
    r"""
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
    _Exchange.stepwise,
    r"""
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
