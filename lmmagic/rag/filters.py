"""Metadata as tags. A filter is a set of digests, so no value of the user's enters a query."""

from __future__ import annotations

import hashlib
import json
import unicodedata
from collections.abc import Mapping
from numbers import Real
from typing import Any

from pydantic_core import to_jsonable_python

from lmmagic.errors import OptionError
from lmmagic.rag.records import Filters
from lmmagic.trace import json_form


def stored_form(value: Any) -> Any:
    """As JSON has it. Metadata and filters both go through here, so that they agree."""
    return to_jsonable_python(value, fallback=json_form)


def tags_of(metadata: Mapping[str, Any]) -> list[str]:
    """A list in the metadata matches each of its items."""
    return [_tag(key, item) for key, value in metadata.items() for item in listed(value)]


def required_tags(filters: Filters | None) -> list[list[str]]:
    """A passage needs one tag of each list."""
    if not isinstance(filters, Mapping | None):
        raise OptionError(f"filters is a dict such as {{'year': 2020}}, not {filters!r:.60}.")
    filters = stored_form(dict(filters or {}))
    for key, value in filters.items():
        if any(item is None or isinstance(item, Mapping) for item in listed(value)):
            raise OptionError(f"The filter on {key} takes a value or a list, not {value!r:.60}.")
    return [tags_of({key: value}) for key, value in filters.items()]


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _tag(key: str, value: Any) -> str:
    """Case does not count, and 2020 matches 2020.0 and "2020"."""
    is_whole = isinstance(value, Real) and not isinstance(value, bool) and value % 1 == 0
    texts = (str(key), str(int(value) if is_whole else value))
    canonical = [unicodedata.normalize("NFC", text).strip().casefold() for text in texts]
    return hashlib.sha256(json.dumps(canonical).encode()).hexdigest()[:24]
