"""A server's error, and which field of the request it is about."""

from __future__ import annotations

import re
from collections.abc import Collection

from lmmagic.errors import ModelError


class Refusal(ModelError):
    """The server answered with an error. `field` is the part of the request that it blames."""

    status: int = 0
    field: str = ""

    def blamed(self, fields: Collection[str]) -> str | None:
        """OpenAI gives the field as `param`. Gemini and Mistral name it only in their message."""
        if self.status not in (400, 422):
            return None
        named = re.findall(r"\w+", self.field or self.message)
        suspects = named[:1] if self.field else [*named, "response_format"]
        return next((name for name in suspects if name in fields), None)
