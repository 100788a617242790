"""`lmmagic fetch`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from pathlib import Path

from lmmagic.errors import ModelError, OptionError
from lmmagic.files import copy_whole
from lmmagic.models import hub, registry
from lmmagic.models.embedding import DEFAULT_EMBEDDER
from lmmagic.models.hub_files import ADAPTER_CONFIG, LanguageModel, OneFile
from lmmagic.models.llamacpp import files as gguf_files
from lmmagic.models.reading import DEFAULT_JUDGES
from lmmagic.models.servers.addresses import address_of


def command(
    models: list[str],
    embedders: list[str],
    judges: list[str],
    dry_run: bool,
    target: Path | None,
    source: Path | None,
) -> None:
    if source:
        if models or embedders or judges or target:
            raise OptionError("--from takes all that the folder holds, so give it alone.")
        _take(source, dry_run)
        return
    if not (models or embedders or judges):
        models, embedders = [registry.default_model()], [DEFAULT_EMBEDDER]
        judges = list(DEFAULT_JUDGES)
    named = {name: files_of(name) for name in models}
    named |= {name: None if os.path.isdir(name) else hub.judge_files(name) for name in judges}
    named |= {name: None if os.path.isdir(name) else hub.embedder_files(name) for name in embedders}
    _fetch(named, dry_run, target)
    if not dry_run:
        print("Done. What was fetched loads with no network.")
    if target and not dry_run:
        print(f"On another computer: lmmagic fetch --from {target}")
        print(f"Or to use the copies where they are: {hub.SHARED_CACHE}={target.absolute()}")


def files_of(name: str) -> hub.Files | None:
    """What a model needs from the hub: nothing if it is a server, or a path on this computer."""
    name = name.removeprefix("local:")
    path = gguf_files.local_path(name)
    if name == "random" or address_of(name) or os.path.exists(path):
        return None
    if not gguf_files.is_gguf(name):
        return hub.Files(name, LanguageModel())
    if remote := gguf_files.hub_file(name):
        return hub.Files(remote[0], OneFile(remote[1]))
    raise ModelError(f"There is no file {path}. One on the hub is owner/repository/file.gguf.")


def _fetch(named: dict[str, hub.Files | None], dry_run: bool, target: Path | None) -> None:
    wanted = {name: files for name, files in named.items() if files}
    for name in named.keys() - wanted:
        print(f"{name} does not come from the hub, so there is nothing to fetch.")
    missing = {name: files.sizes() for name, files in wanted.items() if not files.cached()}
    for name in wanted:
        size = hub.size_text(sum(missing[name].values())) if name in missing else "on the disk"
        print(f"{size:>11}  {name}")
    if missing:
        total = sum(sum(sizes.values()) for sizes in missing.values())
        print(f"{hub.size_text(total):>11}  to download into {hub.caches()[-1]}", flush=True)
    if dry_run:
        return
    for name, files in wanted.items():
        snapshot = files.download(list(missing[name])) if name in missing else files.get()
        if target:
            print(f"Copying {name} to {target}", flush=True)
            _copy(snapshot, files.selection.choose(_names_in(snapshot), snapshot.joinpath), target)
        if (adapter := snapshot / ADAPTER_CONFIG).is_file():
            base = json.loads(adapter.read_bytes()).get("base_model_name_or_path")
            if base and base not in named:
                _fetch({base: files_of(base)}, dry_run, target)


def _take(source: Path, dry_run: bool) -> None:
    snapshots = [path for path in sorted(source.glob("models--*/snapshots/*")) if path.is_dir()]
    if not snapshots:
        raise ModelError(f"{source} holds no models. Fill it with: lmmagic fetch --to {source}")
    for snapshot in snapshots:
        names = _names_in(snapshot)
        size = hub.size_text(sum((snapshot / name).stat().st_size for name in names))
        repo = snapshot.parents[1].name.removeprefix("models--").replace("--", "/")
        print(f"{size:>11}  {repo}", flush=True)
        if not dry_run:
            _copy(snapshot, names, hub.caches()[-1])
    if not dry_run:
        print(f"Copied into {hub.caches()[-1]}. They load with no network.")


def _names_in(folder: Path) -> list[str]:
    """Hidden files are drafts, or what macOS leaves on a stick."""
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return sorted(path.relative_to(folder).as_posix() for path in files)


def _copy(snapshot: Path, names: Iterable[str], cache: Path) -> None:
    """In the hub's layout, so names keep working, but without links, which a stick cannot hold."""
    home = snapshot.parents[1]
    files = [snapshot / name for name in names if (snapshot / name).is_file()]
    known_absent = home / ".no_exist" / snapshot.name
    files += [known_absent / name for name in _names_in(known_absent)]
    for path in files:
        copy = cache / path.relative_to(home.parent)
        if not (copy.is_file() and copy.stat().st_size == path.stat().st_size):
            copy_whole(path, copy)
    # Last, since a copy is not found until its branch points to it.
    for branch in _names_in(home / "refs"):
        if (home / "refs" / branch).read_text() == snapshot.name:
            copy_whole(home / "refs" / branch, cache / home.name / "refs" / branch)
