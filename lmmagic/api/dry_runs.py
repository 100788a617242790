"""Runs a program on values that are chosen for its holes, to see whether it would take them."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic_core import to_jsonable_python

from lmmagic.api.isolation import DataSnapshot
from lmmagic.api.queries import Query
from lmmagic.constraints.constraint import Constraint
from lmmagic.constraints.matcher import Matcher
from lmmagic.constraints.subject import Finished
from lmmagic.constraints.vocabulary import END_BYTE, byte_vocabulary
from lmmagic.errors import AssertionFailed, OptionError
from lmmagic.runtime import stepping
from lmmagic.runtime.branch import Branch
from lmmagic.runtime.interpreter import Interpreter
from lmmagic.runtime.opening import OpenHole
from lmmagic.trace import Hole, Result

Judge = Literal["where", "assert", "suggest"]

_TOKEN = re.compile(r"\w+|[^\w\s]")  # with no tokenizer, each word and each sign counts as one
_LONGEST_INVENTED = 80  # bytes
_OPTIONS = {"model": "random", "retries": 0, "literal": True}


@dataclass
class DryRun:
    result: Result | None = None  # of a run that reached its end
    refused_by: Judge | None = None  # a type and a distribution count as "where"
    reason: str = ""
    message: str = ""  # of the assertion that refused it
    given: list[tuple[str, Any]] = field(default_factory=list)  # to the holes, in their order
    constraints: dict[str, Constraint] = field(default_factory=dict)  # each hole's first


def dry_run(query: Query, values: Mapping[str, Any], inputs: Mapping[str, Any]) -> DryRun:
    """No model is asked, and nothing is retried. A tuple has a hole's values in a loop."""
    execution, outcome = query.start((), inputs), DryRun()
    turns: Counter[str] = Counter()
    with DataSnapshot(query, inputs).restored():
        branch = execution.prepare(Interpreter.started(execution.scope), dict(_OPTIONS))
        try:
            while opened := stepping.advance(branch):
                name = opened.spec.name
                value = _value(values, name, turns[name])
                turns[name] += 1
                outcome.given.append((name, value))
                outcome.constraints.setdefault(name, opened.constraint)
                if reason := _give(branch, opened, value):
                    outcome.refused_by, outcome.reason = "where", reason
                    return outcome
            outcome.result = judged = branch.result()
        except AssertionFailed as error:
            judged = error.result
    if failures := sorted(judged.attempts[-1].failures, key=lambda failure: failure.kind):
        outcome.refused_by, outcome.reason = failures[0].kind, failures[0].condition
        outcome.message = failures[0].message
    return outcome


def _value(values: Mapping[str, Any], name: str, turn: int) -> Any:
    if name not in values:
        raise OptionError(f"The query has a hole [{name}] that it should not have.")
    value = values[name]
    if type(value) is tuple and turn >= len(value):
        raise OptionError(f"The query should reach [{name}] {len(value)} times at most.")
    return value[turn] if type(value) is tuple else value


def _give(branch: Branch, opened: OpenHole, value: Any) -> str:
    """Fills the hole, or says what refuses the value."""
    constraint, name = opened.constraint, opened.spec.name
    texts = spellings(value)
    text = next((text for text in texts if not _refusal(constraint, text)), texts[0])
    if reason := _refusal(constraint, text):
        return reason
    if opened.distribution and value not in opened.distribution:
        return f"distribution {name}"
    tokens, after_word = _tokens(text), branch.run.last_character(branch.segments).isalnum()
    read, shown = constraint.result(text, tokens, after_word)
    hole = Hole(name, shown, value if opened.distribution else read, "given", constraint.source)
    branch.fill(opened.decorators, hole, Finished(text, tokens, constraint.type_of(text, tokens)))
    return ""


def spellings(value: Any) -> list[str]:
    """The texts that a model might write for this value."""
    if isinstance(value, str):
        return [value]
    plain = to_jsonable_python(value)
    return [json.dumps(plain, ensure_ascii=False), str(plain)]


def _tokens(text: str) -> int:
    return len(_TOKEN.findall(text)) or len(text[:1])


def _refusal(constraint: Constraint, text: str) -> str:
    for match in constraint.stop_matches(text, 0):
        if match.value != text and match.guard.check(match.value, _tokens(match.value)):
            return f"the stop phrase {match.stop.phrase!r}"
    return " and ".join(constraint.failing(text, _tokens(text)))


def other_texts(constraint: Constraint, known: Collection[str]) -> Iterator[str]:
    """A text for each byte at which the masks let a value part from the known ones."""
    matcher = Matcher(constraint, byte_vocabulary())
    whole = {tuple(text.encode()) for text in known}
    beginnings = {data[:length] for data in whole for length in range(len(data) + 1)}
    for start in sorted(beginnings, key=len):
        allowed = matcher.mask(start, 0)
        if allowed[END_BYTE] and start not in whole:
            yield bytes(start).decode(errors="replace")
        for byte in _readable_first(allowed):
            if (data := (*start, byte)) not in beginnings:
                yield _completed(matcher, data)


def _completed(matcher: Matcher, data: tuple[int, ...]) -> str:
    while len(data) < _LONGEST_INVENTED and not (allowed := matcher.mask(data, 0))[END_BYTE]:
        if not (following := _readable_first(allowed)):
            break
        data += (following[0],)
    return bytes(data).decode(errors="replace")


def _readable_first(allowed: Any) -> list[int]:
    return sorted(np.flatnonzero(allowed[:END_BYTE]).tolist(), key=lambda b: not 96 < b < 123)
