"""Steps through a program's control flow.

Python cannot copy a paused generator, so the place in the program is kept as a plain stack of
frames. That is what lets a program fork, or go back, without running anything twice.
"""

from __future__ import annotations

import builtins
import copy
import itertools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from lmmagic.language import program as nodes
from lmmagic.language.code import AWAIT, SETTLE, VALUE, Expression
from lmmagic.runtime.scope import Scope
from lmmagic.runtime.snapshot import Copier

NO_VALUE: Any = object()
Event = nodes.Prompt | nodes.Checks | nodes.Native
Judging = Callable[[Callable[[], Any]], Any]
_PLAIN_DATA = (str, int, float, bytes, type(None))
_ITEMS_LOOKED_AT = 200
_COPYABLE: tuple[type, ...] = (
    type(iter([])),
    type(iter(())),
    type(iter({}.items())),
    type(iter({}.values())),
    enumerate,
    zip,
)


@dataclass(frozen=True)
class _Leave:
    kind: str
    value: Any = NO_VALUE


_Signal = _Leave | BaseException


@dataclass
class _Running:
    block: nodes.Block
    index: int = 0


@dataclass
class _Iterating:
    node: nodes.For
    items: Iterator[Any]


@dataclass(eq=False)
class Entered:
    """A `with` block. Forks share this frame, and `branches` of them have yet to leave it."""

    manager: Any
    branches: int = 1

    @property
    def is_lock(self) -> bool:
        return hasattr(self.manager, "acquire")

    def retake(self) -> None:
        """Acquire a lock again, if a fork has released it."""
        if self.branches < 1:
            self.manager.__enter__()
            self.branches = 1

    def leave(self, error: BaseException | None = None) -> bool:
        """A lock or a file is one thing for all branches, and so is released once."""
        self.branches -= 1
        if self.branches and (self.is_lock or Copier({}).attempt(self.manager) is self.manager):
            return False
        return bool(
            self.manager.__exit__(error and type(error), error, error and error.__traceback__)
        )


@dataclass
class _Handling:
    """Lies under an `except` block."""

    signal: BaseException


@dataclass
class _Interrupted:
    """Lies under a `finally` block, and holds what goes on after it."""

    signal: _Signal


_Frame = (
    _Running
    | _Iterating
    | Entered
    | _Handling
    | _Interrupted
    | nodes.While
    | nodes.TryExcept
    | nodes.TryFinally
)


