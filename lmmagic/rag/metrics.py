"""Scores from 0 to 1, for `lmmagic.evaluate` and for every DSPy optimizer.

An example has a `question` and an `answer`, or a list of right answers. For `passage_recall` it
also has `supporting`: the titles or ids of the passages that are needed.
"""

from __future__ import annotations

import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.evaluate.metrics import EM, F1

from lmmagic.rag import terms
from lmmagic.rag.stage import using


def _answers(example: Any) -> list[str]:
    given = example["answer"]
    return list(map(str, given if isinstance(given, list | tuple) else [given]))


def exact_match(example: Any, prediction: Any, *_: Any, **__: Any) -> float:
    return float(EM(prediction.answer, _answers(example)))


def f1(example: Any, prediction: Any, *_: Any, **__: Any) -> float:
    """An example whose answer is "" is met by a refusal."""
    return exact_match(example, prediction) or float(F1(prediction.answer, _answers(example)))


def passage_recall(example: Any, prediction: Any, *_: Any, **__: Any) -> float:
    found = {p.id for p in prediction.passages}
    found |= {p.metadata.get(key) for p in prediction.passages for key in ("title", "id")}
    needed = example["supporting"]
    return _share(name in found for name in ([needed] if isinstance(needed, str) else set(needed)))


class Supports(dspy.Signature):
    """Say whether the passages show the statement to be true."""

    passages: str = dspy.InputField()
    statement: str = dspy.InputField()
    verdict: bool = dspy.OutputField()


class Concerns(dspy.Signature):
    """Say whether the text helps to answer the question."""

    question: str = dspy.InputField()
    text: str = dspy.InputField()
    verdict: bool = dspy.OutputField()


@dataclass(frozen=True)
class Judge:
    """Its methods are model-judged metrics, and as good as `lm` is. None means DSPy's LM."""

    lm: Any = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Judge:
        return self

    def _holds(self, signature: Any, **inputs: str) -> bool:
        with using(self.lm), dspy.context(trace=[]):  # a verdict is no step of the program
            return bool(dspy.Predict(signature)(**inputs).verdict)

    def _supported(self, answer: str, prediction: Any) -> float:
        passages = "\n".join(map(str, prediction.passages))
        statements = (f"{prediction.question} {sentence}" for sentence in _sentences(answer))
        return _share(
            bool(passages) and self._holds(Supports, passages=passages, statement=s)
            for s in statements
        )

    def faithfulness(self, example: Any, prediction: Any, *_: Any, **__: Any) -> float:
        """The share of the answer's sentences that the passages support."""
        return self._supported(prediction.answer, prediction)

    def contextual_recall(self, example: Any, prediction: Any, *_: Any, **__: Any) -> float:
        """The share of the right answer's sentences that the passages support."""
        return self._supported(_answers(example)[0], prediction)

    def answer_relevancy(self, example: Any, prediction: Any, *_: Any, **__: Any) -> float:
        """The share of the answer's sentences that bear on the question."""
        sentences = _sentences(prediction.answer)
        return _share(
            self._holds(Concerns, question=prediction.question, text=s) for s in sentences
        )

    def contextual_relevancy(self, example: Any, prediction: Any, *_: Any, **__: Any) -> float:
        """The share of the passages that bear on the question."""
        return _share(self._useful(prediction.question, prediction))

    def contextual_precision(self, example: Any, prediction: Any, *_: Any, **__: Any) -> float:
        """Average precision: whether the passages that lead to the right answer come first."""
        useful = self._useful(f"{prediction.question} ({_answers(example)[0]})", prediction)
        return _share(_share(useful[:rank]) for rank, is_so in enumerate(useful, 1) if is_so)

    def _useful(self, question: str, prediction: Any) -> list[bool]:
        return [self._holds(Concerns, question=question, text=str(p)) for p in prediction.passages]


def _sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in terms.sentences(text)]


def _share(values: Iterable[float]) -> float:
    return statistics.fmean(list(values) or [0])
