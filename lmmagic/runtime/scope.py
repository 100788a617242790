"""Where a running program's names live."""

from __future__ import annotations

import builtins
import importlib
import sys
from collections import ChainMap
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from lmmagic import awaiting
from lmmagic.constraints.custom import REGISTERED
from lmmagic.constraints.functions import FUNCTIONS
from lmmagic.errors import UnknownNameError
from lmmagic.language import code, slips
from lmmagic.language.names import OPERATORS, SPELLINGS
from lmmagic.language.program import Program
from lmmagic.language.sections import DECODERS
from lmmagic.runtime.snapshot import shared_objects

_MODULES = {"lmql": "lmmagic.lmql", "lmmagic": "lmmagic"}


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> Any:
    """Inside a program, `lmql` is ours."""
    if level or name.partition(".")[0] != "lmql":
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"lmmagic.{name}", globals, locals, fromlist, level)
    return module if fromlist else sys.modules["lmmagic.lmql"]


class _Outside(dict[str, Any]):
    """Stands in for Python's builtins, so that notebook variables are read live, never copied."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        super().__init__(
            {
                "__import__": _import,
                "__build_class__": builtins.__build_class__,
                "__name__": "__main__",
                code.AWAIT: awaiting.wait_for,
                code.SETTLE: awaiting.settle,
                code.SYNC_ITERATOR: awaiting.sync_iterator,
                code.SYNC_CONTEXT: awaiting.sync_context,
            }
        )
        self.names = names

    def __missing__(self, name: str) -> Any:
        try:
            return self.names[name]
        except KeyError:
            if name in _MODULES:
                return importlib.import_module(_MODULES[name])
            spelt = SPELLINGS.get(name, name)
            return self.names[spelt] if spelt in self.names else FUNCTIONS[spelt]


class Scope:
    """One globals dict for all branches of a program, holding the running branch's variables.

    A function that the program defines therefore sees the branch that calls it.
    """

    def __init__(self, program: Program, given: Mapping[str, Any]) -> None:
        self.program, self._given = program, given
        self.provided: dict[str, Any] = {}  # such as `context`, where the user has none
        layers: list[Any] = [given, self.provided, REGISTERED, vars(builtins)]
        self._known: Mapping[str, Any] = ChainMap(*layers)
        self.outside = _Outside(self._known)
        self.globals: dict[str, Any] = {}
        self.active: dict[str, Any] = {}  # where the variables that are now in `globals` belong

    def activate(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Swap a branch's variables into the globals, and the last branch's back into its dict."""
        if variables is not self.active:
            self.active.clear()
            self.active.update(self.globals)
            self.globals.clear()
            self.globals.update(variables, __builtins__=self.outside)
            self.active = variables
        return self.globals

    def is_defined(self, name: str) -> bool:
        if name in self.program.inserted:  # "{input}" or "{context}" means an input, not a builtin
            return name in self._given
        return name in self._known or name in _MODULES or name == "context"

    def require_inputs(self) -> None:
        program = self.program
        for name, node in sorted(
            program.inputs.items(), key=lambda item: (item[1].lineno, item[1].col_offset)
        ):
            if not self.is_defined(name) and name not in program.assigned:
                known = [*program.holes, *program.names - set(program.inputs)]
                known += OPERATORS if name.isupper() or "_" in name else ()
                known += [other for other in self._known if other not in vars(builtins)]
                location = program.source.locate(program.source.offset_of(node))
                known += DECODERS
                row = location.text[location.column :]
                hint = slips.of_unknown_name(name, known, row.startswith(f"{{{name}"))
                raise UnknownNameError(f"{name} is not defined.{hint}", location)

    @property
    def inputs(self) -> dict[str, Any]:
        return {name: self._known[name] for name in self.program.inputs if name in self._known}

    @cached_property
    def shared(self) -> dict[int, Any]:
        """The objects that came from outside, which branches share."""
        return shared_objects(self._known[n] for n in self.program.names if n in self._known)
