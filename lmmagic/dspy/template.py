"""Turns a DSPy signature into a chat prompt and a query with one typed hole for each output."""

from __future__ import annotations

import itertools
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import dspy
import pydantic
from dspy.adapters.types.base_type import CUSTOM_TYPE_START_IDENTIFIER
from dspy.adapters.utils import format_field_value

from lmmagic.api.execution import Execution
from lmmagic.api.queries import Query
from lmmagic.assertions import feedback
from lmmagic.assertions.repair import Mistake
from lmmagic.decoding.shaping.instructions import Form
from lmmagic.dspy import tools
from lmmagic.dspy.where import Where, wheres_of
from lmmagic.errors import ModelError
from lmmagic.trace import Hole, Segment, Text

REJECTED = "rejected_attempts"  # the key under which a demo holds its counterexamples
Values = Mapping[str, Any]
Turn = tuple[str, str]  # a role and its text
_UNASKED = (dspy.History, dspy.Tool, list[dspy.Tool])  # inputs that stand outside the request


def mistakes_of(demo: Values) -> list[Mistake]:
    rejected = demo.get(REJECTED) or ()
    return [Mistake(a["outputs"], tuple(a["messages"]), tuple(a["outputs"])) for a in rejected]


class Template:
    def __init__(self, signature: Any) -> None:
        self.signature = signature
        self._labels = {n: f"{n.replace('_', ' ').capitalize()}:" for n in signature.fields}
        inputs = signature.input_fields.items()
        self._histories = [name for name, field in inputs if field.annotation is dspy.History]
        self._asked = {name: field for name, field in inputs if field.annotation not in _UNASKED}
        outputs = signature.output_fields.items()
        self._calls = [name for name, field in outputs if field.annotation is dspy.ToolCalls]

    def messages(
        self, demos: Sequence[Values], inputs: Values, mistakes: Sequence[Mistake]
    ) -> list[dict[str, str]]:
        """The system message, then each demo, each turn of a history, and the request."""
        turns = [("system", self._system(inputs))]
        for demo in demos:
            turns += [*self._history(demo), *self._finished_exchange(demo, mistakes_of(demo))]
        turns += [*self._history(inputs), ("user", self.question(inputs))]
        for mistake in mistakes:
            reply = self._lines(self.signature.output_fields, mistake.texts)
            turns += [("assistant", reply), ("user", feedback.request(mistake))]
        # A tool's result and the next request are both the user's, and chats take turns.
        runs = itertools.groupby(turns, key=lambda turn: turn[0])
        return [{"role": role, "content": "\n".join(text for _, text in run)} for role, run in runs]

    def _system(self, inputs: Values) -> str:
        offered = tools.tools_among(inputs.values())
        lines = [self.signature.instructions, *map(tools.described, offered)]
        for name, field in self.signature.fields.items():
            extra = field.json_schema_extra
            facts = [extra["desc"]] if not extra["desc"].startswith("${") else []
            if typing.get_origin(field.annotation) is typing.Literal:
                facts.append(f"one of {', '.join(map(str, typing.get_args(field.annotation)))}")
            elif len(self.signature.output_fields) > 1 and name in self.signature.output_fields:
                facts += _form(field.annotation)
            if facts := [*facts, *filter(None, [extra.get("constraints")])]:
                lines.append(f"{self._labels[name]} {'; '.join(facts)}")
        return "\n".join(lines)

    def _history(self, values: Values) -> Iterator[Turn]:
        for history in filter(None, map(values.get, self._histories)):
            for earlier in dict(history)["messages"]:  # a demo holds it as a plain dict
                yield from self._finished_exchange(earlier, ())

    def _finished_exchange(self, values: Values, mistakes: Sequence[Mistake]) -> list[Turn]:
        """Mistakes stand in the request, as `feedback.with_counterexample` puts them."""
        if not (reply := self._lines(self.signature.output_fields, values)):
            return []
        request = f"{feedback.describe(mistakes)}{self.question(values)}"
        calls = (values[name] for name in self._calls if name in values)
        results = [("user", line) for value in calls for line in tools.shown_results(value)]
        return [("user", request), ("assistant", reply), *results]

    def question(self, values: Values) -> str:
        return self._lines(self._asked, values)

    def _lines(self, fields: Values, values: Values) -> str:
        present = (name for name in fields if name in values)
        return "\n".join(f"{self._labels[n]} {_shown(fields[n], values[n])}" for n in present)

    def start(self, messages: list[dict[str, str]], inputs: Values, options: Values) -> Execution:
        """No text of the inputs, demos or instructions is in the query's source."""
        stop = options.get("stop") or ()
        stops = [f"\n{label}" for label in self._labels.values()]
        stops += [stop] if isinstance(stop, str) else map(str, stop)
        lines, given = ['"{_messages}{:assistant}"'], {**inputs, "_messages": messages, "re": re}
        # With no earlier reply to imitate, one typed output is left to lmmagic's shaping.
        first, *later = self.signature.output_fields.values()
        is_first_reply = all(message["role"] != "assistant" for message in messages)
        is_shaped = not (_is_text(first.annotation) or self._calls or options.get("literal"))
        is_open = is_first_reply and not later and bool(is_shaped or options.get("thinking"))
        for index, (name, field) in enumerate(self.signature.output_fields.items()):
            clauses = [f"({where.expression.text})" for where in wheres_of(field)]
            others = [marker for marker in field.metadata if not isinstance(marker, Where)]
            hole = f"{name}: _type{index}"
            if _is_text(field.annotation):
                hole = name
                clauses += [*_text_clauses(name, others), f"STOPS_BEFORE({name}, {stops!r})"]
            elif name in self._calls:
                offered = tools.tools_among(inputs.values())
                given[f"_type{index}"] = tools.call_schema(offered, options.get("tool_choice"))
            else:
                kind = field.annotation
                given[f"_type{index}"] = Annotated[kind, *others] if others else kind
            if options.get("max_tokens"):
                clauses.append(f"len(TOKENS({name})) <= {int(options['max_tokens'])}")
            label = ("\\n" if index else "") + f"{self._labels[name]} " * (not is_open)
            where = f" where {' and '.join(clauses)}" if clauses else ""
            lines.append(f'"{label}[{hole}]"{where}')
        query = Query.of("\n".join(lines))
        return query.start((), {n: given[n] for n in query.program.inputs if n in given})

    def plain_texts(self) -> list[str]:
        """The outputs with no condition that could make the decoder go back."""
        fields = self.signature.output_fields.items()
        return [name for name, field in fields if _is_text(field.annotation) and not field.metadata]

    def outputs(self, variables: Values) -> dict[str, Any]:
        fields = self.signature.output_fields.items()
        return {name: _parsed(field.annotation, variables[name]) for name, field in fields}

    def segments(self, inputs: Values, outputs: Values, holes: Sequence[Hole]) -> Iterator[Segment]:
        """A call as the views show it, without its demos."""
        yield from (Text("role", "user"), Text("template", f"{self.signature.instructions}\n"))
        for name, field in self._asked.items():
            if name in inputs:
                yield Text("template", f"{self._labels[name]} ")
                yield Text("inserted", f"{format_field_value(field, inputs[name])}\n", name)
        yield Text("role", "assistant")
        decoded = {hole.name: hole for hole in holes}
        for index, (name, field) in enumerate(self.signature.output_fields.items()):
            yield Text("template", ("\n" if index else "") + f"{self._labels[name]} ")
            value = outputs.get(name)
            yield decoded.get(name) or Hole(name, format_field_value(field, value), value, "given")


