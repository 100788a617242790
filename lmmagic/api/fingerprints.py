"""Digests of Python values that are the same in another process if the values are.

A function counts with its code and with all that it reads, and a class with its body. What is
installed counts by name. Other objects count with the state that pickle would save.
"""

from __future__ import annotations

import copyreg
import dis
import enum
import functools
import hashlib
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lmmagic.api.examples import Mappable, names_read
from lmmagic.language.program import Program
from lmmagic.models import registry
from lmmagic.models.protocol import Model

_INSTALLED = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
_ATOMS = (type(None), bool, int, float, complex, str, bytes, types.EllipsisType)
# What Python and pydantic keep in a class for themselves. It holds addresses and line numbers.
_BOOKKEEPING = re.compile(
    r"__(dict|weakref|module|slotnames|firstlineno|signature|pydantic_(?!fields__)\w+)__|_abc_impl"
)
_ADDRESS = re.compile(r"0x[0-9a-f]+|:\d+")
_OF_NO_EFFECT = ("__name__", "names", "options", "compilation")  # or counted in another way
_OUTLETS = ("output_writer", "certificate")
_HEAP_TYPE = 1 << 9  # the flag of a class that Python code made


class Fingerprinter:
    def __init__(self) -> None:
        self.definitions: list[Any] = []  # the classes and functions that it has met
        self.opaque: list[str] = []  # the types of the objects that it could not see into
        self._digests: dict[int, tuple[Any, str]] = {}  # with the object, which keeps its id

    def digest(self, value: Any) -> str:
        if type(value) in _ATOMS:
            return _hashed(_spelt(value))
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "a cycle"
            try:
                parts = [self._part(part) for part in self._parts(value)]
            except (TypeError, RecursionError, NotImplementedError, RuntimeError, ValueError):
                parts = [type(value).__qualname__]
                self.opaque += parts * (type(value).__module__ != "_thread")  # a lock has no data
            self._digests[id(value)] = value, _hashed("\0".join(parts))
        return self._digests[id(value)][1]

    def _part(self, part: Any) -> str:
        return _spelt(part) if type(part) in _ATOMS else self.digest(part)

    def _parts(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *value]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *(part for pair in value.items() for part in pair)]
        if kind in (set, frozenset):
            return ["set", *sorted(map(self.digest, value))]
        if isinstance(value, type | types.FunctionType):
            self.definitions.append(value)
            return _class_parts(value) if isinstance(value, type) else _function_parts(value)
        match value:
            case types.ModuleType():
                own = {k: v for k, v in vars(value).items() if not k.startswith("__")}
                return [value.__name__, None if _is_installed(value) else own]
            case types.CodeType():
                return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
            case classmethod() | staticmethod():
                return [value.__func__]
            case property():
                return [value.fget]
            case functools.cached_property():
                return [value.func]
            case enum.Enum():
                return [kind, value.name, value.value]
            case Program():
                return [value.source.text.strip()]
        if isinstance(getattr(value, "__dict__", {}).get("program"), Program):
            return [query_parts(value, {})]
        if hasattr(kind, "predict") and isinstance(value, Model):
            return [registry.identity(value)]
        if hasattr(kind, "detach") and hasattr(kind, "numpy"):  # a pickled tensor has an address
            return [str(value.shape), _spelt(value.detach().cpu().double().numpy().tobytes())]
        return _pickled_parts(value)


def query_parts(query: Mappable, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """All that a run depends on, by a name that a user would know it by.

    Every attribute and option counts unless it is listed as having no effect, so a new one does.
    """
    parts = {name: held for name, held in vars(query).items() if name not in _OF_NO_EFFECT}
    parts |= {f"`{name}`": query.names[name] for name in names_read(query) if name in query.names}
    for name, setting in sorted({**query.options, **keywords}.items()):
        if name not in _OUTLETS:
            parts[f"`{name}`" if name in names_read(query) else name] = setting
    return parts


def _pickled_parts(value: Any) -> list[Any]:
    reduce = copyreg.dispatch_table.get(type(value))
    reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # a global, such as a builtin or a function under a cache
        return [reduced, getattr(value, "__wrapped__", None)]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _class_parts(kind: type) -> list[Any]:
    if kind.__module__ != "__main__" and _is_installed(sys.modules.get(kind.__module__)):
        made_at_run_time = getattr(sys.modules[kind.__module__], kind.__name__, None) is not kind
        if not (made_at_run_time and kind.__flags__ & _HEAP_TYPE):  # as by pydantic.create_model
            return [kind.__module__, kind.__qualname__]
    body = {name: held for name, held in vars(kind).items() if not _BOOKKEEPING.fullmatch(name)}
    validators = _ADDRESS.sub("", repr(vars(kind).get("__pydantic_decorators__")))
    return [kind.__name__, kind.__bases__, body, validators]


def _function_parts(function: types.FunctionType) -> list[Any]:
    closure = [_contents(cell) for cell in function.__closure__ or ()]
    if is_installed_file(function.__code__.co_filename):
        return [function.__module__, function.__qualname__, closure]
    known = function.__globals__
    read = {name: known[name] for name in _globals_read(function.__code__) if name in known}
    defaults = function.__defaults__, function.__kwdefaults__
    described = function.__name__, function.__doc__, function.__annotations__
    return [function.__code__, closure, read, defaults, described]


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _globals_read(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif isinstance(instruction.argval, types.CodeType):
            yield from _globals_read(instruction.argval)


def _is_installed(module: types.ModuleType | None) -> bool:
    if module is None:
        return False
    file = vars(module).get("__file__")
    return is_installed_file(file) if file else module.__name__ != "__main__"


@functools.lru_cache(4096)
def is_installed_file(file: str) -> bool:
    path = Path(file)
    is_package = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_package or file.startswith("<frozen") or any(map(path.is_relative_to, _INSTALLED))


def _spelt(atom: Any) -> str:
    return hashlib.sha256(atom).hexdigest() if isinstance(atom, bytes) else repr(atom)


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]
