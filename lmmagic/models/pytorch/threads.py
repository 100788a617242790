"""Gives torch the free cores for one pass, and leaves the user's own setting as it was."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch

from lmmagic.models.threads import CORES, most_threads


def allowed_threads() -> int:
    return min(torch.get_num_threads(), most_threads())


@contextlib.contextmanager
def on_free_cores() -> Iterator[None]:
    before, wanted = torch.get_num_threads(), min(allowed_threads(), CORES.free())
    if wanted == before:  # setting it again would empty oneDNN's cache of kernels
        yield
        return
    try:
        torch.set_num_threads(wanted)
        yield
    finally:
        torch.set_num_threads(before)
