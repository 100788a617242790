"""How far int8 moves the next-token distribution from float32, at each position of four texts."""

from __future__ import annotations

import random

import numpy as np
import torch

import lmmagic
from benchmarks.costs.figures import report
from benchmarks.speed.jobs import SHOTS, passage
from lmmagic.models.protocol import Request
from tests.support import ROOT


def log_probabilities(dtype: str, texts: list[str]) -> torch.Tensor:
    model = lmmagic.model(dtype=dtype, device="cpu")
    prompts = [tuple(model.encoder.vocabulary.encode(text)[:128]) for text in texts]
    answers = model.predict([Request(tokens, rows=len(tokens)) for tokens in prompts])
    return torch.from_numpy(np.concatenate([answer.rows for answer in answers])).log_softmax(-1)


def main() -> None:
    texts = [passage(random.Random(9)), SHOTS]
    texts += [(ROOT / name).read_text("utf-8") for name in ("LICENSE", "benchmarks/speed/jobs.py")]
    exact, rounded = (log_probabilities(dtype, texts) for dtype in ("float32", "int8"))
    divergences = (exact.exp() * (exact - rounded)).sum(-1)
    title = f"Mean KL divergence of int8 from float32, over {len(divergences)} tokens"
    report(title, divergences.mean().item(), at_most=0.03)
    report("  median", divergences.median().item())
