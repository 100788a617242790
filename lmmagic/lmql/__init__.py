"""LMQL's Python API, under LMQL's names: `from lmmagic import lmql`."""

from lmmagic.api.certificates import traced
from lmmagic.api.writers import BaseOutputWriter, PrintingOutputWriter
from lmmagic.api.writers import StreamingOutputWriter as stream
from lmmagic.decoding.scoring import ScoringResult
from lmmagic.lmql import decorators, demo, http, lib, ops, runtime
from lmmagic.lmql.builder import QueryBuilder
from lmmagic.lmql.llm import LLM, generate, generate_sync, model, score, score_sync
from lmmagic.lmql.queries import F, certificate, main, query, run, run_file, run_sync
from lmmagic.models.registry import set_default_model
from lmmagic.trace import Result as LMQLResult

silent = BaseOutputWriter()
headless = BaseOutputWriter(allows_input=False)
printing = PrintingOutputWriter()

__all__ = [
    "LLM",
    "BaseOutputWriter",
    "F",
    "LMQLResult",
    "QueryBuilder",
    "ScoringResult",
    "certificate",
    "decorators",
    "demo",
    "generate",
    "generate_sync",
    "headless",
    "http",
    "lib",
    "main",
    "model",
    "ops",
    "printing",
    "query",
    "run",
    "run_file",
    "run_sync",
    "runtime",
    "score",
    "score_sync",
    "set_default_model",
    "silent",
    "stream",
    "traced",
]
