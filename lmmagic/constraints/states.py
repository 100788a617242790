"""The LMQL paper's final semantics: what is already certain of a clause on an unfinished value.

It only explains the masks. It runs none of the user's Python, which may be slow or have effects.
"""

from __future__ import annotations

from dataclasses import replace

import regex

from lmmagic.constraints import atoms
from lmmagic.constraints.conditions import And, Condition, Constant, Not, Or, Stop, Unknown
from lmmagic.constraints.constraint import Constraint
from lmmagic.constraints.dates import Moment
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.numerals import Numeral
from lmmagic.constraints.spans import Copied
from lmmagic.trace import ClauseState

# A pattern that fits the whole value can still backtrack without end on a part of it.
_REGEX_SECONDS = 0.002


def clause_states(constraint: Constraint, text: str, tokens: int) -> tuple[ClauseState, ...]:
    return tuple(
        replace(_state(clause.condition, text, tokens), clause=clause.source)
        for clause in constraint.clauses
    )


def _state(condition: Condition, text: str, tokens: int) -> ClauseState:
    match condition:
        case Constant(value):
            return ClauseState("", value, final=True)
        case And(parts) | Or(parts):
            judged = [part for part in parts if not isinstance(part, Unknown)] or list(parts)
            states = [_state(part, text, tokens) for part in judged]
            if isinstance(condition, Or) and len(judged) < len(parts):
                states.append(ClauseState(""))
            return _joined(states, decisive=isinstance(condition, Or))
        case Not(atom):
            state = _state(atom, text, tokens)
            holds = None if state.holds is None else not state.holds
            return ClauseState("", holds, state.final, remark=state.remark)
        case atoms.Viewed(atom):
            return _state(atom, condition.view(text), tokens)
        case Typed(shape=shape):
            return _state(shape, condition.body(text), tokens)
        case _:
            return _atom(condition, text, tokens)


def _joined(states: list[ClauseState], decisive: bool) -> ClauseState:
    """One part that has the `decisive` value, true for `or` and false for `and`, decides."""
    values = [state.holds for state in states]
    holds = decisive if decisive in values else None if None in values else not decisive
    is_decided = any(state.final and state.holds is decisive for state in states)
    return ClauseState(
        "",
        holds,
        is_decided or all(state.final for state in states),
        ", ".join(dict.fromkeys(state.grows for state in states if state.grows)),
        ", ".join(dict.fromkeys(state.shrinks for state in states if state.shrinks)),
        next((state.remark for state in states if state.remark), "") if holds is None else "",
    )


def _atom(atom: Condition, text: str, tokens: int) -> ClauseState:
    match atom:
        case atoms.Count(unit, low, high):
            size = atom.size(text, tokens)
            is_final = size >= low if high is None else size > high
            spare = "" if high is None or is_final else f"{high - size} to spare"
            grows = f"{size} {unit[:-1] if size == 1 else unit}"
            return ClauseState("", atom.check(text, tokens), is_final, grows, spare)
        case atoms.Options():
            left = atom.count_beginning(text)
            shrinks = f"{left} option{'s' * (left != 1)} left"
            return ClauseState("", atom.check(text, tokens), not left, shrinks=shrinks)
        case atoms.Phrase(phrase, place):
            holds = atom.check(text, tokens)
            is_lost = place == "start" and not phrase.startswith(text)
            return ClauseState("", holds, is_lost or (holds and place != "end"))
        case atoms.SubstringOf():
            holds = atom.check(text, tokens)
            return ClauseState("", holds, not holds)
        case atoms.Number() | atoms.Date() | atoms.Characters():
            return ClauseState("", atom.check(text, tokens))
        case Numeral() | Moment() | Copied():
            return ClauseState("", atom.check(text, tokens))
        case atoms.Regex():
            return ClauseState("", _matches(atom, text))
        case Stop(phrase):
            return ClauseState("", remark=f"waits for {phrase!r}")
        case _:
            return ClauseState("", remark="judged when the hole ends")


def _matches(atom: atoms.Regex, text: str) -> bool | None:
    try:
        return atom.matches(text, timeout=_REGEX_SECONDS)
    except (TimeoutError, regex.error):
        return None
