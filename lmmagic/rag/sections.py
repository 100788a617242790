"""Markdown as plain text, in sections that know their headings and their page."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

Page = tuple[int | None, str]  # its number, if the format has pages, and its Markdown
_FRONT_MATTER = re.compile(r"\A---\n(\w[\w-]*:.*?)\n(?:---|\.\.\.)$", re.DOTALL | re.MULTILINE)
_REST_OF_SENTENCE = re.compile(r".*?[.!?](?:\s+|$)")


@dataclass(frozen=True)
class Section:
    text: str
    headings: tuple[str, ...] = ()
    page: int | None = None


@dataclass
class _Block:
    text: str
    page: int | None
    level: int = 0  # of a heading
    is_prose: bool = False


def sections_of(pages: Iterable[Page]) -> list[Section]:
    """Each block is a line. A heading holds until the next of its level, across pages."""
    blocks = [block for page in pages for block in _blocks(*page) if block.text]
    for before, after in itertools.pairwise(blocks):
        _mend_sentence(before, after)
    above: list[_Block] = []
    lines: list[Section] = []
    for block, following in itertools.pairwise([*blocks, _Block("", None, level=1)]):
        if block.level:
            above = [heading for heading in above if heading.level < block.level]
        # A heading with nothing under it, such as a title slide, is itself the text.
        if block.text and (not block.level or 0 < following.level <= block.level):
            lines.append(Section(block.text, tuple(one.text for one in above), block.page))
        if block.level:
            above.append(block)
    return [
        Section("\n".join(line.text for line in run), *place)
        for place, run in itertools.groupby(lines, lambda line: (line.headings, line.page))
    ]


def _mend_sentence(before: _Block, after: _Block) -> None:
    """A sentence that runs over a page's end stays whole, on the page where it begins."""
    if before.page == after.page or not (before.is_prose and after.is_prose and before.text):
        return
    is_open = before.text[-1].isalpha() or before.text[-1] in ",;"
    if is_open and (rest := _REST_OF_SENTENCE.match(after.text)):
        before.text, after.text = f"{before.text} {rest[0].strip()}", after.text[rest.end() :]


def _blocks(page: int | None, markdown: str) -> Iterator[_Block]:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    if front := _FRONT_MATTER.match(markdown):
        yield _Block(front[1], page)
        markdown = markdown[front.end() :]
    # With HTML off, what looks like a tag, as in <name>, is kept as text.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 100}).enable("table")
    yield from _within(SyntaxTreeNode(parser.parse(markdown)), page)


def _within(parent: Any, page: int | None) -> Iterator[_Block]:
    for node in parent.children:
        if node.type == "heading":
            yield _Block(_plain(node).strip(), page, level=int(node.tag[1]))
        elif node.type == "paragraph":
            is_numbered = parent.type == "list_item" and parent.info and not node.previous_sibling
            number = f"{parent.info}{parent.markup} " if is_numbered else ""
            yield _Block(number + _plain(node).strip(), page, is_prose=parent.is_root)
        elif node.type in ("fence", "code_block"):
            yield _Block(node.content.strip("\n"), page)
        elif node.type == "table":
            yield from (_Block(line, page) for line in _table_lines(node))
        else:
            yield from _within(node, page)


def _table_lines(table: Any) -> list[str]:
    """Each row repeats the header, so that it can be read, and quoted, alone."""
    rows = (row for part in table.children for row in part.children)
    header, *body = ([_plain(cell).strip() for cell in row.children] for row in rows)
    lines = [
        "; ".join(
            f"{name}: {cell}" if name else cell
            for name, cell in zip(header, cells, strict=True)
            if cell
        )
        for cells in body
    ]
    return lines if any(lines) else ["; ".join(filter(None, header))]


def _plain(node: Any) -> str:
    if node.type in ("softbreak", "hardbreak"):
        return " " if node.type == "softbreak" else "\n"
    if node.type == "image":
        return " "
    if not node.children:
        return str(node.content) if node.token else ""
    text = "".join(map(_plain, node.children))
    address = str(node.attrs.get("href", "")) if node.type == "link" else ""
    is_outside = "://" in address and "://" not in text
    return f"{text} ({address})" if is_outside else text
