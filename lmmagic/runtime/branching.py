"""Goes back to a hole of a finished run, and decodes on from another choice."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lmmagic.constraints.vocabulary import Vocabulary
from lmmagic.decoding import recording
from lmmagic.decoding.cursor import END, Cursor
from lmmagic.decoding.filling import find_value
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.scheduler import Task
from lmmagic.errors import ConstraintError
from lmmagic.language.program import HoleSpec
from lmmagic.models.protocol import Request
from lmmagic.runtime import filling, stepping
from lmmagic.runtime.branch import Branch
from lmmagic.trace import Alternative, Hole, Step

_MATCHES_SHOWN = 8

# Takes a hole that has been opened again to a value.
Choice = Callable[[LocalWriter, np.random.Generator], Task[Cursor]]


@dataclass(frozen=True)
class Bookmark:
    """A hole's value, with the program as it stood before it got that value."""

    hole: Hole
    decoder: LocalWriter
    value: Cursor
    branch: Branch
    spec: HoleSpec

    def before(self, index: int) -> Cursor:
        """The cursor from which the step of that index was taken."""
        taken = [cursor for cursor in self.value.lineage() if cursor.step][::-1]
        parent = taken[index].parent
        assert parent is not None
        return parent

    def search(self, index: int, text: str) -> Task[list[Alternative]]:
        """The tokens that spell or begin like this text, as the mask judged them at that step."""
        decoder, cursor = self.decoder, self.before(index)
        mask = decoder.allowed(cursor)
        ending = decoder.ending(cursor, mask)
        ((logits,),) = yield from decoder.session.predict(
            [Request(decoder.context + cursor.tokens)]
        )
        probabilities = decoder.annotate(Step(END, "", 0), cursor, mask, ending, logits)
        exact, longer = _spelt_like(text, decoder.vocabulary)
        tokens = [
            token
            for some in (exact, longer)
            for token in sorted(some, key=lambda token: -probabilities[token])
        ]
        return [
            recording.describe(token, cursor, decoder.vocabulary, mask, ending, probabilities)
            for token in tokens[:_MATCHES_SHOWN]
        ]

    def resume(self, choice: Choice) -> Task[Branch]:
        """Nothing before the hole runs again. Its clauses are read anew, in the fork."""
        branch = self.branch.fork()
        spec, activation = self.spec, branch.stack[-1]
        branch.retry_points = tuple(
            c for c in branch.retry_points if c.number < branch.holes_reached
        )
        branch.holes_reached -= 1
        branch.visits[spec] -= 1
        activation.pending = (spec, *activation.pending)
        opened = stepping.advance(branch)
        if opened is None or opened.spec is not spec:
            raise ConstraintError(f"The program no longer decodes [{spec.name}] at this point.")
        decoder = filling.open_writer(branch, opened)
        random = np.random.default_rng(branch.run.decoding.seed)
        filling.commit(branch, opened, decoder.filled((yield from choice(decoder, random))))
        return (
            yield from filling.run_to_end(branch, (yield from filling.next_hole(branch)), random)
        )


def picking(before: Cursor, token: int) -> Choice:
    """Keep the hole up to this cursor, take the token, and let the model write the rest."""

    def choose(decoder: LocalWriter, random: np.random.Generator) -> Task[Cursor]:
        value = picked = yield from _pick(decoder, _replayed(decoder, before), token)
        if picked and not picked.verdict:
            decoder.start = picked
            value = yield from find_value(decoder, random)
        # Backtracking may have found a value only by giving up the token.
        is_kept = picked and value and value.tokens[: len(picked.tokens)] == picked.tokens
        if value and is_kept and value.verdict == "valid":
            return value
        name, label = decoder.constraint.hole, decoder.vocabulary.label(token)
        raise decoder.constraint.error(f"No value of [{name}] was found after {label!r} under")

    return choose


def writing(text: str) -> Choice:
    """Give the hole this value, if its clauses take it."""

    def choose(decoder: LocalWriter, random: np.random.Generator) -> Task[Cursor]:
        yield from ()
        constraint, start = decoder.constraint, decoder.start
        written = decoder.write(start, text) if text or decoder.healed else start
        if written and not written.verdict:
            written = decoder.finish(written, "edited")
        if written and written.text != text:
            raise ConstraintError(f"A stop phrase ends [{constraint.hole}] at {written.text!r}.")
        if not written or written.verdict != "valid":
            count = len(decoder.vocabulary.encode(text))
            failing = constraint.failing(text, count)
            if not failing and count >= decoder.budget:
                raise ConstraintError(f"[{constraint.hole}] has room for {decoder.budget} tokens.")
            broken = [clause for clause in constraint.clauses if clause.source in failing]
            raise constraint.keeping(broken or constraint.clauses).error(f"{text!r:.80} breaks")
        for step in written.steps:
            step.forced, step.picked = False, True
        return written

    return choose


def _replayed(decoder: LocalWriter, old: Cursor) -> Cursor:
    """The same path in a new decoder. A notebook variable in a clause may have changed since."""
    cursor = decoder.start
    for taken in list(old.lineage())[-2::-1]:
        assert taken.choice is not None
        following = decoder.advance(cursor, taken.choice, replace(taken.step or Step(END, "", 0)))
        if not following or not following.matcher.allows(following.tokens, following.count):
            raise decoder.constraint.error(f"{taken.text!r:.80} now breaks")
        cursor = replace(following, logprob=taken.logprob)
    return cursor


def _pick(decoder: LocalWriter, cursor: Cursor, token: int) -> Task[Cursor | None]:
    mask = decoder.allowed(cursor)
    ending = decoder.ending(cursor, mask)
    if not (mask[token] or ending[token]):
        clause = cursor.matcher.culprit(cursor.tokens, cursor.count, cursor.text, token)
        raise ConstraintError(f"{decoder.vocabulary.label(token)!r} is masked here: {clause}.")
    ((logits,),) = yield from decoder.session.predict([Request(decoder.context + cursor.tokens)])
    step = replace(decoder.new_step(cursor, token, mask), ends=bool(ending[token]), picked=True)
    probabilities = decoder.annotate(step, cursor, mask, ending, logits)
    if step.ends:
        step.probability = float(probabilities[ending].sum())
    picked = (
        decoder.finish(cursor, "edited", step)
        if step.ends
        else decoder.advance(cursor, token, step)
    )
    share = step.after_masking(step.probability or 0) or np.finfo(np.float32).tiny
    return picked and replace(picked, logprob=cursor.logprob + float(np.log(share)))


def _spelt_like(text: str, vocabulary: Vocabulary) -> tuple[set[int], set[int]]:
    """The tokens with which the text begins, after a space or not, and those that lengthen it."""
    text = text.replace("\\n", "\n").replace("↵", "\n").replace("·", " ")
    spellings = {text, f" {text.lstrip(' ')}"}
    spelt = [tokens for spelling in spellings if (tokens := vocabulary.encode(spelling))]
    exact = {tokens[0] for tokens in spelt if len(tokens) == min(map(len, spelt))}
    exact |= {token for token in vocabulary.special if vocabulary.label(token) == text}
    cased = {case(spelling) for spelling in spellings for case in (str, str.lower, str.title)}
    return exact, {t for s in cased for t in vocabulary.starting_with(s.encode())} - exact
