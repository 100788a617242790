"""Names a token for readers, though it may hold only some of a character's bytes."""

from __future__ import annotations

import codecs
import functools
import unicodedata

_LONGEST_CHARACTER = 4  # bytes
_EMOJI = b"\xf0\x9f"


def label(piece: bytes, before: bytes = b"") -> str:
    """The characters that the token completes after `before`, then any that it only begins."""
    if piece.isascii():
        return piece.decode()
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    decoder.decode(before[-_LONGEST_CHARACTER:])
    text, begun = decoder.decode(piece), decoder.getstate()[0]
    if "\ufffd" in text and "\ufffd".encode() not in before[-2:] + piece:
        return f"⟨bytes that fit no character here: {piece.hex(' ').upper()}⟩"
    return text + (f"⟨start of {_kind(begun)}: {begun.hex(' ').upper()}⟩" if begun else "")


@functools.lru_cache(1024)
def _kind(begun: bytes) -> str:
    """The script is named if the first and the last character that begin so are both of it."""
    if begun.startswith(_EMOJI):
        return "an emoji"
    missing = (2 if begun[0] < 0xE0 else 3 if begun[0] < 0xF0 else 4) - len(begun)
    ends = ((begun + byte * missing).decode(errors="ignore")[:1] for byte in (b"\x85", b"\xb0"))
    first, last = (unicodedata.name(end or " ", "").partition(" ")[0] for end in ends)
    if first != last or first in ("", "SPACE"):
        return "a character"
    return f"a character ({first if first == 'CJK' else first.title()})"