def _shown(field: Any, value: Any) -> str:
    if field.annotation is dspy.ToolCalls and not isinstance(value, str):
        return tools.shown_calls(value)
    if isinstance(value, list) and value and field.annotation is str:
        return "".join(f"\n[{number}] {item}" for number, item in enumerate(value, 1))
    text: str = format_field_value(field, value)
    if CUSTOM_TYPE_START_IDENTIFIER in text and not isinstance(value, str):
        raise ModelError(f"The in-kernel model reads only text, not {type(value).__name__}.")
    return text.strip()


def _form(annotation: Any) -> list[str]:
    """A record's fields, which the model cannot guess."""
    kinds = (annotation, *typing.get_args(annotation))
    records = [k for k in kinds if isinstance(k, type) and issubclass(k, pydantic.BaseModel)]
    if not records or issubclass(records[0], dspy.Type):
        return []
    return [f"JSON of the form {Form(pydantic.TypeAdapter(annotation).json_schema()).text}"]


def _is_text(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, str | dspy.Reasoning | dspy.Code)


def _parsed(annotation: Any, value: Any) -> Any:
    if annotation is dspy.ToolCalls:
        return tools.parsed_call(value)
    if not _is_text(annotation):
        return value
    text = value.strip()
    return text if annotation is str else pydantic.TypeAdapter(annotation).validate_python(text)


def _text_clauses(name: str, markers: Sequence[Any]) -> Iterator[str]:
    """pydantic's limits on a string. It is not empty, unless `min_length=0` allows that."""

    def limit(kind: str, default: Any = None) -> Any:
        given = (getattr(marker, kind, None) for marker in markers)
        return next((value for value in given if value is not None), default)

    yield f"len({name}.strip()) >= {int(limit('min_length', 1))}"
    if (longest := limit("max_length")) is not None:
        yield f"len({name}) <= {int(longest)}"
    if pattern := limit("pattern"):
        yield f"re.search({getattr(pattern, 'pattern', pattern)!r}, {name}.strip())"
