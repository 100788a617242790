"""Memoises decoding: an unchanged hole is replayed, with neither forward passes nor masks.

In bfloat16, this is also what keeps its text the same once the KV cache has moved on.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from lmmagic.constraints.conditions import Condition, Predicate
from lmmagic.constraints.grammars import ItemCount, Json
from lmmagic.constraints.setting import Setting
from lmmagic.decoding.cursor import END, Cursor
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.memo import Memo, digest
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.writer import Writer
from lmmagic.trace import Ending, Step

_Choice = tuple[int | None, Step | None, float, Ending]  # with the score and the ending after it
Find = Callable[[Writer, np.random.Generator], Task[Cursor]]

_keys: WeakKeyDictionary[LocalWriter, bytes | None] = WeakKeyDictionary()


def replayed_or_found(writer: Writer, random: np.random.Generator, find: Find) -> Task[Cursor]:
    if not isinstance(writer, LocalWriter) or (key := _key(writer, random)) is None:
        return (yield from find(writer, random))
    known = Memo.of(writer.session.model)
    if kept := known.get(key):
        path, text, notes, state = kept
        cursors = [writer.start]
        for choice in path:
            cursors += filter(None, [_following(writer, cursors[-1], choice)])
        value = cursors[-1]
        if len(cursors) > len(path) and (value.verdict, value.text) == ("valid", text):
            writer.retake(cursors[1:])
            _restore(writer, random, state)
            return replace(value, notes=notes)
    value = yield from find(writer, random)
    # A type's validators are the user's code, and a search may have been steered by them.
    if not writer.constraint.types or value.notes == writer.blank.notes:
        path = [_choice(cursor) for cursor in value.lineage()][-2::-1]
        known.keep(key, (path, value.text, value.notes, random.bit_generator.state), len(path) + 1)
    return value


def best_successors(
    writer: LocalWriter, cursor: Cursor, random: np.random.Generator, width: int
) -> Task[list[Cursor]]:
    """A search keeps many paths, so each of its steps is remembered alone."""
    known, key = Memo.of(writer.session.model), _key(writer, random, cursor.tokens, width)
    if key and (kept := known.get(key)):
        choices, state = kept
        cursors = list(filter(None, (_following(writer, cursor, choice) for choice in choices)))
        if len(cursors) == len(choices):
            writer.count_as_cached(cursors[:1])
            _restore(writer, random, state)
            return cursors
    cursors = list(itertools.islice((yield from writer.successors(cursor, random)), width))
    if key and all(following.parent is cursor for following in cursors):
        known.keep(key, (list(map(_choice, cursors)), random.bit_generator.state), 1 + width // 4)
    return cursors


def _choice(cursor: Cursor) -> _Choice:
    return cursor.choice, cursor.step, cursor.logprob, cursor.ended


def _following(writer: LocalWriter, cursor: Cursor, choice: _Choice) -> Cursor | None:
    """A value is checked anew. None if the step's run ended before it was scored."""
    token, step, logprob, ended = choice
    if cursor.verdict or token is None or (step and step.probability is None):
        return None
    if token == END:
        return replace(writer.finish(cursor, ended, step), logprob=logprob)
    following = writer.advance(cursor, token, step or Step(token, "", 0))
    return following and replace(following, logprob=logprob, ended=ended)


def _restore(writer: LocalWriter, random: np.random.Generator, state: Any) -> None:
    if writer.session.decoding.samples:
        random.bit_generator.state = state


def _key(writer: LocalWriter, random: np.random.Generator, *more: object) -> bytes | None:
    if writer not in _keys:
        _keys[writer] = _digest_of(writer)
    state = writer.session.decoding.samples and random.bit_generator.state
    return _keys[writer] and digest(_keys[writer], state, more)


def _digest_of(writer: LocalWriter) -> bytes | None:
    """None where the value depends on the user's Python, or on chance."""
    blank, how = writer.blank, writer.session.decoding
    predicates = (a for a in writer.constraint.atoms if isinstance(a, Predicate))
    if blank.tests or any(not isinstance(atom, ItemCount) for atom in predicates):
        return None
    if how.samples and how.seed is None:
        return None
    clauses = [(clause.source, _spelt(clause.condition)) for clause in writer.constraint.clauses]
    repair = blank.avoid, blank.tidy, blank.notes, blank.fallback is None
    return digest(hash(writer.prompt), clauses, repair, how, writer.budget)


def _spelt(part: Any) -> Any:
    """A condition with every detail that its repr would shorten, and no address."""
    if isinstance(part, Setting):  # the key has the prompt already
        return part.may_restate, part.is_before_point
    if isinstance(part, Json):  # its rule has the sources of its spans
        return part.schema, part.rule(), _spelt(part.setting)
    if dataclasses.is_dataclass(part):
        return [type(part), *(_spelt(getattr(part, f.name)) for f in dataclasses.fields(part))]
    if isinstance(part, re.Pattern):
        return part.pattern, part.flags
    if isinstance(part, tuple):
        return [item if isinstance(item, str) else _spelt(item) for item in part]
    return type(part) if callable(part) or isinstance(part, Condition) else part
