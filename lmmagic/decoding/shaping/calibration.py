"""Fits a hole's options to labelled rows, by softmax regression with Gaussian priors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lmmagic.decoding.option_scoring import Scores
from lmmagic.decoding.shaping.examples import Calibration
from lmmagic.decoding.shaping.labels import LEAST_LOG_SHARE

# The mean and the spread of each weight before any row is seen, so that few rows do no harm.
_MODEL_PRIOR, _LIKENESS_PRIOR, _BIAS_PRIOR = (0.8, 0.4), (5.0, 8.0), (0.0, 1.0)
_ROWS_FOR_A_BIAS = 3  # for each option; with fewer, a bias only records which labels were drawn
_STEPS = 40


@dataclass(frozen=True)
class Observation:
    shares: Mapping[str, float]  # the model's own, by option
    likeness: Scores
    label: str


def fit(options: Sequence[str], observed: Sequence[Observation]) -> Calibration:
    names = [option.strip() for option in options]
    has_bias = len(observed) >= _ROWS_FOR_A_BIAS * len(options)
    biases = np.eye(len(options))[:, : len(options) * has_bias]
    shares = np.array([[one.shares.get(option, 0.0) for option in options] for one in observed])
    logs = np.log(np.maximum(shares, np.exp(LEAST_LOG_SHARE)))
    # By row, option and feature.
    features = np.stack(
        [np.column_stack([log, o.likeness, biases]) for log, o in zip(logs, observed, strict=True)]
    )
    right = features[np.arange(len(observed)), [names.index(one.label) for one in observed]].sum(0)
    means, spreads = np.array([_MODEL_PRIOR, _LIKENESS_PRIOR, *[_BIAS_PRIOR] * biases.shape[1]]).T
    weights = np.zeros(len(means))  # where no share is near 0 or 1, so Newton's steps are safe
    for _ in range(_STEPS):
        logits = features @ weights
        predicted = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        expected = np.einsum("ro,rof->rf", predicted, features)
        gradient = right - expected.sum(0) - (weights - means) / spreads**2
        hessian = np.einsum("ro,rof,rog->fg", predicted, features, features) - expected.T @ expected
        weights += 0.5 * np.linalg.solve(hessian + np.diag(spreads**-2), gradient)
    model_weight, likeness_weight = np.maximum(weights[:2], 0).tolist()
    return Calibration(
        model_weight, likeness_weight, dict(zip(names, weights[2:].tolist(), strict=False))
    )
