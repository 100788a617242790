"""One token: what the model wanted, what was allowed, and the state of each clause."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from lmmagic.trace import Alternative, ClauseState, Hole, Match, Step
from lmmagic.views import remarks, wording
from lmmagic.views.characters import spelt, step_label
from lmmagic.views.markup import (
    GREEN,
    GREY,
    RED,
    Content,
    Markup,
    badge,
    bar,
    faint,
    row,
    table,
    tag,
    verbatim,
)
from lmmagic.views.page import Page

_TRUTH = {True: " true", False: " false", None: ""}
_STATES = {
    "FIN": "final: no later token can change it",
    "VAR": "variable: later tokens may change it",
    "INC": "it can only grow",
    "DEC": "it can only shrink",
}


def panel(page: Page, hole: Hole, index: int) -> Markup:
    step, label = hole.steps[index], step_label(hole.steps, index)
    result = page.result_of(hole)
    why = remarks.passed_over(result, hole, index) if result else ""
    facts = f"step {index + 1} of {len(hole.steps)} · {wording.counted(step.allowed, 'token')}"
    mass = step.masked_mass
    masked = "" if mass is None else f" · {wording.percent(mass)} of the probability masked"
    return tag(
        "div.lmm-panel",
        tag(
            "div.lmm-title",
            [page.label(hole.name), " ", _token(label), " "],
            faint(facts, " allowed", masked),
        ),
        tag("p", _story(step, label, why)),
        tag(
            "div.lmm-columns",
            _table(_candidate(step, o) for o in _ranked(step, label)),
            _clauses(step.states),
        ),
    )


def after(step: Step) -> float | None:
    return None if step.probability is None else step.after_masking(step.probability)


def matches(step: Step, found: Sequence[Match]) -> Content:
    """What a search found at this step."""
    if not found:
        return faint("No token is spelt like that.")
    later = [s.clause for s in step.states if s.remark == "judged when the hole ends"]
    caveat = ["Allowed means not masked. ", verbatim(" and ".join(later)), " is judged at the end."]
    return [_table(_match(step, match) for match in found), faint(caveat) if later else None]


def _table(rows: Iterable[Markup]) -> Markup:
    return table(["Token", "Before the mask", "After the mask", "Verdict"], rows, "candidates")


def _token(label: str) -> Markup:
    return tag("code", label)


def _story(step: Step, label: str, why: str) -> Iterator[Content]:
    if step.probability is None or not step.alternatives:
        yield "The run ended before this token was scored."
        return
    first, share = step.alternatives[0], wording.percent(step.probability)
    wanted = _token(spelt(first.text)), f" ({wording.percent(first.probability)})"
    if first.removed_by and first.ends:
        yield "The model went on to ", wanted, ", which cannot be part of the value. "
    elif first.removed_by:
        yield "The model wanted ", wanted, ", which was removed by ", _clause(first), ". "
    elif not _is_chosen(step, first):
        yield "The model’s favourite was ", wanted, ", and it was allowed. "
    if step.picked:
        yield f"You chose this, and the model gave it {share}."
    elif step.ends:
        yield f"The hole ended here: the tokens that end it had {share} together."
    elif step.forced and step.allowed == 1:
        yield f"Only one token was allowed, so it was forced. The model gave it {share}."
    elif step.forced:
        yield f"This token was put in to meet a clause. The model gave it {share}."
    elif _is_chosen(step, first):
        yield f"The model’s favourite was allowed, and it was taken ({share})."
    else:
        yield "The decoder took ", _token(label), f" ({share}).", " " * bool(why), why
    if wording.is_flagged(step):
        yield " ", tag("b", "⚠ The model itself would hardly have written this.")


def _clause(other: Alternative) -> Markup:
    return verbatim(wording.brief(other.removed_by))


def _is_chosen(step: Step, other: Alternative) -> bool:
    return other.token == step.token


def _ranked(step: Step, label: str) -> list[Alternative]:
    shown = [*step.alternatives, *step.best_allowed]
    if step.probability is not None and not any(_is_chosen(step, other) for other in shown):
        shown.append(Alternative(step.text or label, step.probability, None, step.token, step.ends))
    return shown


def _candidate(step: Step, other: Alternative) -> Markup:
    is_chosen = _is_chosen(step, other)
    verdict: Content = "◀ chosen" if is_chosen else "✓ allowed"
    if other.ends:
        verdict = "◀ ended the hole" if is_chosen else "∎ would end the hole"
    elif other.removed_by:
        verdict = ["✗ ", _clause(other)]
    token, share = _token(spelt(other.text)), step.after_masking(other.probability)
    return _row(other, token, share, verdict, () if is_chosen else (other.token,))


def _match(step: Step, match: Match) -> Markup:
    if len(match.tokens) == 1:
        return _candidate(step, match)
    pieces = [_token(spelt(piece)) for piece in match.pieces]
    verdict: Content = f"✓ allowed, as {len(match.tokens)} tokens"
    if match.last is not None:
        where = [pieces[match.last], f" (piece {match.last + 1} of {len(pieces)})"]
        verdict = ["✗ refused at ", where, " by ", _clause(match)]
        if not match.removed_by:
            verdict = ["∎ the hole would end at ", where]
    shown = [(piece, " ") for piece in pieces]
    return _row(match, shown, match.kept_share, verdict, match.tokens)


def _row(
    other: Alternative, label: Content, share: float | None, verdict: Content, offer: Sequence[int]
) -> Markup:
    """`offer` has the tokens that Branch would take: none, for the row that was chosen."""
    is_kept = other.ends or not other.removed_by
    # It becomes a button while a kernel listens.
    pick = tag("span", data_pick=",".join(map(str, offer))) if is_kept and offer else None
    return row(
        [
            label if is_kept else tag("del", label),
            bar(other.probability, "before" if is_kept else "removed"),
            bar(share if is_kept else 0.0, "after"),
            [verdict, pick],
        ],
        "masked" if not is_kept else "" if offer else "chosen",
    )


def _clauses(states: tuple[ClauseState, ...]) -> Markup | None:
    rows = ([[tag("div", verbatim(wording.brief(s.clause))), _state(s)]] for s in states)
    return table(["Clauses, before this token"], rows, "clauses") if states else None


def _state(state: ClauseState) -> Iterator[Content]:
    colour = GREY if state.holds is None else GREEN if state.holds else RED
    kind = "FIN" if state.final else "VAR"
    yield badge(kind + _TRUTH[state.holds], colour, _STATES[kind])
    for kind, amount in (("INC", state.grows), ("DEC", state.shrinks)):
        if amount:
            yield " ", badge(f"{kind} {amount}", GREY, _STATES[kind])
    if state.remark:
        yield " ", faint(state.remark)
