"""A model's tokens as bytes, and masks over them."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import llguidance
import numpy as np
from numpy.typing import NDArray

from lmmagic.errors import half_character

Mask = NDArray[np.bool_]
Encode = Callable[[bytes], list[int]]
END_BYTE = 256


class Vocabulary:
    """`pieces` has one entry for each logit. Special and padding tokens never enter a value."""

    def __init__(
        self,
        pieces: Sequence[bytes],
        special: Collection[int],
        end_tokens: Sequence[int],
        encode: Encode,
    ) -> None:
        self.pieces = pieces
        self.special = frozenset(special) | frozenset(end_tokens)
        self.end_tokens = list(end_tokens)
        self._encode = _exact(encode, pieces, self.special)
        self._ordered = sorted(
            (token for token in range(len(pieces)) if token not in self.special),
            key=pieces.__getitem__,
        )

    @cached_property
    def llguidance(self) -> llguidance.LLTokenizer:
        special, end = sorted(self.special), self.end_tokens[0]
        described = _ForLLGuidance(self.pieces, special, end, self._encode)
        return llguidance.LLTokenizer(llguidance.TokenizerWrapper(described))

    def __len__(self) -> int:
        return len(self.pieces)

    def encode(self, text: str | bytes) -> list[int]:
        """Tokens for text in mid-prompt: no start token, no added space, nothing special."""
        return self._encode(utf8(text) if isinstance(text, str) else text)

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(self.pieces[token] for token in tokens)

    def label(self, token: int) -> str:
        """The token as people can read it. Part of a character shows as byte escapes."""
        return self.pieces[token].decode(errors="backslashreplace")

    def starting_with(self, prefix: bytes) -> list[int]:
        def head(token: int) -> bytes:
            return self.pieces[token][: len(prefix)]

        start = bisect.bisect_left(self._ordered, prefix, key=head)
        return self._ordered[start : bisect.bisect_right(self._ordered, prefix, key=head)]

    def mask(self, tokens: Iterable[int] = ()) -> Mask:
        mask = np.zeros(len(self), np.bool_)
        mask[list(tokens)] = True
        return mask

    @cached_property
    def ordinary(self) -> Mask:
        return ~self.mask(self.special)

    @cached_property
    def first_bytes(self) -> NDArray[np.uint8]:
        return np.array([piece[0] if piece else 0 for piece in self.pieces], np.uint8)

    @cached_property
    def lengths(self) -> NDArray[np.int32]:
        """Each token's length in bytes."""
        return np.array([len(piece) for piece in self.pieces], np.int32)

    @cached_property
    def after_space(self) -> Mask:
        """The tokens that begin with white space."""
        return np.isin(self.first_bytes, list(b" \t\r\n")) & self.ordinary

    @cached_property
    def blank(self) -> Mask:
        """The tokens that are nothing but white space."""
        return np.array([piece.decode(errors="replace").isspace() for piece in self.pieces])

    @cached_property
    def inside_word(self) -> Mask:
        """The tokens that begin with a letter, a digit or an underscore, in any script."""
        firsts = (piece.decode(errors="replace")[:1] for piece in self.pieces)
        is_inside: Mask = np.array([first.isalnum() or first == "_" for first in firsts])
        return is_inside & self.ordinary

    @cached_property
    def outside_word(self) -> Mask:
        """The tokens that begin with white space or ASCII punctuation."""
        separators = [byte for byte in range(128) if not chr(byte).isalnum()]
        return np.isin(self.first_bytes, separators) & self.ordinary


@lru_cache(64)
def byte_vocabulary(*words: str) -> Vocabulary:
    """A vocabulary of no model. Any words come after the end token."""
    pieces = [*(bytes([byte]) for byte in range(256)), b"<end>", *map(str.encode, words)]
    return Vocabulary(pieces, (), [END_BYTE], list)


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise half_character(error) from None


def _exact(encode: Encode, pieces: Sequence[bytes], special: Collection[int]) -> Encode:
    """What a tokenizer changes, or reads as a special token, is spelt out byte by byte."""
    singles = {p[0]: t for t, p in enumerate(pieces) if len(p) == 1 and t not in special}

    def spelt_out(data: bytes) -> list[int]:
        return [singles[byte] for byte in data if byte in singles]

    def exact(data: bytes) -> list[int]:
        tokens = []
        for token in encode(data):
            if token < len(pieces):
                tokens += spelt_out(pieces[token]) if token in special else [token]
        return tokens if b"".join(pieces[token] for token in tokens) == data else spelt_out(data)

    return exact


@dataclass
class _ForLLGuidance:
    """Holds no `Vocabulary`, because a cycle through Rust could never be collected."""

    tokens: Sequence[bytes]
    special_token_ids: list[int]
    eos_token_id: int
    encode: Encode
    bos_token_id: None = None

    def __call__(self, data: bytes) -> list[int]:
        return self.encode(data)
