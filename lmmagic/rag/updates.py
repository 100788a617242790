"""What a store must gain and lose to match the files that were read."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from lmmagic.errors import warn_user
from lmmagic.rag.documents import File
from lmmagic.rag.records import Passage
from lmmagic.rag.rows import Layout, names_of


class Update:
    """A plan, which writes nothing."""

    def __init__(
        self, stored: list[Passage], splitter: Any, layout: Layout, is_format_1: bool
    ) -> None:
        self.new: list[Passage] = []
        self.relabelled: list[Passage] = []  # of format 1, now with their files
        self.stale: list[Passage] = []
        self.added: list[Path] = []
        self.updated: list[Path] = []
        self.removed: list[Path] = []
        self.ids_by_text = {str(passage): passage.id for passage in stored}
        self._splitter, self._layout, self._is_format_1 = splitter, layout, is_format_1
        self._unfiled = {passage.id: passage for passage in stored if not passage.file}
        self._filed: defaultdict[Path, dict[str, Passage]] = defaultdict(dict)
        for passage in stored:
            if passage.file:
                self._filed[passage.file][passage.id] = passage

    def take(self, files: list[File], synced: Path | None) -> None:
        """The stored files under `synced` that no longer exist are removed."""
        paths = {file.path for file in files}
        others = [path for path in sorted(self._filed) if path not in paths]
        sharing = Counter(name for path in [*paths, *others] for name in names_of(path))
        new_contents = set()
        for file in files:
            names = [name for name in names_of(file.path) if len(name) >= len(file.source)]
            source = next((name for name in names if sharing[name] == 1), file.source)
            is_new = not self._filed[file.path]
            passages = self._take_file(file, source)
            if is_new:
                new_contents.add(frozenset(map(str, passages)))
        for path in others:
            earlier = self._filed[path].values()
            is_synced = synced and path.is_relative_to(synced)
            is_moved = frozenset(map(str, earlier)) in new_contents
            if (is_synced or is_moved) and not path.exists():
                self.stale += earlier
                self.removed += [path] if is_synced else []
        if self._is_format_1:
            self._warn_of_unclaimed(files)

    def _take_file(self, file: File, source: str) -> list[Passage]:
        earlier = self._filed[file.path]
        if self._is_format_1 and self._claim(file, earlier):
            wanted = {id: earlier[id] for id in self._format_1_ids(file)}
        else:
            key = self._layout.key(file.path)
            wanted = {
                one.id: replace(one, file=file.path, metadata={"source": source, **one.metadata})
                for document in file.documents
                for one in document.passages(self._splitter, key)
            }
        if wanted.keys() != earlier.keys():
            (self.updated if earlier else self.added).append(file.path)
        self.new += [passage for id, passage in wanted.items() if id not in earlier]
        self.stale += [passage for id, passage in earlier.items() if id not in wanted]
        return list(wanted.values())

    def _claim(self, file: File, earlier: dict[str, Passage]) -> bool:
        """Format 1 recorded no files, so a passage is known as this file's by its id.

        Returns whether the store holds all of the file in that form, which then stays.
        """
        ids = self._format_1_ids(file)
        for id in ids & self._unfiled.keys():
            earlier[id] = replace(self._unfiled.pop(id), file=file.path)
            self.relabelled.append(earlier[id])
        return bool(ids) and ids <= earlier.keys()

    def _format_1_ids(self, file: File) -> set[str]:
        named = (
            replace(document, metadata={"source": file.path.name, **document.metadata})
            for document in file.unparsed
        )
        return {passage.id for document in named for passage in document.passages(self._splitter)}

    def _warn_of_unclaimed(self, files: list[File]) -> None:
        sources = Counter(str(one.metadata.get("source")) for one in self._unfiled.values())
        for file in files:
            if count := sources[file.source]:
                warn_user(
                    f"{count} passages with the source {file.source!r} are not in {file.path}, and "
                    "the store did not record their file. If they are from an older version of "
                    f"it, call remove({{'source': {file.source!r}}}) and add it again."
                )
