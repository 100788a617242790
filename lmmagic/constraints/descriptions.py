"""Says a condition in words. Its own text is code, with variables that the model never saw."""

from __future__ import annotations

from lmmagic.constraints.atoms import Count, Options, Phrase, Viewed
from lmmagic.constraints.conditions import And, Condition, Not

_PLACES = {"anywhere": "contain", "start": "begin with", "end": "end with"}


def described(condition: Condition) -> str | None:
    """What follows "It must", if there are words for it."""
    match condition:
        case Viewed(atom):
            return described(atom)
        case And(parts) if parts and all(each := [described(part) or "" for part in parts]):
            return " and ".join(each)
        case Not(atom) if not isinstance(atom, And) and (words := described(atom)):
            return f"not {words}"
        case Phrase(phrase, place):
            return f"{_PLACES[place]} {phrase!r}"
        case Options(values):
            return f"be one of {list(values)!r:.2000}"
        case Count(unit, low, None):
            return f"have at least {low} {unit}"
        case Count(unit, low, high):
            return f"have {f'{low} to' if low else 'at most'} {high} {unit}"
    return None
