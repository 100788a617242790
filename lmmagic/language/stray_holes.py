"""Finds a hole in a string that is printed or assigned, where it is only text."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator

from lmmagic.language.program import Program

_HOLE = re.compile(r"(?<![\w[])\[([A-Z][A-Z0-9_]*)(: ?(?:int|float|str|bool))?\]")
_ROLE = re.compile(r"\{:(?:user|assistant)\}")


def stray_holes(program: Program, trees: Iterable[ast.AST]) -> Iterator[tuple[str, int]]:
    """Each name, and its line. "[INFO]" and "[MASK]" are common, so the program must show more."""
    is_idle = not (program.holes or program.returns or program.checks)
    for text, line in _strings(trees):
        is_program = re.search(r"""(?m)^\s*["'].*\[""", text)  # as for `lmmagic.run`
        for hole in () if is_program else _HOLE.finditer(text):
            is_marked = hole[2] or _ROLE.search(text) or hole[1] in program.inputs
            if hole[1] not in program.holes and (is_marked or (is_idle and hole.start())):
                yield hole[1], line


def _strings(trees: Iterable[ast.AST]) -> Iterator[tuple[str, int]]:
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case (
                ast.Call(ast.Name("print"), [value, *_])
                | ast.Assign(value=value)
                | ast.AugAssign(value=value)
            ):
                parts = value.values if isinstance(value, ast.JoinedStr) else [value]
                texts = (getattr(part, "value", None) for part in parts)
                if text := "".join(one if isinstance(one, str) else " " for one in texts).strip():
                    yield text, value.lineno
