"""Resolves the annotations that are text in the classes that a program defines."""

from __future__ import annotations

import contextlib
import dataclasses
import typing
from typing import Any


def resolve_classes(variables: dict[str, Any]) -> None:
    """pydantic looks names up in a class's module, and a program's variables are in none."""
    for kind in list(variables.values()):
        if isinstance(kind, type) and kind.__module__ == "__main__":
            with contextlib.suppress(NameError):  # it names a class that comes later
                _resolve(kind, variables)


def _resolve(kind: Any, variables: dict[str, Any]) -> None:
    if hasattr(kind, "model_rebuild"):
        kind.model_rebuild(_types_namespace=variables, raise_errors=False)
    elif own := vars(kind).get("__annotations__"):
        hints = typing.get_type_hints(kind, variables, dict(variables), include_extras=True)
        own.update({name: hints[name] for name in own})
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            field.type = hints[field.name]
