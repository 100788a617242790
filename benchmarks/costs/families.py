"""Tokens computed for each token of the final prompt, on tiny random models of each family."""

from __future__ import annotations

import lmmagic
from benchmarks.costs.figures import report
from tests.support.toys import LONG_PROGRAMS, TODAYS_FAMILIES, tiny_network, tiny_tokenizer


def main() -> None:
    tokenizer = tiny_tokenizer()
    for name, (family, changes) in TODAYS_FAMILIES.items():
        model = lmmagic.model(tiny_network(len(tokenizer), family, **changes), tokenizer=tokenizer)
        for title, source in LONG_PROGRAMS.items():
            result = lmmagic.run(source, model=model)
            ratio = result.usage.computed_tokens / len(tokenizer.encode(result.prompt))
            report(f"Tokens computed for each of the prompt, {name}, {title}", ratio, at_most=1.3)
