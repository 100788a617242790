"""A store's embedder, and the manifest that keeps any other from being used on its vectors."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lmmagic.arguments import require_version
from lmmagic.errors import OptionError
from lmmagic.interrupts import whole_imports
from lmmagic.models import embedding
from lmmagic.models.embedding import DEFAULT_EMBEDDER, Prompts, Role
from lmmagic.rag.errors import StoreError

FORMAT, FORMAT_VERSION = "lmmagic.store", 2
_PROBE = "The quick brown fox jumps over the lazy dog."
_PROBED = 32
_FUNCTION = "the function "

Vectors = NDArray[np.float32]
Embed = Callable[[list[str]], Any]


@dataclass(frozen=True)
class Manifest:
    embedder: str
    dimensions: int
    probe: list[float]  # the start of one sentence's vector, which tells models of one name apart
    prompts: Prompts | None = None  # format 1 had none, so its queries and new passages get none
    format: str = FORMAT
    version: int = FORMAT_VERSION

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str, store: str) -> Manifest:
        try:
            fields = json.loads(text)
            if fields["format"] != FORMAT:
                raise ValueError
            require_version(store, fields["version"], FORMAT_VERSION, StoreError)
            return Manifest(**fields)
        except (ValueError, TypeError, KeyError):
            raise StoreError(f"{store} holds data that is not an lmmagic store.") from None


class Embedder:
    """It loads its model on first use. If none is given, that is the one in the manifest."""

    def __init__(
        self, store: str, given: str | Embed | None, prompts: Mapping[str, str] | None
    ) -> None:
        self._store, self._given = store, given
        self._prompts = None if prompts is None else _validated(prompts)
        self._model: Any = None
        self._checked: Manifest | None = None
        self._lock = threading.Lock()

    def new_manifest(self) -> Manifest:
        with self._lock:
            model = self._loaded(None)
            prompts = self._prompts or embedding.prompts_of(model)
            (vector,) = _unit_vectors(model, [_PROBE], "passage", prompts)
        probe = [round(float(value), 4) for value in vector[:_PROBED]]
        return Manifest(self._name(None), len(vector), probe, prompts)

    def require_match(self, manifest: Manifest) -> None:
        ours = self._name(manifest)
        if ours.rpartition("/")[2] != manifest.embedder.rpartition("/")[2]:
            raise self._mismatch(manifest, ours)
        if self._prompts and self._prompts != (manifest.prompts or _validated({})):
            raise StoreError(
                f"{self._store} was embedded with the prompts {manifest.prompts or {}}, so others "
                "cannot be used on it. Leave prompts= out, or make a new store."
            )

    def vectors(self, texts: list[str], role: Role, manifest: Manifest) -> Vectors:
        with self._lock:
            model = self._loaded(manifest)
            if self._checked != manifest:
                (vector,) = _unit_vectors(model, [_PROBE], "passage", manifest.prompts)
                is_same_size = len(vector) == manifest.dimensions
                if not (is_same_size and np.allclose(vector[:_PROBED], manifest.probe, atol=0.01)):
                    raise self._mismatch(manifest, "another model of that name")
                self._checked = manifest
            return _unit_vectors(model, texts, role, manifest.prompts)

    def _name(self, manifest: Manifest | None) -> str:
        given = self._given or (manifest.embedder if manifest else DEFAULT_EMBEDDER)
        if isinstance(given, str):
            return given
        return _FUNCTION + getattr(given, "__name__", type(given).__name__)

    def _loaded(self, manifest: Manifest | None) -> Any:
        if callable(self._given):
            return self._given
        if self._model is None:
            if (name := self._name(manifest)).startswith(_FUNCTION):
                raise StoreError(f"{self._store} was embedded with {name}. Pass it as embedder=.")
            with whole_imports():
                self._model = embedding.sentence_model(name)
        return self._model

    def _mismatch(self, manifest: Manifest, ours: str) -> StoreError:
        return StoreError(
            f"{self._store} was embedded with {manifest.embedder}, so {ours} cannot be used on it. "
            "Give the store its own embedder, or make a new store."
        )


def _validated(prompts: Any) -> Prompts:
    is_known = isinstance(prompts, Mapping) and prompts.keys() <= {"query", "passage"}
    if not (is_known and all(isinstance(prompt, str) for prompt in prompts.values())):
        raise OptionError(f"prompts is as {{'query': 'q: ', 'passage': ''}}, not {prompts!r:.60}.")
    return {"query": prompts.get("query", ""), "passage": prompts.get("passage", "")}


def _unit_vectors(model: Any, texts: list[str], role: Role, prompts: Prompts | None) -> Vectors:
    vectors = np.asarray(embedding.embedded(model, texts, role, prompts), np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
        raise StoreError("An embedder takes a list of texts and gives a finite vector for each.")
    unit: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return unit
