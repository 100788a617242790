"""The paper's baseline: greedy text in chunks, as from `generate()`, and parsed by hand.

Each call is counted as reading its whole prompt. To take minutes instead of hours, the calls really
run in batches on the KV cache, which changes neither the text nor the counts.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, TypeVar

from lmmagic.decoding.sampling import log_total
from lmmagic.models.protocol import Logits, Model, Request
from lmmagic.trace import Text, Usage

CHUNK = 30  # the paper's, and the size at which its ReAct baseline bills least
_AT_ONCE = 16
T = TypeVar("T")
Steps = Generator[Request, list[Logits], T]


def together(model: Model, questions: Iterable[Steps[str]]) -> list[str]:
    waiting, answers = enumerate(questions), {}
    asked: list[tuple[int, Steps[str], Request]] = []
    while asked := asked + [
        (index, steps, next(steps))
        for index, steps in itertools.islice(waiting, _AT_ONCE - len(asked))
    ]:
        predictions, earlier, asked = model.predict([one[2] for one in asked]), asked, []
        for (index, steps, _), prediction in zip(earlier, predictions, strict=True):
            try:
                asked.append((index, steps, steps.send(prediction.rows)))
            except StopIteration as end:
                answers[index] = end.value
    return [answers[index] for index in sorted(answers)]


class Baseline:
    """Answers one question."""

    def __init__(self, model: Model) -> None:
        self._encoder, self._vocabulary = model.encoder, model.encoder.vocabulary
        self.usage = Usage()

    def _count(self, tokens: int, queries: int) -> None:
        self.usage.decoder_calls += 1
        self.usage.model_queries += queries
        self.usage.billable_tokens += tokens
        self.usage.computed_tokens += tokens

    def until(
        self, prompt: str, pattern: str, limit: int
    ) -> Steps[tuple[str, re.Match[str] | None]]:
        """Generate chunks until the pattern shows. Nothing in a chunk is asked for twice."""
        text = ""
        for _ in range(0, limit, CHUNK):
            context, new = self._encoder.encode([Text("template", prompt + text)]), ()
            for _ in range(CHUNK):
                (logits,) = yield Request(context + new)
                new += (int(logits.argmax()),)
                if has_ended := new[-1] in self._vocabulary.end_tokens:
                    break
            self._count(len(context) + len(new), len(new))
            text += self._vocabulary.spell(new[: -1 if has_ended else None]).decode(
                errors="replace"
            )
            text += "\n" * has_ended  # a pattern waits for the end of its number or line
            if (found := re.search(pattern, text)) or has_ended:
                return text, found
        return text, None

    def best(self, prompt: str, options: Sequence[str]) -> Steps[str]:
        """One call for each option, scored by its mean log-probability."""
        context, scores = self._encoder.encode([Text("template", prompt)]), {}
        for option in options:
            tokens = tuple(self._vocabulary.encode(f" {option}"))
            rows = yield Request(context + tokens[:-1], len(tokens))
            self._count(len(context) + len(tokens), 1)
            total = sum(row[t] - log_total(row) for row, t in zip(rows, tokens, strict=True))
            scores[option] = total / len(tokens)
        return max(options, key=scores.__getitem__)

    def _reasoned(self, prompt: str, cue: str, options: Sequence[str]) -> Steps[str]:
        reasoning = (yield from self.until(prompt, "\n", 120))[0].partition("\n")[0]
        return (yield from self.best(f"{prompt}{reasoning}\n{cue}", options))

    def odd_one_out(self, shared: dict[str, Any], options: Sequence[str]) -> Steps[str]:
        prompt = f"{shared['ODD_EXAMPLES']}Pick the odd word out: {', '.join(options)}.\n"
        return self._reasoned(prompt, "So the odd one is", options)

    def date_understanding(
        self, shared: dict[str, Any], question: str, options: Sequence[str]
    ) -> Steps[str]:
        prompt = f"{shared['DATE_EXAMPLES']}Q: {question}\nA:"
        return self._reasoned(prompt, "So the answer is", options)

    def react(
        self, shared: dict[str, Any], question: str, search: Callable[[str], str]
    ) -> Steps[str]:
        prompt, pattern = (
            f"{shared['EXAMPLES']}Question: {question}\n",
            r"\nAction: (\w+) '?(.*?)'?\n",
        )
        for _ in range(shared["TURNS"]):
            text, action = yield from self.until(f"{prompt}Thought:", pattern, 90)
            if action is None or action[1] == "Finish":
                return action[2] if action else ""
            prompt += f"Thought:{text[: action.end()]}Observation: {search(action[2])}\n"
        return ""

    def arithmetic(self, shared: dict[str, Any], question: str) -> Steps[str]:
        prompt = f"{shared['EXAMPLES']}Q: {question}\nLet's think step by step.\n"
        number = r"\D*?(-?\d+(?:\.\d+)?)\D"
        for _ in range(shared["CALCULATIONS"]):
            text, found = yield from self.until(prompt, f"<<([^=]*)=|So the answer{number}", 90)
            if found is None:
                prompt += text
                break
            if found[2]:
                return found[2]
            prompt += f"{text[: found.end()]} {shared['calculate'](found[1])} >>"
        found = (yield from self.until(f"{prompt}So the answer is", number, CHUNK))[1]
        return found[1] if found else ""
