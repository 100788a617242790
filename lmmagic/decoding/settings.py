"""A decoder and its arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from lmmagic import limits
from lmmagic.arguments import require_number
from lmmagic.errors import OptionError, did_you_mean
from lmmagic.language.sections import DECODERS

# LMQL's own tuning, which has no meaning here.
IGNORED = (
    *("cache", "chunksize", "verbose", "step_budget", "chunk_timeout", "openai_chunksize"),
    *("openai_nonstop", "chatty_openai", "show_speculative", "distribution_batch_size"),
    *("stats", "performance_stats"),
)
_DEFAULTS: dict[str, dict[str, Any]] = {
    "argmax": {},
    "sample": {"temperature": 1.0},
    "beam": {"n": 4},
    "beam_sample": {"n": 4, "temperature": 1.0},
    "beam_var": {"n": 4},
    "var": {"temperature": 1.0},
    "best_k": {},
    "vote": {"n": 8, "temperature": 0.7},
    "smc": {"n": 8, "temperature": 1.0},
}
_OWN_ARGUMENTS = {
    "beam_var": ("prune", "inject_stop", "return_first"),
    "var": ("b", "subdecoder", "return_first"),
    "best_k": ("k", "budget", "kappa", "beta", "gamma", "max_heap_size", "top_k_continuations"),
}
_UNBOUNDED = float("inf")
_RANGES: dict[str, tuple[type, float, float]] = {
    **dict.fromkeys(("n", "b", "k", "top_k_continuations"), (Integral, 1, limits.BEAMS)),
    **dict.fromkeys(("max_len", "budget", "max_heap_size"), (Integral, 1, _UNBOUNDED)),
    **dict.fromkeys(("seed", "top_k", "thinking"), (Integral, 0, _UNBOUNDED)),
    **dict.fromkeys(("temperature", "alpha", "kappa", "beta", "prune"), (Real, 0, 1e6)),
    **dict.fromkeys(("frequency_penalty", "presence_penalty"), (Real, -100, 100)),
    **dict.fromkeys(("top_p", "gamma"), (Real, 0, 1)),
    "repetition_penalty": (Real, 0.01, 100),
}


@dataclass(frozen=True)
class Decoding:
    decoder: str = "argmax"
    n: int = 1
    seed: int | None = None
    max_len: int | None = None  # counts the prompt; the model's context window if None
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    agg: str | None = None  # how a distribution joins its tokens' scores, if not as probabilities
    literal: bool = False  # whether the model reads only what the program wrote
    thinking: int = 0  # free tokens before a hole that opens an assistant's turn
    alpha: float = 0.7  # searches rank by log-probability / length ** alpha
    prune: float | None = None
    inject_stop: bool = False
    return_first: bool = False
    b: int = 2
    subdecoder: str = "sample"
    k: int = 4
    budget: int = 30
    kappa: float = 1.0
    beta: float = 0.5
    gamma: float = 0.05
    max_heap_size: int = 500
    top_k_continuations: int = 5

    @property
    def searches(self) -> bool:
        return self.decoder not in ("argmax", "sample", "vote")

    @property
    def samples(self) -> bool:
        by_name = self.decoder in ("sample", "beam_sample", "vote", "smc")
        return self.temperature > 0 and (
            by_name or (self.decoder, self.subdecoder) == ("var", "sample")
        )

    @property
    def kind(self) -> str:
        """How a token comes to be chosen, for the trace."""
        if self.searches and self.decoder != "smc":
            return "search"
        return "sample" if self.samples else "argmax"

    @property
    def gives_list(self) -> bool:
        return self.searches or (self.n > 1 and self.decoder != "vote")


ARGUMENTS = (*(field.name for field in dataclasses.fields(Decoding)), "max_length", *IGNORED)


def decoding(written: str | None, arguments: Mapping[str, Any]) -> Decoding:
    """`written` is the decoder that the program names, which wins over `decoder=`."""
    given = {k: v for k, v in arguments.items() if v is not None and k not in IGNORED}
    if "max_length" in given:
        given["max_len"] = given.pop("max_length")
    asked = given.pop("decoder", "sample" if given.get("temperature") else "argmax")
    name = {"beam_search": "beam"}.get(written or asked, written or asked)
    if name not in _DEFAULTS:
        raise OptionError(f"There is no decoder {name!r}.{did_you_mean(str(name), DECODERS)}")
    for key, value in given.items():
        owners = [decoder for decoder, own in _OWN_ARGUMENTS.items() if key in own]
        if key not in ARGUMENTS:
            raise OptionError(f"{name} has no argument {key}.{did_you_mean(key, ARGUMENTS)}")
        if owners and name not in owners:
            raise OptionError(f"{key} is an argument of {' and '.join(owners)}, not of {name}.")
        if key == "n" and name in ("argmax", "sample", "vote", "smc"):
            require_number(key, value, Integral, 1, limits.SAMPLES)
        elif key in _RANGES:
            require_number(key, value, *_RANGES[key])
    if given.get("subdecoder", "beam") not in ("sample", "beam"):
        raise OptionError(f"subdecoder is 'sample' or 'beam', not {given['subdecoder']!r}.")
    if given.get("agg", "mean") not in ("sum", "mean", "normalized"):
        raise OptionError(f"agg is 'sum', 'mean' or 'normalized', not {given['agg']!r}.")
    if not isinstance(given.get("literal", False), bool):
        raise OptionError(f"literal is True or False, not {given['literal']!r}.")
    if name == "var":
        given.setdefault("n", given.get("b", Decoding.b))
    return Decoding(name, **{**_DEFAULTS[name], **given})
