"""The errors of stores and of what goes into them."""

from __future__ import annotations

import importlib.util

from lmmagic.errors import LMMagicError


class StoreError(LMMagicError):
    """A store cannot be opened, reached or written."""


class DocumentError(LMMagicError, ValueError):
    """A document or a file cannot be read."""


def require_packages(**packages: str) -> None:
    """Each keyword is a module, and its value the package that brings it."""
    packages |= {"semantic_text_splitter": "semantic-text-splitter", "xberg": "xberg"}
    if missing := [p for module, p in packages.items() if not importlib.util.find_spec(module)]:
        raise StoreError(f"This store needs more packages: pip install {' '.join(missing)}")
