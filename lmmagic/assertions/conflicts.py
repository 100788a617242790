"""Finds assertions that cannot hold together."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from lmmagic.assertions.repair import Rule, Target
from lmmagic.constraints.constraint import Clause, Constraint
from lmmagic.constraints.matcher import Matcher
from lmmagic.constraints.vocabulary import byte_vocabulary
from lmmagic.errors import ConstraintError
from lmmagic.trace import Verdict

# For one attempt: each assertion that it reached, with its verdict and whether it held.
Scorecard = Mapping[Hashable, tuple[Verdict, bool]]


def reconciled(rules: Iterable[Rule], target: Target) -> tuple[list[Rule], list[str]]:
    """The rules without the masks that leave no value, and a sentence on each of those.

    An `assert` wins over a `suggest`, and an earlier line over a later one.
    """
    kept: list[Rule] = []
    sentences = []
    for rule in sorted(rules, key=lambda rule: rule.kind != "assert"):
        others = [r.mask for r in kept if r.mask and r.output == rule.output]
        if rule.mask and (clash := _clash(rule.output, [*target.where, *others, rule.mask])):
            together = "together" if len(clash) > 1 else "at all"
            sentences.append(f"No value of {rule.output} can satisfy {_listed(clash)} {together}.")
            rule = replace(rule, mask=None)
        kept.append(rule)
    return kept, sentences


def _clash(output: str, clauses: list[Clause]) -> list[str]:
    try:
        matcher = Matcher(Constraint(output, clauses), byte_vocabulary())
        return [c.source for c in matcher.conflict().clauses] if matcher.is_empty() else []
    except ConstraintError:
        return []  # too complex to decide here, so the decoder finds out


def taking_turns(cards: Sequence[Scorecard]) -> Iterator[str]:
    """Pairs of which one failed, held while the other failed, and then failed again."""
    failed = [{key for key, (_, holds) in card.items() if not holds} for card in cards]
    for between, card in enumerate(cards[:-1]):
        for one, other in itertools.product(failed[-1] - failed[between], failed[between]):
            alone_before = any(one in keys and other not in keys for keys in failed[:between])
            if alone_before and one in card and other not in failed[-1]:
                pair = sorted((card[one][0], card[other][0]), key=lambda verdict: verdict.line)
                sources = [f"{verdict.kind} {verdict.condition}" for verdict in pair]
                yield f"{_listed(sources)} take turns to fail: mending one breaks the other."


def _listed(sources: Sequence[str]) -> str:
    return " and ".join(f"`{source}`" for source in sources)
