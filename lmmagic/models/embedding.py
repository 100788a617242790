"""Sentence embeddings, for retrieval and for finding the nearest labelled rows."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Literal

from lmmagic.errors import ModelError
from lmmagic.models import hub

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"

Role = Literal["query", "passage"]
Prompts = dict[Role, str]
_SEARCH_INSTRUCTION = "Represent this sentence for searching relevant passages: "
# These families were trained with prompts, but name them only on their model cards.
_UNDECLARED_PROMPTS: dict[str, Prompts] = {
    r"\be5-(small|base|large)\b(?!-instruct)": {"query": "query: ", "passage": "passage: "},
    r"\bbge-(small|base|large)-en\b": {"query": _SEARCH_INSTRUCTION, "passage": ""},
    r"\bnomic-embed-text\b": {"query": "search_query: ", "passage": "search_document: "},
}


@contextlib.contextmanager
def loading(kind: str, name: str) -> Iterator[None]:
    from lmmagic.models.pytorch.loading import without_progress_bars
    from lmmagic.models.pytorch.pretrained import LOADING_ERRORS, reason_for

    try:
        with without_progress_bars():
            yield
    except LOADING_ERRORS as error:
        raise ModelError(f"The {kind} {name!r} cannot be loaded. {reason_for(error)}") from None


@cache
def sentence_model(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    folder = hub.embedder_folder(name)
    with loading("embedding model", name):
        return SentenceTransformer(folder, local_files_only=True)


@cache
def mean_pooled(name: str) -> Any:
    from lmmagic.models.pytorch.pooled_encoder import MeanPooledEncoder

    folder = hub.embedder_folder(name)
    with loading("embedding model", name):
        return MeanPooledEncoder(folder)


def prompts_of(embedder: Any) -> Prompts:
    """What the model was trained to read before a query and before a passage."""
    if _is_sentence_model(embedder):
        declared = embedder.prompts
        passage = next(filter(None, map(declared.get, ("document", "passage", "corpus"))), "")
        if declared.get("query") or passage:
            return {"query": declared.get("query") or "", "passage": passage}
        origin = str(getattr(embedder.tokenizer, "name_or_path", ""))
        for family, prompts in _UNDECLARED_PROMPTS.items():
            if re.search(family, origin, re.IGNORECASE):
                return prompts
    return {"query": "", "passage": ""}


def embedded(embedder: Any, texts: list[str], role: Role, prompts: Prompts | None) -> Any:
    """With no `prompts`, the model is not told the texts' role."""
    if not _is_sentence_model(embedder):
        prompt = prompts[role] if prompts else ""
        return getattr(embedder, "encode", embedder)([prompt + text for text in texts])
    if prompts is None:
        return embedder.encode(texts, show_progress_bar=False)
    encode = embedder.encode_query if role == "query" else embedder.encode_document
    return encode(texts, prompt=prompts[role], show_progress_bar=False)


def _is_sentence_model(embedder: Any) -> bool:
    return hasattr(embedder, "encode_query") and hasattr(embedder, "prompts")
