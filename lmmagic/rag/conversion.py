"""PDF, Word, PowerPoint, HTML, notebooks and reStructuredText as Markdown, through xberg."""

from __future__ import annotations

import asyncio
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from lmmagic.errors import warn_user
from lmmagic.rag.errors import DocumentError
from lmmagic.rag.sections import Page

_OFFICE = "application/vnd.openxmlformats-officedocument"
MEDIA_TYPES = {
    ".pdf": "application/pdf",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".html": "text/html",
    ".htm": "text/html",
    ".ipynb": "application/x-ipynb+json",
    ".rst": "text/x-rst",
}
HTML = (".html", ".htm")
_BINARY = (".pdf", ".docx", ".pptx")
PLAIN = (".rst",)  # these do not declare their encoding, so the caller decodes them
# Where xberg composes an accent, it gives the document as plain text. Its pages stay Markdown.
_MARKUP_LOST = "the rendering was discarded"
_TOO_SHORT_TO_CHECK = "the check did not run"  # said of every short PDF
_BROKEN_LINK = "cross-reference target(s) could not be resolved"  # the link's words stay
_HARMLESS = (_MARKUP_LOST, _TOO_SHORT_TO_CHECK, _BROKEN_LINK)
# A reviewer's comment is not what the document says, and a table of contents says nothing.
_WORD_CLUTTER = re.compile(
    r"\[cmt:\d+\]|^\[\^cmt\d+\]:.*(\n+    .*)*|^(\[.*\]\(#_Toc\d+\))+$", re.MULTILINE
)
_WEB_CLUTTER = ["noscript", "[role=dialog]", "[role=alertdialog]", "a.headerlink", "a[class*=skip]"]
_PDF_TRAILER = 4096  # bytes


def pages(path: Path, text: str | None = None) -> list[Page]:
    """Only PDFs and slides have page numbers. Those of a Word file depend on what displays it."""
    suffix = path.suffix.lower()
    try:
        content = path.read_bytes() if text is None else text.encode()
        # The converter would rebuild what it can of a download that was cut short, garbled.
        if suffix == ".pdf" and b"%%EOF" not in content.rstrip(b"\0 \r\n")[-_PDF_TRAILER:]:
            raise ValueError("it does not end as a PDF does")
        with ThreadPoolExecutor(1) as thread:  # a notebook's own event loop is already running
            document = thread.submit(asyncio.run, _converted(content, suffix)).result()
    except OSError as error:
        raise DocumentError(f"{path} cannot be read: {error.strerror}.") from None
    except (RuntimeError, ValueError) as error:
        reason = str(error).rstrip(".")
        raise DocumentError(f"{path} is damaged, or locked by a password ({reason}).") from None
    messages = [warning.message for warning in document.processing_warnings]
    for message in messages:
        if not any(harmless in message for harmless in _HARMLESS):
            warn_user(f"{path}: {message}")
    found: list[Page] = [(None, document.content)]
    if document.pages and any(_MARKUP_LOST in message for message in messages):
        found = [(None, page.content) for page in document.pages]
    if suffix in (".pdf", ".pptx"):
        numbered = document.pages or ()
        found = [(p.page_number, f"{p.content}\n\n{p.speaker_notes or ''}") for p in numbered]
    if suffix == ".docx":
        found = [(number, _WORD_CLUTTER.sub("", markdown)) for number, markdown in found]
    if suffix == ".pdf":
        found = _without_running_title(found)
    blank = [str(number) for number, markdown in found if not markdown.strip()]
    if len(blank) == len(found):
        advice = " If it is a scan, run OCR on it first." if suffix == ".pdf" else ""
        raise DocumentError(f"{path} holds no text.{advice}")
    if blank and suffix == ".pdf":
        shown = ", ".join(blank[:10]) + ", …" * (len(blank) > 10)
        warn_user(f"{path} has blank or scanned pages, with no text: {shown}")
    return _titled(found, _title(content)) if suffix in HTML else found


def _titled(found: list[Page], title: str) -> list[Page]:
    """A page's title often adds the site's name to its first heading, or stands in for one."""
    first, _, rest = found[0][1].lstrip().partition("\n")
    if not first.startswith("# "):
        return [(None, f"# {title}"), *found]
    return [(None, f"# {title}\n{rest}"), *found[1:]] if first[2:].strip() in title else found


def _without_running_title(found: list[Page]) -> list[Page]:
    """The converter misses a page header that it has joined to the page's first paragraph."""
    title = re.match(r"#+ (.+)", found[0][1]) if found else None
    running = f"{title[1]} " if title else ""
    if not running or sum(markdown.startswith(running) for _, markdown in found) < 3:
        return found
    return [(number, markdown.removeprefix(running)) for number, markdown in found]


def _decoded(html: bytes) -> str:
    """By the encoding that the page declares, which the converter would ignore."""
    from bs4 import UnicodeDammit

    return UnicodeDammit(html, is_html=True).unicode_markup or ""


def _title(html: bytes) -> str:
    from bs4 import BeautifulSoup
    from bs4.filter import SoupStrainer

    titles = BeautifulSoup(_decoded(html), "html.parser", parse_only=SoupStrainer("title"))
    return " ".join(titles.title.get_text().split()) if titles.title else ""


async def _converted(content: bytes, suffix: str) -> Any:
    """It is given bytes, never an address, and nothing that would download a model is on."""
    import xberg

    if suffix not in _BINARY:
        text = _decoded(content) if suffix in HTML else content.decode("utf-8-sig")
        content = unicodedata.normalize("NFC", text).encode()
    given = xberg.ExtractInput(kind="bytes", bytes=content, mime_type=MEDIA_TYPES[suffix])
    settings = xberg.ExtractionConfig(
        output_format="markdown",
        pages=xberg.PageConfig(extract_pages=True),
        # A web page has so many links that their addresses would crowd out its words.
        html_options=xberg.ConversionOptions(
            extract_metadata=False,
            skip_images=True,
            strip_tags=["a"],
            exclude_selectors=_WEB_CLUTTER,
        ),
        strict_parse=True,
        disable_ocr=True,
        max_archive_depth=0,
        use_cache=False,  # it would keep copies of private files
    )
    converted = await xberg.extract(given, settings)
    for error in converted.errors:
        raise ValueError(error.message)
    return converted.results[0]
