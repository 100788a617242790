"""What a run leaves behind, as plain data."""

from __future__ import annotations

import importlib
import math
import os
import warnings
from collections.abc import Sequence, Set, ValuesView
from dataclasses import dataclass, field
from typing import Any, Literal

from lmmagic.files import write_whole

FORMAT = "lmmagic.result"
FORMAT_VERSION = 2  # version 1 lacks fields that have defaults, and so opens as it is

Ending = Literal[
    "open",  # still being decoded, or abandoned by an error
    "model",  # the model ended it
    "stop",  # a stop phrase appeared
    "constraint",  # nothing more was allowed
    "cut",  # the token budget ran out, or the model was looping
    "distribution",  # the best of the scored values
    "given",  # a decorator or a nested query supplied it
    "edited",  # the user wrote or ended it, while exploring
]


@dataclass(slots=True)
class Alternative:
    """A token that the model ranked highly, and the clause that masked it, if one did."""

    text: str
    probability: float
    removed_by: str | None
    token: int
    ends: bool = False  # choosing it ends the hole, and its text stays out of the value


@dataclass(slots=True)
class Match(Alternative):
    """A text that was looked for at a step. It may take several tokens, and `token` is the first.

    Its probability is that of them all, and it is `removed_by` whatever masks any of them.
    """

    tokens: tuple[int, ...] = ()
    pieces: tuple[str, ...] = ()  # what each token spells
    last: int | None = None  # the index of the piece that is masked, or that ends the hole
    kept_share: float = 0.0  # its probability after masking


@dataclass(frozen=True, slots=True)
class ClauseState:
    """A clause on an unfinished value, in the LMQL paper's terms: FIN if `final`, else VAR."""

    clause: str
    holds: bool | None = None  # None: it is not judged before the hole ends
    final: bool = False
    grows: str = ""  # what can only grow (INC), such as "12 words"
    shrinks: str = ""  # what can only shrink (DEC), such as "3 options left"
    remark: str = ""  # why `holds` is None


@dataclass(slots=True)
class Step:
    """One token of a hole. Probabilities are the model's own, before masking."""

    token: int
    text: str  # the whole characters that it adds, even past a stop phrase
    allowed: int
    forced: bool = False
    ends: bool = False
    probability: float | None = None  # None until a forward pass has scored a forced token
    masked_mass: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)
    best_allowed: list[Alternative] = field(default_factory=list)  # where those were masked
    kept_mass: float | None = None  # of the allowed tokens, and of those that end the hole
    states: tuple[ClauseState, ...] = ()  # before this token
    picked: bool = False  # by the user, while exploring

    def after_masking(self, probability: float) -> float | None:
        """What the mask made of the probability of a token that it kept."""
        return min(probability / self.kept_mass, 1.0) if self.kept_mass else None

    @property
    def overruled(self) -> bool:
        """Whether the mask removed the model's favourite."""
        return any(first.removed_by and not first.ends for first in self.alternatives[:1])

    @property
    def unlikely(self) -> bool:
        """Whether masking led to a token that the model itself would hardly have written."""
        if self.probability is None or self.masked_mass is None:
            return False
        return self.probability < 0.01 and self.masked_mass > 0.5


@dataclass(frozen=True, slots=True)
class Text:
    """A stretch of the prompt that is no hole's value. For a role tag, `text` is the role.

    "added" text is not the program's: lmmagic put it there to help the model with a hole.
    The chat template presents the last four kinds in the model's own format, if it has one:
    "thinking" opens a thought and "thought" is a finished one, each at the start of a reply;
    "tools" is a JSON list of functions' schemas; "call" is the JSON of a name and its arguments.
    """

    kind: Literal["template", "inserted", "role", "added", "thinking", "thought", "tools", "call"]
    text: str
    source: str = ""  # the placeholder's expression, or why lmmagic added the text or the role
    call_id: str = ""  # of a "call", and of the role tag of its result

    @property
    def is_added(self) -> bool:
        """Whether lmmagic put it there, and not the program."""
        return self.kind == "added" or (self.kind != "inserted" and bool(self.source))


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Where a `Span` value stands in its source: `source[start:end]` is the value."""

    source: str
    start: int
    end: int
    path: str = ""  # within a record or a list, such as "guests[0].name"


@dataclass(frozen=True, slots=True)
class Hole:
    """A hole as it was filled. `text` went into the prompt and `value` into the variable."""

    name: str
    text: str
    value: Any = None
    ended: Ending = "open"
    clause: str = ""
    type: str = ""
    tokens: int = 0  # as len(TOKENS(...)) counts them
    steps: tuple[Step, ...] = ()
    notes: tuple[str, ...] = ()
    distribution: tuple[tuple[str, float], ...] = ()
    inner: tuple[Text | Hole, ...] = ()  # a nested query's text, which its value replaced
    thought: str = ""  # what the model wrote freely before the value
    spans: tuple[Excerpt, ...] = ()
    probability: float | None = None  # of a value with a shape, among those that were allowed
    kind: Literal["hole"] = "hole"

    is_added = False

    @property
    def truncated(self) -> bool:
        return self.ended == "cut" or bool(cut_holes(self.inner))

    @property
    def is_served(self) -> bool:
        """Whether a server wrote it, and so left no steps."""
        return bool(self.tokens) and not self.steps and self.ended != "given"

    @property
    def confidence(self) -> float | None:
        """The value's probability if it has a shape, and for free text its mean token's."""
        if self.probability is not None:
            return self.probability
        if self.distribution:
            return max(share for _, share in self.distribution)
        known = [s.probability for s in self.steps if s.probability is not None and not s.ends]
        if not known:
            return None
        return math.exp(sum(math.log(max(p, 1e-45)) for p in known) / len(known))


Segment = Text | Hole


def cut_holes(segments: Sequence[Segment]) -> list[Hole]:
    """The holes that were themselves cut, within nested queries too."""
    holes = [segment for segment in segments if isinstance(segment, Hole)]
    return [c for h in holes for c in ([h] if h.ended == "cut" else cut_holes(h.inner))]


@dataclass(frozen=True, slots=True)
class Verdict:
    """An `assert` or `suggest` as it was judged."""

    kind: Literal["assert", "suggest"]
    condition: str
    message: str
    line: int
    values: tuple[tuple[str, str], ...] = ()  # if it was false: its subexpressions, and their reprs

    @property
    def text(self) -> str:
        return self.message or self.condition

    @property
    def place(self) -> tuple[int, str, str]:
        """Names an assertion whose message may differ from one input to the next."""
        return self.line, self.kind, self.condition


@dataclass(frozen=True, slots=True)
class Attempt:
    """The program's state when assertions sent it back, or when it ended."""

    segments: tuple[Segment, ...]
    variables: dict[str, Any]
    failures: list[Verdict] = field(default_factory=list)
    passed: list[Verdict] = field(default_factory=list)
    number: int = 1  # in the order in which the attempts were made
    conflicts: tuple[str, ...] = ()  # sentences that name assertions which cannot hold together
    retried: str | None = None  # the hole that was decoded again because of the failures
    feedback: str | None = None  # what the model was shown for that
    follows: int | None = None  # the number of the attempt whose failures led to this one

    @property
    def holes(self) -> list[Hole]:
        return [segment for segment in self.segments if isinstance(segment, Hole)]


