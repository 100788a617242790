"""Markdown as plain text, in sections that know their headings and their page."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

Page = tuple[int | None, str]  # its number, if the format has pages, and its Markdown
_FRONT_MATTER = re.compile(r"\A---\n(\w[\w-]*:.*?)\n(?:---|\.\.\.)$", re.DOTALL | re.MULTILINE)
_BOLD_HEADING = re.compile(r"(\d+[.\d]* )?[^\d.:!]{1,60}:?")
_BOLD_LEVEL = 7  # below every real heading
_QUANTITY = re.compile(r"(?!(19|20)\d\d$).*\d")  # a year may head a column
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
        elif page is None and parent.is_root and _is_bold_heading(node):
            yield _Block(_plain(node).strip(" :"), page, level=_BOLD_LEVEL)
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
    rows = [row for part in table.children for row in part.children]
    header, *body = ([_plain(cell).strip() for cell in row.children] for row in rows)
    if len(header) == 2 and not (_is_bold(rows[0].children[1]) or _heads(header[1], body)):
        # Markdown makes a header of any first row, even in a list of names and their values.
        return [": ".join(filter(None, cells)) for cells in (header, *body)]
    lines = [
        "; ".join(
            f"{name}: {cell}" if name else cell
            for name, cell in zip(header, cells, strict=True)
            if cell
        )
        for cells in body
    ]
    return lines if any(lines) else ["; ".join(filter(None, header))]


def _heads(name: str, body: list[list[str]]) -> bool:
    return not _QUANTITY.match(name) and all(re.search(r"\d", cells[1]) for cells in body)


def _is_bold_heading(node: Any) -> bool:
    """People make a line bold where they mean a heading. A PDF's were inferred already."""
    return _is_bold(node) and bool(_BOLD_HEADING.fullmatch(_plain(node)))


def _is_bold(node: Any) -> bool:
    """Of a paragraph or a cell, from end to end."""
    inlines = node.children if node.type in ("paragraph", "th") else []
    parts = [part for inline in inlines for part in inline.children if _plain(part).strip()]
    return bool(parts) and all(part.type == "strong" for part in parts)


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
