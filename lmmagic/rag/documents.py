"""Whatever `store.add` is given, as passages with stable ids."""

from __future__ import annotations

import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from lmmagic.arguments import as_rows
from lmmagic.errors import did_you_mean, warn_user
from lmmagic.rag import conversion, files
from lmmagic.rag.errors import DocumentError
from lmmagic.rag.filters import stored_form
from lmmagic.rag.records import Passage
from lmmagic.rag.rows import PLACE
from lmmagic.rag.sections import Page, Section, sections_of
from lmmagic.tables.values import is_missing

_OTHER_DOCUMENTS = (".doc", ".ppt", ".xlsx", ".json")


@dataclass(frozen=True)
class Document:
    sections: list[Section]
    metadata: dict[str, Any]

    def passages(self, splitter: Any, file_key: str | None = None) -> Iterator[Passage]:
        """The ids differ from file to file, so that each copy of a text has its own passage."""
        chunks = [(text, one) for one in self.sections for text in splitter.chunks(one.text)]
        for number, (text, section) in enumerate(chunks, 1):
            metadata = {"chunk": number, **self.metadata} if len(chunks) > 1 else self.metadata
            place = [file_key, section.headings, section.page]
            identity = json.dumps([text, metadata, *(place if any(place) else ())], sort_keys=True)
            id = hashlib.sha256(identity.encode()).hexdigest()[:32]
            yield Passage(id, text, metadata, headings=section.headings, page=section.page)


@dataclass(frozen=True)
class File:
    path: Path  # absolute
    source: str  # its name, or its path within the folder that was given
    documents: list[Document]
    unparsed: list[Document]  # with Markdown as it is written, which format 1 stored


@dataclass
class Reading:
    """All that one call of `add` or `sync` was given."""

    text_field: str = "text"
    encoding: str = "utf-8-sig"
    ignored: Path | None = None
    documents: list[Document] = field(default_factory=list)  # those that came from no file
    files: dict[Path, File] = field(default_factory=dict)
    unreadable: dict[Path, DocumentError] = field(default_factory=dict)

    def read(self, given: Any) -> Self:
        if hasattr(given, "columns"):
            items: list[Any] = as_rows(given)
        else:
            is_one = isinstance(given, str | os.PathLike | Mapping)
            items = [given] if is_one or not isinstance(given, Iterable) else list(given)
        for index, item in enumerate(_with_paths(items)):
            if isinstance(item, os.PathLike):
                self._read_path(Path(item))
            else:
                self.documents.append(_document(f"Document {index}", item, self.text_field))
        if self.unreadable and not (self.documents or self.files):
            raise DocumentError("\n".join(map(str, self.unreadable.values())))
        return self

    def _read_path(self, given: Path) -> None:
        path = files.absolute(given)
        if not path.exists():
            raise DocumentError(
                f"There is no file or folder {given}. Give a text as {{'text': ...}}."
            )
        if path.is_dir():
            if not self.read_folder(path):
                raise DocumentError(f"The folder {given} has no {', '.join(files.SUFFIXES)} file.")
            return
        try:
            self._read_file(path, path.name)
        except DocumentError as error:
            # An option mends a text file. Nothing mends a scan, so it holds up no other file.
            if path.suffix.lower() not in conversion.MEDIA_TYPES:
                raise
            self.unreadable[path] = error

    def read_folder(self, folder: Path) -> list[Path]:
        paths = files.files_under(folder, self.ignored)
        for path in paths:
            try:
                self._read_file(path, path.relative_to(folder).as_posix())
            except DocumentError as error:
                self.unreadable[path] = error
        return paths

    def _read_file(self, path: Path, source: str) -> None:
        suffix, unparsed = path.suffix.lower(), []
        if suffix in conversion.MEDIA_TYPES:
            text = files.read_text(path, self.encoding) if suffix in conversion.PLAIN else None
            documents = [_parsed(conversion.pages(path, text))]
        else:
            records = files.read_file(path, self.text_field, self.encoding)
            documents = unparsed = [_document(*record, self.text_field) for record in records]
        if suffix == ".md":
            documents = [_parsed([(None, one.sections[0].text)]) for one in unparsed]
        self.files[path] = File(path, source, documents, unparsed)

    def warn(self) -> None:
        for error in self.unreadable.values():
            warn_user(f"{error} It was left out.")
        documents = [*self.documents, *(d for file in self.files.values() for d in file.documents)]
        if empty := sum(not any(one.text for one in d.sections) for d in documents):
            warn_user(f"{empty} documents have no text, and were left out.")


def _parsed(pages: Iterable[Page]) -> Document:
    tidy = ((number, _tidied(text).replace("\N{SOFT HYPHEN}", "")) for number, text in pages)
    return Document(sections_of(tidy), {})


def _with_paths(items: list[Any]) -> list[Any]:
    """Strings are files only if all look so, so that no text in a corpus can pull a file in."""
    strings = [item for item in items if isinstance(item, str)]
    if all(map(_looks_like_a_path, strings)):
        return [Path(item) if isinstance(item, str) else item for item in items]
    for string in strings:
        if string.lower().endswith(files.SUFFIXES) and os.path.isfile(os.path.expanduser(string)):
            raise DocumentError(
                f"{string!r} looks like a file, and other strings do not. "
                "Give files as pathlib.Path, or texts as {'text': ...}."
            )
    return items


def _looks_like_a_path(string: str) -> bool:
    if "://" in string or "\n" in string:
        return False
    words = len(string.split())
    has_suffix = string.lower().endswith(files.SUFFIXES + _OTHER_DOCUMENTS) and words <= 4
    has_slash = words == 1 and re.search(r"[^\W\d][/\\]|^[.~]?/", string)
    return bool(has_suffix or has_slash or os.path.exists(os.path.expanduser(string)))


def _document(place: str, record: Any, text_field: str) -> Document:
    if isinstance(record, Passage):
        section = Section(_tidied(record.text), record.headings, record.page)
        return Document([section], stored_form(record.metadata))
    if isinstance(record, str):
        record = {text_field: record}
    if not isinstance(record, Mapping):
        raise DocumentError(f"{place} is {record!r:.60}, not a string, a dict or a path.")
    fields = {str(key).strip(): value for key, value in record.items()}
    key = next((key for key in fields if key.casefold() == text_field.casefold()), None)
    if key is None:
        raise DocumentError(
            f"{place} has no {text_field!r}, only {', '.join(fields) or 'nothing'}."
            f"{did_you_mean(text_field, fields)} Name the field of the text with text_field=."
        )
    text = fields.pop(key)
    if isinstance(fields.get("metadata"), Mapping):
        fields = {**fields.pop("metadata"), **fields}
    if not (isinstance(text, str) or is_missing(text)):
        raise DocumentError(f"{place}: its {key} is {text!r:.60}, not a string.")
    text = "" if is_missing(text) else _tidied(text)
    try:
        text.encode()
        kept = {str(name): value for name, value in fields.items() if not is_missing(value)}
        metadata = stored_form(kept)
    except ValueError as error:
        raise DocumentError(f"{place} cannot be stored: {error}") from None
    if PLACE in metadata:
        raise DocumentError(
            f"{place} has a field {PLACE!r}, a name that the store keeps for itself."
        )
    return Document([Section(text)], metadata)


def _tidied(text: str) -> str:
    """The same text gets the same id, whichever editor saved it."""
    lines = unicodedata.normalize("NFC", text).replace("\xa0", " ").split("\n")
    return "\n".join(line.rstrip() for line in lines).strip()
