"""The sentences that the model is shown, and how well they support any answer at all."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lmmagic.models.reading import Reader, Reranker
from lmmagic.rag import terms
from lmmagic.rag.records import Passage

# Support is in the reranker's logits. These were chosen on questions that docs/rag.md describes.
_READER_WEIGHT = 0.5
_VERIFIER_WEIGHT, _USUAL_VERDICT = 2.0, 2.0
_ABSENT_NAME = 6.0  # the penalty for each
_UNREAD_ALLOWANCE = 2.0  # with no reader. Not for a choice or a yes, where a mention scores high.
_SURE_VERDICT = 3.0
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
    lacking: tuple[str, ...] = ()  # the names in the question that no passage has
    candidates: tuple[tuple[str, float], ...] = ()  # the reader's or verifier's, with margins
    is_confirmed: bool = False  # by the verifier, of the reader's best answer

    @property
    def context(self) -> list[str]:
        """Each passage, cut down to its chosen sentences."""
        runs = itertools.groupby(self.sentences, lambda sentence: sentence.passage)
        return [str(replace(p, text=" ".join(one.text for one in run))) for p, run in runs]


def gather(
    passages: Sequence[Passage],
    relevance: Relevance,
    reader: Reader | None,
    verifier: Reader | None,
    words: int,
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
    judged = 0.0 if choices or kind == "yes or no" else _UNREAD_ALLOWANCE
    if reader and is_open:
        found = tuple(reader(question, "\n".join(evidence.context)))
        evidence = replace(evidence, candidates=found)
        judged = _READER_WEIGHT * found[0][1] if found else 0.0
    elif verifier and kind == "yes or no":
        evidence = _relevant(evidence)
        found = _verdict(question, "\n".join(evidence.context), verifier)
        evidence = replace(evidence, candidates=found)
        judged = _VERIFIER_WEIGHT * (found[0][1] - _USUAL_VERDICT) if found else 0.0
    if not relevance.has_model:
        return evidence
    best = max(best, *(sentence.score for sentence in evidence.sentences))
    # Where a question needs two passages, they score higher together than either does alone.
    (joint,) = relevance([" ".join(evidence.context[:2])])
    lacking = absent_names(question, passages)
    support = max(best, (best + joint) / 2) + judged - _ABSENT_NAME * len(lacking)
    return replace(evidence, support=support, lacking=tuple(lacking))


def confirmed(question: str, evidence: Evidence, verifier: Reader) -> Evidence:
    """The reranker misses a paraphrase, such as "holiday" for "leave". The verifier may not.

    Not for a question with a name: passages near that name fool the verifier as well.
    """
    if (
        terms.entities(question)
        or not evidence.candidates
        or terms.answer_kind(question) != "phrase"
    ):
        return evidence
    answer = evidence.candidates[0][0]
    claim = f'is "{answer}" the answer to the question "{question}"'
    holding = [text for text in evidence.context if answer in text]
    verdicts = verifier(claim, holding[0]) if holding else []
    is_sure = any(said == "yes" and margin >= _SURE_VERDICT for said, margin in verdicts[:1])
    return replace(evidence, is_confirmed=is_sure)


def absent_names(question: str, passages: Sequence[Passage]) -> list[str]:
    """A name may also stand in a file's name or in the metadata."""
    texts = (f"{p} {p.place} {list(p.metadata.values())}" for p in passages)
    return terms.absent_names(question, texts)


def _verdict(question: str, text: str, verifier: Reader) -> tuple[tuple[str, float], ...]:
    """Asked of two subjects at once, it says yes if either fits. So each is asked of alone."""
    found = [one for part in terms.conjuncts(question) for one in verifier(part, text)[:1]]
    verdict = "yes" if all(said == "yes" for said, _ in found) else "no"
    return ((verdict, min(margin for _, margin in found)),) if found else ()


def _relevant(evidence: Evidence) -> Evidence:
    """Without the passages on other matters, whose "not" would sway a verdict."""
    kept = {one.passage for one in evidence.sentences if one.score >= _HOPELESS}
    return Evidence([one for one in evidence.sentences if one.passage in kept or not kept])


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
