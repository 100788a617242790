"""One step with a model in the kernel: mask, fast-forward or run a forward pass, then sample."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from lmmagic.constraints.matcher import Matcher
from lmmagic.constraints.states import clause_states
from lmmagic.constraints.terminators import ending_tokens
from lmmagic.constraints.vocabulary import Mask
from lmmagic.decoding import sampling
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.closing_tokens import with_closings_healed
from lmmagic.decoding.cursor import END, Cursor
from lmmagic.decoding.recording import record
from lmmagic.decoding.recovery.evasions import with_opening_quote
from lmmagic.decoding.recovery.loops import out_of_room
from lmmagic.decoding.recovery.tails import before_tail, without_tail
from lmmagic.decoding.scheduler import Task
from lmmagic.decoding.scoring import score_tokens
from lmmagic.decoding.session import Session
from lmmagic.decoding.speculation import TAIL, Drafter
from lmmagic.decoding.writer import Filled, Watch, Writer
from lmmagic.models.prefixes import shared_length
from lmmagic.models.protocol import Logits, Request, Tokens
from lmmagic.trace import Step

_HEALED_CHANCE = 0.9  # that the model writes the token that was taken back


class LocalWriter(Writer):
    """Token healing: the prompt's last token is taken back, and the hole must begin with its text.

    The model can then write " red" after "Colour: ", as it did in training.
    """

    def __init__(self, session: Session, blank: Blank, watch: Watch | None) -> None:
        super().__init__(session, blank, watch)
        self.vocabulary = vocabulary = self.session.model.encoder.vocabulary
        self.prompt = self.session.encode(blank.segments)
        self.healed = self._healable()
        self.context = self.prompt[:-1] if self.healed else self.prompt
        matcher = Matcher(self.constraint, vocabulary, self.healed.decode())
        self.begin(matcher)
        self.limit(self.session.max_len - len(self.prompt))
        self.session.usage.decoder_calls += not blank.billed
        known = shared_length(self.prompt, blank.billed)
        self.session.usage.billable_tokens += len(self.prompt) - known
        self._drafter: Drafter = self.session.model.memory().setdefault(Drafter, Drafter())
        self._unread: int | None = known if session.has_read_prompt else 0
        self._uncounted = self.context  # until the first prediction shows what the cache held
        self.report(self.start)

    def _healable(self) -> bytes:
        last = self.prompt[-1]
        piece = self.vocabulary.pieces[last]
        is_text = (
            last not in self.vocabulary.special and piece.decode(errors="ignore").encode() == piece
        )
        has_longer = is_text and len(self.vocabulary.starting_with(piece)) > 1
        return piece if has_longer and len(self.prompt) > 1 else b""

    def successors(
        self, cursor: Cursor, random: np.random.Generator, tried: Collection[int | None] = ()
    ) -> Task[Iterator[Cursor]]:
        if ended := out_of_room(self, cursor):
            return iter([] if tried else [ended])
        mask = self.allowed(cursor)
        tokens = mask & self.vocabulary.ordinary
        may_end, choices = bool(mask[self.vocabulary.end_tokens].any()), np.count_nonzero(tokens)
        # A tail is never forced: " m" may begin "metres" as well as "million".
        is_settled = choices + may_end < 2 and not self.constraint.ends_in_suffix(cursor.text)
        if is_settled and not (choices and before_tail(self, cursor)):
            if tried or not (choices or may_end):
                return iter([])
            if may_end:
                return iter([self.finish(cursor, "constraint")])
            return filter(None, [self._fast_forward(cursor, int(tokens.argmax()), mask)])
        if self._unread is not None:
            self._drafter.read(self.prompt, self._unread)
            self._unread, self.session.has_read_prompt = None, True
        request = self._request(cursor)
        prompt, self._uncounted = self._uncounted, ()
        ((logits,),) = yield from self.session.predict([request], prompt)
        self.session.usage.model_queries += not self._pending(cursor)
        return self._ranked(cursor, logits, mask, random, tried)

    def _request(self, cursor: Cursor) -> Request:
        """The next token's logits, with a draft for speculative decoding."""
        sequence, how = self.context + cursor.tokens, self.session.decoding
        drafted = []
        if self.healed.strip(b" ") and not cursor.tokens:  # a space mostly joins the next word
            drafted = [(self.prompt[-1], _HEALED_CHANCE)]
        if not how.searches:  # a search waits for all its hypotheses, so one right guess is no gain
            tail = sequence[-TAIL:] + tuple(token for token, _ in drafted)
            chance = _HEALED_CHANCE if drafted else 1.0
            if drafted or not self._pending(cursor):
                room = self.budget - cursor.count - 1
                drafted += self._drafter.draft(tail, room, how.samples, chance)
        del drafted[self.session.max_len - len(sequence) :]
        return Request(sequence, 1, tuple(t for t, _ in drafted), tuple(c for _, c in drafted))

    def _pending(self, cursor: Cursor) -> bytes:
        return self.healed[len(cursor.data) :]

    def _healing_mask(self, cursor: Cursor) -> Mask:
        return self.vocabulary.mask(self.vocabulary.starting_with(self._pending(cursor)))

    def allowed(self, cursor: Cursor) -> Mask:
        mask = cursor.matcher.mask(cursor.tokens, cursor.count)
        preferred = None
        if self._pending(cursor):
            return preferred if (preferred := mask & self._healing_mask(cursor)).any() else mask
        for part in cursor.matcher.constraint.required:
            if (banned := part.banned(cursor.text, self.vocabulary)) is not None:
                mask &= ~banned
        if cursor.closes_word:
            preferred = mask & (self.vocabulary.outside_word | ~self.vocabulary.ordinary)
        return preferred if preferred is not None and preferred.any() else mask

    def ending(self, cursor: Cursor, mask: Mask) -> Mask:
        return ending_tokens(cursor.matcher.constraint, cursor.text, mask, self.vocabulary)

    def _ranked(
        self,
        cursor: Cursor,
        logits: Logits,
        mask: Mask,
        random: np.random.Generator,
        tried: Collection[int | None],
    ) -> Iterator[Cursor]:
        logits, ending = self._healed_closings(logits, mask), self.ending(cursor, mask)
        how = self.session.decoding
        scores = sampling.weigh(logits, mask | ending, self.prompt, cursor.tokens, how)
        keys = sampling.ranking(scores, how, random)
        model_step = self.new_step(cursor, END, mask)
        probabilities = self.annotate(model_step, cursor, mask, ending, logits)
        best = float(keys.max())
        if not tried and (model_step.masked_mass or 0) > 0.5:
            wanted = self.vocabulary.pieces[int(logits.argmax())].decode(errors="ignore")
            for mend in without_tail, with_opening_quote:
                if mended := mend(self, cursor, wanted):
                    yield mended
        for choice in tried:
            keys[ending if choice == END else choice] = -np.inf
        token = int(keys.argmax())
        while keys[token] > -np.inf:
            regret = cursor.regret + best - float(keys[token])
            group = ending if ending[token] else slice(token, token + 1)
            keys[group] = -np.inf
            step = replace(model_step, token=token, probability=float(probabilities[group].sum()))
            if ending[token]:
                step.ends = True
                following: Cursor | None = self.finish(
                    cursor, "model" if mask[token] else "constraint", step
                )
            else:
                following = self.advance(cursor, token, step)
            token = int(keys.argmax())
            if following:
                yield replace(
                    following,
                    logprob=cursor.logprob + sampling.log_total(scores[group]),
                    regret=regret,
                    runner_up=cursor.regret + best - float(keys[token])
                    if keys[token] > -np.inf
                    else None,
                )

    def new_step(self, cursor: Cursor, token: int, mask: Mask, forced: bool = False) -> Step:
        states = clause_states(self.constraint, cursor.text, cursor.count)
        return Step(token, "", int(np.count_nonzero(mask)), forced, states=states)

    def annotate(
        self, step: Step, cursor: Cursor, mask: Mask, ending: Mask, logits: Logits
    ) -> Logits:
        """Record what the model wanted, and return its probabilities."""
        if self._pending(cursor):  # the healed text is given, and no part of the model's choice
            logits = np.where(self._healing_mask(cursor) | mask, logits, np.float32(-np.inf))
        logits = self._healed_closings(logits, mask)
        return record(step, cursor, self.vocabulary, mask, ending, logits)

    def _healed_closings(self, logits: Logits, mask: Mask) -> Logits:
        is_typed = bool(self.constraint.types)
        return with_closings_healed(logits, mask, self.vocabulary) if is_typed else logits

    def _fast_forward(self, cursor: Cursor, token: int, mask: Mask) -> Cursor | None:
        """Fast-forward a forced token, without a pass. Its probability comes with the next one."""
        step = self.new_step(cursor, token, mask, forced=True)
        following = self.advance(cursor, token, step)
        if following and following.step:
            annotate = partial(self.annotate, step, cursor, mask, self.ending(cursor, mask))
            self.session.defer(self.context + cursor.tokens, annotate)
        return following

    def spelling(self, cursor: Cursor, text: str) -> Tokens | None:
        tokens = tuple(self.vocabulary.encode(self._pending(cursor) + text.encode()))
        count = cursor.count + len(tokens)
        fits = count <= self.budget and cursor.matcher.allows(cursor.tokens + tokens, count)
        return tokens if fits else None

    def write(self, cursor: Cursor, text: str) -> Cursor | None:
        following: Cursor | None = None
        for token in self.spelling(cursor, text) or ():
            following = self._fast_forward(
                cursor, token, self.allowed(cursor) | self.vocabulary.mask([token])
            )
            if not following or following.verdict:
                break
            cursor = following
        return following

    def score(self, pairs: Sequence[tuple[Tokens, Tokens]]) -> Task[list[list[float]]]:
        return score_tokens(self.session, [(self.context + start, rest) for start, rest in pairs])

    def advance(self, cursor: Cursor, token: int, step: Step) -> Cursor | None:
        data = cursor.data + self.vocabulary.pieces[token]
        is_value = len(data) > len(self.healed)
        text = data[len(self.healed) :].decode(errors="ignore")  # drops a half-written character
        step.text = text[len(cursor.text) :]
        following = replace(
            cursor,
            parent=cursor,
            choice=token,
            step=step if is_value else None,
            tokens=(*cursor.tokens, token),
            data=data,
            text=text,
            count=cursor.count + is_value,
            runner_up=None,
            closes_word=False,
        )
        return self.settled(cursor, following)

    def take(self, cursor: Cursor) -> None:
        step, how = cursor.step, self.session.decoding
        if step and not (step.ends or step.forced or how.searches):
            tail = (self.context[-TAIL:] + cursor.tokens[-TAIL - 1 :])[-TAIL - 1 : -1]
            self._drafter.learn(tail, step.token, how.samples)
        self._count(cursor)

    def retake(self, cursors: list[Cursor]) -> None:
        """Count and show the steps of an earlier run."""
        self.count_as_cached(cursors)
        for cursor in cursors:
            self._count(cursor)

    def count_as_cached(self, cursors: list[Cursor]) -> None:
        usage, asked = self.session.usage, sum(bool(c.step and not c.step.forced) for c in cursors)
        usage.model_queries += asked
        usage.cached_steps += asked
        usage.cached_tokens += len(self._uncounted)
        self._uncounted = ()

    def _count(self, cursor: Cursor) -> None:
        if cursor.step and not cursor.step.ends:
            self.generated += 1
            self.session.usage.generated_tokens += 1
            self.session.usage.billable_tokens += 1
        self.report(cursor)

    def filled(self, cursor: Cursor) -> Filled:
        return replace(super().filled(cursor), billed=self.context + cursor.tokens)
