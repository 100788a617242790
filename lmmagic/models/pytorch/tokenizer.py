"""Builds the vocabulary and the prompt encoder of a transformers tokenizer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import llguidance
import tokenizers

from lmmagic.constraints.vocabulary import Vocabulary
from lmmagic.errors import ModelError
from lmmagic.models.chat_template import ChatTemplate, Message
from lmmagic.models.control_tokens import used_by
from lmmagic.models.prompting import PromptEncoder


def prompt_encoder(
    tokenizer: Any, logits: int, generation: Any, is_borrowed: bool = True
) -> PromptEncoder:
    """`generation` is the model's generation config, which may name more end tokens."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ModelError(f"{type(tokenizer).__name__} is not a fast tokenizer, which masks need.")
    if not (end_tokens := _end_tokens(tokenizer, logits, generation)):
        raise ModelError("Neither the model nor its tokenizer names an end-of-sequence token.")
    backend = tokenizer.backend_tokenizer
    if is_borrowed:  # a copy, so that the user's padding and truncation neither apply nor change
        backend = tokenizers.Tokenizer.from_str(backend.to_str())
    backend.no_padding()
    backend.no_truncation()
    framed = backend.encode("a")
    start_tokens = framed.ids[: [*framed.special_tokens_mask, 0].index(0)]

    def render(messages: list[Message], reply: bool, variables: dict[str, Any]) -> str:
        options = {**variables, "tokenize": False, "add_generation_prompt": reply}
        return str(tokenizer.apply_chat_template(messages, **options))

    added = {t: one for t, one in backend.get_added_tokens_decoder().items() if t < logits}
    template = ChatTemplate(render) if tokenizer.chat_template else None
    if template:
        end_tokens += template.thought_ends({t: a.content for t, a in added.items() if a.special})
    return PromptEncoder(
        _vocabulary(backend, logits, list(dict.fromkeys(end_tokens))),
        lambda text: backend.encode(text, add_special_tokens=False).ids,
        start_tokens,
        template,
        end_tokens[0] if tokenizer.bos_token_id is None else tokenizer.bos_token_id,
        used_by(str(tokenizer.chat_template), {t: one.content for t, one in added.items()}),
    )


def _end_tokens(tokenizer: Any, logits: int, generation: Any) -> list[int]:
    declared = [tokenizer.eos_token_id, getattr(generation, "eos_token_id", None)]
    tokens = [t for entry in declared for t in (entry if isinstance(entry, list) else [entry])]
    # A chat model may also end a document, which is how it ends a prompt without roles.
    tokens.append(tokenizer.get_added_vocab().get("<|endoftext|>"))
    return [token for token in dict.fromkeys(tokens) if token is not None and token < logits]


def _vocabulary(backend: Any, logits: int, end_tokens: Sequence[int]) -> Vocabulary:
    size = max(logits, backend.get_vocab_size())
    try:
        reader = llguidance.LLTokenizer(backend.to_str(), size, end_tokens[0], slices=[])
    except ValueError as error:
        raise ModelError(f"Masks need a byte-level or SentencePiece tokenizer: {error}") from None
    pieces = [reader.decode_bytes([token]) for token in range(logits)]
    # llguidance takes any added token in angle brackets for special, <think> included.
    added = backend.get_added_tokens_decoder()
    special = {
        token
        for token in range(logits)
        if (added[token].special if token in added else reader.is_special_token(token))
        or not pieces[token]
    } | set(end_tokens)
    return Vocabulary(pieces, special, end_tokens, reader.tokenize_bytes)