class Interpreter:
    """`judging` runs the expressions that call something, so that DSPy finds a model there."""

    def __init__(
        self, scope: Scope, judging: Judging, variables: dict[str, Any] | None = None
    ) -> None:
        self.scope, self._judging = scope, judging
        self.program = scope.program
        self.returned: Any = NO_VALUE
        # For each variable, the number of the latest hole that went into it.
        self.origins: dict[str, int] = {}
        self._frames: list[_Frame] = [_Running(self.program.body)]
        self._saved = variables or {}  # out of date while they are active

    @classmethod
    def started(cls, scope: Scope, judging: Judging = operator.call) -> Interpreter:
        """An interpreter that has run the program's prologue."""
        interpreter = cls(scope, judging)
        if scope.program.prologue:
            interpreter.execute(scope.program.prologue)
        scope.require_inputs()
        return interpreter

    @property
    def has_ended(self) -> bool:
        return not self._frames

    @property
    def locks(self) -> list[Entered]:
        return [frame for frame in self._frames if isinstance(frame, Entered) and frame.is_lock]

    def activate(self) -> dict[str, Any]:
        """Make this branch's variables the globals of the program's code, and give them."""
        return self.scope.activate(self._saved)

    @property
    def variables(self) -> dict[str, Any]:
        return {name: value for name, value in self.activate().items() if name[:2] != "__"}

    def evaluate(self, expression: Expression) -> Any:
        if SETTLE in expression.code.co_names:
            return self._judging(lambda: self._run(expression.code))
        return self._run(expression.code)

    def _run(self, code: CodeType) -> Any:
        """Within an `except` or a `finally`, a bare `raise` and `sys.exc_info` find its error."""
        for frame in reversed(self._frames):
            if isinstance(frame, _Handling | _Interrupted) and not isinstance(frame.signal, _Leave):
                traceback = frame.signal.__traceback__
                try:
                    raise frame.signal
                except BaseException as handled:
                    handled.__traceback__ = traceback
                    return eval(code, self.activate())
        return eval(code, self.activate())

    def call(self, function: Expression, *arguments: Any) -> Any:
        return self.evaluate(function)(*arguments)

    def lookup(self, name: str) -> Any:
        variables = self.activate()
        try:
            return variables[name] if name in variables else self.scope.outside[name]
        except KeyError:
            return None

    def execute(self, statement: nodes.Native) -> None:
        self._run(statement.code)
        if origin := latest(self.origins, statement.reads):
            self.origins.update(dict.fromkeys(statement.writes, origin))

    def fork(self) -> Interpreter:
        copier, twin = Copier(self.scope.shared), copy.copy(self)
        twin._saved = {
            name: copier.copy(value) if name[:2] != "__" else value
            for name, value in self.activate().items()
        }
        twin.origins = dict(self.origins)
        twin._frames = [_fork_frame(frame, copier) for frame in self._frames]
        return twin

    def hand_over(self, count: int) -> None:
        """This many forks will go on in its place, and the last to leave a `with` block ends it."""
        for frame in self._frames:
            if isinstance(frame, Entered) and not frame.is_lock:  # which they take in turn
                frame.branches += count - 1

    def advance(self) -> Event | None:
        """Run to the next prompt string, assertions, or statement that may call a model.

        The caller executes such a statement. None means that the program has ended.
        """
        self.activate()  # for the program's generators and context managers
        while self._frames:
            try:
                if event := self._step(self._frames[-1]):
                    return event
            except BaseException as error:
                self.unwind(error)
        return None

    def _step(self, frame: _Frame) -> Event | None:
        if isinstance(frame, _Running) and frame.index < len(frame.block):
            frame.index += 1
            return self._begin(frame.block[frame.index - 1])
        self._frames.pop()
        match frame:
            case nodes.While(test, body, orelse):
                self._push(*((frame, body) if self.evaluate(test) else (orelse,)))
            case _Iterating(node, items):
                self.activate()[VALUE] = item = next(items, NO_VALUE)
                if item is not NO_VALUE:
                    self.execute(node.assign)
                self._push(*((frame, node.body) if item is not NO_VALUE else (node.orelse,)))
            case nodes.TryExcept(orelse=block) | nodes.TryFinally(final=block):
                self._push(block)
            case Entered():
                frame.leave()
            case _Interrupted(signal):
                self.unwind(signal)
        return None

    def _push(self, *frames: _Frame | nodes.Block) -> None:
        self._frames += [_Running(f) if isinstance(f, tuple) else f for f in frames]

    def _begin(self, statement: nodes.Statement) -> Event | None:
        match statement:
            case nodes.Prompt() | nodes.Checks():
                return statement
            case nodes.Native() if self._may_call_model(statement):
                return statement
            case nodes.Native():
                self.execute(statement)
            case nodes.Switch(selector, blocks):
                self._judging(lambda: self.execute(selector))
                self._push(blocks[self.activate()[VALUE]])
            case nodes.While():
                self._push(statement)
            case nodes.For(items):
                self._push(_Iterating(statement, iter(self.evaluate(items))))
            case nodes.With(expression, assign, body):
                manager = self.evaluate(expression)
                self.activate()[VALUE] = manager.__enter__()
                self._push(Entered(manager), (assign, *body) if assign else body)
            case nodes.TryExcept(body) | nodes.TryFinally(body):
                self._push(statement, body)
            case nodes.Jump(kind, value):
                self.unwind(_Leave(kind, self.evaluate(value) if value else NO_VALUE))
        return None

    def _may_call_model(self, statement: nodes.Native) -> bool:
        """Only builtins called on plain data are sure not to."""
        if SETTLE not in statement.code.co_names and AWAIT not in statement.code.co_names:
            return False
        values = {name: self.lookup(name) for name in statement.reads}
        return not all(v is vars(builtins).get(name) or _is_plain(v) for name, v in values.items())

    def unwind(self, signal: _Signal) -> None:
        """Leave frames until one takes the signal. An exception that none takes is raised."""
        self.activate()
        while self._frames:
            frame = self._frames.pop()
            try:
                if self._takes(frame, signal):
                    return
            except BaseException as error:
                signal = error
        if isinstance(signal, BaseException):
            raise signal
        self.returned = signal.value

    def _takes(self, frame: _Frame, signal: _Signal) -> bool:
        match frame, signal:
            case nodes.While() | _Iterating(), _Leave("break" | "continue" as kind):
                self._push(*([frame] if kind == "continue" else []))
                return True
            case nodes.TryFinally(final=block), _:
                self._push(_Interrupted(signal), block)
                return True
            case Entered() as entered, BaseException() as error:
                return entered.leave(error)
            case Entered() as entered, _:
                entered.leave()
            case nodes.TryExcept(handlers=handlers), BaseException():
                for handler in handlers:
                    if not handler.catches or isinstance(signal, self.evaluate(handler.catches)):
                        self.activate().update({handler.name: signal} if handler.name else {})
                        self._push(_Handling(signal), handler.body)
                        return True
        return False


def latest(origins: dict[str, int], names: frozenset[str]) -> int:
    return max((origins.get(name, 0) for name in names), default=0)


def _is_plain(value: Any) -> bool:
    """Whether it is data throughout. A big container is not looked through, and so may not be."""
    found = [value]
    for item in found:
        if type(item) in (dict, list, tuple, set) and len(found) + len(item) <= _ITEMS_LOOKED_AT:
            found += item.values() if type(item) is dict else item
        elif not isinstance(item, _PLAIN_DATA):
            return False
    return True


def _fork_frame(frame: _Frame, copier: Copier) -> _Frame:
    if isinstance(frame, _Iterating):
        # A loop over a list follows the branch's own list, which the body may still extend.
        items = copier.attempt(frame.items) if type(frame.items) in _COPYABLE else frame.items
        if items is frame.items:  # both branches get the same items, which are made once
            frame.items, items = itertools.tee(frame.items)
        return _Iterating(frame.node, items)
    return copy.copy(frame) if isinstance(frame, _Running) else frame
