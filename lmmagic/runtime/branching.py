"""Goes back to a hole of a finished run, and decodes on from another choice."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from lmmagic.constraints.vocabulary import Vocabulary
from lmmagic.decoding import recording
from lmmagic.decoding.cursor import END, Cursor
from lmmagic.decoding.filling import find_value
from lmmagic.decoding.labels import label
from lmmagic.decoding.local import LocalWriter
from lmmagic.decoding.scheduler import Task
from lmmagic.errors import ConstraintError, OptionError
from lmmagic.models.protocol import Logits, Request, Tokens
from lmmagic.runtime import filling, stepping
from lmmagic.runtime.branch import Branch
from lmmagic.runtime.opening import OpenHole
from lmmagic.trace import Hole, Match, Step

_MATCHES_SHOWN = 8
_LONGEST_SEARCH = 32  # tokens

# Takes a hole that has been opened again to a value.
Choice = Callable[[LocalWriter, np.random.Generator], Task[Cursor]]


@dataclass(frozen=True)
class Bookmark:
    """A hole's value, with the program as it stood before it got that value."""

    hole: Hole
    decoder: LocalWriter
    value: Cursor
    branch: Branch
    opened: OpenHole

    def before(self, index: int) -> Cursor:
        """The cursor from which the step of that index was taken."""
        taken = [cursor for cursor in self.value.lineage() if cursor.step][::-1]
        parent = taken[index].parent
        assert parent is not None
        return parent

    def search(self, index: int, text: str) -> Task[list[Match]]:
        """How the masks judge this text at that step, and then the tokens that begin like it."""
        decoder, cursor = self.decoder, self.before(index)
        exact, longer = _spelt_like(text, decoder.healed[len(cursor.data) :], decoder.vocabulary)
        if any(len(tokens) > _LONGEST_SEARCH for tokens in exact):
            raise OptionError(f"Search takes up to {_LONGEST_SEARCH} tokens. Edit takes more.")
        matches = []
        for tokens in exact:
            matches.append((yield from _match(decoder, cursor, tokens)))
        matches.sort(key=lambda match: -match.probability)
        logits = yield from _logits(decoder, cursor)
        likeliest = sorted(longer, key=lambda token: -logits[token])
        for token in likeliest[: _MATCHES_SHOWN - len(exact)]:
            matches.append((yield from _match(decoder, cursor, (token,))))
        return matches

    def resume(self, choice: Choice) -> Task[Branch]:
        """Nothing before the hole runs again. Its clauses are read anew, in the fork."""
        branch = self.branch.fork()
        spec, activation = self.opened.spec, branch.stack[-1]
        branch.retry_points = tuple(
            c for c in branch.retry_points if c.number < branch.holes_reached
        )
        branch.holes_reached -= 1
        branch.visits[spec] -= 1
        activation.pending = (spec, *activation.pending)
        opened = stepping.advance(branch)
        if opened is None or opened.spec is not spec:
            raise ConstraintError(f"The program no longer decodes [{spec.name}] at this point.")
        opened = replace(opened, reply=self.opened.reply)  # its draft and cue are in the prompt
        decoder = filling.open_writer(branch, opened)
        random = np.random.default_rng(branch.run.decoding.seed)
        filling.commit(branch, opened, decoder.filled((yield from choice(decoder, random))))
        return (
            yield from filling.run_to_end(branch, (yield from filling.next_hole(branch)), random)
        )


def picking(before: Cursor, tokens: Sequence[int]) -> Choice:
    """Keep the hole up to this cursor, take the tokens, and let the model write the rest."""

    def choose(decoder: LocalWriter, random: np.random.Generator) -> Task[Cursor]:
        picked: Cursor | None = _replayed(decoder, before)
        for token in tokens:
            if picked and not picked.verdict:
                picked = yield from _pick(decoder, picked, token)
        value = picked
        if picked and not picked.verdict:
            decoder.start = picked
            value = yield from find_value(decoder, random)
        # Backtracking may have found a value only by giving up the tokens.
        is_kept = picked and value and value.tokens[: len(picked.tokens)] == picked.tokens
        if value and is_kept and value.verdict == "valid":
            return value
        name, text = decoder.constraint.hole, label(decoder.vocabulary.spell(tokens), before.data)
        raise decoder.constraint.error(f"No value of [{name}] was found after {text!r} under")

    return choose


def writing(text: str, share: float | None = None) -> Choice:
    """Give the hole this value, if its clauses take it. `share` is its own, if it was scored."""

    def choose(decoder: LocalWriter, random: np.random.Generator) -> Task[Cursor]:
        written = decoder.start
        if text or decoder.healed:
            written = decoder.write(written, text) or _refuse(decoder, text)
        if written.verdict and written.text != text:
            name = decoder.constraint.hole
            raise ConstraintError(f"A stop phrase ends [{name}] at {written.text!r}.")
        yield from decoder.session.predict([])  # scores the tokens that were written
        for step in written.steps:
            step.forced, step.picked = False, True
        written = replace(written, logprob=sum(map(_logprob, written.steps)))
        if not written.verdict:
            written = yield from _ended(decoder, written)
        written = replace(written, logprob=math.log(share)) if share else written
        return written if written.verdict == "valid" else _refuse(decoder, text)

    return choose


