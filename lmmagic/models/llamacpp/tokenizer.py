"""Builds the vocabulary and the prompt encoder from a GGUF file's own tokenizer."""

from __future__ import annotations

import ctypes

import llama_cpp

from lmmagic.constraints.vocabulary import Vocabulary
from lmmagic.errors import ModelError
from lmmagic.models.chat_template import from_jinja
from lmmagic.models.control_tokens import TAG, used_by
from lmmagic.models.llamacpp.handles import Weights
from lmmagic.models.prompting import PromptEncoder

_NOT_TEXT = (
    llama_cpp.LLAMA_TOKEN_ATTR_CONTROL
    | llama_cpp.LLAMA_TOKEN_ATTR_UNKNOWN
    | llama_cpp.LLAMA_TOKEN_ATTR_UNUSED
)
_ADDED = llama_cpp.LLAMA_TOKEN_ATTR_USER_DEFINED
_BYTE_EXACT = (llama_cpp.LLAMA_VOCAB_TYPE_BPE, llama_cpp.LLAMA_VOCAB_TYPE_SPM)


def prompt_encoder(file: Weights) -> PromptEncoder:
    words = file.vocabulary
    if llama_cpp.llama_vocab_type(words) not in _BYTE_EXACT:
        raise ModelError("Masks need a byte-level or SentencePiece tokenizer.")
    tokens = range(llama_cpp.llama_vocab_n_tokens(words))
    buffer = ctypes.create_string_buffer(4096)
    sizes = (llama_cpp.llama_token_to_piece(words, t, buffer, len(buffer), 0, True) for t in tokens)
    pieces = [ctypes.string_at(buffer, max(size, 0)) for size in sizes]
    first, last = llama_cpp.llama_vocab_bos(words), llama_cpp.llama_vocab_eos(words)
    ends = [token for token in tokens if llama_cpp.llama_vocab_is_eog(words, token)]
    if not ends:
        raise ModelError("The GGUF file names no end-of-sequence token.")
    kinds = [llama_cpp.llama_vocab_get_attr(words, token) for token in tokens]
    added = {t: pieces[t].decode(errors="replace") for t in tokens if kinds[t] & _ADDED}
    special = {t for t in tokens if kinds[t] & _NOT_TEXT or not pieces[t]} | set(ends)
    # llama.cpp calls <|channel|> and its like user-defined, so that its own parser sees them.
    special |= {t for t, spelling in added.items() if "|" in spelling and TAG.fullmatch(spelling)}
    source = (llama_cpp.llama_model_chat_template(file.pointer, None) or b"").decode()
    markers = [pieces[token].decode() if token >= 0 else "" for token in (first, last)]
    template = from_jinja(source, *markers) if source else None
    if template:
        spellings = {t: pieces[t].decode(errors="replace") for t in special - set(ends)}
        ends += template.thought_ends(spellings)

    # SentencePiece puts a space before a text, which a line break can take in its place.
    lead = _tokens(file, b"\n")
    adds_space = b"".join(pieces[token] for token in lead) != b"\n"

    def encode(data: bytes) -> list[int]:
        return _tokens(file, b"\n" + data)[len(lead) :] if adds_space else _tokens(file, data)

    return PromptEncoder(
        Vocabulary(pieces, special, ends, encode),
        lambda text: _tokens(file, text.encode(), special=True),
        [first] if llama_cpp.llama_vocab_get_add_bos(words) else [],
        template,
        first if first >= 0 else ends[0],
        used_by(source, added),
    )


def _tokens(file: Weights, data: bytes, special: bool = False) -> list[int]:
    data = data.decode(errors="ignore").encode()  # llama.cpp may abort on half a character
    found = (llama_cpp.llama_token * (2 * len(data) + 4))()
    count = llama_cpp.llama_tokenize(
        file.vocabulary, data, len(data), found, len(found), False, special
    )
    return list(found[:count])
