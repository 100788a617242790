"""The jobs in lmmagic, with its trace on, as it always is."""

from __future__ import annotations

import re
from typing import Any

import lmmagic
from benchmarks.speed import programs
from benchmarks.speed.jobs import FEEDBACK, MOODS, WORD, serve
from lmmagic.trace import Text


class Engine(programs.PlainJobs):
    def __init__(self, model: str, start_token: str, dtype: str) -> None:
        self.model = lmmagic.model(model, dtype=dtype or None, device="cpu")
        self._start_token = start_token

    def _started(self, source: str) -> str:
        """With the start token that the peers add, so that all write much the same text."""
        return re.sub("([\"'])", rf"\1{self._start_token}", source, count=1)

    def _values(self, source: str, **inputs: Any) -> Any:
        found = lmmagic.run(self._started(source), model=self.model, **inputs)
        results = found if isinstance(found, list) else [found]
        segments = results[0].attempts[-1].segments
        if any(isinstance(one, Text) and one.kind == "added" for one in segments):
            raise RuntimeError("lmmagic added to the prompt, so the peers' is not the same.")
        return [one.variables for one in found] if isinstance(found, list) else found.variables

    def samples(self, text: str) -> Any:
        return self._values(f"sample(n=8)\n{programs.SHORT}", text=text)

    def retry(self, text: str) -> Any:
        source = f'{programs.REPLY}\nsuggest "{WORD}" in X, "{FEEDBACK}"'
        source = source.replace("{prompt}", r"Review: {text}\nThe owner replies:")
        result = lmmagic.run(
            self._started(source), model=self.model, text=text, retries=1, repair="feedback"
        )
        return [attempt.variables for attempt in result.attempts]

    def beam(self, text: str) -> Any:
        return self._values(f"beam(n=4)\n{programs.SHORT}", text=text)

    def rows(self, texts: list[str]) -> Any:
        rows = [{"text": text, "moods": MOODS} for text in texts]
        return [
            one.variables
            for one in lmmagic.query(self._started(programs.ROW), model=self.model).map(
                rows, progress=False
            )
        ]


if __name__ == "__main__":
    serve(Engine)
