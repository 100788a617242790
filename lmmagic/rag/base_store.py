"""What every store does, whichever database holds its passages."""

from __future__ import annotations

import contextlib
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from lmmagic import limits
from lmmagic.arguments import require_number
from lmmagic.errors import LMMagicError, OptionError
from lmmagic.progress import text_progress
from lmmagic.rag import files
from lmmagic.rag.documents import Reading
from lmmagic.rag.embedder import Embed, Embedder, Manifest, Vectors
from lmmagic.rag.errors import DocumentError, StoreError
from lmmagic.rag.filters import required_tags, stored_form
from lmmagic.rag.records import Changes, Filters, Passage, Passages
from lmmagic.rag.rows import Layout, require_one_file
from lmmagic.rag.updates import Update

MODES = ("hybrid", "bm25", "vector")
_BATCH = 1024
_EMBEDDED_AT_ONCE = 128
_EXTRACTED_AT_ONCE = 16

Mode = Literal["hybrid", "bm25", "vector"]
Extractor = Callable[[str], Any]


class BaseStore(ABC):
    """`embedder` names a sentence-transformers model, or is a function from texts to vectors.

    `prompts` has what it reads before a "query" and a "passage", where the model does not say.
    """

    _outages: tuple[type[Exception], ...] = ()

    def __init__(
        self,
        name: str,
        embedder: str | Embed | None,
        prompts: Mapping[str, str] | None,
        folder: Path | None = None,
    ) -> None:
        self.name, self._folder = name, folder
        self._embedder = Embedder(name, embedder, prompts)
        self._layout = Layout(folder.parent if folder else None)
        self._lock = threading.RLock()
        with self._reporting():
            self._manifest()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # optimizers copy programs

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        with self._reporting():
            return self._count([]) if self._manifest() else 0

    def add(
        self,
        documents: Any,
        *,
        text_field: str = "text",
        encoding: str = "utf-8-sig",
        chunk_size: int = 1000,
        extractor: Extractor | None = None,
        progress: bool = True,
    ) -> int:
        """Add strings, dicts, a DataFrame, files or folders. Returns the count of new passages.

        A file's passages replace its earlier ones. Everything is read before anything is written.
        """
        splitter = _splitter(chunk_size)
        reading = Reading(text_field, encoding, self._folder).read(documents)
        return len(self._update(reading, splitter, extractor, progress).new)

    def sync(
        self,
        folder: str | os.PathLike[str],
        *,
        text_field: str = "text",
        encoding: str = "utf-8-sig",
        chunk_size: int = 1000,
        extractor: Extractor | None = None,
        progress: bool = True,
    ) -> Changes:
        """Make the store match the folder's new, edited and deleted files. The rest of it stays."""
        splitter, root = _splitter(chunk_size), files.absolute(folder)
        if not root.is_dir():
            raise DocumentError(f"There is no folder {folder}, so nothing was changed.")
        reading = Reading(text_field, encoding, self._folder)
        reading.read_folder(root)
        update = self._update(reading, splitter, extractor, progress, root)
        kinds = update.added, update.updated, update.removed, list(reading.unreadable)
        return Changes(*([path.relative_to(root).as_posix() for path in one] for one in kinds))

    def _update(
        self,
        reading: Reading,
        splitter: Any,
        extractor: Extractor | None,
        progress: bool,
        synced: Path | None = None,
    ) -> Update:
        reading.warn()
        loose = {p.id: p for document in reading.documents for p in document.passages(splitter)}
        if not (loose or reading.files or synced):
            return Update([], splitter, self._layout, False)
        with self._writing():
            manifest = self._manifest()
            stored = self._passages() if reading.files or synced else []
            update = Update(stored, splitter, self._layout, bool(manifest and manifest.version < 2))
            update.take(list(reading.files.values()), synced)
            known = self._known(list(loose)) if loose and manifest else set()
            update.new += [passage for passage in loose.values() if passage.id not in known]
            with text_progress(len(update.new), "passage", is_shown=progress) as bar:
                for batch in _batches(update.new, _EXTRACTED_AT_ONCE if extractor else _BATCH):
                    extended = [_extended(passage, extractor) for passage in batch]
                    self._write(extended, update.ids_by_text, advance=bar.update)
            for batch in _batches(update.relabelled, _BATCH):
                self._write(batch, update.ids_by_text, overwrites=True)
            self._drop(update.stale)  # last, so that a process that is killed loses no text
            if self._manifest():
                self._index()
        return update

    def _write(
        self,
        passages: list[Passage],
        ids_by_text: Mapping[str, str],
        overwrites: bool = False,
        advance: Callable[[int], Any] = int,
    ) -> None:
        """A text that the store holds already is not embedded again."""
        manifest = self._manifest()
        if manifest is None:
            made = self._embedder.new_manifest()
            self._create(made.to_json(), made.dimensions)
            manifest = self._manifest() or made
        texts = list(map(str, passages))
        twins = {text: ids_by_text[text] for text in texts if text in ids_by_text}
        stored = self._stored_vectors(list(twins.values())) if twins else {}
        vectors = {text: stored[id] for text, id in twins.items() if id in stored}
        unseen = [text for text in dict.fromkeys(texts) if text not in vectors]
        advance(len(texts) - len(unseen))
        for some in _batches(unseen, _EMBEDDED_AT_ONCE):
            vectors.update(
                zip(some, self._embedder.vectors(some, "passage", manifest), strict=True)
            )
            advance(len(some))
        ids, rows = [p.id for p in passages], list(map(self._layout.row, passages))
        self._insert(ids, rows, np.stack([vectors[text] for text in texts]), overwrites)

    def _drop(self, passages: list[Passage]) -> None:
        for batch in _batches(passages, _BATCH):
            self._delete_ids([passage.id for passage in batch])

    def _passages(self) -> list[Passage]:
        return [self._layout.passage(*row) for row in self._rows()] if self._manifest() else []

    def search(
        self, query: str, k: int = 5, filters: Filters | None = None, mode: Mode = "hybrid"
    ) -> Passages:
        """The best `k` passages whose metadata has each filter's value, or one of a list."""
        require_number("k", k, Integral, 1, limits.SEARCH_RESULTS)
        if not isinstance(query, str):
            raise OptionError(f"A query is a string, not {query!r:.60}.")
        if mode not in MODES:
            raise OptionError(f"mode is one of {', '.join(MODES)}, not {mode!r}.")
        tags = required_tags(filters)
        with self._reporting():
            if not ((manifest := self._manifest()) and query.strip() and all(tags)):
                return Passages()
            vector = (
                None if mode == "bm25" else self._embedder.vectors([query], "query", manifest)[0]
            )
            found = self._query(None if mode == "vector" else query, vector, tags, k)
        return Passages(self._layout.passage(*one) for one in found)

    def remove(self, filters: Filters | os.PathLike[str]) -> int:
        """Delete the passages of a file or a folder, given as a `Path`, or those that match."""
        if isinstance(filters, os.PathLike):
            with self._writing():
                root = files.absolute(filters)
                doomed = [p for p in self._passages() if p.file and p.file.is_relative_to(root)]
                self._drop(doomed)
            return len(doomed)
        if not (tags := required_tags(filters)):
            raise OptionError("remove needs a filter. To drop everything, delete the store itself.")
        with self._writing():
            count = self._count(tags) if self._manifest() and all(tags) else 0
            if count and "source" in filters:
                require_one_file(filters, self._passages())
            if count:
                self._delete(tags)
        return count

    def _manifest(self) -> Manifest | None:
        """None until the first passage is added."""
        text = self._read_manifest()
        if text is None:
            return None
        manifest = Manifest.from_json(text, self.name)
        self._embedder.require_match(manifest)
        return manifest

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, self._reporting():
            yield

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        """An outage must never look like an empty store."""
        try:
            yield
        except LMMagicError:
            raise
        except self._outages as error:
            raise StoreError(f"The store {self.name} cannot be used: {error}") from error

    @abstractmethod
    def _read_manifest(self) -> str | None: ...

    @abstractmethod
    def _create(self, manifest: str, dimensions: int) -> None: ...

    @abstractmethod
    def _known(self, ids: list[str]) -> set[str]:
        """At least those of the ids that are stored."""

    @abstractmethod
    def _rows(self) -> Iterable[tuple[str, Any]]:
        """Every id, with its row's text and metadata."""

    @abstractmethod
    def _stored_vectors(self, ids: list[str]) -> dict[str, Vectors]: ...

    @abstractmethod
    def _insert(
        self, ids: list[str], rows: list[dict[str, Any]], vectors: Vectors, overwrites: bool
    ) -> None: ...

    @abstractmethod
    def _index(self) -> None:
        """Bring the indexes up to date after an `add`."""

    @abstractmethod
    def _query(
        self, text: str | None, vector: Vectors | None, tags: list[list[str]], k: int
    ) -> Sequence[tuple[str, Any, float]]:
        """Ids, rows and scores, best first."""

    @abstractmethod
    def _count(self, tags: list[list[str]]) -> int: ...

    @abstractmethod
    def _delete(self, tags: list[list[str]]) -> None: ...

    @abstractmethod
    def _delete_ids(self, ids: list[str]) -> None: ...


def _splitter(chunk_size: int) -> Any:
    from semantic_text_splitter import TextSplitter

    require_number("chunk_size", chunk_size, Integral, 20, 1_000_000)
    return TextSplitter(chunk_size, overlap=chunk_size // 10)


def _batches(items: list[Any], size: int) -> Iterator[list[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _extended(passage: Passage, extractor: Extractor | None) -> Passage:
    """The id stays, so that adding the document again asks no model."""
    if extractor is None:
        return passage
    found = extractor(passage.text)
    metadata = stored_form(getattr(found, "metadata", found))
    return replace(passage, metadata={**metadata, **passage.metadata})
