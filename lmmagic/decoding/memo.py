"""An LRU memo of decoded holes and scores. They are small, so they outlast the KV cache."""

from __future__ import annotations

import hashlib
import threading
from collections import OrderedDict
from typing import Any

from lmmagic.models.protocol import Model

MAX_STEPS = 20_000  # about 30 MB


class Memo:
    """Each is found by a digest of all that it depends on. The least used go first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[bytes, tuple[Any, int]] = OrderedDict()
        self._steps = 0
        self._lock = threading.Lock()

    @classmethod
    def of(cls, model: Model) -> Memo:
        found: Memo = model.memory().setdefault(cls, cls())
        return found

    def get(self, key: bytes) -> Any:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def keep(self, key: bytes, value: Any, steps: int) -> None:
        with self._lock:
            self._steps += steps - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = value, steps
            while self._steps > MAX_STEPS and self._entries:
                self._steps -= self._entries.popitem(last=False)[1][1]


def digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
