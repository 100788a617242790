"""The default store: LanceDB, in a folder, with no server."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmmagic.rag.base_store import BaseStore
from lmmagic.rag.embedder import Embed, Vectors
from lmmagic.rag.errors import StoreError, require_packages

_TABLE = "passages"
_CANDIDATES = 20  # from each of BM25 and the vectors, at least, before they are fused
_UNINDEXED = 200  # newer rows are searched too, but one by one
_EXACT_UP_TO = 10_000
_PARTITION = 1024
_PROBES = 12


class Store(BaseStore):
    """Each write is a commit, so a process that is killed leaves all earlier ones whole."""

    _outages = (OSError, RuntimeError)

    def __init__(
        self,
        path: str | os.PathLike[str],
        embedder: str | Embed | None = None,
        *,
        prompts: Mapping[str, str] | None = None,
    ) -> None:
        require_packages(lancedb="lancedb")
        self.path = Path(path).expanduser().absolute()
        if self.path.is_file():
            raise StoreError(f"{path} is a file. A store is a folder; give files to its add.")
        self._table: Any = None
        super().__init__(os.fspath(path), embedder, prompts, self.path.resolve())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Processes take turns. The system lifts the lock of one that is killed."""
        from filelock import FileLock

        with super()._writing():
            self._manifest()  # before the lock's file makes a folder that is gone reappear
            with FileLock(self.path / ".lock"):
                yield

    def _database(self) -> Any:
        import lancedb

        # With no interval, what another process adds would stay unseen.
        return lancedb.connect(self.path, read_consistency_interval=datetime.timedelta(0))

    def _read_manifest(self) -> str | None:
        if not any((self.path / f"{_TABLE}.lance" / "_versions").glob("*.manifest")):
            if self._table is not None:
                raise StoreError(f"The store {self.name} is gone from the disk.")
            return None
        if self._table is None:
            table = self._database().open_table(_TABLE)
            metadata = table.schema.metadata or {}
            # Under that key a table names models for LanceDB to load, their code included.
            own = b"" if b"embedding_functions" in metadata else metadata.get(b"lmmagic", b"")
            self._text = own.decode()
            self._table = table  # last, since another thread takes it to mean that all is read
        return str(self._text)

    def _create(self, manifest: str, dimensions: int) -> None:
        import pyarrow as pa

        columns = dict.fromkeys(("id", "text", "indexed", "metadata"), pa.string())
        columns |= {"tags": pa.list_(pa.string()), "vector": pa.list_(pa.float32(), dimensions)}
        schema = pa.schema(columns, metadata={"lmmagic": manifest})
        self._database().create_table(_TABLE, schema=schema, exist_ok=True)
        self._manifest()
        self._index()

    def _known(self, ids: list[str]) -> set[str]:
        return set(self._table.search().select(["id"]).limit(None).to_arrow()["id"].to_pylist())

    def _rows(self) -> Iterable[tuple[str, Any]]:
        rows = self._table.search().select(["id", "text", "metadata"]).limit(None).to_list()
        return ((row["id"], row) for row in rows)

    def _stored_vectors(self, ids: list[str]) -> dict[str, Vectors]:
        found = self._table.search().where(_among(ids)).select(["id", "vector"]).limit(None)
        return {row["id"]: np.asarray(row["vector"], np.float32) for row in found.to_list()}

    def _insert(
        self, ids: list[str], rows: list[dict[str, Any]], vectors: Vectors, overwrites: bool
    ) -> None:
        import pyarrow as pa

        columns: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0]}
        columns["vector"] = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        data = pa.table({"id": ids, **columns}, schema=self._table.schema)
        if overwrites:
            self._table.merge_insert("id").when_matched_update_all().execute(data)
        else:
            self._table.add(data)

    def _index(self) -> None:
        from lancedb.index import FTS, IvfSq, LabelList

        table, size = self._table, self._table.count_rows()
        wanted = {"indexed": FTS(stem=True, remove_stop_words=True), "tags": LabelList()}
        if size > _EXACT_UP_TO:
            wanted["vector"] = IvfSq("dot", target_partition_size=_PARTITION, sample_rate=64)
        present = {index.columns[0]: index.name for index in table.list_indices()}
        stale = 0
        for column, config in wanted.items():
            stats = table.index_stats(present[column]) if column in present else None
            # Built anew each time that the store has doubled, which keeps the total linear.
            if stats is None or stats.num_unindexed_rows > stats.num_indexed_rows:
                table.create_index(column, config=config, replace=True)
            else:
                stale = max(stale, stats.num_unindexed_rows)
        if stale > _UNINDEXED:
            table.optimize(cleanup_older_than=datetime.timedelta(hours=1))

    def _query(
        self, text: str | None, vector: Vectors | None, tags: list[list[str]], k: int
    ) -> Sequence[tuple[str, Any, float]]:
        from lancedb.query import MatchQuery

        table, columns = self._table, ["id", "text", "metadata"]
        # Not a plain string, in which quotes would be query syntax.
        words = text and MatchQuery(text, "indexed")  # type: ignore[call-arg]
        if vector is None:
            search, score = table.search(words).select([*columns, "_score"]).limit(k), "_score"
        elif words is None:
            search, score = (
                table.search(vector).select([*columns, "_distance"]).limit(k),
                "_distance",
            )
        else:
            search = table.search(query_type="hybrid").text(words).vector(vector)
            search, score = search.limit(max(k, _CANDIDATES)), "_relevance_score"
        if vector is not None:
            search = search.distance_type("dot").minimum_nprobes(_PROBES).maximum_nprobes(0)
        if tags:
            search = search.where(_condition(tags), prefilter=True)
        rows = search.to_list()[:k]
        return [(r["id"], r, 1 - r[score] if score == "_distance" else r[score]) for r in rows]

    def _count(self, tags: list[list[str]]) -> int:
        return int(self._table.count_rows(_condition(tags) or None))

    def _delete(self, tags: list[list[str]]) -> None:
        self._table.delete(_condition(tags))

    def _delete_ids(self, ids: list[str]) -> None:
        self._table.delete(_among(ids))


def _among(ids: list[str]) -> str:
    quoted = ("'" + id.replace("'", "''") + "'" for id in ids)
    return f"id IN ({', '.join(quoted)})"


def _condition(tags: list[list[str]]) -> str:
    return " AND ".join(f"array_has_any(tags, {some!r})" for some in tags)
