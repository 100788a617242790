"""llama.cpp's model and context, each freed with the Python object that holds it."""

from __future__ import annotations

import contextlib
import ctypes
import io
import logging
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import llama_cpp
import numpy as np

from lmmagic.errors import ModelError
from lmmagic.models.local import PASS_TOKENS
from lmmagic.models.protocol import Logits
from lmmagic.models.threads import CORES, most_threads

_NO_ROOM = 1


class Entry(NamedTuple):
    """A token of a pass."""

    token: int
    position: int
    sequences: Sequence[int]
    gives_logits: bool


class Weights:
    def __init__(self, path: str, **settings: Any) -> None:
        parameters = _with(llama_cpp.llama_model_default_params(), settings)
        with _logged() as log:
            llama_cpp.llama_backend_init()
            pointer = llama_cpp.llama_model_load_from_file(os.fsencode(path), parameters)
        if not pointer:
            raise ModelError(f"llama.cpp cannot load {path}: {_reason(log)}")
        self.pointer = pointer
        self.vocabulary: Any = llama_cpp.llama_model_get_vocab(pointer)
        weakref.finalize(self, llama_cpp.llama_model_free, pointer).atexit = False

    def fact(self, key: str) -> str:
        """One of the architecture's own entries in the file's metadata, or an empty text."""
        return self._entry(f"{self._entry('general.architecture')}.{key}")

    def _entry(self, key: str) -> str:
        buffer = ctypes.create_string_buffer(256)
        llama_cpp.llama_model_meta_val_str(self.pointer, key.encode(), buffer, len(buffer))
        return buffer.value.decode()


class Context:
    """One KV cache, whose cells the sequences share. Without `threads` it takes the free cores."""

    def __init__(self, weights: Weights, cells: int, sequences: int, threads: int | None) -> None:
        settings = {"n_ctx": cells, "n_seq_max": sequences, "kv_unified": True, "swa_full": True}
        settings |= {"n_batch": PASS_TOKENS, "n_ubatch": PASS_TOKENS, "no_perf": True}
        parameters = _with(llama_cpp.llama_context_default_params(), settings)
        with _logged() as log:
            pointer = llama_cpp.llama_init_from_model(weights.pointer, parameters)
        if not pointer:
            raise ModelError(f"llama.cpp cannot make a cache of {cells} tokens: {_reason(log)}")
        self._pointer, self._threads = pointer, threads
        self._batch = llama_cpp.llama_batch_init(PASS_TOKENS, 0, sequences)
        weakref.finalize(self, _free, pointer, self._batch, weights).atexit = False
        self._memory: Any = llama_cpp.llama_get_memory(pointer)
        self._logits = llama_cpp.llama_vocab_n_tokens(weights.vocabulary)

    def decode(self, entries: Sequence[Entry]) -> list[Logits] | None:
        """The logits that were asked for, or None if the cache has no room."""
        batch = self._batch
        batch.n_tokens = len(entries)
        for index, entry in enumerate(entries):
            batch.token[index], batch.pos[index] = entry.token, entry.position
            batch.logits[index], batch.n_seq_id[index] = entry.gives_logits, len(entry.sequences)
            for place, sequence in enumerate(entry.sequences):
                batch.seq_id[index][place] = sequence
        threads = self._threads or min(most_threads(), CORES.free())
        llama_cpp.llama_set_n_threads(self._pointer, threads, threads)
        status = llama_cpp.llama_decode(self._pointer, batch)
        if status == _NO_ROOM:
            return None
        if status:
            raise ModelError(f"llama.cpp failed in a forward pass, with status {status}.")
        wanted = (index for index, entry in enumerate(entries) if entry.gives_logits)
        rows = (llama_cpp.llama_get_logits_ith(self._pointer, index) for index in wanted)
        return [np.ctypeslib.as_array(row, (self._logits,)).copy() for row in rows]

    def share(self, source: int, target: int, length: int) -> None:
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, 0, length)

    def cut(self, sequence: int, length: int) -> None:
        llama_cpp.llama_memory_seq_rm(self._memory, sequence, length, -1)

    def first_position(self, sequence: int) -> int:
        return int(llama_cpp.llama_memory_seq_pos_min(self._memory, sequence))


def _free(context: Any, batch: Any, _kept_until_now: Weights) -> None:
    llama_cpp.llama_batch_free(batch)
    llama_cpp.llama_free(context)


def _with(parameters: Any, settings: dict[str, Any]) -> Any:
    for name, value in settings.items():
        setattr(parameters, name, value)
    return parameters


@contextlib.contextmanager
def _logged() -> Iterator[io.StringIO]:
    """The bindings print llama.cpp's log, which is long. Afterwards they print none of it."""
    logger = logging.getLogger("llama-cpp-python")
    logger.setLevel(logging.DEBUG)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as log:
            yield log
    finally:
        logger.setLevel(logging.CRITICAL)


def _reason(log: io.StringIO) -> str:
    lines = log.getvalue().splitlines()
    complaints = (line for line in lines if any(w in line for w in ("error", "invalid", "failed")))
    return next(complaints, "it gives no reason").partition(": ")[2] or "it gives no reason"