@dataclass(slots=True)
class Usage:
    """The LMQL paper's three counts, then the work that was really done."""

    model_queries: int = 0
    decoder_calls: int = 0
    billable_tokens: int = 0
    generated_tokens: int = 0
    computed_tokens: int = 0
    forward_passes: int = 0
    seconds: float = 0.0
    cached_tokens: int = 0  # of the prompts with which holes began
    cached_steps: int = 0  # predictions that took no pass
    requests: int = 0  # for text or scores, made of a server


@dataclass(frozen=True, slots=True)
class Pruned:
    """A hypothesis that a search followed and then gave up."""

    holes: tuple[tuple[str, tuple[str, ...]], ...]  # each hole's name and its tokens' texts
    score: float
    reason: str


@dataclass
class Result:
    """One finished run of a program. The last attempt is the one that stands."""

    prompt: str
    variables: dict[str, Any]
    attempts: list[Attempt]
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    score: float | None = 0.0  # the sum of log-probabilities after masking; None on a server
    distribution_variable: str | None = None
    error: str | None = None  # set on the trace of a run that failed
    pruned: list[Pruned] = field(default_factory=list)  # by the search that found this result
    weight: float | None = None  # under `smc`, its share among the results
    votes: list[tuple[Any, float]] = field(default_factory=list)  # each value's share under `vote`
    decoding: str = ""  # how tokens were chosen: "argmax", "sample" or "search"

    def __getattr__(self, name: str) -> Any:
        """A hole's value, as a DSPy prediction gives its fields."""
        try:
            return vars(self)["variables"][name]
        except KeyError:
            raise AttributeError(f"This result has no attribute or hole {name!r}.") from None

    def __repr__(self) -> str:
        shown = {"variables": self.variables, "truncated": self.truncated, "error": self.error}
        return f"Result({', '.join(f'{k}={v!r}' for k, v in shown.items() if v)})"

    @property
    def holes(self) -> list[Hole]:
        return self.attempts[-1].holes

    @property
    def truncated(self) -> list[str]:
        """The names of the holes that ran out of tokens."""
        return [hole.name for hole in self.holes if hole.truncated]

    @property
    def distribution_values(self) -> list[Any] | None:
        if self.distribution_variable is None:
            return None
        return [value for value, _ in self.variables[f"P({self.distribution_variable})"]]

    def __getitem__(self, index: int) -> Result:
        if index != 0:
            raise IndexError("this is one result, not a list; its holes are in .variables")
        warnings.warn("result[0] is the result itself", DeprecationWarning, stacklevel=2)
        return self

    def to_html(self) -> str:
        """The run's record, fit to be a file of its own."""
        return f'<meta charset="utf-8">{self._repr_html_()}'

    def _repr_html_(self) -> str:
        # Looked up by name, so that this module stays below the views.
        return str(importlib.import_module("lmmagic.views.html").render([self]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result as JSON. Values that JSON lacks are saved in their JSON form."""
        from pydantic_core import to_json

        document = {"format": FORMAT, "version": FORMAT_VERSION, "result": self}
        write_whole(path, to_json(document, fallback=json_form))


@dataclass(frozen=True, eq=False)
class Variant:
    """One of the runs of an exploration."""

    title: str
    results: list[Result]
    number: int = 1  # the first run's is 1
    printed: str = ""  # by a later run


def json_form(value: Any) -> Any:
    """What stands in JSON for a value that pydantic cannot write."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, Sequence | Set | ValuesView) else str(value)
