"""The tokens with which a model ends a value."""

from __future__ import annotations

from lmmagic.constraints.constraint import Constraint
from lmmagic.constraints.vocabulary import Mask, Vocabulary


def ending_tokens(constraint: Constraint, text: str, mask: Mask, vocabulary: Vocabulary) -> Mask:
    """End tokens, and masked tokens with which the model would go on to something else."""
    ending = mask & ~vocabulary.ordinary
    may_leave = text.strip() and mask[vocabulary.end_tokens].any()
    for atom in constraint.atoms if may_leave else ():
        if (leaving := atom.terminators(text, mask, vocabulary)) is not None:
            ending |= leaving
    return ending
