"""Builds HTML in which all text stays text.

Sanitisers drop style sheets, so what a view needs to be legible is in its tags and inline styles.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

from lmmagic.views import wording

# MathJax finds its delimiters within one text node, so each possible one gets a node of its own.
_APART = {ord(character): f"<span>{character}</span>" for character in "$\\"}
_TEXT = {
    **{code: shown.translate(_APART) for code, shown in wording.VISIBLE_CONTROLS.items()},
    **{ord(character): escape(character) for character in "&<>"},
    **_APART,
}
_VOID = ("br", "input")
_WRAPPED = "white-space:pre-wrap;overflow-wrap:break-word"

FAINT = "opacity:0.72"
LEFT = "text-align:left"
MONO = "font-family:monospace"
RED, GREEN, AMBER = "229,72,77", "48,164,108", "240,160,0"
BLUE, GREY = "59,130,246", "128,128,128"


class Markup(str):
    """HTML that is ready. Any other string is text."""


Content: TypeAlias = "str | None | Iterable[Content]"


def join(*contents: Content) -> Markup:
    return Markup("".join(map(_written, contents)))


def _written(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else content.translate(_TEXT)
    return "".join(map(_written, content)) if content else ""


def tag(name: str, /, *contents: Content, **attributes: str | float | None) -> Markup:
    """`name` may carry classes, as in "div.lmm-note". An attribute that is None is left out."""
    name, *classes = name.split(".")
    opening = f'{name} class="{" ".join(classes)}"' if classes else name
    for key, value in attributes.items():
        if value is not None:
            text = escape(str(value)).translate(wording.VISIBLE_CONTROLS)
            opening += f' {key.replace("_", "-")}="{text}"'
    if name in _VOID:
        return Markup(f"<{opening}>")
    return Markup(f"<{opening}>{''.join(map(_written, contents))}</{name}>")


def tint(colour: str, strength: float = 0.18) -> str:
    """A translucent background, which suits light and dark pages alike."""
    return f"background-color:rgba({colour},{strength})"


def faint(*contents: Content) -> Markup:
    return tag("small", *contents, style=FAINT)


def badge(text: str, colour: str, title: str | None = None) -> Markup:
    style = f"{tint(colour, 0.22)};padding:1px 6px;border-radius:9px;white-space:nowrap"
    return tag("span.lmm-badge", text, style=style, title=title)


def note(*contents: Content, colour: str = AMBER) -> Markup:
    style = f"{tint(colour, 0.12)};border-left:3px solid rgb({colour});padding:4px 8px;margin:6px 0"
    return tag("div.lmm-note", *contents, style=f"{style};{_WRAPPED}")


def verbatim(*contents: Content) -> Markup:
    return tag("span.lmm-verbatim", *contents, style=f"{MONO};white-space:pre-wrap")


def bidi(*contents: Content) -> Markup:
    """Text that runs in its own direction, as Arabic does, whatever stands around it."""
    return tag("bdi", *contents)


def textarea(text: str, **attributes: str | float | None) -> Markup:
    """It holds raw text, in which spans would show, and it drops a first line break."""
    return tag("textarea", Markup(f"\n{escape(text)}"), dir="auto", **attributes)


def bar(share: float | None, kind: str = "plain") -> Markup:
    if share is None:
        return Markup("–")
    # Bars and cells are written out, since a long hole has thousands and `tag` costs more.
    meter = f'<meter class="lmm-{kind}" value="{share:.3f}" style="--m:{share:.1%}"></meter>'
    return Markup(f"<nobr>{meter} {_written(wording.percent(share))}</nobr>")


def table(
    header: Sequence[Content], rows: Iterable[Iterable[Content] | Markup], kind: str = "plain"
) -> Markup:
    """A row is its cells' contents, or a `tr` that is ready."""
    head = tag("tr", _cells("th", header))
    body = (cells if isinstance(cells, Markup) else row(cells) for cells in rows)
    return tag("div.lmm-scroll", tag(f"table.lmm-{kind}", tag("thead", head), tag("tbody", body)))


def row(cells: Iterable[Content], kind: str = "") -> Markup:
    return tag(f"tr.lmm-{kind}" if kind else "tr", _cells("td", cells))


def _cells(name: str, cells: Iterable[Content]) -> Markup:
    return Markup("".join([f'<{name} style="{LEFT}">{_written(c)}</{name}>' for c in cells]))


def section(title: str, summary: Content, *contents: Content, is_open: bool = False) -> Markup:
    heading = tag("summary", tag("b", title), " ", faint(summary))
    return tag("details.lmm-section", heading, *contents, open="" if is_open else None)


def folded(summary: Content, *contents: Content) -> Markup:
    return tag("details", tag("summary", summary), *contents)
