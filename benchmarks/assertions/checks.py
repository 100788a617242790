"""The conditions of the tasks' assertions, which the metrics share."""

from __future__ import annotations

import json
import re

from dspy.evaluate.metrics import f1_score


def is_short(query: str) -> bool:
    return len(query) <= 100


def is_distinct(query: str, earlier: list[str]) -> bool:
    return all(f1_score(query, other) < 0.8 for other in earlier)


def has_citations(paragraph: str) -> bool:
    """Whether every two sentences have a citation."""
    sentences = re.split(r"(?<=[.!?])\s+(?!\[)", paragraph)
    pairs = (" ".join(sentences[start : start + 2]) for start in range(0, len(sentences), 2))
    return all(re.search(r"\[\d+\]", pair) for pair in pairs)


def is_json(choices: str) -> bool:
    try:
        return isinstance(json.loads(choices), dict)
    except ValueError:
        return False


def has_answer(text: str, answer: str) -> bool:
    return answer.lower() in text.lower()


def offers(choices: str, answer: str) -> bool:
    """As `has_answer`, with the answer escaped as it must be inside JSON."""
    return has_answer(choices, json.dumps(answer, ensure_ascii=False)[1:-1])


def has_no_hashtags(tweet: str) -> bool:
    return "#" not in tweet


def fits_tweet(tweet: str) -> bool:
    return len(tweet) <= 280


def has_four_choices(choices: str) -> bool:
    """Whether the JSON holds four different values, none of them empty."""
    values = json.loads(choices).values() if is_json(choices) else ()
    return len({str(value).strip().lower() for value in values} - {""}) == 4
