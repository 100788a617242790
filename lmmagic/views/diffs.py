"""What changed between two texts, word by word."""

from __future__ import annotations

import difflib
from collections.abc import Iterator

import regex

from lmmagic.views.markup import GREEN, RED, Content, Markup, bidi, tag, tint, verbatim

# Chinese and Japanese have no spaces between words. A vowel sign or an emoji's part is never alone.
_WORDS = regex.compile(r"(?V1)\s*[\w--\p{Han}--\p{Hiragana}--\p{Katakana}]+|\s*(?=\S)\X|\s+")
_ALIKE = 0.3  # with less of the shorter text in common, a diff is confetti


def word_diff(old: str, new: str, removed: bool = True, added: bool = True) -> Markup:
    """Leave out one kind of change to get the old or the new text alone, with its own marked."""

    def pieces() -> Iterator[Content]:
        for before, after in _changes(old, new):
            if before == after:
                yield before
                continue
            if before and removed:
                yield tag("del", before, style=tint(RED, 0.2))
            if after and added:
                yield tag("ins", after, style=tint(GREEN, 0.25))

    return verbatim(bidi(pieces()))


def _changes(old: str, new: str) -> list[tuple[str, str]]:
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    matcher = difflib.SequenceMatcher(None, before, after, autojunk=len(after) > 1000)
    common = sum(block.size for block in matcher.get_matching_blocks())
    if common < _ALIKE * min(len(before), len(after)):
        return [(old, new)]
    return [("".join(before[a:b]), "".join(after[c:d])) for _, a, b, c, d in matcher.get_opcodes()]
