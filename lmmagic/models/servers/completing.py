"""Servers that continue any text under a grammar: llama-server and vLLM."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pydantic

from lmmagic.models.chat_template import ChatTemplate, Message, from_jinja
from lmmagic.models.control_tokens import used_by
from lmmagic.models.servers.calls import Work
from lmmagic.models.servers.prompts import ANCHOR, for_the_api
from lmmagic.models.servers.refusals import Refusal
from lmmagic.models.servers.server import Piece, Sampling, Server
from lmmagic.trace import Segment

if TYPE_CHECKING:
    from lmmagic.models.servers.connection import Parsed

_FORCING_BIAS = 1000
_MOST_LOGPROBS = 20  # vLLM refuses more


class _Tokens(pydantic.BaseModel):
    tokens: list[int]


class _Prompt(pydantic.BaseModel):
    prompt: str


class _Scored(pydantic.BaseModel):
    id: int
    logprob: float
    token: str = ""
    top_logprobs: list[_Scored] = []


class _Logprobs(pydantic.BaseModel):
    content: list[_Scored] = []  # llama-server's
    token_logprobs: list[float | None] = []  # vLLM's
    top_logprobs: list[dict[str, float] | None] = []  # vLLM's too


class _ScoredChoice(pydantic.BaseModel):
    logprobs: _Logprobs | None = None


class _Scores(pydantic.BaseModel):
    choices: list[_ScoredChoice] = pydantic.Field(min_length=1)


class _Properties(pydantic.BaseModel):
    chat_template: str = ""
    bos_token: str = ""
    eos_token: str = ""


class CompletingServer(Server):
    def complete(
        self, prompt: str, is_chat: bool, grammar: str | None, sampling: Sampling
    ) -> Work[Piece]:
        """`grammar` is in GBNF. A prompt that `is_chat` has its template's start token already."""
        raise NotImplementedError

    def scores(
        self, segments: Sequence[Segment], continuation: str, without_space: bool = False
    ) -> Work[list[float]]:
        prompt = list(self.encoder.encode(segments, without_space))
        if not prompt:
            raise self.cannot("score text after an empty prompt")
        yield from self._scores(prompt, self.encoder.continuation(continuation))

    def after(
        self, segments: Sequence[Segment], continuation: str, without_space: bool = False
    ) -> Work[dict[str, float]]:
        tokens = [*self.encoder.encode(segments, without_space)]
        tokens += self.encoder.continuation(continuation)
        yield self._likeliest(tokens)

    def tokenize(self, text: str, has_start: bool) -> list[int]:
        return self._remembered_tokens(text, has_start)

    @cached_property
    def _remembered_tokens(self) -> Callable[[str, bool], list[int]]:
        return lru_cache(64)(lambda text, has_start: self._tokenize(text, has_start).tokens)

    def _is_one_token(self, text: str) -> bool:
        return len(self.tokenize(ANCHOR + text, False)) == len(self.tokenize(ANCHOR, False)) + 1

    def _own_route(self, route: str, fields: Mapping[str, Any], shape: type[Parsed]) -> Parsed:
        path = self._connection.address.root + route
        return self._connection.ask(path, {"model": self._model, **fields}, shape)

    def _logprobs(self, prompt: list[int], **fields: Any) -> _Logprobs:
        body = {"model": self._model, "prompt": prompt, "temperature": 0, "logprobs": 1, **fields}
        reply = self._connection.ask(f"{self._connection.address.path}/completions", body, _Scores)
        return reply.choices[0].logprobs or _Logprobs()

    def _tokenize(self, text: str, has_start: bool) -> _Tokens:
        raise NotImplementedError

    def _likeliest(self, prompt: list[int]) -> dict[str, float]:
        raise NotImplementedError

    def _scores(self, prompt: list[int], tokens: list[int]) -> Work[list[float]]:
        raise NotImplementedError


