"""Self-consistency: a majority vote of samples on the value of their last hole."""

from __future__ import annotations

from typing import Any

from lmmagic.runtime.branch import Branch


def winner(branches: list[Branch]) -> Branch:
    """The likeliest sample that has the commonest value. A tie goes to the likelier sample."""
    groups: list[tuple[Any, list[Branch]]] = []
    for branch in sorted(branches, key=lambda branch: -branch.score.total):
        ballot = _ballot(_last_value(branch))
        voters = next((voters for other, voters in groups if other == ballot), None)
        if voters is None:
            groups.append((ballot, voters := []))
        voters.append(branch)
    ranked = sorted((voters for _, voters in groups), key=len, reverse=True)
    best = ranked[0][0]
    best.votes = [(_last_value(voters[0]), len(voters) / len(branches)) for voters in ranked]
    return best


def _last_value(branch: Branch) -> Any:
    activation = branch.stack[0]
    return activation.values.get(next(reversed(activation.finished), ""))


def _ballot(value: Any) -> Any:
    """What is compared: " Paris." and "Paris" are one answer. An array has no plain `==`."""
    if isinstance(value, str):
        return value.strip().removesuffix(".")
    return value.tolist() if hasattr(value, "tolist") else value
