"""A passage as a database row, and back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lmmagic.errors import OptionError
from lmmagic.rag.filters import listed, required_tags, stored_form, tags_of
from lmmagic.rag.records import Filters, Passage

# The key of the file, headings and page among a row's metadata. Rows of format 1 lack it.
PLACE = "lmmagic.place"


@dataclass(frozen=True)
class Layout:
    """Files under `home`, the folder that holds the store, are recorded relative to it.

    So a project can be moved or copied, and its store still knows its files.
    """

    home: Path | None

    def key(self, file: Path) -> str:
        is_near = self.home and file.is_relative_to(self.home)
        return (file.relative_to(self.home) if self.home and is_near else file).as_posix()

    def row(self, passage: Passage) -> dict[str, Any]:
        place = [passage.file and self.key(passage.file), passage.headings, passage.page]
        return {
            "text": passage.text,
            "indexed": str(passage),
            "metadata": json.dumps(passage.metadata | ({PLACE: place} if any(place) else {})),
            "tags": _tags(passage),
        }

    def passage(self, id: str, row: Mapping[str, Any], score: float = 0.0) -> Passage:
        metadata = json.loads(row["metadata"])
        key, headings, page = metadata.pop(PLACE, (None, (), None))
        file = Path(self.home or "", key) if key else None
        return Passage(id, row["text"], metadata, score, file, tuple(headings), page)


def names_of(file: Path) -> list[str]:
    """The ends of its path, shortest first: "notes.md", "physics/notes.md", and so on."""
    return [Path(*file.parts[start:]).as_posix() for start in reversed(range(len(file.parts)))]


def _tags(passage: Passage) -> list[str]:
    """A filter on `source` finds a passage by its file too, even if it has a source of its own."""
    names = names_of(passage.file) if passage.file else []
    return list(dict.fromkeys(tags_of(passage.metadata) + tags_of({"source": names})))


def require_one_file(filters: Filters, stored: Iterable[Passage]) -> None:
    """A name that fits several files must not delete them all."""
    others = required_tags({key: value for key, value in filters.items() if key != "source"})
    files = {
        passage.file
        for passage in stored
        if passage.file and not any(set(some).isdisjoint(_tags(passage)) for some in others)
    }
    tagged = {file: set(tags_of({"source": names_of(file)})) for file in sorted(files)}
    for name in listed(stored_form(filters["source"])):
        (tag,) = tags_of({"source": name})
        if len(fitting := [str(file) for file in tagged if tag in tagged[file]]) > 1:
            raise OptionError(
                f"{name!r} fits {len(fitting)} files: {', '.join(fitting[:5])}. Nothing was "
                "removed. Give more of the path, or the file itself, as in remove(Path(...))."
            )
