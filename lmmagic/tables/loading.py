"""`lmmagic.load`: opens whatever `save` wrote."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from lmmagic import trace
from lmmagic.arguments import require_version
from lmmagic.errors import LMMagicError
from lmmagic.tables.comparisons import Comparison
from lmmagic.tables.evaluations import Evaluation
from lmmagic.tables.table import FORMAT_VERSION, Batch

_KINDS: dict[str, Any] = {kind.kind: kind for kind in (Batch, Evaluation, Comparison)}
_MARK = re.compile(rb'"format":\s*"lmmagic\.(\w+)"')


def load(path: str | os.PathLike[str]) -> Any:
    """Read a saved result, batch, evaluation or comparison. No code is run."""
    content = Path(path).read_bytes()
    kind = mark[1].decode() if (mark := _MARK.search(content)) else ""
    if kind == "checkpoint":
        raise LMMagicError(f"{path} is a checkpoint. Run its batch again, with checkpoint=.")
    try:
        document = json.loads(content)
        if kind in _KINDS:
            require_version(path, document["version"], FORMAT_VERSION)
            return _KINDS[kind].from_document(document)
        if kind != "result":
            raise ValueError(f"it has no format mark {trace.FORMAT!r}")
        require_version(path, document.get("version"), trace.FORMAT_VERSION)
        result = TypeAdapter(trace.Result).validate_python(document.get("result"))
        for variables in (result.variables, result.attempts[-1].variables):
            for key in [key for key in variables if key.startswith(("P(", "log P("))]:
                variables[key] = [tuple(pair) for pair in variables[key]]
        return result
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        what = f"whole saved {kind}" if kind in _KINDS else "saved result"
        raise LMMagicError(f"{path} is not a {what}: {error}") from None
