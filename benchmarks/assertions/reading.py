"""How well the repaired tweets read."""

from __future__ import annotations

import json
import re
from pathlib import Path
from statistics import fmean

import lmmagic
from benchmarks.assertions.tables import Rows

_SCORE = """
"{:user}Context: {facts}\\nQuestion: {question}\\nWrite a tweet that answers it.{:assistant}"
return context.score(tweets).scores("mean").tolist()
"""


def _is_glued(tweet: str, answer: str) -> bool:
    """Whether the answer occurs only as part of a longer word."""
    return not re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", tweet, re.IGNORECASE)


def report(rows: Rows, reader: str, saved: Path) -> str:
    """Likelihoods are under `reader`, for each repaired tweet and the first attempt at it."""
    wanted = ("TweetGen", "Guided", "repaired")
    repaired = [row for row in rows if (row["task"], row["strategy"], row["status"]) == wanted]
    if not repaired:
        return ""
    known = json.loads(saved.read_text()) if saved.exists() else {}
    tweets = [row["outputs"]["tweet"] for row in repaired]
    for row, tweet in zip(repaired, tweets, strict=True):
        if tweet not in known:
            inputs = {"facts": row["facts"], "question": row["question"]}
            pair = [row["first tweet"], tweet]
            known[tweet] = lmmagic.run(_SCORE, model=reader, tweets=pair, **inputs)
            saved.write_text(json.dumps(known))
    before, after = (fmean(known[tweet][side] for tweet in tweets) for side in (0, 1))
    ends = sum(bool(re.search(r"[.!?][\"'”)]*$", tweet)) for tweet in tweets)
    glued = sum(_is_glued(row["outputs"]["tweet"], row["answer"]) for row in repaired)
    return "\n".join(
        [
            *(f"- {row['answer']!r}: {row['outputs']['tweet']!r}" for row in repaired),
            f"\nOf {len(tweets)} repaired tweets, {ends} end at a sentence end, and in {glued} "
            f"the answer is only part of a word. Mean token log-probability under {reader}: "
            f"{before:.2f} before repair, {after:.2f} after.",
        ]
    )
