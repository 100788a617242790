"""Help on the language's own words, which are no Python objects for `?` to find."""

from __future__ import annotations

import re
from collections.abc import Container

from lmmagic.errors import OptionError, did_you_mean

# For each word: what it does, and an example.
TOPICS = {
    "STOPS_AT": (
        "Ends the hole after a phrase, or one of a list. The phrase stays in the value.",
        '"In short:[X]" where STOPS_AT(X, ".")',
    ),
    "STOPS_BEFORE": (
        "Ends the hole at a phrase, or one of a list. The phrase is left out of the value.",
        r'"Title:[X]\n" where STOPS_BEFORE(X, "\n")',
    ),
    "REGEX": (
        "The whole value matches a regular expression.",
        '"Code: [X]" where REGEX(X, "[A-Z]{2}[0-9]{3}")',
    ),
    "INT": ("The value is a whole number. [X: int] says the same.", '"Age: [X]" where INT(X)'),
    "STARTS_WITH": (
        "The value begins with a phrase, or one of a list.",
        '"Reply: [X]" where STARTS_WITH(X, ["Yes", "No"])',
    ),
    "TOKENS": (
        "The tokens that the hole took. Compare their number.",
        '"Story:[X]" where len(TOKENS(X)) <= 40',
    ),
    "WORDS": (
        "The value's words, split at white space. Compare their number.",
        '"Title:[X]" where 2 <= len(WORDS(X)) <= 6',
    ),
    "SENTENCES": (
        "The value's sentences, split after each full stop. Compare their number.",
        '"Story:[X]" where len(SENTENCES(X)) <= 2',
    ),
    "ESCAPED": (
        "Writes the value's line ends and tabs with a backslash, as Python does.",
        '"Poem:[X]" where ESCAPED(X)',
    ),
    "ERASE": (
        "Leaves the value out of the prompt that later holes see. The variable keeps it.",
        '"Notes:[X]" where ERASE(X)',
    ),
    "where": (
        "Any Python condition on a string's holes. Tokens that would break it are masked.",
        '"Mood: [X]" where X in ["good", "bad"]',
    ),
    "distribution": (
        'Scores each value as the hole\'s text and takes the best. The shares are in "P(X)".',
        '"Mood: [X]" distribution X in ["good", "bad"]',
    ),
    "suggest": (
        "As assert, but if it stays false it only warns. In %%assert it retries the hole.",
        '"Tweet:[X]"\nsuggest "#" not in X, "No hashtags."',
    ),
    "argmax": (
        "The default decoder, which takes the likeliest allowed token at each step.",
        'argmax\n"Hello,[X]"',
    ),
    "sample": (
        "A decoder that draws each token at random, for n results. --seed repeats them.",
        'sample(n=3, temperature=0.8)\n"Hello,[X]"',
    ),
    "beam": (
        "A decoder that follows the n likeliest texts at once, and gives them best first.",
        'beam(n=3)\n"Hello,[X]" where len(TOKENS(X)) <= 5',
    ),
    "vote": (
        "A decoder that samples n times, and gives the last hole's commonest value. See .votes.",
        'vote(n=8)\n"Two and two make [X: int]"',
    ),
    "smc": (
        "A decoder whose results' .weight approach the model's distribution given the constraints.",
        'smc(n=8)\n"Hello,[X]" where len(X) <= 9',
    ),
}
_QUESTION = re.compile(r"\s*(?:\?\??(\w+)|(\w+)\?\??)\s*")


def asked_about(cell: str, variables: Container[str]) -> str | None:
    """The word in a cell such as `STOPS_AT?`, unless the user has a variable of that name."""
    found = _QUESTION.fullmatch(cell)
    word = found and (found[1] or found[2])
    return word if word and word in TOPICS and word not in variables else None


def page(word: str | None = None) -> str:
    if word is None:
        return f"Ask about one of these, as in STOPS_AT?\n{', '.join(TOPICS)}\nSee also %%lmql?"
    if word not in TOPICS:
        hint = did_you_mean(word, TOPICS) or f" There is on: {', '.join(TOPICS)}."
        raise OptionError(f"There is no help on {word}.{hint}")
    meaning, example = TOPICS[word]
    lines = "".join(f"\n    {line}" for line in ["%%lmql", *example.splitlines()])
    return f"{word}: {meaning}\n{lines}"
