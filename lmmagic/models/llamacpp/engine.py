"""Branches and batches as sequences that share llama.cpp's KV cache, which outlives the cell."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from dataclasses import dataclass

import llama_cpp

from lmmagic.errors import ModelError
from lmmagic.models.llamacpp.handles import Context, Entry, Weights
from lmmagic.models.local import PASS_TOKENS, RememberedRows
from lmmagic.models.prefixes import shared_length
from lmmagic.models.protocol import Logits, ModelOutput, Request, Tokens

_SEQUENCES = 64
_STATEFUL_SEQUENCES = 16  # each has a whole state of its own
_REWOUND = 4  # the last tokens of a prompt, which token healing may take back
_WORTH_KEEPING = 16  # tokens; a shorter tail is cut off to make way for another
_ROWS_IN_A_PASS = 128  # llama.cpp keeps the largest buffer of logits that it has needed


@dataclass(eq=False)
class _Job:
    """A request, and the rows that it has so far."""

    request: Request
    prediction: ModelOutput

    @property
    def missing(self) -> int:
        """The position of the first token whose logits are still wanted."""
        return len(self.request.tokens) - self.request.rows + len(self.prediction.rows)

    @property
    def is_done(self) -> bool:
        return len(self.prediction.rows) == self.request.rows


@dataclass(eq=False)
class _Extension:
    """What one sequence will hold after the pass, of which it holds `start` tokens before."""

    tokens: Tokens
    start: int
    source: int | None
    wanted: set[int]
    jobs: list[_Job]
    sequence: int = -1
    is_snapshot: bool = False


class SequenceEngine:
    pass_cost = 4.0

    def __init__(self, weights: Weights, cells: int, threads: int | None) -> None:
        model = weights.pointer
        self._weights, self._threads = weights, threads
        self._window = llama_cpp.llama_model_n_swa(model)
        # A recurrent state can be extended or copied, but not rewound.
        self._is_stateful = bool(
            llama_cpp.llama_model_is_recurrent(model) or llama_cpp.llama_model_is_hybrid(model)
        )
        self._count = _STATEFUL_SEQUENCES if self._is_stateful else _SEQUENCES
        self.most_branches = self._count // 2 if self._is_stateful else self._count
        self._remembered = RememberedRows()
        self._start(max(min(cells, 2**14), PASS_TOKENS))

    def _start(self, cells: int) -> None:
        self._is_consistent = False
        vars(self).pop("_context", None)  # so that two are never in memory
        self._context = Context(self._weights, cells, self._count, self._threads)
        self.capacity = cells
        self._held: dict[int, Tokens] = {}  # by sequence, least recently used first
        self._snapshots: set[int] = set()  # sequences that are copied, and never extended
        self._is_consistent = True

    def recall(self, request: Request) -> ModelOutput | None:
        job = _Job(request, ModelOutput([]))
        self._collect(job, {})
        return job.prediction if job.is_done else None

    def predict(self, requests: Sequence[Request]) -> list[ModelOutput]:
        longest = max(len(request.tokens) + len(request.draft) for request in requests)
        if longest > self.capacity:  # the bound gives way only to a prompt that is longer
            self._start(longest + longest // 4)
        elif not self._is_consistent:  # an interrupt came during a pass
            self._start(self.capacity)
        jobs = [_Job(request, ModelOutput([])) for request in requests]
        waiting, width = jobs, self._count // 2
        computed: dict[Tokens, Logits] = {}
        while waiting := [job for job in waiting if not self._collect(job, computed)]:
            extensions = self._plan(waiting, width)
            if (rows := self._forward(extensions)) is None:
                width = len(extensions) // 2
            if not width:
                raise ModelError(f"llama.cpp finds no room for a prompt of {longest} tokens.")
            computed = rows or {}
        return [job.prediction for job in jobs]

    def _collect(self, job: _Job, computed: dict[Tokens, Logits]) -> bool:
        """Take the rows that are known. Returns whether that was all."""
        while not job.is_done:
            prefix = job.request.tokens[: job.missing + 1]
            if (row := computed.get(prefix, self._remembered.get(prefix))) is None:
                return False
            self._remembered.keep(prefix, row)
            job.prediction.rows.append(row)
        return True

    def _plan(self, waiting: list[_Job], width: int) -> list[_Extension]:
        """As many jobs as fit in one pass. Those that lie along one path share a sequence."""
        known = sorted((tokens, sequence) for sequence, tokens in self._held.items())
        extensions: list[_Extension] = []
        room, rows = PASS_TOKENS, _ROWS_IN_A_PASS
        for job in waiting:
            tokens = job.request.tokens + (() if self._is_stateful else job.request.draft)
            start, source = self._resumable(tokens[: job.missing], known)
            if self._is_stateful and (end := self._snapshot_end(job, start, waiting)):
                is_reached = end <= start + PASS_TOKENS
                part = tokens[: min(end, start + PASS_TOKENS)]
                return extensions or [_Extension(part, start, source, set(), [job], -1, is_reached)]
            may_share = [] if self._is_stateful else extensions
            siblings = (s for s in may_share if (s.source, s.start) == (source, start))
            overlaps = {
                s: start + shared_length(s.tokens[start:], tokens[start:]) for s in siblings
            }
            planned = max(overlaps.values(), default=0)
            tokens = tokens[: min(max(planned, start) + room, job.missing + rows)]
            along = (s for s, n in overlaps.items() if n == min(len(s.tokens), len(tokens)))
            extension = next(along, None)
            if len(tokens) <= start or (extension is None and len(extensions) == width):
                continue
            if extension is None:
                extensions.append(extension := _Extension(tokens, start, source, set(), []))
            new = max(len(tokens) - max(planned, start), 0)
            wanted = set(range(job.missing, len(tokens))) - extension.wanted
            extension.tokens = max(extension.tokens, tokens, key=len)
            extension.wanted |= wanted
            extension.jobs.append(job)
            room, rows = room - new, rows - len(wanted)
            if not (room and rows):
                break
        return extensions

    def _snapshot_end(self, job: _Job, start: int, waiting: list[_Job]) -> int:
        """Where a long prefill stops to keep a recurrent state: at a fork, or near its end."""
        first, last = start + _WORTH_KEEPING, job.missing - _REWOUND
        if last < first:
            return 0
        others = (*self._held.values(), *(other.request.tokens for other in waiting))
        forks = (shared_length(job.request.tokens, tokens) for tokens in others)
        return min((fork for fork in forks if first <= fork < last), default=last)

    def _resumable(self, tokens: Tokens, known: list[tuple[Tokens, int]]) -> tuple[int, int | None]:
        """How many of the tokens need no computing, and the sequence that holds them."""
        if self._is_stateful:
            usable = [(len(held), s) for held, s in known if tokens[: len(held)] == held]
            return max(usable, default=(0, None))
        place = bisect.bisect_left(known, (tokens,))
        nearest = known[max(place - 1, 0) : place + 1]
        found = [(shared_length(held, tokens), sequence) for held, sequence in nearest]
        length, sequence = max(found, key=lambda pair: pair[0], default=(0, None))
        if sequence is None or not length:
            return 0, None
        # llama.cpp reuses the cells that have slid out of a sequence's window.
        is_whole = self._context.first_position(sequence) <= max(length - self._window, 0)
        return (length, sequence) if is_whole else (0, None)

    def _forward(self, extensions: list[_Extension]) -> dict[Tokens, Logits] | None:
        """The logits by prefix, or None if the extensions do not fit in the cache together."""
        self._is_consistent = False
        self._assign(extensions)
        together = [[one] for one in extensions] if self._is_stateful else [extensions]
        groups = [group for some in together for group in _shared_tokens(some)]
        entries = [
            Entry(
                group[0].tokens[position],
                position,
                [extension.sequence for extension in group],
                any(position in extension.wanted for extension in group),
            )
            for position, group in groups
        ]
        idle = list(self._held)[: -len(extensions)]
        while (rows := self._context.decode(entries)) is None and idle:
            self._drop(idle.pop(0))
        if rows is not None:
            self._held.update((extension.sequence, extension.tokens) for extension in extensions)
            self._snapshots.update(one.sequence for one in extensions if one.is_snapshot)
        self._is_consistent = True
        if rows is None:
            return None
        for _, group in groups:
            group[0].jobs[0].prediction.computed_tokens += 1
        for job in (job for extension in extensions for job in extension.jobs):
            job.prediction.forward_passes += 1
        asked = (pair for pair, entry in zip(groups, entries, strict=True) if entry.gives_logits)
        computed = dict(zip((g[0].tokens[: p + 1] for p, g in asked), rows, strict=True))
        for prefix, row in computed.items():
            self._remembered.keep(prefix, row)
        return computed

    def _assign(self, extensions: list[_Extension]) -> None:
        """Give each extension a sequence that holds just its start."""
        heirs = {
            s.source: s
            for s in extensions
            if s.source is not None
            and s.source not in self._snapshots
            and len(self._held[s.source]) - s.start < _WORTH_KEEPING
        }
        busy = {extension.source for extension in extensions}
        for snapshot in self._snapshots & busy:
            self._held[snapshot] = self._held.pop(snapshot)  # so it counts as just used
        for extension in sorted(extensions, key=lambda s: s in heirs.values()):  # copy, then cut
            if extension.source is not None and extension in heirs.values():
                extension.sequence = extension.source
                if len(self._held.pop(extension.source)) > extension.start:
                    self._context.cut(extension.source, extension.start)
            else:
                extension.sequence = self._free_sequence(busy)
                busy.add(extension.sequence)
                if extension.source is not None:
                    self._context.share(extension.source, extension.sequence, extension.start)
            self._held[extension.sequence] = extension.tokens[: extension.start]

    def _free_sequence(self, busy: set[int | None]) -> int:
        if len(self._held) == self._count:
            self._drop(next(sequence for sequence in self._held if sequence not in busy))
        return next(sequence for sequence in range(self._count) if sequence not in self._held)

    def _drop(self, sequence: int) -> None:
        del self._held[sequence]
        self._snapshots.discard(sequence)
        self._context.cut(sequence, 0)


def _shared_tokens(extensions: list[_Extension]) -> list[tuple[int, list[_Extension]]]:
    """Each token to compute, once: its position, and the extensions that have it in common."""
    found: dict[tuple[object, int], tuple[int, list[_Extension]]] = {}
    for extension in extensions:
        before: object = extension.source, extension.start
        for position in range(extension.start, len(extension.tokens)):
            shared = found.setdefault((before, extension.tokens[position]), (position, []))
            shared[1].append(extension)
            before = id(shared)
    return list(found.values())
