"""Which of a repository's files loading needs. Many hold their weights in several formats."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from lmmagic.errors import did_you_mean
from lmmagic.models.architectures import require_decoder

ADAPTER_CONFIG = "adapter_config.json"
_VOCABULARIES = ("tokenizer.json", "*.model", "vocab.*", "*.tiktoken", "tekken.json")
_SETTINGS = (
    *("config.json", "generation_config.json", "tokenizer_config.json", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json", "chat_template.*"),
)
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in order of preference
_INDEX, _MODULES = ".index.json", "modules.json"

Fetch = Callable[[str], Path]  # brings one small file of the repository to the disk


class Selection(Protocol):
    def choose(self, names: list[str], fetch: Fetch) -> list[str]:
        """The files to take from a repository's listing, or a FileNotFoundError."""

    def is_complete(self, snapshot: Path) -> bool:
        """Judged with no listing. Another program may have left only some files in the cache."""


@dataclass(frozen=True)
class OneFile:
    name: str

    def choose(self, names: list[str], fetch: Fetch) -> list[str]:
        if self.name not in names:
            raise FileNotFoundError(f"It has no file {self.name}.{did_you_mean(self.name, names)}")
        return self._parts()

    def is_complete(self, snapshot: Path) -> bool:
        return all((snapshot / part).is_file() for part in self._parts())

    def _parts(self) -> list[str]:
        split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", self.name)
        if not split:
            return [self.name]
        return [f"{split[1]}-{i + 1:05}-of-{split[2]}.gguf" for i in range(int(split[2]))]


@dataclass(frozen=True)
class LanguageModel:
    weights: bool = True
    tokenizer: bool = True
    code: bool = False
    subfolder: str = ""
    must_decode: bool = True

    def choose(self, names: list[str], fetch: Fetch) -> list[str]:
        """What `is_complete` looks for comes last, so a download that was cut short is noticed."""
        inside = _inside(self.subfolder, names)
        chosen = _matching(inside, *_SETTINGS, *(["*.py"] if self.code else []))
        chosen += sorted(_matching(inside, *_VOCABULARIES), key=lambda n: n != "tokenizer.json")
        if self.weights and not _weights(inside) and (adapter := _adapter(inside)):
            chosen += adapter
        elif self.weights and not _weights(inside):
            raise FileNotFoundError(_no_weights(inside))
        elif self.tokenizer and not _matching(inside, *_VOCABULARIES):
            raise FileNotFoundError("It has no tokenizer. Name one with tokenizer=.")
        elif self.weights:
            if self.must_decode and "config.json" in inside:
                config = fetch(Path(self.subfolder, "config.json").as_posix())
                require_decoder("It", json.loads(config.read_bytes()))
            chosen += _with_shards(self.subfolder, inside, fetch)
        return [Path(self.subfolder, name).as_posix() for name in chosen]

    def is_complete(self, snapshot: Path) -> bool:
        folder = snapshot / self.subfolder
        names = [path.name for path in folder.glob("*") if path.is_file()]
        if self.weights and _adapter(names):
            return True
        if self.tokenizer and not _matching(names, *_VOCABULARIES):
            return False
        if not self.weights:
            return True
        if "config.json" not in names:
            return False
        has_own_code = self.code and b'"auto_map"' in (folder / "config.json").read_bytes()
        if has_own_code and not _matching(names, "*.py"):
            return False
        return any(
            all((folder / name).is_file() for name in weight_files(folder, single))
            for single in _WEIGHTS
        )


@dataclass(frozen=True)
class EmbeddingModel:
    """An encoder, with the pooling and the layers that sentence-transformers adds to it."""

    def choose(self, names: list[str], fetch: Fetch) -> list[str]:
        chosen = _matching(_inside("", names), "sentence_*_config.json", "config_sentence_*.json")
        for module in sorted({name.split("/")[0] for name in _matching(names, "[0-9]*_*/*")}):
            inside = _inside(module, names)
            chosen += [
                f"{module}/{n}"
                for n in _matching(inside, "*.json") + _with_shards(module, inside, fetch)
            ]
        return [*chosen, *LanguageModel(must_decode=False).choose(names, fetch), _MODULES]

    def is_complete(self, snapshot: Path) -> bool:
        # A snapshot that transformers made lacks the modules, and would be pooled wrongly.
        known_absent = snapshot.parents[1] / ".no_exist" / snapshot.name / _MODULES
        has_modules = (snapshot / _MODULES).is_file() or known_absent.exists()
        return has_modules and LanguageModel().is_complete(snapshot)


def _inside(folder: str, names: list[str]) -> list[str]:
    return [Path(name).name for name in names if Path(name).parent == Path(folder)]


def _matching(names: list[str], *patterns: str) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _weights(names: list[str]) -> str | None:
    """The single file, or the index of the shards that stand in for it."""
    wanted = (single + suffix for single in _WEIGHTS for suffix in ("", _INDEX))
    return next((name for name in wanted if name in names), None)


def _with_shards(folder: str, names: list[str], fetch: Fetch) -> list[str]:
    if (first := _weights(names)) and first.endswith(_INDEX):
        index = fetch(Path(folder, first).as_posix())
        return [first, *weight_files(index.parent, first.removesuffix(_INDEX))]
    return [first] if first else []


def weight_files(folder: Path, single: str) -> list[str]:
    index = folder / (single + _INDEX)
    if (folder / single).is_file() or not index.is_file():
        return [single]
    return sorted(set(json.loads(index.read_bytes())["weight_map"].values()))


def _adapter(names: list[str]) -> list[str]:
    """A PEFT adapter has only these. The rest is its base model's."""
    weights = [n for n in ("adapter_model.safetensors", "adapter_model.bin") if n in names]
    return [ADAPTER_CONFIG, weights[0]] if weights and ADAPTER_CONFIG in names else []


def _no_weights(names: list[str]) -> str:
    if gguf := _matching(names, "*.gguf"):
        return f"It holds GGUF files. Name one of them after the repository: {', '.join(gguf)}"
    return "It has no weights that transformers reads."
