"""Turns a prompt's segments into the text and the tokens that a model reads."""

from __future__ import annotations

import copy
import itertools
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from lmmagic.constraints.vocabulary import Vocabulary
from lmmagic.errors import OptionError
from lmmagic.models.chat_template import ChatTemplate
from lmmagic.models.control_tokens import END, ESCAPE, SafeTokenizer, Tokenize
from lmmagic.models.incremental import Chat, rerender, retokenize
from lmmagic.models.messages import Transcript, Turn
from lmmagic.trace import Segment

_RECENT_PROMPTS = 32


@dataclass(frozen=True)
class _Prompt:
    """Each stage's last input and output, from which a longer prompt is worked out."""

    transcript: Transcript = field(default_factory=Transcript)
    chat: Chat = field(default_factory=lambda: Chat([]))
    rendered: str = ""
    escaped: str = ""
    tokenized: str = ""
    tokens: tuple[int, ...] = ()


class PromptEncoder:
    """Only the chat template and the program's own strings can spell a control token.

    `ordinary_tags` are the template's tokens that are not special, such as <think>.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        tokenize: Tokenize,
        start_tokens: Sequence[int],
        chat_template: ChatTemplate | None,
        empty_prompt_token: int,
        ordinary_tags: Collection[int] = (),
    ) -> None:
        self.vocabulary = vocabulary
        self._template = chat_template
        self._tokenize = SafeTokenizer(vocabulary, tokenize, ordinary_tags)
        self._controls = self._tokenize.control_tokens
        self._start_tokens = tuple(start_tokens)
        self._empty_prompt_token = empty_prompt_token
        self._recent: list[_Prompt] = []  # replaced and never changed, so threads need no lock

    def with_arguments(self, arguments: Mapping[str, Any]) -> Self:
        """An encoder whose chat template gets these variables."""
        if not self._template:
            raise OptionError("This model has no chat template, so it takes no template arguments.")
        twin = copy.copy(self)
        twin._template, twin._recent = self._template.with_arguments(arguments), []
        return twin

    @property
    def has_chat_template(self) -> bool:
        return self._template is not None

    @property
    def thought_end(self) -> str:
        """The stop phrase of an open thought. Empty if the model has no tags for thoughts."""
        thought = self._template and self._template.thought
        return thought.end if thought else ""

    def learns_thought(self, segments: Sequence[Segment]) -> bool:
        """Told that the model opened a thought here, it closes that in each reply from now on."""
        *earlier, last = self._prompt(segments).transcript.chat()
        is_reply = bool(earlier) and last["role"] == "assistant" and not last["content"].strip()
        return is_reply and self._template is not None and self._template.learn_thought()

    def _plain_start(self, prompt: _Prompt) -> str:
        is_bare = len(prompt.transcript.turns) == 1 and not prompt.escaped.startswith(("\n", "<|"))
        return self._template.plain_start if self._template and is_bare else ""

    @property
    def takes_tools(self) -> bool:
        """Whether the chat template presents a "tools" segment in the model's own way."""
        return bool(self._template and self._template.takes_tools)

    @property
    def call_markup(self) -> tuple[str, str] | None:
        """The text before and after {"name": ..., "arguments": ...}, if the model calls so."""
        return self._template.call_markup if self._template else None

    def text(self, segments: Sequence[Segment]) -> str:
        return self._prompt(segments).escaped.replace(ESCAPE, "")

    def count(self, text: str) -> int:
        """How many tokens the text takes in mid-prompt."""
        return len(self.vocabulary.encode(text))

    def encode(self, segments: Sequence[Segment], without_space: bool = False) -> tuple[int, ...]:
        """The tokens of the whole text, so that no boundary between segments shows.

        `without_space` leaves off a final space, which belongs in the token that follows.
        """
        old = self._prompt(segments)
        text = trimmed(old.escaped) if without_space else old.escaped
        tokens = retokenize(self._tokenize, old.tokenized, old.tokens, text)
        self._remember(replace(old, tokenized=text, tokens=tokens), old)
        is_chat = self.has_chat_template and len(old.transcript.turns) > 1
        if not is_chat and tokens[: len(self._start_tokens)] != self._start_tokens:
            tokens = self._start_tokens + tokens
        if start := self._plain_start(old):
            tokens = (*self.vocabulary.encode(start), *tokens)
        return tokens or (self._empty_prompt_token,)

    def _prompt(self, segments: Sequence[Segment]) -> _Prompt:
        segments = tuple(segments)
        known = ((_shared(one.transcript.segments, segments), one) for one in self._recent)
        shared, old = max(known, key=operator.itemgetter(0), default=(0, _Prompt()))
        transcript = old.transcript.continued(segments, shared, self._read, self._controls.as_data)
        new = replace(old, transcript=transcript)
        if self._template and len(transcript.turns) > 1:
            new = self._through_template(self._template, new)
        else:
            text = "".join(transcript.texts)
            opens_with_tag = len(transcript.turns) > 1 and not transcript.messages[0]["content"]
            new = replace(new, escaped=text[opens_with_tag:])
        # Another row or branch keeps its entry, and one that has only grown gives it up.
        self._remember(new, old if 4 * shared >= 3 * len(old.transcript.segments) else None)
        return new

    def _remember(self, new: _Prompt, outdated: _Prompt | None) -> None:
        self._recent = [new, *(p for p in self._recent if p is not outdated)][:_RECENT_PROMPTS]

    def _read(self, segment: Segment, begins_turn: bool) -> str | None:
        """The segment as escaped content, or None if the template presents it in another way."""
        text, escape = segment.text, self._controls.as_data
        match segment.kind:
            case "template":  # the space of "{:assistant} [REPLY]" is only layout
                is_layout = begins_turn and self.has_chat_template
                return self._controls.as_markup(text.lstrip(" ") if is_layout else text)
            case "role":
                return f"\n(({escape(text)})):"
            case "hole" if text != text.strip():  # where a template's `trim` stops
                return ESCAPE + escape(text) + ESCAPE
            case "thinking" | "thought" if self.thought_end:
                return None
            case "tools" if self.takes_tools:
                return None
            case "call":
                return None if self._takes_calls else self._call(text, begins_turn)
        return escape(text)

    @property
    def _takes_calls(self) -> bool:
        return bool(self._template and self._template.takes_calls)

    def _through_template(self, template: ChatTemplate, old: _Prompt) -> _Prompt:
        """The last turn is left open. An assistant's follows the generation prompt as written."""
        messages, turn = old.transcript.chat(), old.transcript.turns[-1]
        last = messages.pop()
        content = self._with_calls(old.transcript) if "tool_calls" in last else last["content"]
        if last["role"] != "assistant" or not messages:
            last = {key: value for key, value in last.items() if key != "tool_calls"}
            chat = Chat([*messages, last | {"content": content + END}], tools=turn.tools)
            rendered = rerender(template, old.chat, old.rendered, chat)
            return replace(old, chat=chat, rendered=rendered, escaped=rendered.partition(END)[0])
        tag = template.thought.tag if template.thought else ""
        opens_thought = bool(tag) and content.startswith(tag)  # by the program's own words
        chat = Chat(messages, True, opens_thought or turn.thought is not None, turn.tools)
        rendered = rerender(template, old.chat, old.rendered, chat)
        if not opens_thought:
            text = rendered + _before_content(template, turn, rendered)
        else:
            text = rendered[: rendered.rindex(tag)] if rendered.rstrip().endswith(tag) else rendered
        return replace(old, chat=chat, rendered=rendered, escaped=text + content)

    def _with_calls(self, transcript: Transcript) -> str:
        """The last turn's content, with its calls in place, since a template would end the turn."""
        start = transcript.starts[-1] + 1
        said = zip(transcript.segments[start:], transcript.texts[start:], strict=True)
        return "".join(
            self._call(segment.text, not index) if segment.kind == "call" else text
            for index, (segment, text) in enumerate(said)
        )

    def _call(self, call: str, begins_turn: bool) -> str:
        opening, closing = self.call_markup or ("", "")
        return "\n" * (not begins_turn) + opening + self._controls.as_data(call) + closing


def _before_content(template: ChatTemplate, turn: Turn, rendered: str) -> str:
    if turn.thought is None or not template.thought:
        return template.before_answer(rendered)
    if turn.is_thinking:
        return template.thought.opening + turn.thought
    return template.thought.opening + turn.thought.rstrip() + template.thought.closing


def trimmed(escaped: str) -> str:
    """Without its last character, if that is a space."""
    text = escaped.rstrip(ESCAPE)
    return text[:-1] if text.endswith(" ") else escaped


def _shared(first: Sequence[Segment], second: Sequence[Segment]) -> int:
    """By identity, which is quick, and safe for holes whose values cannot be compared."""
    differences = itertools.compress(itertools.count(), map(operator.is_not, first, second))
    return next(differences, min(len(first), len(second)))