def _refuse(decoder: LocalWriter, text: str) -> NoReturn:
    constraint, count = decoder.constraint, len(decoder.vocabulary.encode(text))
    failing = constraint.failing(text, count)
    if not failing and count >= decoder.budget:
        raise ConstraintError(f"[{constraint.hole}] has room for {decoder.budget} tokens.")
    broken = [clause for clause in constraint.clauses if clause.source in failing]
    raise constraint.keeping(broken or constraint.clauses).error(f"{text!r:.80} breaks")


def _ended(decoder: LocalWriter, cursor: Cursor) -> Task[Cursor]:
    """Where the model could have gone on, ending costs a step, as it does in a decoded value."""
    mask, end = decoder.allowed(cursor), decoder.vocabulary.end_tokens[0]
    is_choice = mask[end] and (mask & decoder.vocabulary.ordinary).any()
    if is_choice and cursor.count < decoder.budget:
        return (yield from _pick(decoder, cursor, end)) or cursor
    return decoder.finish(cursor, "edited")


def _logprob(step: Step) -> float:
    """After masking, as a result's score counts it."""
    return math.log(step.after_masking(step.probability or 0) or np.finfo(np.float32).tiny)


def _logits(decoder: LocalWriter, cursor: Cursor) -> Task[Logits]:
    ((logits,),) = yield from decoder.session.predict([Request(decoder.context + cursor.tokens)])
    return logits


def _match(decoder: LocalWriter, cursor: Cursor, tokens: Tokens) -> Task[Match]:
    """Follows the tokens one by one, up to the first that is masked or that ends the hole."""
    vocabulary, sequence = decoder.vocabulary, decoder.context + cursor.tokens
    (rows,) = yield from decoder.session.predict([Request(sequence + tokens[:-1], len(tokens))])
    spelt = [cursor.data + vocabulary.spell(tokens[:index]) for index in range(len(tokens) + 1)]
    pieces = tuple(label(vocabulary.pieces[t], spelt[index]) for index, t in enumerate(tokens))
    text = label(vocabulary.spell(tokens), cursor.data)
    match = Match(text, 1.0, None, tokens[0], False, tokens, pieces, kept_share=1.0)
    for index, (token, logits) in enumerate(zip(tokens, rows, strict=True)):
        if match.last is not None:  # no mask is left to ask
            shares = np.exp(logits - logits.max())
            match.probability *= float(shares[token] / shares.sum())
            continue
        mask, step = decoder.allowed(cursor), Step(token, "", 0)
        ending = decoder.ending(cursor, mask)
        probabilities = decoder.annotate(step, cursor, mask, ending, logits)
        judged = recording.describe(token, cursor, vocabulary, mask, ending, probabilities)
        match.probability *= judged.probability
        is_kept = judged.ends or not judged.removed_by
        match.kept_share *= is_kept * (step.after_masking(judged.probability) or 0)
        match.removed_by = judged.removed_by
        # A later piece that would end the hole does not make the text a part of its value.
        match.ends = judged.ends and len(tokens) == 1
        following = (
            None if judged.removed_by or judged.ends else decoder.advance(cursor, token, step)
        )
        if not (following or judged.removed_by or judged.ends):
            failing = decoder.constraint.failing(cursor.text + step.text, cursor.count + 1)
            match.removed_by = " and ".join(failing) or "the clauses together"
        if following and not (following.verdict and index + 1 < len(tokens)):
            cursor = following
        else:
            match.last = index
    return match


def _replayed(decoder: LocalWriter, old: Cursor) -> Cursor:
    """The same path in a new decoder. What a clause reads may have changed since."""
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
        text = label(decoder.vocabulary.pieces[token], cursor.data)
        raise ConstraintError(f"{text!r} is masked here: {clause}.")
    logits = yield from _logits(decoder, cursor)
    step = replace(decoder.new_step(cursor, token, mask), ends=bool(ending[token]), picked=True)
    probabilities = decoder.annotate(step, cursor, mask, ending, logits)
    if step.ends:
        step.probability = float(probabilities[ending].sum())
    picked = (
        decoder.finish(cursor, "edited", step)
        if step.ends
        else decoder.advance(cursor, token, step)
    )
    return picked and replace(picked, logprob=cursor.logprob + _logprob(step))


def _spelt_like(text: str, healed: bytes, vocabulary: Vocabulary) -> tuple[set[Tokens], set[int]]:
    """The text's tokens, after a space and not, and the single tokens that lengthen it."""
    text = text.replace("\\n", "\n").replace("↵", "\n").replace("·", " ")
    spellings = {text, f" {text.lstrip(' ')}"}
    if healed:  # the end of the prompt, with which the hole's first token begins
        lead = healed.decode(errors="ignore")
        spellings = {lead + s for s in ({text.lstrip(" ")} if lead.endswith(" ") else spellings)}
    exact: set[tuple[int, ...]] = {(t,) for t in vocabulary.special if vocabulary.label(t) == text}
    exact = exact or {tokens for s in spellings if (tokens := tuple(vocabulary.encode(s)))}
    cased = {case(spelling) for spelling in spellings for case in (str, str.lower, str.title)}
    longer = {token for s in cased for token in vocabulary.starting_with(s.encode())}
    return exact, {token for token in longer if (token,) not in exact}
