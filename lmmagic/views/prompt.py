"""The prompt, with template, inserted values, forced tokens and the model's choices told apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from lmmagic.trace import Attempt, Hole, Segment, Step, Text
from lmmagic.views import characters, remarks, wording
from lmmagic.views.markup import (
    AMBER,
    FAINT,
    GREY,
    MONO,
    RED,
    Content,
    Markup,
    badge,
    faint,
    join,
    tag,
    tint,
)
from lmmagic.views.page import Page

_PROMPT = f"{MONO};white-space:pre-wrap;overflow-wrap:break-word;line-height:1.9"
_INSERTED = f"{tint(GREY, 0.16)};border-radius:3px"
_ADDED = "border:1px dashed gray;border-radius:3px;padding:1px 0"
_THOUGHT = f"{FAINT};font-style:italic;border-left:3px dotted gray;padding-left:8px"
_ROLE = f"{FAINT};font-size:75%;font-weight:bold;text-transform:uppercase;letter-spacing:1px"
_TURN = "border-left:3px solid rgba(128,128,128,0.35);padding-left:10px;margin:4px 0"
_MARKS = {
    "forced": f"font-style:italic;border-bottom:2px dotted gray;{FAINT}",
    "picked": "font-weight:bold;border-bottom:3px double gray",
    "overruled": f"border-bottom:2px solid rgb({RED})",
    "unlikely": f"border-bottom:2px solid rgb({RED});{tint(AMBER, 0.4)}",
}
_SIGNS = ("unlikely", "picked", "overruled", "forced")  # of a character's tokens, the first shows
_MEANINGS = {
    "forced": "forced",
    "picked": "yours",
    "overruled": "favourite masked",
    "unlikely": "⚠ very unlikely",
}
_LONGEST_UNFOLDED = 20_000


def prompt(page: Page, attempt: Attempt, is_plain: bool = False) -> Markup:
    """In a plain one, as while a run streams, no token can be clicked."""
    turns: list[tuple[Text | None, list[Segment]]] = [(None, [])]
    for segment in attempt.segments:
        if segment.kind == "role":
            turns.append((segment, []))
        else:
            turns[-1][1].append(segment)
    blocks = []
    for role, segments in turns:
        text = [_segment(page, attempt, segment, is_plain) for segment in segments]
        blocks.append(_turn(role, text) if role else join(text))
    return tag("div.lmm-prompt", blocks, style=_PROMPT)


def _turn(role: Text, text: Content) -> Markup:
    name = role.text + " · added by lmmagic" * role.is_added
    heading = tag("div.lmm-role", name, style=_ROLE, title=role.source or None)
    style = _TURN.replace("solid", "dashed") if role.is_added else _TURN
    return tag("div", heading, text, style=style)


def legend(page: Page, attempt: Attempt) -> Markup:
    """Only what the prompt shows."""
    marks = {_mark(step) for hole in attempt.holes for step in hole.steps}
    entries = [tag("span", "template")]
    if any(segment.kind == "inserted" for segment in attempt.segments):
        entries.append(tag("span", "inserted", style=_INSERTED))
    if additions := remarks.additions(attempt):
        entries.append(tag("span", "added by lmmagic", style=_ADDED))
    entries += [
        tag("span", "the model’s choice", style=tint(page.hue(hole.name)))
        for hole in attempt.holes[:1]
    ]
    entries += [tag("span", _MEANINGS[m], style=_MARKS[m]) for m in _MARKS if m in marks]
    spaced = ((entry, " \u2003") for entry in entries)
    return join(
        tag("div.lmm-legend", spaced, style="font-size:80%;margin:6px 0"),
        tag("div.lmm-additions", faint(additions)) if additions else None,
    )


def _segment(page: Page, attempt: Attempt, segment: Segment, is_plain: bool) -> Content:
    if isinstance(segment, Hole):
        return [_thought(attempt, segment), _hole(page, attempt, segment, is_plain)]
    if segment.kind in wording.PARTS:
        title = wording.PARTS[segment.kind] + " · added by lmmagic" * segment.is_added
        return _aside(title, segment.text)
    if segment.is_added:
        return _added(attempt, segment)
    return _inserted(segment, is_plain) if segment.kind == "inserted" else segment.text


def _added(attempt: Attempt, segment: Text) -> Content:
    if any(hole.thought and hole.thought.strip() == segment.text.strip() for hole in attempt.holes):
        return _aside("the model’s draft", segment.text.strip())
    before, text, after = segment.text.partition(segment.text.strip("\n") or "\n")
    return [before, tag("span.lmm-added", text, style=_ADDED, title=segment.source), after]


def _thought(attempt: Attempt, hole: Hole) -> Markup | None:
    thought = wording.thought(attempt, hole)
    return _aside(f"thought before {hole.name}", thought) if thought else None


def _aside(title: str, text: str) -> Markup:
    return tag("div.lmm-thought", tag("div.lmm-role", title, style=_ROLE), text, style=_THOUGHT)


def _inserted(segment: Text, is_plain: bool) -> Markup:
    shown, remark = wording.folded(segment)
    title = f"{{{segment.source}}}" if segment.source else None
    if not remark:
        return tag("span.lmm-inserted", shown, style=_INSERTED, title=title, dir="auto")
    rest = None if is_plain else wording.brief(segment.text[len(shown) :], _LONGEST_UNFOLDED)
    summary = tag("summary", shown, tag("i", remark), style="cursor:pointer")
    return tag("details.lmm-inserted", summary, rest, style=_INSERTED, title=title)


def _hole(page: Page, attempt: Attempt, hole: Hole, is_plain: bool) -> Markup:
    pieces = _pieces(hole)
    rest = hole.text[len("".join(pieces)) :]
    tokens: Content
    if is_plain:  # like tokens share a span
        runs = itertools.groupby(zip(hole.steps, pieces, strict=True), lambda p: _mark(p[0]))
        tokens = [
            tag("span", "".join(text for _, text in run), style=_MARKS.get(mark))
            for mark, run in runs
        ]
    else:
        tokens = list(_tokens(hole.steps, pieces, page.number(attempt, hole)))
    return tag(
        "span.lmm-hole",
        page.label(hole.name, hole.clause or None),
        tag("span", tokens, rest, style=tint(page.hue(hole.name)), dir="auto"),
        badge("✂ cut", AMBER) if hole.truncated else None,
        "▍" if is_plain and hole.ended == "open" else None,
    )


def _tokens(steps: Sequence[Step], pieces: list[str], number: int) -> Iterator[Markup]:
    """The tokens of one character are spans within each other, so each can be selected."""
    for cluster in characters.clusters(steps):
        first, text = cluster[0], "".join(pieces[index] for index in cluster)
        marks = {_mark(steps[index]) for index in cluster}
        mark = next((sign for sign in _SIGNS if sign in marks), "")
        inner: Content = text
        for index in reversed(cluster[1:]):
            inner = tag("span", inner, data_at=f"{number}.{index}")
        signs = {"end": steps[first].ends, "flag": mark == "unlikely", "break": text[:1] == "\n"}
        name = "span" + "".join(f".lmm-{sign}" for sign, applies in signs.items() if applies)
        yield tag(name, inner, data_at=f"{number}.{first}", style=_MARKS.get(mark))


def _pieces(hole: Hole) -> list[str]:
    """Each step's part of the hole's text, which a stop, a type or a decorator may have changed."""
    start = "".join(step.text for step in hole.steps).find(hole.text)
    if start < 0:
        return [hole.text if index == 0 else "" for index in range(len(hole.steps))]
    edges = itertools.accumulate((len(step.text) for step in hole.steps), initial=-start)
    return [hole.text[max(a, 0) : max(b, 0)] for a, b in itertools.pairwise(edges)]


def _mark(step: Step) -> str:
    if step.picked or step.ends:
        return "picked" if step.picked else ""
    if wording.is_flagged(step):
        return "unlikely"
    return "forced" if step.forced else "overruled" if step.overruled else ""
