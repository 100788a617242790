"""Five-stage retrieval-augmented generation, over a store of passages."""

from lmmagic.rag import metrics
from lmmagic.rag.answering import Answerer
from lmmagic.rag.errors import DocumentError, StoreError
from lmmagic.rag.extraction import MetadataExtractor
from lmmagic.rag.lance_store import Store
from lmmagic.rag.pipeline import Pipeline
from lmmagic.rag.queries import QueryRewriter, SubQueryGenerator
from lmmagic.rag.records import Changes, Passage, Searchable
from lmmagic.rag.weaviate_store import WeaviateStore

__all__ = [
    "Answerer",
    "Changes",
    "DocumentError",
    "MetadataExtractor",
    "Passage",
    "Pipeline",
    "QueryRewriter",
    "Searchable",
    "Store",
    "StoreError",
    "SubQueryGenerator",
    "WeaviateStore",
    "metrics",
]
