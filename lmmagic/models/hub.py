"""Finds a hub model's files on the disk, and downloads them only if they are not there."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from tqdm.std import tqdm  # tqdm.auto is a widget, whose saved state makes GitHub refuse a notebook

from lmmagic.errors import ModelError
from lmmagic.models.hub_files import EmbeddingModel, LanguageModel, OneFile, Selection

SHARED_CACHE = "LMMAGIC_SHARED_CACHE"
# The options of `from_pretrained` that say where files come from, and are used up here.
OPTIONS = ("revision", "cache_dir", "token", "local_files_only", "force_download", "subfolder")
_SMALLEST_WITH_BAR = 10_000_000  # bytes


def folder(name: str, *, weights: bool = True, tokenizer: bool = True, **options: Any) -> str:
    """A folder that holds the language model, or the parts of it that are asked for."""
    subfolder = options.get("subfolder") or ""
    if os.path.isdir(name):
        return os.path.join(name, subfolder) if subfolder else name
    needed = LanguageModel(weights, tokenizer, bool(options.get("trust_remote_code")), subfolder)
    return str(Files(name, needed, options).get() / subfolder)


def judge_folder(name: str) -> str:
    return name if os.path.isdir(name) else str(judge_files(name).get())


def judge_files(name: str) -> Files:
    """A reranker, a reader or a verifier fills no holes, so it may be an encoder."""
    return Files(name, LanguageModel(must_decode=False))


def embedder_folder(name: str) -> str:
    return name if os.path.isdir(name) else str(embedder_files(name).get())


def embedder_files(name: str) -> Files:
    """As in sentence-transformers, a name with no owner is one of that project's."""
    return Files(name if "/" in name else f"sentence-transformers/{name}", EmbeddingModel())


def file(repo: str, filename: str, **options: Any) -> str:
    """The path of one file. The other parts of a split GGUF file lie beside it."""
    return str(Files(repo, OneFile(filename), options).get() / filename)


def commit_of(path: str) -> str:
    """That of a file or folder in a cache. Any other has none."""
    found = re.search(r"/snapshots/([0-9a-f]{40})\b", Path(path).as_posix())
    return found[1] if found else ""


def caches() -> list[Path]:
    """Where models are looked for. Downloads go to the last, so the first may be read-only."""
    places = (os.environ.get(SHARED_CACHE), constants.HF_HUB_CACHE)
    return [Path(place).expanduser() for place in places if place]


def size_text(size: float) -> str:
    return f"{tqdm.format_sizeof(size)}B"


@dataclass(frozen=True)
class Files:
    """Those files of a repository that loading needs."""

    repo: str
    selection: Selection
    options: dict[str, Any] = field(default_factory=dict)

    def get(self) -> Path:
        """Their folder. If they are on the disk, nothing is requested and nothing is written."""
        if not self.options.get("force_download") and (snapshot := self.cached()):
            return snapshot
        sizes = self.sizes()
        print(f"Downloading {self.repo} ({size_text(sum(sizes.values()))})", file=sys.stderr)
        return self.download(list(sizes))

    def cached(self) -> Path | None:
        own = self.options.get("cache_dir")
        snapshots = map(self._snapshot, [Path(own).expanduser()] if own else caches())
        return next((s for s in snapshots if s and self.selection.is_complete(s)), None)

    def sizes(self) -> dict[str, int]:
        """Asks the hub. The files come in the order in which to download them."""
        with self._explained():
            if self.options.get("local_files_only"):
                raise errors.OfflineModeIsEnabled("local_files_only is set")
            api, given = huggingface_hub.HfApi(), self._given("revision", "token")
            # With no network this fails at once, where the listing would retry for half a minute.
            api.model_info(self.repo, timeout=constants.HF_HUB_ETAG_TIMEOUT, **given)
            entries = api.list_repo_tree(self.repo, recursive=True, **given)
            sizes = {e.path: e.size for e in entries if isinstance(e, huggingface_hub.RepoFile)}
            chosen = self.selection.choose(sorted(sizes), self._fetch)
            return {name: sizes.get(name, 0) for name in chosen}

    def download(self, names: list[str]) -> Path:
        with self._explained():
            for name in names:
                # The cache records that a file does not exist, which `is_complete` may rely on.
                with contextlib.suppress(errors.RemoteEntryNotFoundError):
                    self._fetch(name)
            snapshot = self._snapshot(
                Path(self.options.get("cache_dir") or caches()[-1]).expanduser()
            )
            if not (snapshot and self.selection.is_complete(snapshot)):
                raise FileNotFoundError("Some of its files are missing from the hub.")
        return snapshot

    def _fetch(self, name: str) -> Path:
        given = self._given("revision", "token", "cache_dir", "force_download")
        return Path(huggingface_hub.hf_hub_download(self.repo, name, tqdm_class=_Bar, **given))

    def _snapshot(self, cache: Path) -> Path | None:
        home = cache / f"models--{self.repo.replace('/', '--')}"
        revision = self.options.get("revision") or "main"
        if os.path.isfile(reference := home / "refs" / revision):
            revision = reference.read_text()
        snapshot = home / "snapshots" / revision
        return snapshot if os.path.isdir(snapshot) else None

    def _given(self, *names: str) -> dict[str, Any]:
        return {name: self.options[name] for name in names if name in self.options}

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the hub's HTTP client has errors of its own, with no root here
            raise ModelError(f"The model {self.repo!r} cannot be loaded. {_why(error)}") from None


def _why(error: Exception) -> str:
    said = str(error).strip().partition("\n")[0].rstrip(".")
    match error:
        case ModelError():
            return f"{said}."
        case errors.GatedRepoError():
            return "It is gated: accept its terms on its page, then run `hf auth login`."
        case errors.HFValidationError() | errors.RepositoryNotFoundError():
            return "There is no such folder, and no such public model on the Hugging Face hub."
        case errors.RevisionNotFoundError():
            return "It has no such revision."
        case FileNotFoundError() if not isinstance(error, errors.LocalEntryNotFoundError):
            return f"{said}."
        case OSError(filename=path) if path:
            return f"It cannot be saved ({said}). Set HF_HUB_CACHE to a folder that can be written."
    return (
        f"It is not on this computer, and the download failed ({said}). "
        "With no network, `lmmagic fetch --from DIR` takes it from a USB stick."
    )


class _Bar(tqdm):  # type: ignore[misc]
    def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
        is_off = constants.HF_HUB_DISABLE_PROGRESS_BARS or (total or 0) < _SMALLEST_WITH_BAR
        style = {"unit": "B", "unit_scale": True, "mininterval": 1, "ncols": 80}
        super().__init__(total=total, initial=initial, disable=bool(is_off), **style)

    def update_transfer(self, n: float = 1) -> None:
        """Having this method tells the hub's client to keep to one bar."""

    def set_transfer_postfix_str(self, postfix: str, refresh: bool = False) -> None:
        pass
