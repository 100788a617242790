"""`Span`: whole words copied from a source text."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import regex

from lmmagic import limits
from lmmagic.constraints import patterns, sizes
from lmmagic.constraints.spellings import Spelt
from lmmagic.errors import ConstraintError
from lmmagic.trace import Excerpt

MARK = "x-span"  # in a string's JSON Schema: its source, or true for the prompt's

# Where words or their endings are not set apart by spaces, a span may end at any character.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー]"
)
_LETTER = rf"(?:(?!{_UNSPACED})[\w\u00ad])"
_PIECE = regex.compile(
    rf"\b(?i:[cdjlmnst]|qu)['’](?=[aeiouhéèê])|(?<=\w)['’]s\b"  # l'école, Ada's
    rf"|{_LETTER}(?:{_LETTER}|(?<=\d)[.,:](?=\d)|['’](?!s\b)(?={_LETTER}))*|\X"
)
_WORD = r"[\p{L}\p{N}\p{So}]"


class Span:
    """A string of whole words, copied from `text`.

    It is a hole's type, `[X: Span(text)]`, or a mark on a field, `Annotated[str, Span(text)]`.
    A bare `Span` copies from what `{...}` put into the user's last message, or the plain prompt.
    """

    source: ClassVar[str | None] = None

    def __new__(cls, text: str) -> Any:
        """A class, so that `list[...]` and `| None` take it as they take any type."""
        if not isinstance(text, str):
            raise ConstraintError(f"Span takes the text to copy from, not {text!r:.100}.")
        return type("Span", (Span,), {"source": str(text), "__module__": "lmmagic"})

    @classmethod
    def __get_pydantic_core_schema__(cls, annotated: Any, handler: Any) -> Any:
        return handler(str if annotated is cls else annotated)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: Any) -> Any:
        schema = handler(core_schema)
        if (marked := _marked(schema, True if cls.source is None else cls.source)) == schema:
            raise ConstraintError("Span marks a string, as in Annotated[str, Span(text)].")
        return marked


def _marked(schema: dict[str, Any], source: str | bool) -> dict[str, Any]:
    """A mark on `str | None` or `list[str]` is meant for the strings."""
    if "anyOf" in schema:
        return {**schema, "anyOf": [_marked(branch, source) for branch in schema["anyOf"]]}
    if "items" in schema:
        return {**schema, "items": _marked(schema["items"], source)}
    return {**schema, MARK: source} if schema.get("type") == "string" else schema


@dataclass(frozen=True)
class Copied(Spelt):
    """Text that stands in one of the sources, from the edge of a word to the edge of a word."""

    sources: tuple[str, ...]

    def __post_init__(self) -> None:
        size, what = sum(map(len, self.sources)), "characters in a text to copy a Span from"
        sizes.require_at_most(limits.PASSAGE_CHARACTERS, size, what)

    def pattern(self, tokens: int) -> str:
        return self.term(in_json=False)

    def term(self, in_json: bool) -> str:
        return patterns.either(_term(source, in_json) for source in self.sources)

    def _readings(self, text: str) -> Sequence[str]:
        return [text] if self.excerpts(text) else []

    def excerpts(self, standard: str) -> tuple[Excerpt, ...]:
        """The first place in the longest source, since a shorter one is mostly a question."""
        if standard != standard.strip() or not regex.search(_WORD, standard):
            return ()
        for source in sorted(self.sources, key=len, reverse=True):
            edges, start = word_edges(source), -1
            while (start := source.find(standard, start + 1)) >= 0:
                if start in edges and start + len(standard) in edges:
                    return (Excerpt(source, start, start + len(standard)),)
        return ()


@lru_cache(64)
def word_edges(source: str) -> frozenset[int]:
    return frozenset(itertools.accumulate(map(len, _PIECE.findall(source)), initial=0))


@lru_cache(64)
def _term(source: str, in_json: bool) -> str:
    """llguidance builds a suffix automaton over the pieces, in linear time."""
    if not regex.search(_WORD, source):
        return patterns.NOTHING
    pieces, visible = _PIECE.findall(source), patterns.NOT_SPACE
    anything = "(?s:.)"
    if in_json:
        pieces = [json.dumps(piece, ensure_ascii=False)[1:-1] for piece in pieces]
        visible, anything = r'([^\s\\]|\\["\\])', r"([^\\]|\\.)"
    copied = f"%regex {json.dumps({'substring_chunks': pieces}, ensure_ascii=False)}"
    tight = f"/{visible}({anything}*{visible})?/"
    has_word = r"/(?s:.*)([0-9A-Za-z]|[^\x00-\x7f])(?s:.*)/"  # Unicode's classes are costly
    return patterns.both([copied, tight, has_word])
