"""What a hole's type needs to know of the prompt before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from lmmagic.trace import Segment


class Setting:
    """The prompt is read only if a type asks for it, since a loop has a longer one at each hole."""

    def __init__(
        self,
        segments: Sequence[Segment] = (),
        lookup: Callable[[str], Any] = lambda _: None,
        may_restate: bool = True,
    ) -> None:
        self._segments = segments
        self.lookup = lookup  # of the program's own names, which quoted annotations may use
        self.may_restate = may_restate  # whether an ambiguous value may be asked for again

    @cached_property
    def text(self) -> str:
        """The whole prompt, from which a model may copy a value's spelling."""
        return "".join("\n" if part.kind == "role" else part.text for part in self._segments)

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """For a bare `Span`: what `{...}` put into the user's last message, or else all of it."""
        message = [part for part in self._last_message() if part.kind != "added"]
        inserted = [part.text for part in message if part.kind == "inserted" and part.text.strip()]
        return tuple(dict.fromkeys(inserted)) or ("".join(part.text for part in message),)

    def _last_message(self) -> Sequence[Segment]:
        """With no turn of the user's, it is the plain prompt."""
        end = len(self._segments)
        for index in reversed(range(end)):
            if (part := self._segments[index]).kind == "role":
                if part.text == "user":
                    return self._segments[index + 1 : end]
                end = index
        return self._segments[:end]
