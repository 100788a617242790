"""Checks the default model. This part of the doctor runs in the kernel."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections.abc import Generator, Iterator
from pathlib import Path

import psutil

from lmmagic.api.queries import run
from lmmagic.cli.doctor.findings import LIGHTER_MODEL, Finding
from lmmagic.cli.fetch import files_of
from lmmagic.cli.requirements import unmet
from lmmagic.errors import LMMagicError
from lmmagic.models import hub, registry
from lmmagic.models.embedding import DEFAULT_EMBEDDER
from lmmagic.models.reading import DEFAULT_JUDGES
from lmmagic.models.servers.addresses import address_of

_SLOWEST = 3  # tokens a second; below it, a sentence takes over ten seconds
_STORY = '"{:user}Tell me a story.{:assistant}[STORY]" where len(STORY) < 200'
_ROOM = 1.5e9  # bytes, enough for the default model and those of RAG


def report(quick: bool) -> None:
    print(json.dumps(list(check(quick))))


def check(quick: bool) -> Iterator[Finding]:
    yield Finding("ok", "kernel", f"It runs a %%lmql cell, on {sys.executable}")
    name = registry.default_model()
    fix = "Correct the model's name in LMMAGIC_MODEL or LMMagics.model."
    try:
        if address := address_of(name):
            fix = f"Start the server at {address.origin}, or correct its address and key."
        is_at_hand = yield from _cache(name)
        if is_at_hand and (address or not quick):
            yield from _model(name, quick)
    except LMMagicError as error:
        yield Finding("PROBLEM", "model", str(error), fix)


def _cache(name: str) -> Generator[Finding, None, bool]:
    *shared, own = hub.caches()
    for folder in shared:
        if not (os.access(folder, os.R_OK | os.X_OK) and any(folder.glob("models--*"))):
            text = f"{hub.SHARED_CACHE} is {folder}, where no model can be read."
            yield Finding("PROBLEM", "cache", text, f"lmmagic fetch --to {folder}")
    if not hub.embedder_files(DEFAULT_EMBEDDER).cached():
        text = f"{DEFAULT_EMBEDDER}, for long lists of labels and RAG, is not downloaded."
        yield Finding("note", "cache", text, f"lmmagic fetch --embedder {DEFAULT_EMBEDDER}")
    for judge in () if unmet("rag") else DEFAULT_JUDGES:
        if not hub.judge_files(judge).cached():
            text = f"{judge}, for RAG, is not downloaded."
            yield Finding("note", "cache", text, f"lmmagic fetch --judge {judge}")
    if (files := files_of(name)) is None:
        return True
    if snapshot := files.cached():
        yield Finding("ok", "cache", f"{name} is in {snapshot.parents[2]}")
        return True
    yield Finding("PROBLEM", "cache", f"{name} is not downloaded.", f"lmmagic fetch {name}")
    yield from _room(own.absolute())
    return False


def _room(cache: Path) -> Iterator[Finding]:
    existing = next(folder for folder in (cache, *cache.parents) if os.path.exists(folder))
    elsewhere = "Set HF_HUB_CACHE to another folder."
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        yield Finding("PROBLEM", "cache", f"{cache} cannot be written.", elsewhere)
    elif (free := shutil.disk_usage(existing).free) < _ROOM:
        yield Finding("PROBLEM", "cache", f"{cache} has {hub.size_text(free)} free.", elsewhere)


def _model(name: str, quick: bool) -> Iterator[Finding]:
    started = time.perf_counter()
    model = registry.model(name)
    seconds = time.perf_counter() - started
    yield Finding("ok", "model", f"{model.name} ({model.details}) was ready in {seconds:.1f} s.")
    if quick:
        return
    usage = run(_STORY, model=model).usage
    speed = usage.generated_tokens / usage.seconds
    text = f"{speed:.1f} tokens a second, over {usage.generated_tokens} tokens."
    if speed < _SLOWEST:
        fix = f"Close programs that keep the processor busy. Or {LIGHTER_MODEL}"
        yield Finding("PROBLEM", "speed", text, fix)
    else:
        yield Finding("ok", "speed", text)
    used, free = psutil.Process().memory_info().rss, psutil.virtual_memory().available
    text = f"The kernel holds {hub.size_text(used)}, and {hub.size_text(free)} more is free."
    yield Finding("ok", "memory", text)
