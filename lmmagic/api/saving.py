"""The file format of compiled programs. It holds text and no code."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lmmagic.arguments import require_version
from lmmagic.assertions.demos import Demo
from lmmagic.decoding.shaping.examples import LabelledExamples
from lmmagic.errors import LMMagicError
from lmmagic.files import write_whole
from lmmagic.language.program import Program

_VERSIONS = {"query": 2, "module": 1}  # version 1 of a query has no labelled examples


def mark(kind: str) -> dict[str, Any]:
    return {"format": f"lmmagic.{kind}", "version": _VERSIONS[kind]}


def require_mark(document: Any, kind: str, name: object) -> None:
    if not isinstance(document, dict) or document.get("format") != mark(kind)["format"]:
        raise LMMagicError(f"{name} is not a saved {kind}: it lacks the mark 'lmmagic.{kind}'.")
    require_version(name, document.get("version"), _VERSIONS[kind])


def save_demos(
    path: str | os.PathLike[str],
    program: Program,
    demos: Sequence[Demo],
    examples: LabelledExamples | None,
) -> None:
    from pydantic_core import to_json

    document = {**mark("query"), "holes": program.holes, "demos": demos, "examples": examples}
    write_whole(path, to_json(document, indent=1) + b"\n")


def load_demos(
    path: str | os.PathLike[str], program: Program
) -> tuple[list[Demo], LabelledExamples | None]:
    from pydantic import TypeAdapter

    try:
        document = json.loads(Path(path).read_bytes())
        require_mark(document, "query", path)
        demos = TypeAdapter(list[Demo]).validate_python(document.get("demos"))
        examples: LabelledExamples | None = TypeAdapter(LabelledExamples | None).validate_python(
            document.get("examples")
        )
    except ValueError as error:
        raise LMMagicError(f"{path} is not a saved query: {error}") from None
    if document.get("holes") != list(program.holes):
        raise LMMagicError(
            f"{path} was compiled for a query with the holes {document.get('holes')}, "
            f"and this one has {list(program.holes)}."
        )
    return demos, examples
