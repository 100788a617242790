"""`lmmagic.load`: opens whatever `save` wrote."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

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
    if kind not in _KINDS:
        return trace.load(path)
    try:
        document = json.loads(content)
        require_version(path, document["version"], FORMAT_VERSION)
        return _KINDS[kind].from_document(document)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise LMMagicError(f"{path} is not a whole saved {kind}: {error}") from None
