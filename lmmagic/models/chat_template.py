"""A chat template, and what probe conversations show of its thoughts and its tool calls."""

from __future__ import annotations

import contextlib
import datetime
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from lmmagic.errors import ModelError
from lmmagic.models.control_tokens import TAG

Message = dict[str, Any]
# Takes the messages, whether to add the generation prompt, and the template's other variables.
Render = Callable[[list[Message], bool, dict[str, Any]], str]

_QUESTION, _THOUGHT, _ANSWER = "ProbeQuestion", "ProbeThought", "ProbeAnswer"
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_CALL = {"name": "probe_tool", "arguments": {"key": "value"}}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
_FUNCTION = {"name": "probe_tool", "description": "ProbeTool", "parameters": _PARAMETERS}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_OPEN_TAG = re.compile(r"<(\w*th(?:ink|ought)\w*)>(\n?)$")
_EMPTY_TAGS = re.compile(r"(?s)(.*<(\w+)>\n?)(\s*</\2>\s*)")
_CALL_IN_INSTRUCTIONS = re.compile(r'(<(\w+)>\s*)\{"name": .*, "arguments": .*\}(\s*</\2>)')


@dataclass(frozen=True)
class ThoughtMarkup:
    opening: str  # after the generation prompt with thinking on
    closing: str  # between the thought and the answer
    tag: str  # with which a program opens a thought by itself

    @property
    def end(self) -> str:
        """What the model writes to end its thought."""
        found = TAG.search(self.closing)
        return found[0] if found else self.closing.strip()


class ChatTemplate:
    """`arguments` are the user's variables for the template."""

    def __init__(self, render: Render, arguments: Mapping[str, Any] | None = None) -> None:
        self._render, self._arguments = render, dict(arguments or {})
        self._require_roles = lru_cache(64)(self._check_roles)

    def with_arguments(self, arguments: Mapping[str, Any]) -> ChatTemplate:
        return ChatTemplate(self._render, {**self._arguments, **arguments})

    def render(self, messages: Sequence[Message], reply: bool, thinks: bool, tools: str) -> str:
        """`tools` is a JSON list of functions, or empty."""
        variables = {"enable_thinking": False, **self._arguments}
        variables |= {"enable_thinking": True} if thinks else {}
        variables |= {"tools": as_tools(tools)} if tools else {}
        text = self._rendered(messages, reply, variables)
        self._require_roles(tuple((m["role"], "tool_calls" in m) for m in messages), reply)
        return text

    def _rendered(self, messages: Sequence[Message], reply: bool, variables: dict[str, Any]) -> str:
        try:
            return self._render(list(messages), reply, variables)
        except (jinja2.TemplateError, ValueError, TypeError) as error:
            raise ModelError(f"The model's chat template refuses these roles: {error}") from None

    def _check_roles(self, roles: tuple[tuple[str, bool], ...], reply: bool) -> None:
        """Many templates pass over a role that they do not know, and say nothing."""
        probes = [
            _calling() if calls else {"role": role, "content": f"Probe{index}."}
            for index, (role, calls) in enumerate(roles)
        ]
        for probe in probes:
            if probe["role"] == "tool":
                probe |= {"name": _CALL["name"], "tool_call_id": "probecall"}
        text = self._rendered(probes, reply, self._arguments)
        for probe in probes:
            if probe["content"] not in text:
                listed = ", ".join(role for role, _ in roles)
                raise ModelError(
                    f"The model's chat template drops one of the roles {listed}: {probe['role']}."
                )

    def _probe(self, answer: Message | None = None, **variables: Any) -> str:
        """A question and its answer, or the generation prompt. Empty if the template refuses."""
        messages = [{"role": "user", "content": _QUESTION}, *([answer] if answer else [])]
        with contextlib.suppress(jinja2.TemplateError, ValueError, TypeError):
            given = {**self._arguments, "enable_thinking": False, **variables}
            return self._render(messages, not answer, given)
        return ""

    def _after_question(self, answer: Message | None = None, **variables: Any) -> str:
        return self._probe(answer, **variables).partition(_QUESTION)[2]

    @cached_property
    def _generation_prompt(self) -> str:
        return self._after_question()

    @cached_property
    def _before_answer(self) -> str:
        """What the generation prompt lacks before an answer: a channel, or an end tag."""
        prompt = self._generation_prompt
        answered = self._after_question({"role": "assistant", "content": _ANSWER})
        before, found, _ = answered.partition(_ANSWER)
        if found and before.startswith(prompt) and (missing := before[len(prompt) :].rstrip(" ")):
            return missing
        opened = _OPEN_TAG.search(prompt)
        return f"{opened[2]}</{opened[1]}>{opened[2] * 2}" if opened else ""

    def before_answer(self, rendered: str) -> str:
        """Nothing, if the user has turned thinking on, as SmolLM3's /think does."""
        return self._before_answer if rendered.endswith(self._generation_prompt) else ""

    @cached_property
    def thought(self) -> ThoughtMarkup | None:
        is_switch = self._probe(enable_thinking=True) != self._probe()
        if not (is_switch or self._before_answer):
            return None
        answer = {"role": "assistant", "content": _ANSWER, **dict.fromkeys(_THOUGHT_KEYS, _THOUGHT)}
        turn = self._after_question(answer, enable_thinking=True)
        if found := re.match(f"(?s)(.*){_THOUGHT}(.*){_ANSWER}", turn):
            opening, closing = found.groups()
        elif found := _EMPTY_TAGS.fullmatch(self._generation_prompt + self._before_answer):
            opening, closing = found[1], found[3]
        else:
            return None
        prompt = self._after_question(enable_thinking=True)
        if not opening.startswith(prompt.rstrip()):
            return None
        return ThoughtMarkup(opening[len(prompt) :], closing, ["", *TAG.findall(opening)][-1])

    def learn_thought(self) -> bool:
        """For a model that has opened a thought unasked. False if the user wants it so."""
        if self._arguments.get("enable_thinking"):
            return False
        markup = ThoughtMarkup("<think>\n", "\n</think>\n\n", "<think>")
        self._before_answer, self.thought = markup.opening + markup.closing, markup
        return True

    @cached_property
    def plain_start(self) -> str:
        """What stands for a start token before a prompt without roles.

        Granite has none, and makes its first token an attention sink, whose meaning is lost.
        """
        return "\n" if "<|start_of_role|>" in self._generation_prompt else ""

    def thought_ends(self, special: Mapping[int, str]) -> list[int]:
        """No value can hold a special token, so one that ends a thought has to end a hole."""
        end = self.thought and self.thought.end
        return [token for token, spelling in special.items() if spelling == end]

    @cached_property
    def takes_tools(self) -> bool:
        return _FUNCTION["description"] in self._probe(tools=_TOOLS)  # type: ignore[operator]

    @cached_property
    def takes_calls(self) -> bool:
        """Whether it renders a message's `tool_calls`."""
        return str(_CALL["name"]) in self._after_question(_calling())

    @cached_property
    def call_markup(self) -> tuple[str, str] | None:
        """The text around {"name": ..., "arguments": ...}, if that is how the model calls."""
        if not self.takes_tools:
            return None
        if not self.takes_calls:  # SmolLM3 shows the form only in its instructions
            shown = _CALL_IN_INSTRUCTIONS.search(self._probe(tools=_TOOLS))
            return (shown[1], shown[3]) if shown else None
        answered = self._after_question({"role": "assistant", "content": _ANSWER})
        turn_start, _, turn_end = answered.partition(_ANSWER)
        before, found, after = self._after_question(_calling()).partition(json.dumps(_CALL))
        if not (found and before.startswith(turn_start) and after.endswith(turn_end)):
            return None
        return before.removeprefix(turn_start), after.removesuffix(turn_end)


