"""Beams and samples as a tree of their common beginnings, with the branches that were pruned."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from lmmagic.trace import Hole, Pruned, Result
from lmmagic.views import wording
from lmmagic.views.markup import (
    FAINT,
    GREEN,
    MONO,
    Content,
    Markup,
    badge,
    bidi,
    faint,
    folded,
    join,
    section,
    tag,
)
from lmmagic.views.page import Page

_Piece = tuple[bool, str]  # whether it is a hole's name, and that name or a token's text
_RESULTS_SHOWN = 64
_LEVELS_INDENTED = 10  # deeper ones would leave no room for their text
_PIECES_OF_CONTEXT = 3


@dataclass
class _Node:
    children: dict[_Piece, _Node] = field(default_factory=dict)
    ends: list[Markup] = field(default_factory=list)
    pruned: list[Markup] = field(default_factory=list)  # those that part from the results here


def tree(page: Page, results: Sequence[Result]) -> Markup | None:
    """It grows downwards and its lines wrap, so that it fits any width."""
    pruned = results[0].pruned
    if len(results) == 1 and not pruned:
        return None
    root = _Node()
    for rank, result in enumerate(results[:_RESULTS_SHOWN], 1):
        node = root
        for piece in _pieces((hole.name, _texts(hole)) for hole in result.holes):
            node = node.children.setdefault(piece, _Node())
        node.ends.append(join(badge(f"result {rank}", GREEN), " ", faint(_merit(result))))
    for lost in pruned:
        _hang(page, root, lost)
    summary = wording.counted(len(results), "result") + f", {len(pruned)} pruned" * bool(pruned)
    if len(results) > _RESULTS_SHOWN:
        summary += f"; the first {_RESULTS_SHOWN} results are drawn"
    style = f"{MONO};white-space:pre-wrap;line-height:1.7"
    drawing = tag("div.lmm-tree", _branches(page, root, 0), _pruned(root.pruned), style=style)
    return section("Tree", summary, drawing, is_open=True)


def _merit(result: Result) -> str:
    """A line may break between its parts, and not within one."""
    parts = filter(None, [wording.weight(result), wording.score(result)])
    return " · ".join(part.replace(" ", "\N{NO-BREAK SPACE}") for part in parts)


def _texts(hole: Hole) -> list[str]:
    return [step.text for step in hole.steps] or [hole.text]


def _pieces(holes: Iterable[tuple[str, Sequence[str]]]) -> list[_Piece]:
    return [
        piece
        for name, texts in holes
        for piece in [(True, name), *((False, text) for text in texts if text)]
    ]


def _hang(page: Page, root: _Node, lost: Pruned) -> None:
    pieces, node, shared = _pieces(lost.holes), root, 0
    while shared < len(pieces) and pieces[shared] in node.children:
        node, shared = node.children[pieces[shared]], shared + 1
    context = pieces[max(shared - _PIECES_OF_CONTEXT, 0) : shared]
    node.pruned.append(
        tag(
            "div",
            bidi(
                ["…" * (len(context) < shared), _written(page, context)],
                tag("del", _written(page, pieces[shared:]), style=FAINT),
            ),
            faint(f" ✂ {lost.reason} at log p {lost.score:.2f}"),
        )
    )


def _written(page: Page, pieces: Iterable[_Piece]) -> Content:
    return [page.label(text) if is_name else text.replace("\n", "↵") for is_name, text in pieces]


def _pruned(entries: list[Markup]) -> Markup | None:
    heading = faint(wording.counted(len(entries), "pruned branch", "pruned branches"))
    return folded(heading, entries) if entries else None


def _branches(page: Page, parent: _Node, depth: int) -> Iterator[Markup]:
    for piece, node in parent.children.items():
        pieces, pruned = [piece], list(node.pruned)
        while len(node.children) == 1 and not node.ends:
            ((piece, node),) = node.children.items()
            pieces.append(piece)
            pruned += node.pruned
        indent = "border-left:1px solid gray;padding-left:14px;margin-left:4px"
        yield tag(
            "div.lmm-twig",
            tag("div", bidi(_written(page, pieces)), ((" ", end) for end in node.ends)),
            _pruned(pruned),
            tag("div", _branches(page, node, depth + 1)),
            style=indent if 0 < depth <= _LEVELS_INDENTED else None,
        )
