"""Sends the outputs of a call to `dspy.streamify` as they are decoded."""

from __future__ import annotations

from collections.abc import Collection, Iterable

import dspy
from dspy import lm15
from dspy.clients.engines.streaming import ListenerBridge
from dspy.streaming.messages import sync_send_to_stream

from lmmagic.runtime.branch import Progress
from lmmagic.trace import Hole, Segment


class OutputStream:
    """Each output goes between XML tags, which is where DSPy's listeners look for it.

    A stream cannot take text back. So only the `live` outputs go token by token, and those that
    may be decoded more than once go when they are complete.
    """

    def __init__(self, model: str, live: Collection[str]) -> None:
        self._stream, self._live = dspy.settings.send_stream, live
        self._bridge = ListenerBridge(model, id(dspy.settings.caller_predict))
        self._sent: dict[str, str] = {}
        self._closed: set[str] = set()

    def observe(self, progress: Progress) -> None:
        if self._live:
            self._close(progress.branch.segments)
        if progress.name in self._live:
            self._extend(progress.name, progress.text)

    def finish(self, holes: Iterable[Hole]) -> None:
        self._close(holes)
        self._send(lm15.StreamEndEvent(finish_reason="stop"))

    def _close(self, segments: Iterable[Segment]) -> None:
        for hole in segments:
            if isinstance(hole, Hole) and hole.name not in self._closed:
                self._closed.add(hole.name)
                self._extend(hole.name, hole.text)
                self._write(f"</{hole.name}>\n")

    def _extend(self, name: str, text: str) -> None:
        if name not in self._sent:
            self._write(f"<{name}>")
        sent, text = self._sent.setdefault(name, ""), text.strip()
        if text != sent and text.startswith(sent):
            self._write(text[len(sent) :])
            self._sent[name] = text

    def _write(self, text: str) -> None:
        self._send(lm15.StreamDeltaEvent(delta=lm15.TextDelta(text=text)))

    def _send(self, event: object) -> None:
        sync_send_to_stream(self._stream, self._bridge.chunk(event))
