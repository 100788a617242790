"""A store in a Weaviate collection, through the official client."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lmmagic.rag.base_store import BaseStore
from lmmagic.rag.embedder import Embed, Vectors
from lmmagic.rag.errors import StoreError, require_packages

_AT_ONCE = 200
_ALPHA = 0.5  # BM25 and the vectors count alike


class WeaviateStore(BaseStore):
    """The client stays the caller's, to connect and to close. Vectors are made on this side."""

    def __init__(
        self,
        client: Any,
        collection: str,
        embedder: str | Embed | None = None,
        *,
        prompts: Mapping[str, str] | None = None,
    ) -> None:
        require_packages(weaviate="weaviate-client")
        from weaviate.exceptions import WeaviateBaseError

        self._outages = (WeaviateBaseError,)
        self._client = client
        self._collection = client.collections.use(collection)
        self._description: str | None = None
        super().__init__(collection, embedder, prompts)

    def _read_manifest(self) -> str | None:
        if self._description is None and self._client.collections.exists(self.name):
            self._description = self._collection.config.get(simple=True).description or ""
        return self._description

    def _create(self, manifest: str, dimensions: int) -> None:
        from weaviate.classes.config import Configure, DataType, Property, Tokenization

        stored = {"data_type": DataType.TEXT, "index_searchable": False, "index_filterable": False}
        self._client.collections.create(
            self.name,
            description=manifest,
            vector_config=Configure.Vectors.self_provided(),
            properties=[
                *(Property(name=name, **stored) for name in ("text", "metadata")),  # type: ignore[arg-type]
                Property(name="indexed", data_type=DataType.TEXT),
                Property(
                    name="tags", data_type=DataType.TEXT_ARRAY, tokenization=Tokenization.FIELD
                ),
            ],
        )

    def _fetched(self, ids: list[str], **options: Any) -> Iterator[Any]:
        for some in _id_filters(ids):
            query = self._collection.query
            yield from query.fetch_objects(filters=some, limit=_AT_ONCE, **options).objects

    def _known(self, ids: list[str]) -> set[str]:
        return {stored.uuid.hex for stored in self._fetched(ids)}

    def _rows(self) -> Iterable[tuple[str, Any]]:
        return ((stored.uuid.hex, stored.properties) for stored in self._collection.iterator())

    def _stored_vectors(self, ids: list[str]) -> dict[str, Vectors]:
        found = self._fetched(ids, include_vector=True)
        return {one.uuid.hex: np.asarray(one.vector["default"], np.float32) for one in found}

    def _insert(
        self, ids: list[str], rows: list[dict[str, Any]], vectors: Vectors, overwrites: bool
    ) -> None:
        """Weaviate overwrites an object of the same id in any case."""
        from weaviate.classes.data import DataObject

        objects = [
            DataObject(row, uuid.UUID(id), {"default": vector})
            for id, row, vector in zip(ids, rows, vectors.tolist(), strict=True)
        ]
        for start in range(0, len(objects), _AT_ONCE):
            errors = self._collection.data.insert_many(objects[start : start + _AT_ONCE]).errors
            for error in errors.values():
                raise StoreError(f"{self.name} refused {len(errors)} passages: {error.message}")

    def _index(self) -> None:
        """Weaviate indexes as it goes."""

    def _query(
        self, text: str | None, vector: Vectors | None, tags: list[list[str]], k: int
    ) -> Sequence[tuple[str, Any, float]]:
        query, common = self._collection.query, {"limit": k, "filters": _filter(tags)}
        if text is None and vector is not None:
            near = query.near_vector(vector.tolist(), return_metadata=["distance"], **common)
            return [(o.uuid.hex, o.properties, 1 - o.metadata.distance) for o in near.objects]
        common |= {"query_properties": ["indexed"], "return_metadata": ["score"]}
        if vector is None:
            found = query.bm25(text, **common)
        else:
            found = query.hybrid(text, vector=vector.tolist(), alpha=_ALPHA, **common)
        return [(o.uuid.hex, o.properties, o.metadata.score) for o in found.objects]

    def _count(self, tags: list[list[str]]) -> int:
        counted = self._collection.aggregate.over_all(filters=_filter(tags), total_count=True)
        return int(counted.total_count)

    def _delete(self, tags: list[list[str]]) -> None:
        while self._collection.data.delete_many(_filter(tags)).successful:
            pass  # the server bounds how many one call deletes
        if left := self._count(tags):
            raise StoreError(f"{self.name} kept {left} of the passages that were to be removed.")

    def _delete_ids(self, ids: list[str]) -> None:
        for some in _id_filters(ids):
            if left := self._collection.data.delete_many(some).failed:
                raise StoreError(f"{self.name} kept {left} passages that are out of date.")


def _id_filters(ids: list[str]) -> Iterator[Any]:
    from weaviate.classes.query import Filter

    for start in range(0, len(ids), _AT_ONCE):
        yield Filter.by_id().contains_any([uuid.UUID(id) for id in ids[start : start + _AT_ONCE]])


def _filter(tags: list[list[str]]) -> Any:
    from weaviate.classes.query import Filter

    parts = [Filter.by_property("tags").contains_any(some) for some in tags]
    return Filter.all_of(parts) if parts else None
