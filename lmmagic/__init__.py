"""Prompts with holes, constraints and assertions, for notebooks.

Names load on first use, so that `%load_ext lmmagic` is quick.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from lmmagic.errors import (
    AssertionFailed,
    ConstraintError,
    LMMagicError,
    ModelError,
    OptionError,
    QuerySyntaxError,
    SuggestionWarning,
    UnknownNameError,
)
from lmmagic.frameworks import LOADERS, Framework
from lmmagic.interrupts import whole_imports
from lmmagic.trace import Result

if TYPE_CHECKING:
    from lmmagic.api.compiling import bootstrap
    from lmmagic.api.evaluation import evaluate
    from lmmagic.api.exploration import explore
    from lmmagic.api.queries import Query, query, run
    from lmmagic.assertions import handlers
    from lmmagic.assertions.functions import Assert, Suggest, succeeds
    from lmmagic.constraints.grammars import Grammar
    from lmmagic.constraints.spans import Span
    from lmmagic.constraints.tools import ToolCall, Tools
    from lmmagic.language.parser import parse
    from lmmagic.language.program import Program
    from lmmagic.models.registry import model
    from lmmagic.tables.comparisons import compare
    from lmmagic.tables.loading import load

__all__ = [
    "Assert",
    "AssertionFailed",
    "ConstraintError",
    "Grammar",
    "LMMagicError",
    "ModelError",
    "OptionError",
    "Program",
    "Query",
    "QuerySyntaxError",
    "Result",
    "Span",
    "Suggest",
    "SuggestionWarning",
    "ToolCall",
    "Tools",
    "UnknownNameError",
    "bootstrap",
    "compare",
    "evaluate",
    "explore",
    "handlers",
    "load",
    "model",
    "parse",
    "query",
    "run",
    "succeeds",
]

_HOMES = {
    "api.compiling": ("bootstrap",),
    "api.evaluation": ("evaluate",),
    "api.exploration": ("explore",),
    "api.queries": ("Query", "query", "run"),
    "assertions.functions": ("Assert", "Suggest", "succeeds"),
    "constraints.grammars": ("Grammar",),
    "constraints.spans": ("Span",),
    "constraints.tools": ("ToolCall", "Tools"),
    "language.parser": ("parse",),
    "language.program": ("Program",),
    "models.registry": ("model",),
    "tables.comparisons": ("compare",),
    "tables.loading": ("load",),
}
_MODULES = {
    "dspy": "dspy",
    "handlers": "assertions.handlers",
    "lmql": "lmql",
    "rag": "rag",
    "widgets": "views.widgets",
}


def _dspy() -> Framework:
    from lmmagic.dspy import optimizer, recording

    return Framework(recording.recording, optimizer.ModuleProgram)


LOADERS["dspy"] = _dspy


def __getattr__(name: str) -> Any:
    with whole_imports():
        if name in _MODULES:
            return importlib.import_module(f"lmmagic.{_MODULES[name]}")
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"lmmagic.{module}"), name)
    raise AttributeError(f"module 'lmmagic' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_MODULES})


def load_ipython_extension(shell: Any) -> None:
    importlib.import_module("lmmagic.notebook.extension").load(shell)
