"""The writer interface, and what holds whoever writes: the budget, the stops, the final check."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmmagic import limits
from lmmagic.constraints.atoms import Options, Shape, Viewed
from lmmagic.constraints.conditions import Predicate
from lmmagic.constraints.constraint import Restatement
from lmmagic.constraints.grammars import ContextFree
from lmmagic.constraints.hole_types import Typed
from lmmagic.constraints.matcher import Matcher
from lmmagic.constraints.subject import Finished
from lmmagic.constraints.vocabulary import Vocabulary
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.cursor import END, Cursor
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.session import Session
from lmmagic.errors import ConstraintError
from lmmagic.models.protocol import Tokens
from lmmagic.trace import Ending, Hole, Step

Watch = Callable[["Writer", Cursor], None]  # told of each step


@dataclass(frozen=True)
class Filled:
    """What comes out of the decoding of one hole. Its value has passed every clause."""

    hole: Hole
    judged: Finished  # the text as the clauses saw it
    writer: Writer
    cursor: Cursor
    billed: Tokens  # the prompt and the value, for the next `Blank`
    restatement: Restatement | None = None  # if the text is ambiguous, and so no value yet


class Writer:
    """The steps that are possible within one hole. The decode loop and searches choose among them.

    A subclass supplies the first four methods: local.py over logits, served/ over streamed text.
    """

    vocabulary: Vocabulary
    has_logits = True  # so it can score texts, and offer more than one next step
    can_continue = True  # from any cursor, under the constraint
    healed = b""  # the end of the prompt, which the first step writes again
    generated = 0  # tokens, over all tries

    def __init__(self, session: Session, blank: Blank, watch: Watch | None) -> None:
        self.session, self.blank, self._watch = session, blank, watch
        self.constraint = blank.constraint
        self.rejected: list[Cursor] = []  # whole values, for which `restart` was called

    def successors(
        self, cursor: Cursor, random: np.random.Generator, tried: Collection[int | None] = ()
    ) -> Task[Iterator[Cursor]]:
        """The cursors that can follow, in the order in which to try them."""
        raise NotImplementedError

    def take(self, cursor: Cursor) -> None:
        """Count a step that has been chosen, and show it."""
        raise NotImplementedError

    def spelling(self, cursor: Cursor, text: str) -> Tokens | None:
        """The tokens for this text at the cursor, if the masks and the budget allow them."""
        raise NotImplementedError

    def write(self, cursor: Cursor, text: str) -> Cursor | None:
        """Continue with a text of our own choosing."""
        raise NotImplementedError

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> Task[list[list[float]]]:
        """With logits: the log-probabilities of each continuation, after its start of the value."""
        raise NotImplementedError

    def restart(self, rejected: Cursor) -> Cursor | None:
        """Without logits: the start of another value, until the tries are spent."""
        raise NotImplementedError

    def close(self) -> None:
        """End any request that is still open."""

    def may_shorten(self, failed: Cursor) -> bool:
        """Whether a valid beginning of this text is as good as another try."""
        return any(isinstance(atom, Predicate) for atom in self.constraint.atoms)

    @property
    def last_character(self) -> str:
        return self.session.last_character(self.blank.segments)

    def begin(self, matcher: Matcher) -> None:
        if matcher.is_empty():
            raise matcher.conflict().error(f"No value of [{self.constraint.hole}] can satisfy")
        self.start = Cursor(matcher, notes=self.blank.notes)

    def limit(self, spare: int) -> None:
        """Set the budget, given how many tokens fit after the prompt."""
        bound = self.start.matcher.max_tokens
        room = max(self.constraint.room, limits.HOLE_TOKENS if self._has_own_end() else 0)
        self.budget = min(room if bound is None else bound, spare)
        self.at_budget: Ending = "constraint" if self.budget == bound else "cut"
        window = self.session.max_len
        self._is_limit_asked = self.budget == spare and window == self.session.decoding.max_len

    def _has_own_end(self) -> bool:
        """A structured value and an assistant's turn end by themselves. Plain text may never."""
        shapes = [p.shape if isinstance(p, Typed) else p for p in self.constraint.required]
        roles = (s.text for s in reversed(self.blank.segments) if s.kind == "role")
        is_reply = next(roles, "") == "assistant" and not any(isinstance(s, Shape) for s in shapes)
        return is_reply or any(isinstance(shape, ContextFree) for shape in shapes)

    def settled(self, cursor: Cursor, following: Cursor) -> Cursor | None:
        """The next cursor, ended if it has met an armed stop. None if it leads nowhere."""
        constraint, text = cursor.matcher.constraint, following.text
        unarmed = []
        for match in constraint.stop_matches(text, len(cursor.text)):
            count = following.tokens_for(match.value)
            if match.guard.check(match.value, count):
                return self.judged(replace(following, text=match.value, count=count), "stop")
            because = " and ".join(constraint.failing(match.value, count)[:1]) or "a sibling clause"
            unarmed.append(
                f"Passed over the stop {match.stop.phrase!r}: {because} was still false."
            )
        if unarmed:
            notes = tuple(dict.fromkeys([*cursor.notes, *unarmed]))
            matcher = cursor.matcher.after_unarmed_stop(text)
            following = replace(following, matcher=matcher, notes=notes)
            if not matcher.allows(following.tokens, following.count):
                return None
        if constraint.is_dead_end(text, following.tokens_for) or self._stalls(cursor, text):
            return None
        return following if text == cursor.text or constraint.condition.viable(text) else None

    def _stalls(self, cursor: Cursor, text: str) -> bool:
        """Whether it adds banned white space, which a mask misses if that takes several tokens."""
        views = (part for part in self.constraint.required if isinstance(part, Viewed))
        bans = (view.banned(cursor.text, self.vocabulary) for view in views)
        return text != cursor.text and text.isspace() and any(ban is not None for ban in bans)

    def finish(self, cursor: Cursor, reason: Ending, step: Step | None = None) -> Cursor:
        ended = replace(cursor, parent=cursor, choice=END, step=step, runner_up=None)
        return self.judged(ended, reason)

    def whole(self, text: str) -> Cursor | None:
        """A text of our own choosing as the value, if it is valid."""
        written = self.write(self.start, text)
        value = written and (written if written.verdict else self.finish(written, "constraint"))
        return value if value and value.verdict == "valid" else None

    def judged(self, cursor: Cursor, reason: Ending) -> Cursor:
        """Every value passes through here, whatever the masks said of it."""
        if cursor.matcher.constraint.check(cursor.text, cursor.count):
            return replace(cursor, ended=reason, verdict="valid")
        is_spent = cursor.count >= self.budget and reason == self.at_budget
        return replace(cursor, ended=reason, verdict="exhausted" if is_spent else "invalid")

    def fails_predicates_only(self, cursor: Cursor) -> bool:
        maskable = self.constraint.condition.mapped(Predicate.waived)
        return maskable.check(cursor.text, cursor.count)

    def failure(self, failed: Cursor, problem: str) -> ConstraintError:
        self.report(failed)
        constraint = self.constraint
        failing = constraint.failing(failed.text, failed.count)
        culprits = constraint.keeping([c for c in constraint.clauses if c.source in failing])
        return culprits.error(f"[{constraint.hole}] {problem}. The first, {failed.brief}, breaks")

    def report(self, cursor: Cursor) -> None:
        if self._watch:
            self._watch(self, cursor)

    def certain(self, cursor: Cursor) -> str:
        """The text without an end that may turn out to begin a STOPS_BEFORE phrase."""
        dropped = (stop.phrase for stop, _ in self.constraint.stops if not stop.keep)
        heads = (phrase[:length] for phrase in dropped for length in range(1, len(phrase)))
        unsure = max((head for head in heads if cursor.text.endswith(head)), key=len, default="")
        return cursor.text if cursor.verdict else cursor.text.removesuffix(unsure)

    def traced(self, cursor: Cursor) -> Hole:
        return Hole(
            self.constraint.hole,
            cursor.text,
            clause=self.constraint.source,
            type=next((typed.name for typed in self.constraint.types), ""),
            tokens=cursor.count,
            steps=cursor.steps,
            notes=cursor.notes,
        )

    def _probability(self, steps: Sequence[Step]) -> float | None:
        """Free text has so many wordings that the probability of one says little."""
        has_options = any(isinstance(part, Options) for part in self.constraint.required)
        if not (steps and (has_options or self.constraint.types)):
            return None
        return math.prod(map(_share, steps))

    def filled(self, cursor: Cursor) -> Filled:
        text, count = cursor.text, cursor.count
        if not (cursor.verdict == "valid" and cursor.matcher.constraint is self.constraint):
            raise self.constraint.error(
                f"{text!r} is not a valid value of [{self.constraint.hole}] under"
            )
        value, shown = self.constraint.result(text, count, self.last_character.isalnum())
        hole = replace(self.traced(cursor), value=value, text=shown, ended=cursor.ended)
        spans = self.constraint.excerpts(text, count)
        hole = replace(hole, spans=spans, probability=self._probability(hole.steps))
        if hole.truncated and not self._is_limit_asked:
            self.session.cut_unasked.add(hole.name)
        standard = self.constraint.standard(text, count)
        judged = Finished(standard, count, self.constraint.type_of(text, count))
        return Filled(hole, judged, self, cursor, (), self.constraint.restatement(text, count))


def _share(step: Step) -> float:
    """The token's probability after masking. Punctuation that differs only in layout is one."""
    if step.forced or step.probability is None:
        return 1.0
    probability, marks = step.probability, "".join(step.text.split())
    if not (step.ends or any(map(str.isalnum, marks))):
        allowed = (
            ("".join(one.text.split()), one) for one in step.alternatives if not one.removed_by
        )
        alike = (one for text, one in allowed if text.startswith(marks) or marks.startswith(text))
        probability = max(probability, sum(one.probability for one in alike if not one.ends))
    return step.after_masking(probability) or 0.0
