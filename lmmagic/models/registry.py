"""Finds models by name and keeps each loaded once."""

from __future__ import annotations

import contextlib
import gc
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lmmagic.arguments import require_number
from lmmagic.errors import ModelError, OptionError
from lmmagic.interrupts import whole_imports
from lmmagic.models.llamacpp import files as gguf_files
from lmmagic.models.servers.addresses import Address, address_of

if TYPE_CHECKING:
    from lmmagic.models.protocol import Model

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

# The model of the program that is running, which the queries that it calls inherit.
active: ContextVar[Any] = ContextVar("lmmagic_model", default=None)
# Told the name of a model before it is loaded, since that can take a while.
on_load: ContextVar[Callable[[str], None] | None] = ContextVar("lmmagic_on_load", default=None)

_loaded: dict[tuple[str, str], Model] = {}
_saved: dict[tuple[str, str], list[int]] = {}
_lock = threading.RLock()
_default: Any = None


def model(
    id: Any = None,
    *,
    dtype: Any = None,
    device: Any = None,
    tokenizer: Any = None,
    cache_mb: float | None = None,
    endpoint: str | None = None,
    template: Mapping[str, Any] | None = None,
    **options: Any,
) -> Model:
    """A model from a hub name, a folder, a GGUF file, a server, or a loaded transformers model.

    `endpoint` is the URL of a server, and `template` holds variables for the chat template.
    Other options go to the backend, as `revision` does.
    """
    from lmmagic.models.protocol import Model

    if template is not None:
        from lmmagic.models.templated import with_template

        given = {"dtype": dtype, "device": device, "tokenizer": tokenizer, "cache_mb": cache_mb}
        return with_template(lambda: model(id, endpoint=endpoint, **given, **options), template)
    if cache_mb is not None:
        require_number("cache_mb", cache_mb, Real, 0, 10**6)
    if id is None:
        id = "" if endpoint else active.get() or default_model()
    if hasattr(id, "__lmmagic_model__"):
        id = id.__lmmagic_model__()
    if not isinstance(id, str | os.PathLike):
        if dtype or device or endpoint or options:
            raise OptionError("A model that is already loaded keeps its dtype, device and options.")
        if isinstance(id, Model):
            return id
        from lmmagic.models.pytorch.pretrained import borrow

        return borrow(id, tokenizer, cache_mb)
    if address := address_of(os.fspath(id), endpoint):
        if dtype or device or tokenizer:
            raise OptionError("A server has its own dtype, device and tokenizer.")
        return _connected(address, options)
    name = os.path.expanduser(os.fspath(id).removeprefix("local:"))
    if name.startswith("replicate:"):
        raise ModelError("Replicate has no API like OpenAI's, so its models cannot be used.")
    settings = (str(dtype or ""), str(device or ""), tokenizer, cache_mb, sorted(options.items()))
    path = gguf_files.local_path(name)
    key = (os.path.abspath(path) if os.path.exists(path) else name, repr(settings))
    with _lock:
        if _saved.get(key) != (saved := _when_saved(Path(path))):
            _loaded.pop(key, None)  # not closed, since the user may hold it to compare the two
            _saved[key] = saved
        if key not in _loaded:
            if announce := on_load.get():
                announce(name)
            with whole_imports(), _without_gc():
                _loaded[key] = _load(name, tokenizer, dtype, device, cache_mb, options)
        return _loaded[key]


@contextlib.contextmanager
def _without_gc() -> Iterator[None]:
    """Importing torch makes very many objects that all stay, so collecting only costs time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _when_saved(path: Path) -> list[int]:
    files = [*path.glob("*.safetensors"), *path.glob("*.bin")] if os.path.isdir(path) else [path]
    return sorted(file.stat().st_mtime_ns for file in files if os.path.isfile(file))


def _connected(address: Address, options: dict[str, Any]) -> Model:
    with whole_imports():
        from lmmagic.models.servers.probing import connect

    key = (repr(address), repr((address.key_variable, sorted(options.items()))))
    with _lock:
        if key not in _loaded:
            _loaded[key] = connect(address, options)
        return _loaded[key]


def _load(
    name: str,
    tokenizer: Any,
    dtype: Any,
    device: Any,
    cache_mb: float | None,
    options: dict[str, Any],
) -> Model:
    if name == "random":
        from lmmagic.models.random_model import RandomModel

        return RandomModel(options.get("seed", 0))
    if gguf_files.is_gguf(name):
        return gguf_files.load(name, dtype, device, cache_mb, options)
    from lmmagic.models.pytorch import pretrained

    return pretrained.load(name, tokenizer, dtype, device, cache_mb, options)


def default_model() -> Any:
    from_environment = os.environ.get("LMMAGIC_MODEL") or os.environ.get("LMQL_DEFAULT_MODEL")
    address_of(from_environment or "")  # refuses a URL with a password before anything can show it
    return _default if _default is not None else from_environment or DEFAULT_MODEL


def set_default_model(model: Any) -> None:
    """Used where neither the call nor the program names a model. None restores the default."""
    global _default
    _default = model


def identity(model: Any) -> list[Any]:
    """What tells a loaded model from any other, in another process too."""
    base = getattr(model, "base", model)
    loads = [(key, _saved.get(key)) for key, loaded in _loaded.items() if loaded is base]
    is_server = hasattr(model, "_extra_body")
    network: Any = None if loads else getattr(base, "_model", None)  # the user's, who may train it
    return [
        model.name,
        model.details,
        getattr(base, "commit", ""),
        getattr(getattr(model.encoder, "_template", None), "_arguments", None),
        model._extra_body if is_server else loads,
        network.state_dict() if network is not None and hasattr(network, "state_dict") else None,
    ]


def loaded_models() -> list[Model]:
    return list(_loaded.values())


def unload(name: str | None = None) -> list[str]:
    """Free the models of that name, or all. Returns the names of those freed."""
    with _lock:
        keys = [key for key, loaded in _loaded.items() if name in (None, loaded.name)]
        freed = [_loaded.pop(key) for key in keys]
    for loaded in freed:
        loaded.close()
    gc.collect()
    return [loaded.name for loaded in freed]
