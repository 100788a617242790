"""`with check():`, by which an exercise checks itself, and tests of a query on chosen values."""

from __future__ import annotations

import contextlib
import dis
import io
import itertools
import linecache
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType, TracebackType
from typing import Any, NoReturn

from IPython.display import display

from lmmagic.api.dry_runs import DryRun, Judge, dry_run, other_texts, spellings
from lmmagic.api.isolation import global_names
from lmmagic.api.queries import Query
from lmmagic.errors import OptionError, SuggestionWarning, summary
from lmmagic.notebook import failures
from lmmagic.trace import Result
from lmmagic.views.verdicts import NOT_YET, PASSED, ExerciseOutcome
from lmmagic.views.wording import brief

__all__ = ["NOT_YET", "PASSED", "check", "must_fail", "must_pass"]

_JUDGES = {"where": "a where clause or a type", "assert": "an assert", "suggest": "a suggest"}
_OTHERS_TRIED = 200


class check:
    """Shows "Solved", or "Not yet" with the message of the block's first false `assert`.

    It raises nothing, so that Run All goes on, and the names that the block sets do not outlive it.
    """

    def __enter__(self) -> None:
        caller = sys._getframe(1)
        self._names, self._own = caller.f_globals, _assigned(caller.f_code)
        self._before = {name: self._names[name] for name in self._own if name in self._names}
        self._read = global_names(caller.f_code) - self._own
        self._stack = contextlib.ExitStack()
        self._printed = self._stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        self._stack.enter_context(
            warnings.catch_warnings(action="ignore", category=SuggestionWarning)
        )

    def __exit__(self, kind: Any, error: BaseException | None, _: TracebackType | None) -> bool:
        self._stack.close()
        for name in self._own:
            self._names.pop(name, None)
        self._names.update(self._before)
        if error and not isinstance(error, Exception):
            return False
        display(self._outcome(error))
        return True

    def _outcome(self, error: BaseException | None) -> ExerciseOutcome:
        for name in sorted(self._read & failures.unset.keys()):
            hint = f"The cell that sets `{name}` raised {failures.unset[name]}."
            return ExerciseOutcome(False, f"{hint} Mend it, and run it again before this check.")
        if isinstance(error, NameError) and error.name in self._read:
            return ExerciseOutcome(
                False, f"`{error.name}` is not defined. Run the cells above first."
            )
        hint = ""
        if error:
            is_hint = type(error) is AssertionError
            hint = str(error) if is_hint else f"Checking it raised {summary(error)}"
            hint += self._students_line(error)
        return ExerciseOutcome(error is None, hint, self._printed.getvalue())

    def _students_line(self, error: BaseException) -> str:
        """The last line of another cell that the error passed through."""
        (block, _), *called = traceback.walk_tb(error.__traceback__)
        lines = [
            linecache.getline(frame.f_code.co_filename, number).strip()
            for frame, number in called
            if frame.f_globals is self._names
            and frame.f_code.co_filename != block.f_code.co_filename
        ]
        return f"\nIn your line `{lines[-1]}`" if lines and lines[-1] else ""


def _assigned(code: CodeType) -> set[str]:
    """IPython compiles each statement of a cell alone, so this code is just the `with` block."""
    stores = ("STORE_NAME", "STORE_GLOBAL")
    return {step.argval for step in dis.get_instructions(code) if step.opname in stores}


def must_pass(
    query: Query,
    /,
    *,
    hint: str = "",
    inputs: Mapping[str, Any] | None = None,
    only: str | None = None,
    **holes: Any,
) -> list[Result]:
    """Asserts that the query takes these values, and gives its result for each. No model runs.

    Each hole has a list of values, and every combination is tried. A tuple in that list has the
    hole's values in the turns of a loop. `only` names a hole that must take no other value.
    """
    runs = list(_runs(query, holes, inputs, hint))
    for run in runs:
        if run.refused_by:
            _fail(
                f"{_described(run, holes)} should be possible, but {run.reason} refuses it.", hint
            )
        assert run.result is not None
        for (name, given), hole in zip(run.given, _given_holes(run.result, holes), strict=False):
            if not isinstance(given, str) and type(hole.value) is not type(given):
                _fail(f"{name} is {hole.value!r}, where it should be {given!r}.", hint)
    if only is not None:
        _require_no_other(query, runs[0], only, holes, inputs, hint)
    return [run.result for run in runs if run.result]


