"""What a hole or predictor is told before it is tried again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from lmmagic.assertions.handlers import Kind
from lmmagic.constraints.constraint import Clause
from lmmagic.constraints.subject import Finished
from lmmagic.decoding.shaping.turns import split_system
from lmmagic.runtime.opening import OpenHole

_SAME_LINE = 0.85  # difflib's ratio


@dataclass(frozen=True, eq=False, kw_only=True)
class Target:
    """A hole or a call that a retry can go to. A hole has one output, under its own name."""

    site: Hashable  # the same in every attempt
    number: int  # in the order in which the attempt reached them
    name: str
    outputs: Mapping[str, Any]
    finished: Mapping[str, Finished]  # the outputs that are just as the model wrote them
    where: tuple[Clause, ...] = ()
    callee: Any = None

    def text(self, output: str) -> str:
        done = self.finished.get(output)
        return done.text if done else str(self.outputs[output])


@dataclass(frozen=True)
class Mistake:
    texts: Mapping[str, str]  # of every output
    messages: tuple[str, ...]
    blamed: tuple[str, ...] = ()  # the outputs that the false assertions read


@dataclass(frozen=True)
class Rule:
    """Part of an assertion, read for one output: as a mask, as a test of whole texts, or both."""

    kind: Kind
    output: str
    source: str
    mask: Clause | None = None
    test: Callable[[str], bool] | None = None


@dataclass(frozen=True, eq=False)
class Repair:
    mistakes: tuple[Mistake, ...] = ()
    rules: Mapping[tuple[str, str], Rule] = field(default_factory=dict)  # by output and source
    is_guided: bool = False
    is_shown: bool = False  # whether the prompt has the feedback already

    def mistakes_in(self, output: str) -> list[Mistake]:
        return [mistake for mistake in self.mistakes if output in mistake.blamed]

    def _is_no_echo(self, instructions: str, text: str) -> bool:
        """A model may repeat the feedback or its instructions, and so pass many a check."""
        if get_close_matches(text.strip(), instructions.splitlines(), 1, _SAME_LINE):
            return False
        messages = (m.rstrip(".").lower() for mistake in self.mistakes for m in mistake.messages)
        return not any(message in text.lower() for message in messages if message.count(" ") > 1)

    def guide(self, opened: OpenHole) -> OpenHole:
        """The hole with this repair's masks and tests, barred from the values that failed."""
        if not self.is_guided:
            return opened
        name = opened.spec.name
        rules = [rule for rule in self.rules.values() if rule.output == name]
        failed = (mistake.texts[name] for mistake in self.mistakes_in(name))
        tests = [rule.test for rule in rules if rule.test]
        system = "".join(part.text for part in split_system(opened.segments)[0][1:])
        tests += [partial(self._is_no_echo, system)] if tests else []
        opened = replace(opened, avoid=(*opened.avoid, *failed), tests=(*opened.tests, *tests))
        # If no value is found under the masks, they give way one by one, suggestions first.
        for rule in sorted(rules, key=lambda rule: rule.kind != "assert"):
            if rule.mask:
                masked = opened.constraint.keeping([*opened.constraint.clauses, rule.mask])
                opened = replace(opened, constraint=masked, tidy=True, fallback=opened)
        return opened
