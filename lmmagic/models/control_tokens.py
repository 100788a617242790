"""Keeps data from spelling control tokens, which a tokenizer finds anywhere in its text.

Each character that could open one is followed by ESCAPE, unless the program's author wrote the
whole token. The mark passes through the chat template with the text, whatever that does to it.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from lmmagic.constraints.vocabulary import Vocabulary, utf8

# Unicode reserves these noncharacters for a program's own use.
ESCAPE, END = "\ufdd0", "\ufdd1"
TAG = re.compile(r"<[^<>\s]{1,40}>|\[/?[A-Z_]{3,30}\]")
Tokenize = Callable[[str], list[int]]


class ControlTokens:
    """`openers` matches the first character of each. `at` gives the one at a place, or ""."""

    def __init__(self, openers: str, at: Callable[[str, int], str]) -> None:
        self._openers, self._at = re.compile(openers), at

    @classmethod
    def spelt(cls, spellings: Collection[str]) -> ControlTokens:
        lengths = sorted(set(map(len, spellings)), reverse=True)
        openers = {
            re.escape(one[0]) + (f"(?={re.escape(one[1:])})" if one[0].isalnum() else "")
            for one in spellings
        }

        def at(text: str, start: int) -> str:
            return next((s for n in lengths if (s := text[start : start + n]) in spellings), "")

        return cls("|".join(sorted(openers)) or "(?!)", at)

    def as_data(self, text: str) -> str:
        utf8(text)
        text = text.replace(ESCAPE, "\ufffd").replace(END, "\ufffd")
        return self._openers.sub(rf"\g<0>{ESCAPE}", text)

    def as_markup(self, text: str) -> str:
        """Whole control tokens stay. Part of one is escaped, since data could complete it."""
        parts, done = [], 0
        for start, end in self.spans(text):
            parts += [self.as_data(text[done:start]), text[start:end]]
            done = end
        return "".join(parts) + self.as_data(text[done:])

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Of the control tokens that are not escaped."""
        end = 0
        for opener in self._openers.finditer(text):
            if opener.start() >= end and (spelling := self._at(text, opener.start())):
                end = opener.start() + len(spelling)
                yield opener.start(), end

    def split(self, escaped: str) -> list[str]:
        """The text without its marks, cut wherever data would spell a control token."""
        parts = escaped.split(ESCAPE)
        text = "".join(parts)
        marks = dict.fromkeys(itertools.accumulate(map(len, parts[:-1])))
        cuts = [mark for mark in marks if mark and self._at(text, mark - 1)]
        return [text[start:end] for start, end in itertools.pairwise([0, *cuts, len(text)])]


class SafeTokenizer:
    """Tokenises escaped text. `ordinary_tags` are control tokens that a model may also write."""

    def __init__(
        self, vocabulary: Vocabulary, tokenize: Tokenize, ordinary_tags: Collection[int]
    ) -> None:
        self._vocabulary, self._tokenize = vocabulary, tokenize
        self._controls = vocabulary.special | set(ordinary_tags)
        spelt = {vocabulary.label(token).strip(): token for token in sorted(self._controls)}
        self._ids = {spelling: token for spelling, token in spelt.items() if len(spelling) > 1}
        self.control_tokens = ControlTokens.spelt(self._ids)

    def __call__(self, escaped: str) -> list[int]:
        starts = [start for start, _ in self.control_tokens.spans(escaped)]
        if (tokens := self._unless_misread(escaped, len(starts))) is not None:
            return tokens
        stretches = itertools.pairwise([0, *starts, len(escaped)])
        return [token for start, end in stretches for token in self._stretch(escaped[start:end])]

    def _stretch(self, escaped: str) -> list[int]:
        """Of text with no control token but at its start."""
        _, end = next(self.control_tokens.spans(escaped), (0, 0))
        if (tokens := self._unless_misread(escaped, bool(end))) is not None:
            return tokens
        plain = map(self._vocabulary.encode, self.control_tokens.split(escaped[end:]))
        return [*([self._ids[escaped[:end]]] if end else []), *itertools.chain(*plain)]

    def _unless_misread(self, escaped: str, controls: int) -> list[int] | None:
        """They are counted too, since a normaliser can turn other text into a control token."""
        text, *others = self.control_tokens.split(escaped)
        if others:
            return None
        tokens = self._tokenize(text) if text else []
        return tokens if sum(map(self._controls.__contains__, tokens)) <= controls else None


def used_by(template: str, added_tokens: Mapping[int, str]) -> list[int]:
    """The added tokens that are a chat template's tags, such as <think> and <tool_call>."""
    tags = {tag.replace("/", "") for tag in TAG.findall(template)}
    return [token for token, spelling in added_tokens.items() if spelling.replace("/", "") in tags]