def _calling() -> Message:
    call = {"id": "probecall", "type": "function", "function": _CALL}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def as_tools(functions: str) -> list[dict[str, Any]]:
    """A JSON list of functions' schemas, in the form that templates and chat APIs take."""
    tools = []
    for listed in json.loads(functions):
        function = listed.get("function", listed)
        parameters = _as_trained(function.get("parameters", {"type": "object", "properties": {}}))
        tools.append({"type": "function", "function": function | {"parameters": parameters}})
    return tools


def _as_trained(schema: Any) -> Any:
    """The type first, and no titles. Shown pydantic's form, Granite quotes its arguments."""
    if isinstance(schema, list):
        return list(map(_as_trained, schema))
    if not isinstance(schema, dict):
        return schema
    tidy = {"type": schema["type"]} if "type" in schema else {}
    for key, value in schema.items():
        if key in ("properties", "$defs"):
            tidy[key] = {name: _as_trained(inner) for name, inner in value.items()}
        elif key != "title":
            tidy[key] = value if key in ("default", "const", "enum") else _as_trained(value)
    return tidy


class _Generation(jinja2.ext.Extension):
    """The block with which a template marks what is trained on. It changes no text."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def from_jinja(source: str, start_token: str, end_token: str) -> ChatTemplate:
    """A template in the dialect of transformers, as GGUF files and llama-server hold it."""

    def refuse(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = lambda x, **how: json.dumps(x, **{"ensure_ascii": False, **how})
    environment.globals |= {
        "raise_exception": refuse,
        "strftime_now": lambda form: datetime.datetime.now().strftime(form),
        "bos_token": start_token,
        "eos_token": end_token,
    }
    compiled = lru_cache(1)(environment.from_string)  # late, so that plain prompts need no template

    def render(messages: list[Message], reply: bool, variables: dict[str, Any]) -> str:
        given = {"tools": None, **variables, "messages": messages, "add_generation_prompt": reply}
        return compiled(source).render(given)

    return ChatTemplate(render)
