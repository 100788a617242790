"""The jobs in guidance, with its display and monitoring off. Runs in its own environment."""

from __future__ import annotations

import os
from typing import Any

from guidance import gen, models, select

from benchmarks.speed.jobs import LABELS, MOODS, SHOTS, WORD, retry_prompt, serve


def line(name: str, tokens: int) -> Any:
    return gen(name, regex=r"[^\n]*", max_tokens=tokens, temperature=0)


def without_start_token(model: Any) -> Any:
    """guidance would add Granite's, after which that model only repeats a word."""
    model._interpreter.engine.tokenizer._bos_token_id = None
    return model


class Engine:
    """It has no beam search, and takes samples and rows one after the other."""

    def __init__(self, model: str) -> None:
        quiet = {"echo": False, "enable_monitoring": False}
        if model.endswith(".gguf"):  # by default it would decode on half of the cores
            cores = int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))
            threads = {"n_threads": cores, "n_threads_batch": cores}
            self._model = without_start_token(
                models.LlamaCpp(model, n_ctx=2048, **threads, **quiet)
            )
        else:
            self._model = models.Transformers(model, **quiet)

    def record(self, text: str) -> Any:
        def string(name: str) -> Any:
            return gen(name, regex='[^"]*', max_tokens=12, temperature=0)

        fields = (
            ': {"name": "'
            + string("name")
            + '", "age": '
            + gen("age", regex="[0-9]{1,3}", temperature=0)
        )
        fields += ', "city": "' + string("city") + '", "job": "' + string("job") + '"}'
        state = self._model + (f"{text}\nAs JSON" + fields)
        return [state[name] for name in ("name", "age", "city", "job")]

    def _summary_and_mood(self, prompt: str, tokens: int) -> Any:
        state = self._model + (prompt + line("short", tokens) + "\nMood: " + select(MOODS, "mood"))
        return [state["short"], state["mood"]]

    def shots(self, text: str) -> Any:
        return self._summary_and_mood(f"{SHOTS}Review: {text}\nIn short:", 16)

    def label(self, text: str) -> Any:
        return (self._model + (f"{text}\nTopic: " + select(LABELS, "x")))["x"]

    def free(self, text: str, tokens: int = 48) -> Any:
        return (self._model + (text + gen("x", max_tokens=tokens, temperature=0)))["x"]

    def samples(self, text: str) -> Any:
        program = text + gen("x", max_tokens=16, temperature=1)
        return [(self._model + program)["x"] for _ in range(8)]

    def edit(self, text: str, question: str) -> Any:
        answer = f"\nQ: {question}\nA: This person" + gen("answer", max_tokens=8, temperature=0)
        prompt = f"{text}\nQ: What is this person like?\nA: This person"
        state = self._model + (prompt + gen("short", max_tokens=16, temperature=0) + answer)
        return [state["short"], state["answer"]]

    def retry(self, text: str) -> Any:
        first = self.free(f"Review: {text}\nThe owner replies:", 24)
        return [first, WORD in first or self.free(retry_prompt(text, first), 24)]

    def rows(self, texts: list[str]) -> Any:
        return [self._summary_and_mood(f"Review: {text}\nIn short:", 8) for text in texts]


if __name__ == "__main__":
    serve(Engine)
