"""How far a score can be trusted: confidence intervals and a paired test."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

LEVEL = 0.05  # intervals cover 95%, and a p-value under this counts as more than chance
_NORMAL = statistics.NormalDist()
_Z = _NORMAL.inv_cdf(1 - LEVEL / 2)
_FIRST_T_QUANTILES = (12.706, 4.303, 3.182, 2.776)
_SIGN_FLIPS, _FEW_PAIRS = 20_000, 200


def interval(scores: Sequence[float]) -> tuple[float, float] | None:
    """For the mean: Wilson's interval where each score is 0 or 1, and otherwise Student's t."""
    count = len(scores)
    if count and set(scores) <= {0, 1}:
        share, z2 = sum(scores) / count, _Z**2
        spread = _Z * math.sqrt(share * (1 - share) / count + z2 / (4 * count**2))
        middle, scale = share + z2 / (2 * count), 1 + z2 / count
        return max((middle - spread) / scale, 0.0), min((middle + spread) / scale, 1.0)
    if count < 2:
        return None
    mean = statistics.fmean(scores)
    variance = math.fsum((score - mean) ** 2 for score in scores) / (count - 1)
    margin = _t_quantile(count - 1) * math.sqrt(variance / count)
    low, high = (0.0, 1.0) if are_shares(scores) else (-math.inf, math.inf)
    return max(mean - margin, low), min(mean + margin, high)


def are_shares(scores: Sequence[float]) -> bool:
    return all(0 <= score <= 1 for score in scores)


def _t_quantile(freedom: int) -> float:
    """From five degrees of freedom on, the Cornish-Fisher expansion is within 0.1%."""
    if freedom <= len(_FIRST_T_QUANTILES):
        return _FIRST_T_QUANTILES[freedom - 1]
    terms = (
        _Z,
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
    )
    return math.fsum(term / freedom**power for power, term in enumerate(terms))


def paired_p_value(differences: Sequence[float]) -> float:
    """A two-sided sign-flip permutation test. For right and wrong, it is McNemar's exact test."""
    changes = [difference for difference in differences if difference]
    count, total = len(changes), abs(math.fsum(changes))
    if len(set(map(abs, changes))) <= 1:
        fewer = min(gains := sum(change > 0 for change in changes), count - gains)
        return min(2 * math.fsum(_binomial(count, k) for k in range(fewer + 1)), 1.0)
    if count > _FEW_PAIRS:
        return 2 * _NORMAL.cdf(-total / math.hypot(*changes))
    import numpy as np

    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.int8), (_SIGN_FLIPS, count))
    as_large = np.abs(signs @ np.array(changes)) >= total * (1 - 1e-9)
    return (int(as_large.sum()) + 1) / (_SIGN_FLIPS + 1)


def _binomial(count: int, heads: int) -> float:
    ways = math.lgamma(count + 1) - math.lgamma(heads + 1) - math.lgamma(count - heads + 1)
    return math.exp(ways - count * math.log(2))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted for their number, since one of many comparisons will look good by luck."""
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = adjusted[index] = max(highest, min(p_values[index] * (len(p_values) - rank), 1))
    return adjusted
