"""What retrieval gives back, as plain data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

Filters = Mapping[str, Any]


@dataclass(frozen=True)
class Passage:
    id: str
    text: str
    metadata: dict[str, Any] = field(default_factory=dict, hash=False)
    score: float = 0.0
    file: Path | None = None  # the one that it was read from, whatever the metadata says
    headings: tuple[str, ...] = ()  # those that it stands under, the outermost first
    page: int | None = None  # of a PDF, or the number of a slide
    # In a citation: where in the text the words stand that bear the answer out.
    spans: tuple[tuple[int, int], ...] = field(default=(), compare=False)

    @property
    def quote(self) -> str:
        return " … ".join(self.text[start:end] for start, end in self.spans)

    @property
    def heading(self) -> str:
        """Its title and its headings, which are searched and read along with its text."""
        parts = [self.metadata.get("title"), *self.headings]
        return " > ".join(dict.fromkeys(str(part) for part in parts if part))

    @property
    def place(self) -> str:
        """Where to look it up, as in "handbook.pdf, page 3, Holidays > USA"."""
        source = self.metadata.get("source")
        if self.file and not self.file.as_posix().endswith(f"/{source}"):
            source = self.file.name
        unit = "slide" if self.file and self.file.suffix.lower() == ".pptx" else "page"
        parts = [source, self.page and f"{unit} {self.page}", self.heading]
        return ", ".join(str(part) for part in parts if part)

    def __str__(self) -> str:
        return f"{self.heading}: {self.text}" if self.heading else self.text


class Passages(list[Passage]):
    """In a placeholder, a numbered list of their texts."""

    def __str__(self) -> str:
        return "\n".join(f"[{number}] {passage}" for number, passage in enumerate(self, 1))


class Searchable(Protocol):
    """All that a pipeline needs of a store."""

    def search(self, query: str, k: int = 5, filters: Filters | None = None) -> Iterable[Passage]:
        """The best passages first, of those whose metadata has every filter's value."""


@dataclass(frozen=True)
class Search:
    query: str
    origin: str  # question, filter, rewrite, sub-query, title, reranker, link or name
    filters: dict[str, Any]  # as applied
    relaxed: dict[str, Any]  # those that were dropped, since nothing matched
    passages: list[Passage]
    weight: float = 1.0  # in the fusion of ranks
    start: Passage | None = None  # of a link: the passage whose names it follows


@dataclass(frozen=True)
class Fallback:
    stage: int
    reason: str


@dataclass(frozen=True)
class Changes:
    """What `sync` did, as the files' paths within the folder."""

    added: list[str]
    updated: list[str]
    removed: list[str]
    unreadable: list[str]  # their passages stay as they were