def must_fail(
    query: Query,
    /,
    *,
    hint: str = "",
    inputs: Mapping[str, Any] | None = None,
    by: Judge | None = None,
    **holes: Any,
) -> list[str]:
    """Asserts that the query refuses every combination of these values, given as to `must_pass`.

    `by` is what has to refuse it: "where", "assert" or "suggest". By default a `where` or an
    `assert` will do. It gives the message of each assertion that refused, or "" if there is none.
    """
    if by is not None and by not in _JUDGES:
        raise OptionError(f'by is "where", "assert" or "suggest", not {by!r}.')
    runs = list(_runs(query, holes, inputs, hint))
    for run in runs:
        if run.refused_by is None or (by is None and run.refused_by == "suggest"):
            _fail(f"{_described(run, holes)} is still possible.", hint)
        elif by not in (None, run.refused_by):
            how = f"by {_JUDGES[run.refused_by]}, where it should be by {_JUDGES[str(by)]}"
            _fail(f"{_described(run, holes)} is refused {how}.", hint)
    return [run.message for run in runs]


def _runs(
    query: Query, holes: Mapping[str, Any], inputs: Mapping[str, Any] | None, hint: str
) -> Iterator[DryRun]:
    if not isinstance(query, Query):
        raise OptionError(f"A query is tested by its name, as in %%lmql NAME, not {query!r:.60}.")
    if not holes or not all(map(_listed, holes.values())):
        raise OptionError('Give each hole its values, as in DRINK=["tea", "coffee"].')
    for name in holes.keys() - set(query.program.holes):
        _fail(f"The query has no hole [{name}].", hint)
    for name in (inputs or {}).keys() - query.program.inputs.keys():
        _fail(f"The query does not read the notebook’s `{name}`.", hint)
    for combination in itertools.product(*map(_listed, holes.values())):
        values = dict(zip(holes, combination, strict=True))
        try:
            run = dry_run(query, values, inputs or {})
        except OptionError as error:
            _fail(error.message, hint)
        except Exception as error:
            _fail(f"With {_equations(values)}, the query raises {summary(error)}.", hint)
        yield run


def _require_no_other(
    query: Query,
    passed: DryRun,
    name: str,
    holes: Mapping[str, Any],
    inputs: Mapping[str, Any] | None,
    hint: str,
) -> None:
    if name not in passed.constraints:
        raise OptionError(f"only names one of the holes that were given values, not {name!r}.")
    expected = _listed(holes[name])
    known = {text for value in expected for text in spellings(value)}
    others = list(itertools.islice(other_texts(passed.constraints[name], known), _OTHERS_TRIED))
    cases = {hole: _listed(values)[:1] for hole, values in holes.items()} | {name: others}
    for run in _runs(query, cases, inputs, hint) if others else ():
        # A typed hole has several spellings of one value, such as "$5" and "5".
        is_taken = run.result and run.refused_by in (None, "suggest")
        if run.result and is_taken and run.result.variables[name] not in expected:
            _fail(f"{_described(run, holes)} is still possible.", hint)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | range) else [values]


def _given_holes(result: Result, names: Mapping[str, Any]) -> list[Any]:
    return [hole for hole in result.holes if hole.name in names]


def _described(run: DryRun, holes: Mapping[str, Any]) -> str:
    """In a loop, a hole that was given one value for all its turns is named with it once."""
    turns: dict[str, list[Any]] = {}
    for name, value in run.given:
        turns.setdefault(name, []).append(value)
    by_turn = {name for name in holes if any(type(v) is tuple for v in _listed(holes[name]))}
    return _equations({n: v if n in by_turn and v[1:] else v[0] for n, v in turns.items()})


def _equations(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {brief(repr(value), 110)}" for name, value in values.items())


def _fail(finding: str, hint: str) -> NoReturn:
    raise AssertionError(f"{finding} {hint}".rstrip())
