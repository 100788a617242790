"""The tasks. With `checked` off, a task skips its assertions.

The paper's model-judged checks are left out, since a small judge says yes to nearly everything.
"""

from __future__ import annotations

import re
import statistics
from typing import Any

import dspy
from dspy.evaluate.metrics import em_score

from benchmarks.assertions import checks
from benchmarks.assertions.data import Corpus, title
from lmmagic import Suggest

Scores = dict[str, float]
_TWEET = (
    "Generate an engaging tweet that effectively answers a question, stays faithful to the "
    "context, is less than 280 characters, and has no hashtags."
)


def _predict(fields: str, instructions: str) -> Any:
    return dspy.Predict(dspy.Signature(fields, instructions))


class Task(dspy.Module):
    """`intrinsic` scores the assertions, and `extrinsic` the task. Its last score is the goal."""

    def __init__(self, corpus: Corpus, checked: bool) -> None:
        super().__init__()
        self.corpus, self.checked = corpus, checked
        self.build()

    def build(self) -> None:
        raise NotImplementedError

    def intrinsic(self, example: Any, output: Any) -> Scores:
        raise NotImplementedError

    def extrinsic(self, example: Any, output: Any, intrinsic: Scores) -> Scores:
        raise NotImplementedError

    def goal(self, example: Any, output: Any, trace: Any = None) -> float:
        return [*self.extrinsic(example, output, self.intrinsic(example, output)).values()][-1]


class MultiHopQA(Task):
    def build(self) -> None:
        instructions = "Write a short search query that will help answer a complex question."
        self.ask = _predict("context, question -> query", instructions)
        self.reply = _predict("context, question -> answer", "Give a short factoid answer.")

    def forward(self, question: str, **_: Any) -> Any:
        context: list[str] = []
        queries = [question]
        for _hop in range(2):
            query = self.ask(context=context, question=question).query
            if self.checked:
                Suggest(checks.is_short(query), "The query must be under 100 characters.")
                Suggest(checks.is_distinct(query, queries), "It must differ from earlier queries.")
            queries.append(query)
            context = list(dict.fromkeys(context + self.corpus.search(query, 2)))
        answer = self.reply(context=context, question=question).answer
        return dspy.Prediction(queries=queries, context=context, answer=answer)

    def intrinsic(self, example: Any, output: Any) -> Scores:
        queries = output.queries
        return {
            "short queries": all(map(checks.is_short, queries[1:])),
            "distinct queries": all(checks.is_distinct(queries[i], queries[:i]) for i in (1, 2)),
        }

    def extrinsic(self, example: Any, output: Any, intrinsic: Scores) -> Scores:
        found = set(map(title, output.context))
        return {
            "retrieval recall": statistics.fmean(name in found for name in example.titles),
            "exact match": em_score(output.answer, example.answer),
        }


class LongFormQA(Task):
    def build(self) -> None:
        self.write = _predict(
            "context, question -> paragraph",
            "Answer the question in a paragraph that cites the context every 1-2 sentences, "
            "in the format 'text... [x].'",
        )

    def forward(self, question: str, **_: Any) -> Any:
        context = self.corpus.search(question, 3)
        paragraph = self.write(context=context, question=question).paragraph
        if self.checked:
            Suggest(checks.has_citations(paragraph), "Cite every 1-2 sentences, as in 'text [1].'")
        return dspy.Prediction(paragraph=paragraph, context=context)

    def intrinsic(self, example: Any, output: Any) -> Scores:
        return {"citation format": checks.has_citations(output.paragraph)}

    def extrinsic(self, example: Any, output: Any, intrinsic: Scores) -> Scores:
        numbers = set(map(int, re.findall(r"\[(\d+)\]", output.paragraph)))
        cited = {title(passage) for n, passage in enumerate(output.context, 1) if n in numbers}
        right = len(cited & set(example.titles))
        return {
            "citation recall": right / len(example.titles),
            "citation precision": right / max(len(numbers), 1),
            "has answer": checks.has_answer(output.paragraph, example.answer),
        }


class QuizGen(Task):
    def build(self) -> None:
        self.write = _predict(
            "question, correct_answer -> answer_choices",
            "Generate answer choices in JSON format that include the correct answer and "
            "plausible distractors for the specified question.",
        )

    def forward(self, question: str, answer: str, **_: Any) -> Any:
        choices = self.write(question=question, correct_answer=answer).answer_choices
        if self.checked:
            Suggest(checks.is_json(choices), 'Give JSON, with the keys "A", "B", "C" and "D".')
            Suggest(checks.offers(choices, answer), "Include the correct answer.")
            Suggest(checks.has_four_choices(choices), "Give four different choices.")
        return dspy.Prediction(choices=choices)

    def intrinsic(self, example: Any, output: Any) -> Scores:
        return {
            "JSON": checks.is_json(output.choices),
            "has answer": checks.offers(output.choices, example.answer),
            "four choices": checks.has_four_choices(output.choices),
        }

    def extrinsic(self, example: Any, output: Any, intrinsic: Scores) -> Scores:
        return {"valid": all(intrinsic.values())}


class TweetGen(Task):
    """From the supporting sentences. All its assertions can be masked."""

    def build(self) -> None:
        self.write = _predict("context, question -> tweet", _TWEET)

    def forward(self, question: str, answer: str, facts: str) -> Any:
        tweet = self.write(context=facts, question=question).tweet
        if self.checked:
            Suggest(checks.has_no_hashtags(tweet), "Remove the hashtags.")
            Suggest(checks.fits_tweet(tweet), "Keep it within 280 characters.")
            Suggest(checks.has_answer(tweet, answer), "Include the correct answer.")
        return dspy.Prediction(tweet=tweet)

    def intrinsic(self, example: Any, output: Any) -> Scores:
        return {
            "no hashtags": checks.has_no_hashtags(output.tweet),
            "length": checks.fits_tweet(output.tweet),
            "has answer": checks.has_answer(output.tweet, example.answer),
        }

    def extrinsic(self, example: Any, output: Any, intrinsic: Scores) -> Scores:
        return {"valid": all(intrinsic.values())}


TASKS = {task.__name__: task for task in (TweetGen, QuizGen, LongFormQA, MultiHopQA)}