class LlamaServer(CompletingServer):
    kind = "llama-server"

    def complete(
        self, prompt: str, is_chat: bool, grammar: str | None, sampling: Sampling
    ) -> Work[Piece]:
        fields = asdict(sampling) | {"min_p": 0, "timings_per_token": True}
        fields["stream_options"] = {"include_usage": True}
        fields["repeat_penalty"] = fields.pop("repetition_penalty")
        fields |= {"grammar": grammar} if grammar else {}
        return self._write("/completions", fields | {"prompt": self._without_start(prompt)})

    def _tokenize(self, text: str, has_start: bool) -> _Tokens:
        fields = {"content": self._without_start(text) if has_start else text}
        return self._own_route("/tokenize", fields | {"add_special": has_start}, _Tokens)

    def prompt_tokens(self, text: str, is_chat: bool) -> list[int]:
        return self.tokenize(text, True)  # as it does with every prompt that comes as text

    def _without_start(self, prompt: str) -> str:
        """The server adds the model's start token, and must not find the template's there too."""
        start = self._properties.bos_token
        is_double = start and prompt.startswith(start) and self.tokenize("", True)
        return prompt.removeprefix(start) if is_double else prompt

    @cached_property
    def _properties(self) -> _Properties:
        path = self._connection.address.root
        return self._connection.ask(f"{path}/props?model={quote(self._model)}", None, _Properties)

    def _template(self) -> ChatTemplate | None:
        """Rendered here, since its own route takes a last reply for one to continue."""
        given = self._properties
        source = given.chat_template
        return from_jinja(source, given.bos_token, given.eos_token) if source else None

    def _is_special(self, spelling: str) -> bool:
        """It takes user-defined tokens for plain text, so those are told by their spelling."""
        is_tag = "|" in spelling or used_by(self._properties.chat_template, {0: spelling})
        if is_tag and self._is_one_token(spelling):
            return True
        plain = self._own_route("/tokenize", {"content": spelling, "parse_special": False}, _Tokens)
        return plain.tokens != self.tokenize(spelling, False)

    def _likeliest(self, prompt: list[int]) -> dict[str, float]:
        """A letter is forced, since it fails where its own choice is part of a character."""
        forcing = {"max_tokens": 1, "logit_bias": [[self.tokenize("a", False)[-1], _FORCING_BIAS]]}
        steps = self._logprobs(prompt, logprobs=_MOST_LOGPROBS, **forcing).content
        return {one.token: one.logprob for step in steps for one in reversed(step.top_logprobs)}

    def _scores(self, prompt: list[int], tokens: list[int]) -> Work[list[float]]:
        """It scores no prompt, but reports the unbiased probability of a token that is forced."""
        for index, token in enumerate(tokens):
            forcing = {"max_tokens": 1, "logit_bias": [[token, _FORCING_BIAS]]}
            scored = self._logprobs(prompt + tokens[:index], **forcing).content
            if [one.id for one in scored] != [token]:
                raise self.cannot("score a character that takes several tokens")
            yield [scored[0].logprob]


class VLLM(CompletingServer):
    kind = "vLLM"
    grammar_advice = (
        "With --reasoning-parser, vLLM applies no grammar until the prompt has closed a thought. "
        "Put the hole in an {:assistant} turn, or start vLLM with "
        "--structured-outputs-config.enable_in_reasoning=True."
    )

    def complete(
        self, prompt: str, is_chat: bool, grammar: str | None, sampling: Sampling
    ) -> Work[Piece]:
        fields = asdict(sampling) | {"prompt": prompt, "add_special_tokens": not is_chat}
        fields["stream_options"] = {"include_usage": True, "continuous_usage_stats": True}
        fields |= {"structured_outputs": {"grammar": grammar}} if grammar else {}
        if "|" in self.encoder.thought_end:  # a special token, which it would leave out of the text
            fields["stop_token_ids"] = self.tokenize(self.encoder.thought_end, False)[-1:]
        return self._write("/completions", fields)

    def _tokenize(self, text: str, has_start: bool) -> _Tokens:
        fields = {"prompt": text, "add_special_tokens": has_start}
        return self._own_route("/tokenize", fields, _Tokens)

    def _is_special(self, spelling: str) -> bool:
        """It does not say, so any tag that is one token counts."""
        return self._is_one_token(spelling)

    def _template(self) -> ChatTemplate:
        return ChatTemplate(self._apply_template)

    def _apply_template(self, messages: list[Message], reply: bool, variables: Message) -> str:
        others = {name: value for name, value in variables.items() if name != "tools"}
        fields = {"messages": list(map(for_the_api, messages)), "add_generation_prompt": reply}
        fields |= {"tools": variables.get("tools"), "chat_template_kwargs": others}
        try:
            tokens = self._own_route("/tokenize", fields, _Tokens).tokens
        except Refusal as refusal:
            if refusal.status != 400:
                raise
            raise ValueError(refusal.message) from None  # as a template in this process refuses
        return self._own_route("/detokenize", {"tokens": tokens}, _Prompt).prompt

    def _likeliest(self, prompt: list[int]) -> dict[str, float]:
        found = self._logprobs(prompt, max_tokens=1, logprobs=_MOST_LOGPROBS)
        return next(filter(None, found.top_logprobs), {})

    def _scores(self, prompt: list[int], tokens: list[int]) -> Work[list[float]]:
        echoed = self._logprobs(prompt + tokens, max_tokens=0, echo=True).token_logprobs
        scores = [score for score in echoed[len(prompt) :] if score is not None]
        if len(scores) != len(tokens):
            raise self._connection.error("did not give the probabilities of the prompt's tokens.")
        yield scores
