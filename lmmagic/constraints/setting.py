"""What a hole's type needs to know of the prompt before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from lmmagic.trace import Segment, Text

_LAST_SEGMENTS = 200


class Setting:
    """The prompt is read only if a type asks for it, since a loop has a longer one at each hole."""

    def __init__(
        self,
        segments: Sequence[Segment] = (),
        lookup: Callable[[str], Any] = lambda _: None,
        may_restate: bool = True,
        upcoming: Sequence[object] = (),
    ) -> None:
        self._segments = segments
        self.lookup = lookup  # of the program's own names, which quoted annotations may use
        self.may_restate = may_restate  # whether an ambiguous value may be asked for again
        # In "[A].[B]" and "[A].99" the program writes the point. A hole stands for a digit here.
        following = "".join(part.text if isinstance(part, Text) else "0" for part in upcoming)
        self.is_before_point = following[:1] == "." and following[1:2].isdigit()

    @cached_property
    def text(self) -> str:
        """The whole prompt, from which a model may copy a value's spelling."""
        return _joined(self._segments)

    @cached_property
    def ending(self) -> str:
        """Its last part, for what every number's hole needs to know."""
        return _joined(self._segments[-_LAST_SEGMENTS:])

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


def _joined(segments: Sequence[Segment]) -> str:
    return "".join(["\n" if part.kind == "role" else part.text for part in segments])
