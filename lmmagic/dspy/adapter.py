"""An adapter whose outputs always parse, since each is decoded under its type's mask."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dspy

from lmmagic.api.execution import Execution
from lmmagic.assertions.repair import Mistake, Repair
from lmmagic.dspy.labelled import nearest
from lmmagic.dspy.lm import LM
from lmmagic.dspy.template import Template, Values, mistakes_of
from lmmagic.dspy.where import broken_clauses
from lmmagic.errors import ConstraintError

Completions = list[dict[str, Any]]
_NOTHING = "N/A"
EXCHANGE = "lmmagic_exchange"  # its key among the options of a call


@dataclass
class Exchange:
    """What passes between a retrier and the adapter, through any adapters between them."""

    repair: Repair | None = None
    execution: Execution | None = None


class Adapter(dspy.XMLAdapter):
    """For any LM but the in-kernel one, this is DSPy's default adapter with feedback fields."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"use_native_function_calling": True, **options})

    def __call__(
        self, lm: Any, lm_kwargs: dict[str, Any], signature: Any, demos: list[Any], inputs: Values
    ) -> Completions:
        exchange = (lm_kwargs := dict(lm_kwargs)).pop(EXCHANGE, None)
        demos = nearest(signature, demos, inputs)
        repair = exchange and exchange.repair
        mistakes = repair.mistakes if repair else ()
        if not isinstance(lm, LM):
            told = with_feedback_fields(signature, demos, inputs, mistakes)
            return _checked(super().__call__(lm, lm_kwargs, *told), signature, inputs, exchange)
        template, options = Template(signature), {**lm.kwargs, **lm_kwargs}
        messages = template.messages(demos, inputs, mistakes)
        filled = template.start(messages, inputs, options)
        filled.repair = repair and replace(repair, is_shown=True)
        is_direct = not repair and (options.get("n") or 1) == 1
        lm.fill(filled, messages, options, template.plain_texts() if is_direct else ())
        if exchange:
            exchange.execution = filled
        return [template.outputs(result.variables) for result in filled.results]

    async def acall(
        self, lm: Any, lm_kwargs: dict[str, Any], signature: Any, demos: list[Any], inputs: Values
    ) -> Completions:
        if isinstance(lm, LM):
            call = partial(self, lm, lm_kwargs, signature, demos, inputs)
            # Only a thread of DSPy's own can send to its stream.
            made = dspy.asyncify(call)() if dspy.settings.send_stream else asyncio.to_thread(call)
            return list(await made)
        exchange = (lm_kwargs := dict(lm_kwargs)).pop(EXCHANGE, None)
        demos = nearest(signature, demos, inputs)
        mistakes = exchange.repair.mistakes if exchange and exchange.repair else ()
        told = with_feedback_fields(signature, demos, inputs, mistakes)
        return _checked(await super().acall(lm, lm_kwargs, *told), signature, inputs, exchange)


# DSPy's stream listeners know an adapter's format by the name of its class.
Adapter.__name__ = dspy.XMLAdapter.__name__


def _checked(completions: Completions, signature: Any, inputs: Values, retried: Any) -> Completions:
    """Under a retrier, a broken `Where` is left for it to retry."""
    for outputs in () if retried else completions:
        for condition in broken_clauses(signature, {**inputs, **outputs}):
            raise ConstraintError(
                f"The LM gave {outputs!r:.200}, which breaks {condition}. Only the in-kernel "
                "model can be masked. For retries, wrap the module in lmmagic.dspy.Asserted."
            )
    return completions


def with_feedback_fields(
    signature: Any, demos: list[Any], inputs: Values, mistakes: Sequence[Mistake]
) -> tuple[Any, list[Any], Values]:
    """The paper's form of feedback and of counterexamples, which any adapter can render."""
    if not mistakes and not any(map(mistakes_of, demos)):
        return signature, demos, inputs
    outputs, label = list(signature.output_fields), "feedback"
    while label in signature.fields:
        label += "_"
    for name in outputs:
        described = dspy.InputField(desc=f"earlier values of `{name}`, which were rejected")
        signature = signature.append(f"past_{name}", described)
    signature = signature.append(label, dspy.InputField(desc="instructions that must be followed"))

    def told(values: Values, made: Sequence[Mistake]) -> dict[str, Any]:
        past = {f"past_{n}": "\n".join(m.texts.get(n, "") for m in made) for n in outputs}
        messages = dict.fromkeys(message for mistake in made for message in mistake.messages)
        added = {**past, label: "\n".join(messages)}
        return {**values, **{name: text or _NOTHING for name, text in added.items()}}

    return signature, [told(demo, mistakes_of(demo)) for demo in demos], told(inputs, mistakes)
