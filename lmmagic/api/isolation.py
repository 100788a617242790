"""Lets a program run again on the notebook's data as it was, and then puts that data back.

Containers are restored in place, so that every alias of one sees the same, and so does a
notebook function that reads it as a global.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import operator
import types
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from lmmagic.api.queries import Query
from lmmagic.interrupts import uninterrupted

_MAX_ITEMS = 100_000  # in one variable; a larger one is left as it is
_ON_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_UNBOUND: Any = object()
_ATOMS = {str, int, float, bool, bytes, type(None)}
_MAPPINGS = (dict, defaultdict, OrderedDict, Counter)
_COLLECTIONS = (list, set, deque)


@dataclass(frozen=True)
class _Binding:
    namespace: dict[str, Any]
    name: str
    value: Any
    is_copied: bool = False  # an array or a DataFrame, of which each run gets a copy

    def now(self) -> _Binding:
        return _Binding(self.namespace, self.name, self.namespace.get(self.name, _UNBOUND))

    def apply(self) -> None:
        if self.value is _UNBOUND:
            self.namespace.pop(self.name, None)
        else:
            self.namespace[self.name] = self.value.copy() if self.is_copied else self.value


@dataclass(frozen=True)
class _Contents:
    container: Any
    items: list[Any]  # of a mapping: its keys, then its values

    @classmethod
    def of(cls, container: Any) -> _Contents:
        values = container.values() if isinstance(container, dict) else ()
        return cls(container, [*container, *values])

    def now(self) -> _Contents:
        return self.of(self.container)

    def apply(self) -> None:
        container, items, present = self.container, self.items, self.now().items
        if len(present) == len(items) and all(map(operator.is_, present, items)):
            return
        container.clear()
        if isinstance(container, dict):
            container.update(dict(zip(items, items[len(items) // 2 :], strict=False)))
        else:
            (container.update if isinstance(container, set) else container.extend)(items)


class DataSnapshot:
    """All the data that a query can reach from outside, as it stands when this is made."""

    def __init__(self, query: Query, keywords: Mapping[str, Any]) -> None:
        self.unprotected: list[str] = []  # the names that lead to objects which cannot be restored
        self._saved: dict[object, _Binding | _Contents] = {}
        self._seen: set[int] = set()
        self._home = query.names.get("__name__", "__main__")
        for name in sorted(query.program.names):
            roots = [keywords[name]] if name in keywords else self._bound(query.names, [name])
            if not self._save(list(roots)) and name in query.program.inputs:
                self.unprotected.append(name)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Within this the data is as it was. Afterwards it is as it is now."""
        present = [saved.now() for saved in self._saved.values()]
        try:
            for saved in self._saved.values():
                saved.apply()
            yield
        finally:
            with uninterrupted():
                for saved in present:
                    saved.apply()

    def _bound(self, namespace: Mapping[str, Any], names: Iterable[str]) -> Iterator[Any]:
        """Saves what the names are bound to, and gives the values that are yet to be saved."""
        for name in names:
            value = namespace.get(name, _UNBOUND)
            is_copied = isinstance(namespace, dict) and _is_small_array(value)
            if isinstance(namespace, dict):
                binding = _Binding(namespace, name, value.copy() if is_copied else value, is_copied)
                self._saved[id(namespace), name] = binding
            if value is not _UNBOUND and not is_copied:
                yield value

    def _save(self, pending: list[Any]) -> bool:
        """Whether all that these values hold could be saved."""
        room, is_whole = _MAX_ITEMS, True
        while pending:
            value = pending.pop()
            if type(value) in _ATOMS or id(value) in self._seen:
                continue
            if type(value) in (*_MAPPINGS, *_COLLECTIONS, tuple):
                room -= len(value)
                if room < 0:
                    return False
            if (parts := self._parts(value)) is None:
                is_whole = False
            else:
                self._seen.add(id(value))
                pending += parts
        return is_whole

    def _parts(self, value: Any) -> Iterable[Any] | None:
        """What a value holds. None if it may have a state that is out of reach."""
        if type(value) in (*_MAPPINGS, *_COLLECTIONS):
            self._saved[id(value)] = contents = _Contents.of(value)
            return () if _ATOMS.issuperset(map(type, contents.items)) else contents.items
        is_users = getattr(value, "__module__", None) == self._home
        match value:
            case tuple():
                return value
            case Query():
                return self._bound(value.names, value.program.names)
            case types.MethodType():
                return value.__self__, value.__func__
            case types.BuiltinMethodType():
                return [value.__self__]
            case types.FunctionType() if is_users:
                return self._bound(value.__globals__, global_names(value.__code__))
            case type() if is_users:
                members = vars(value).items()
                return [m for name, m in members if name[:1] != "_" or callable(m)]
            case type() | types.FunctionType() | types.ModuleType() | property():
                return ()
        if (is_users or type(value) is types.SimpleNamespace) and hasattr(value, "__dict__"):
            return vars(value), type(value)
        hashing: object = type(value).__hash__  # an immutable, such as a date, has its own
        return None if hashing in (None, object.__hash__) else ()


@functools.lru_cache(256)
def global_names(code: types.CodeType) -> frozenset[str]:
    """Those that the code reads or sets, or a function within it."""
    steps = dis.get_instructions(code)
    own = frozenset(step.argval for step in steps if step.opname in _ON_GLOBALS)
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return own.union(*map(global_names, inner))


def _is_small_array(value: Any) -> bool:
    library = type(value).__module__.partition(".")[0]
    is_array = library in ("numpy", "pandas") and getattr(value, "ndim", 0) > 0
    return is_array and value.size <= _MAX_ITEMS
