"""Compares a hole's options as wholes, in the model's own spellings, and calibrates the scores."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmmagic.constraints.shapes import member_names
from lmmagic.decoding.blank import Blank
from lmmagic.decoding.option_scoring import Scores, score_options
from lmmagic.decoding.scheduler import Task, together
from lmmagic.decoding.session import Session
from lmmagic.decoding.shaping import turns
from lmmagic.decoding.shaping.examples import LabelledExamples
from lmmagic.decoding.shaping.instructions import MOST_OPTIONS, names_all
from lmmagic.decoding.shaping.session import ShapingSession
from lmmagic.decoding.shaping.similarity import default_embedder, index_of
from lmmagic.trace import Segment, Text

FEW = 12  # a small model keeps this many options in mind, and loses its way in more
LEAST_LOG_SHARE = -12.0  # below it, differences between options say nothing
# Any one of them sways the model in its own way.
_EMPTY_INPUTS = tuple(Text("inserted", t) for t in ("N/A", "Some text.", "This is an example."))
# Dividing by the whole bias overcorrects, since some of it is the labels' true frequency.
_BIAS_POWER, LEAST_LOG_BIAS = 0.5, -8.0
# Among many phrases, the input's cosine to each is mixed in, by the model's doubt: not at all when
# it is sure, and at three to one when it has no idea. Shared spelling is far weaker evidence.
_MOST_ODDS, _LOGITS_BY_MEANING, _LOGITS_BY_SPELLING = 3.0, 27.0, 3.5
_SURE_TO_BE_SCORED = 3  # of the options that are most like the input
_SYNONYMS = {"true": ("Yes", "yes"), "false": ("No", "no")}
_SEVERAL_WORDS = re.compile(r"\w[\s_.-]\w|[a-z][A-Z]")
_FITTED = "Its shares are calibrated on the labelled rows."
_DEBIASED = "Its shares are corrected for the model's bias, as seen on empty inputs such as N/A."
_ALIKE = "As far as the model was unsure, options that are like the input in {} gained."


@dataclass(frozen=True)
class Ranked:
    logprobs: Scores  # normalised over the options
    notes: tuple[str, ...] = ()


def rank(
    session: ShapingSession, blank: Blank, options: Sequence[str], is_exact: bool, has_thought: bool
) -> Task[Ranked]:
    """`is_exact` scores every option to its end. Otherwise the unlikely ones are estimated."""
    hole, examples = blank.constraint.hole, session.examples
    calibration = examples.calibrations.get(hole) if examples else None
    is_taught, is_few = bool(examples and examples.teaches(hole)), len(options) <= FEW
    are_letters = all(len(option.strip()) == 1 for option in options)  # they mean nothing alone
    spelt = [[option] if is_taught else _spellings(option, is_few) for option in options]
    for texts, name in zip(spelt, member_names(blank.constraint, options), strict=False):
        texts += [] if is_taught else _spellings(name, is_few)
    alike, embedder = np.zeros(len(options)), None
    if calibration and examples:
        alike = likeness(blank.own_segments, hole, options, examples)
    elif are_many_phrases(options) and (text := _input_text(blank.own_segments, options)):
        embedder = default_embedder()
        alike = index_of(tuple(options), embedder).similarities(text)
    needed = {
        int(i) for i in np.argsort(-alike)[:_SURE_TO_BE_SCORED] if alike[i] > 0 and not is_few
    }
    tasks = [score_options(session, blank.segments, spelt, None if is_exact else needed)]
    is_biased = is_few and not (is_taught or has_thought or are_letters)
    for empty in _without_input(blank, options) if is_biased else ():
        tasks.append(score_options(session, empty, spelt, range(len(options))))
    scores, *bias = map(normalised, (yield from together(tasks)))

    def adjusted(scores: Scores) -> Ranked:
        if calibration:
            scores = calibration.model_weight * np.maximum(scores, LEAST_LOG_SHARE)
            scores += [calibration.biases.get(option.strip(), 0.0) for option in options]
            return Ranked(normalised(scores + calibration.likeness_weight * alike), (_FITTED,))
        if bias:
            correction = _BIAS_POWER * np.maximum(np.mean(bias, 0), LEAST_LOG_BIAS)
            return Ranked(normalised(scores - correction), (_DEBIASED,))
        if alike.any():
            odds = _MOST_ODDS * (1 - np.exp(scores.max()))
            logits = alike * (_LOGITS_BY_MEANING if embedder else _LOGITS_BY_SPELLING)
            note = _ALIKE.format("meaning" if embedder else "spelling")
            return Ranked(normalised((scores + odds * logits) / (1 + odds)), (note,))
        return Ranked(scores)

    # An option may not win on an estimate.
    while (best := int((ranked := adjusted(scores)).logprobs.argmax())) not in needed:
        if is_exact or best == scores.argmax():
            break
        needed.add(best)
        scores = normalised((yield from score_options(session, blank.segments, spelt, needed)))
    return ranked


def can_rank(session: Session, options: Sequence[str]) -> bool:
    """On a server each spelling costs requests, and a chat API scores nothing."""
    most = 0 if session.is_chat_api else FEW if session.server else MOST_OPTIONS
    return 1 < len(options) <= most


def is_calibrated(session: ShapingSession, blank: Blank) -> bool:
    return bool(session.examples and blank.constraint.hole in session.examples.calibrations)


def normalised(scores: Scores) -> Scores:
    finite = np.maximum(scores, -1e4)
    result: Scores = finite - np.logaddexp.reduce(finite)
    return result


def likeness(
    segments: Sequence[Segment], hole: str, options: Sequence[str], examples: LabelledExamples
) -> Scores:
    """The input's cosine to each option's centroid: that of its name and of its examples."""
    total, count = examples.likeness(segments, hole, options)
    by_name = index_of(tuple(options), examples.embedder).similarities(
        _input_text(segments, options)
    )
    found: Scores = (by_name + total) / np.sqrt(1 + count)
    return found


def _input_text(segments: Sequence[Segment], options: Sequence[str]) -> str:
    """The request itself if the input was typed into it, without a list of the options."""
    if inputs := _inputs(segments, options):
        return "\n".join(segment.text for segment in inputs)
    typed = "".join(s.text for s in _request(segments) if s.kind != "role" and not s.is_added)
    if names_all(typed, options):
        return re.sub("|".join(map(re.escape, sorted(options, key=len, reverse=True))), "", typed)
    return typed


def _request(segments: Sequence[Segment]) -> Sequence[Segment]:
    reply = max((i for i, s in enumerate(segments) if s.kind == "role"), default=len(segments))
    return segments[turns.request(segments, reply)]


def _inputs(segments: Sequence[Segment], options: Sequence[str]) -> list[Segment]:
    """What was inserted into the last request, apart from a list of the options."""
    inserted = turns.inputs(_request(segments))
    return [segment for segment in inserted if not names_all(segment.text, options)]


def _without_input(blank: Blank, options: Sequence[str]) -> list[list[Segment]]:
    """The content-free prompts of contextual calibration, if the program inserted an input."""
    inputs = set(map(id, _inputs(blank.own_segments, options)))
    empties = _EMPTY_INPUTS if inputs else ()
    return [[empty if id(s) in inputs else s for s in blank.segments] for empty in empties]


def are_many_phrases(options: Sequence[str]) -> bool:
    """A phrase describes its inputs. A name that an input mentions is often not its answer."""
    phrases = sum(bool(_SEVERAL_WORDS.search(option)) for option in options)
    return len(options) > FEW and 2 * phrases > len(options)


def _spellings(option: str, is_one_of_few: bool) -> list[str]:
    text = option.strip() or option
    if not is_one_of_few or len(text) == 1:
        return [text]
    words = text.replace("_", " ")
    cased = (
        (words.lower(), words.capitalize()) if text.isupper() else (words[0].upper() + words[1:],)
    )
    return list(dict.fromkeys([text, *cased, *_SYNONYMS.get(text, ())]))
