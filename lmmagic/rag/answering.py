"""Stage 5: an answer that stands in the passages, with the words that bear it out, or none."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, Literal

import dspy

from lmmagic import limits
from lmmagic.arguments import require_number
from lmmagic.constraints.spans import Span
from lmmagic.dspy import LM, Where
from lmmagic.errors import OptionError
from lmmagic.interrupts import whole_imports
from lmmagic.models import reading
from lmmagic.models.reading import (
    DEFAULT_READER,
    DEFAULT_RERANKER,
    DEFAULT_VERIFIER,
    Reader,
    Reranker,
)
from lmmagic.rag import terms
from lmmagic.rag.evidence import Evidence, Relevance, Sentence, citations, confirmed, gather
from lmmagic.rag.records import Passage
from lmmagic.rag.stage import STAGE_FAILURES, Stage, reason, with_demos

MIN_SUPPORT, EVIDENCE_WORDS = 2.0, 170
NOT_FOUND = "not found"
_NEARLY_AS_LIKELY = 2.0  # logits below the reader's best answer
_WORTH_VERIFYING = 8.0  # of support, short of what is needed
_VERDICTS = ("yes", "no")
_RANGE = re.compile(r"\bbetween [$€£]?\d[\d.,:]* and [$€£]?\d+([.,:]\d+)*")
_ASKS_FOR_AN_END = re.compile(
    r"(?i)\b(min|max|least|most|\w+est\b|first|last|start|begin|end|open|close|until|since)"
)
_ONE_PHRASE = r"len(WORDS(answer)) <= 40 and '\n' not in answer.strip()"
_BARE = "answer.strip(' .\"').lower()"
_STANDS_IN_CONTEXT = f"{_BARE} in {(*_VERDICTS, NOT_FOUND)} or {_BARE} in ' '.join(context).lower()"


class Answer(dspy.Signature):
    """Answer from the passages, in as few of their own words as possible, or with yes or no.
    If they do not say, answer: not found."""

    context = dspy.InputField()
    question: str = dspy.InputField()
    answer: Annotated[str, Where(_STANDS_IN_CONTEXT)] = dspy.OutputField()


_EXAMPLES = [
    (
        [
            "The Planets: The Planets is an orchestral suite by Gustav Holst.",
            "Gustav Holst: Gustav Holst (1874–1934) was an English composer, born in Cheltenham.",
        ],
        "The composer of The Planets was born in which town?",
        "Cheltenham",
    ),
    (
        [
            "Tower Bridge: Tower Bridge crosses the Thames. It opened in 1894.",
            "Eiffel Tower: The Eiffel Tower is an iron tower in Paris. It opened in 1889.",
        ],
        "Which opened first, Tower Bridge or the Eiffel Tower?",
        "Eiffel Tower",
    ),
    (
        ["Library: Members may borrow six books. Laptops cannot be taken home."],
        "Can I take a laptop home?",
        "no",
    ),
    (
        ["Edward Elgar: Edward Elgar was a composer, born in Broadheath."],
        "Was Edward Elgar born in Leeds?",
        "no",
    ),
    (
        ["Oboe: The oboe is a woodwind instrument.", "Flute: The flute belongs to the woodwinds."],
        "Are the oboe and the flute both woodwinds?",
        "yes",
    ),
    (
        [
            "Kew Gardens: Kew Gardens was led from 1865 by Joseph Hooker.",
            "Joseph Hooker: Joseph Hooker was a botanist who won the Copley Medal in 1887.",
        ],
        "What award did the man who led Kew Gardens from 1865 win?",
        "Copley Medal",
    ),
]


@dataclass(frozen=True)
class Judges:
    """The small models, each a name, a function or None. They load on first use."""

    reranker: str | Reranker | None
    reader: str | Reader | None
    verifier: str | Reader | None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if not (isinstance(given, str | None) or callable(given)):
                raise OptionError(
                    f"{name} is a model's name, a function or None, not {given!r:.60}."
                )

    def __deepcopy__(self, memo: dict[int, Any]) -> Judges:
        return self  # optimizers copy programs

    def score(self, question: str, texts: list[str]) -> list[float]:
        return list(_loaded(self.reranker, reading.reranker)(question, texts))

    def read(self, question: str, text: str) -> list[tuple[str, float]]:
        return list(_loaded(self.reader, reading.reader)(question, text))

    def verify(self, question: str, text: str) -> list[tuple[str, float]]:
        return list(_loaded(self.verifier, reading.verifier)(question, text))


def _loaded(given: Any, load: Any) -> Any:
    with whole_imports():
        return load(given) if isinstance(given, str) else given


class Answerer(Stage):
    """The LM is asked only if the evidence has `min_support`, and reads `evidence_words` of it."""

    def __init__(
        self,
        reranker: str | Reranker | None = DEFAULT_RERANKER,
        reader: str | Reader | None = DEFAULT_READER,
        min_support: float = MIN_SUPPORT,
        evidence_words: int = EVIDENCE_WORDS,
        verifier: str | Reader | None = DEFAULT_VERIFIER,
    ) -> None:
        super().__init__()
        require_number("min_support", min_support, Real, -100, 100)
        require_number("evidence_words", evidence_words, Integral, 10, limits.EVIDENCE_WORDS)
        self.judges = Judges(reranker, reader, verifier)
        self.min_support, self.evidence_words = min_support, evidence_words
        demos = (dict(zip(Answer.fields, example, strict=True)) for example in _EXAMPLES)
        self.respond = with_demos(dspy.Predict(Answer), *demos)

    def relevance(self, question: str) -> Relevance:
        return Relevance(question, self.judges.score if self.judges.reranker else None)

    def evidence(self, passages: Sequence[Passage], relevance: Relevance) -> Evidence:
        reader = self.judges.read if self.judges.reader else None
        verifier = self.judges.verify if self.judges.verifier else None
        found = gather(list(passages), relevance, reader, verifier, self.evidence_words)
        if verifier and 0 < self.shortfall(found) <= _WORTH_VERIFYING:
            return confirmed(relevance.question, found, verifier)
        return found

    def shortfall(self, evidence: Evidence) -> float:
        """How much more support the evidence would need."""
        if evidence.support is None or evidence.is_confirmed:
            return 0.0
        return max(0.0, self.min_support - evidence.support)

    def forward(
        self, question: str, passages: Sequence[Passage], evidence: Evidence | None = None
    ) -> Any:
        evidence = evidence or self.evidence(passages, self.relevance(question))
        if not passages:
            return _refusal("There are no passages to answer from.")
        if self.shortfall(evidence) or not evidence.sentences:
            lacking = "".join(f' None of them mentions "{name}".' for name in evidence.lacking)
            return _refusal(f"The passages do not seem to hold an answer.{lacking}")
        is_masked = isinstance(self.respond.lm or dspy.settings.lm, LM)
        if is_masked and evidence.candidates and terms.answer_kind(question) == "yes or no":
            # A small LM says yes to nearly anything, so it is not asked.
            return _cited(
                evidence.candidates[0][0], question, evidence.sentences, evidence, "verifier"
            )
        if is_masked and evidence.is_confirmed:
            answer, holding = _located(evidence.candidates[0][0], question, evidence)
            if holding:
                return _cited(answer, question, holding, evidence, "reader")
        signature = self._masked(question, evidence) if is_masked else self.respond.signature
        try:
            found = self.respond(context=evidence.context, question=question, signature=signature)
        except STAGE_FAILURES as error:
            return _refusal("The model gave no answer that stands in the passages.", reason(error))
        answer, holding = _located(found.answer, question, evidence)
        overruled = None
        if is_masked and (better := _second_opinion(answer, question, evidence)):
            overruled, (answer, holding) = found.answer, _located(better, question, evidence)
        if not holding:
            return _refusal("The model found no answer in the passages.")
        if terms.choices(question):  # a choice rests on what is said of it, not on a mere mention
            about = [
                one for one in evidence.sentences if terms.mentions(one.passage.heading, answer)
            ]
            holding = about or holding
        answer = _whole_range(answer, question, holding)
        author = "reader" if overruled else "LM"
        return _cited(answer, question, holding, evidence, author, overruled)

    def _masked(self, question: str, evidence: Evidence) -> Any:
        """The in-kernel model can only copy from the evidence. Any other is checked and retried."""
        signature, kind = self.respond.signature, terms.answer_kind(question)
        lines = [line for one in evidence.sentences for line in (*_names(one.passage), one.text)]
        lines += [*(_VERDICTS if kind == "either" else ()), NOT_FOUND]
        shape: Any = Annotated[Span("\n".join(dict.fromkeys(lines))), Where(_ONE_PHRASE)]
        choices = terms.choices(question)
        if kind == "yes or no":
            shape = Literal[*_VERDICTS, NOT_FOUND]
        elif choices and all(terms.mentions(" ".join(lines), name) for name in choices):
            # A Literal would be spelt out in the system message, and lose the cached demos.
            shape = Annotated[str, Where(f"answer in {choices!r}")]
        described = dspy.OutputField(desc=signature.fields["answer"].json_schema_extra["desc"])
        return signature.delete("answer").append("answer", described, shape)


def _names(passage: Passage) -> list[str]:
    return passage.heading.split(" > ") if passage.heading else []


def _second_opinion(answer: str, question: str, evidence: Evidence) -> str | None:
    """The reader's answer, if it finds the model's much less likely.

    A small model is drawn to a phrase of the right kind in the wrong passage, or to the question's
    own words. It is the better of the two at choosing among likely phrases, and at trimming them.
    """
    located = [(_located(text, question, evidence)[0], m) for text, m in evidence.candidates]
    is_choice = terms.mentions(question, "or")
    fresh = [(t, m) for t, m in located if t and (is_choice or not terms.mentions(question, t))]
    if not fresh or (not answer and fresh[0][1] <= 0):  # neither of them finds one
        return None
    likely = [text for text, margin in fresh if margin >= fresh[0][1] - _NEARLY_AS_LIKELY]
    is_echo = not is_choice and terms.mentions(question, answer)
    agrees = any(terms.mentions(text, answer) or terms.mentions(answer, text) for text in likely)
    return None if answer and agrees and not is_echo else likely[0]


def _located(written: str, question: str, evidence: Evidence) -> tuple[str, list[Sentence]]:
    """The answer as the passage spells it, and the sentences that it may rest on."""
    answer = " ".join(written.split()).strip(' ,;:"“”').rstrip(".")
    if answer.lower() in _VERDICTS and terms.answer_kind(question) != "phrase":
        return answer.lower(), evidence.sentences
    is_filler = answer.islower() and not terms.key_words(answer)  # "of", but not "The Who"
    if is_filler or answer.lower() in (*_VERDICTS, "", "found", NOT_FOUND):
        return "", []
    in_texts = [(one, one.text) for one in evidence.sentences]
    in_headings = [(one, one.passage.heading) for one in evidence.sentences]
    for places in in_texts, in_headings:
        if holding := [(one, text) for one, text in places if terms.mentions(text, answer)]:
            exact = [one for one, text in holding if answer in text]
            spelt = re.search(re.escape(answer), holding[0][1], re.IGNORECASE)
            return (answer, exact) if exact or not spelt else (spelt[0], [holding[0][0]])
    return "", []


def _whole_range(answer: str, question: str, holding: Sequence[Sentence]) -> str:
    """One end of "between 1.0 and 1.5" is no answer, unless the question asks for an end."""
    ranges = (found[0] for one in holding for found in _RANGE.finditer(one.text))
    whole = next((text for text in ranges if terms.mentions(text, answer)), answer)
    return answer if _ASKS_FOR_AN_END.search(question) else whole


def _cited(
    answer: str,
    question: str,
    holding: Sequence[Sentence],
    evidence: Evidence,
    author: str,
    overruled: str | None = None,
) -> Any:
    cited = citations(question, holding, evidence)
    return dspy.Prediction(
        answer=answer,
        answered=True,
        answered_by=author,
        citations=cited,
        reasoning=" ".join(passage.quote for passage in cited),
        overruled=overruled,
        fallback=None,
    )


def _refusal(why: str, fallback: str | None = None) -> Any:
    return dspy.Prediction(
        answer="",
        answered=False,
        answered_by=None,
        citations=[],
        reasoning=why,
        overruled=None,
        fallback=fallback,
    )
