"""Sampling has the model's distribution, down to the tail of a vocabulary of real size."""

import numpy as np
import pytest

from lmmagic.decoding import sampling
from lmmagic.decoding.settings import Decoding

SIZE, DRAWS = 49_152, 1500


@pytest.mark.parametrize("temperature", [0.7, 1.0])
def test_draws_follow_the_exact_distribution_over_a_large_vocabulary(temperature):
    random = np.random.default_rng(0)
    logits = np.full(SIZE, -30.0, np.float32)  # all but impossible, even together
    logits[:4] = 0.0, -0.5, -1.0, -2.0
    logits[4:2004] = -8.0 * temperature  # each unlikely, and together a third of the mass
    allowed = np.arange(SIZE) != 1
    how = Decoding("sample", temperature=temperature)
    scores = sampling.weigh(logits, allowed, (), (), how)
    drawn = np.array([sampling.ranking(scores, how, random).argmax() for _ in range(DRAWS)])

    assert drawn.max() < 2004 and 1 not in drawn
    exact = np.exp(logits.astype(np.float64) / temperature) * allowed
    groups = [0, 2, 3, 4]
    expected = DRAWS * np.add.reduceat(exact, groups) / exact.sum()
    observed = np.add.reduceat(np.bincount(drawn, minlength=SIZE), groups)
    assert ((observed - expected) ** 2 / expected).sum() < 16.3  # chi-squared, 3 degrees, p = 0.001
