"""The sentences that the model is shown, and how well they support any answer at all."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lmmagic.models.reading import Reader, Reranker
from lmmagic.rag import terms
from lmmagic.rag.records import Passage

# Support is in the reranker's logits. These were chosen on questions that docs/rag.md describes.
_READER_WEIGHT = 0.4
_LACKING_NAMES = 12.0  # the penalty, if all of a question's key words were names that are absent
_UNREAD_ALLOWANCE = 2.0  # where the reader cannot judge, as for a yes or no
_SHORT_QUESTION = 4  # key words
_HOPELESS = -7.0  # the other terms do not lift a passage from here, so they are not computed
_RANK_EXPONENT = 1.3
_WORDS_A_PASSAGE = 40  # of the budget, for each passage whose sentences are scored
_MOST_QUOTES = 3


class Relevance:
    """Scores texts against one question, each once. With no model, by the key words they hold."""

    def __init__(self, question: str, model: Reranker | None) -> None:
        self.question, self._model, self.has_model = question, model, model is not None
        self._scores: dict[str, float] = {}

    def __call__(self, texts: list[str]) -> list[float]:
        if self._model is None:
            words = terms.key_words(self.question)
            return [-len(terms.lacking(text, words)) for text in texts]
        if new := [text for text in dict.fromkeys(texts) if text not in self._scores]:
            self._scores.update(zip(new, self._model(self.question, new), strict=True))
        return [self._scores[text] for text in texts]


@dataclass(frozen=True)
class Sentence:
    passage: Passage
    span: tuple[int, int]
    score: float = 0.0

    @property
    def text(self) -> str:
        return " ".join(self.passage.text[slice(*self.span)].split())

    def __str__(self) -> str:
        return str(replace(self.passage, text=self.text))


@dataclass(frozen=True)
class Evidence:
    sentences: list[Sentence]  # by passage, the best first, and within each as they are written
    support: float | None = None  # None if no reranker judged it
    lacking: tuple[str, ...] = ()  # words that the question turns on, and that no passage has
    candidates: tuple[tuple[str, float], ...] = ()  # the reader's answers, and their margins

    @property
    def context(self) -> list[str]:
        """Each passage, cut down to its chosen sentences."""
        runs = itertools.groupby(self.sentences, lambda sentence: sentence.passage)
        return [str(replace(p, text=" ".join(one.text for one in run))) for p, run in runs]


def gather(
    passages: Sequence[Passage], relevance: Relevance, reader: Reader | None, words: int
) -> Evidence:
    """Prefill is the pipeline's main cost, so only about `words` words are kept."""
    if not passages:
        return Evidence([])
    question = relevance.question
    kind, choices = terms.answer_kind(question), terms.choices(question)
    is_open = kind == "phrase" and not choices
    read = passages if is_open else _on_the_subject(passages, relevance)
    read = read[: max(3, words // _WORDS_A_PASSAGE)]
    best = max(relevance([str(passage) for passage in read]))
    if relevance.has_model and best < _HOPELESS:
        return Evidence([], best)
    evidence = Evidence(_chosen(read, relevance, words))
    if not evidence.sentences:
        return evidence
    if reader and is_open:
        candidates = tuple(reader(question, "\n".join(evidence.context)))
        evidence = replace(evidence, candidates=candidates)
    if not relevance.has_model:
        return evidence
    best = max(best, *(sentence.score for sentence in evidence.sentences))
    # Where a question needs two passages, they score higher together than either does alone.
    (joint,) = relevance([" ".join(evidence.context[:2])])
    margin = evidence.candidates[0][1] if evidence.candidates else None
    judged = _UNREAD_ALLOWANCE if margin is None else _READER_WEIGHT * margin
    key_words = terms.key_words(question)
    is_short = kind == "yes or no" and len(key_words) <= _SHORT_QUESTION
    known = " ".join(f"{p} {p.place} {list(p.metadata.values())}" for p in passages)
    lacking = terms.lacking(known, key_words if is_short else terms.name_words(question))
    # A choice cannot be made with one side unknown, so its names count twice.
    penalty = _LACKING_NAMES * len(lacking) / max(len(key_words), 1) * (2 if choices else 1)
    support = max(best, (best + joint) / 2) + judged - penalty
    return replace(evidence, support=support, lacking=tuple(lacking))


def _on_the_subject(passages: Sequence[Passage], relevance: Relevance) -> Sequence[Passage]:
    """If the question names the best passage's title, passages with unrelated titles only mislead.

    Asked whether one person was born in London, a small model says yes if anyone was.
    """
    question, scores = relevance.question, relevance(list(map(str, passages)))
    if not _is_named(passages[scores.index(max(scores))], question):
        return passages
    subject = " ".join([question, *(p.text for p in passages if _is_named(p, question))])
    names = terms.entities(question)
    return [
        passage
        for passage in passages
        if _is_named(passage, subject)
        or not passage.metadata.get("title")
        or any(terms.mentions(passage.heading, name) for name in names)
    ]


def _is_named(passage: Passage, text: str) -> bool:
    title = str(passage.metadata.get("title", "")).partition(" (")[0]
    return bool(title) and not terms.lacking(text, terms.key_words(title))


def _chosen(passages: Sequence[Passage], relevance: Relevance, words: int) -> list[Sentence]:
    """By rank within each passage, since a second hop's sentence scores low on the question."""
    ranked = []
    for place, passage in enumerate(passages, 1):
        plain = [Sentence(passage, span) for span in terms.sentences(passage.text)]
        scores = relevance(list(map(str, plain)))
        scored = (replace(one, score=score) for one, score in zip(plain, scores, strict=True))
        for rank, sentence in enumerate(sorted(scored, key=lambda one: -one.score), 1):
            ranked.append((place**_RANK_EXPONENT * rank, place, sentence))
    kept: list[tuple[int, Sentence]] = []
    for _, place, sentence in sorted(ranked, key=lambda entry: entry[:2]):
        if (size := len(sentence.text.split())) <= words or not kept:
            kept.append((place, sentence))
            words -= size
    return [sentence for _, sentence in sorted(kept, key=lambda one: (one[0], one[1].span))]


def citations(question: str, holding: Sequence[Sentence], evidence: Evidence) -> list[Passage]:
    """The best of the sentences `holding` the answer, and those that tie it to the question."""
    quoted = [max(holding, key=lambda sentence: sentence.score)]
    wanted = terms.key_words(question) + terms.name_words(question)  # so names count twice

    def is_tied(sentence: Sentence) -> bool:
        """Another passage must be one that the question names, or share a name with a quote."""
        if any(sentence.passage == one.passage for one in quoted):
            return True
        names = (name for one in quoted for name in terms.entities(str(one)) if name[0].isalpha())
        shared = (name for name in names if not terms.mentions(question, name))
        is_linked = any(terms.mentions(str(sentence), name) for name in shared)
        return is_linked or _is_named(sentence.passage, question)

    def gain(sentence: Sentence) -> int:
        unmet = terms.lacking(" ".join(map(str, quoted)), wanted)
        return len(unmet) - len(terms.lacking(str(sentence), unmet)) if is_tied(sentence) else 0

    while len(quoted) < _MOST_QUOTES and gain(best := max(evidence.sentences, key=gain)) >= 2:
        quoted.append(best)
    cited = dict.fromkeys(sentence.passage for sentence in quoted)
    return [
        replace(passage, spans=tuple(sorted(one.span for one in quoted if one.passage == passage)))
        for passage in cited
    ]
