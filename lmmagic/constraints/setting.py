"""What a hole's type needs to know of the prompt before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lmmagic.trace import Segment


@dataclass(frozen=True)
class Setting:
    text: str = ""  # of the whole prompt, from which a model may copy a value's spelling
    sources: tuple[str, ...] = ()  # what a bare `Span` is copied from
    may_restate: bool = True  # whether an ambiguous value may be asked for again
    # The program's own names, which the quoted annotations of its classes may use.
    lookup: Callable[[str], Any] = field(default=lambda _: None, compare=False, repr=False)

    @classmethod
    def of(
        cls, segments: Sequence[Segment], lookup: Callable[[str], Any], may_restate: bool = True
    ) -> Setting:
        text = "".join("\n" if part.kind == "role" else part.text for part in segments)
        return cls(text, _sources(segments), may_restate, lookup)


def _sources(segments: Sequence[Segment]) -> tuple[str, ...]:
    """What `{...}` put into the user's last message or the plain prompt, or else all of that."""
    message: list[Segment] = []
    is_users = True
    for part in segments:
        if part.kind == "role":
            is_users = part.text == "user"
            message = [] if is_users else message
        elif is_users and part.kind != "added":
            message.append(part)
    inserted = [part.text for part in message if part.kind == "inserted" and part.text.strip()]
    return tuple(dict.fromkeys(inserted)) or ("".join(part.text for part in message),)
