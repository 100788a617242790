"""Files as people save them give the passages of clean ones, or a message."""

import asyncio
import http.server
import json
import threading
from pathlib import Path

import numpy as np
import pandas
import pytest

from lmmagic import rag
from lmmagic.rag.documents import Reading
from tests.support.rag_toys import hashed_words
from tests.support.sample_files import docx, pdf, pptx

CSV = 'text,year,zip\n"Café, open",1999,007\n"Two\nlines",,012\n'
ROWS = [("Café, open", {"year": 1999, "zip": "007"}), ("Two\nlines", {"zip": "012"})]


def read(given, text_field="text", encoding="utf-8-sig"):
    reading = Reading(text_field, encoding).read(given)
    reading.warn()
    documents = [*reading.documents, *(d for f in reading.files.values() for d in f.documents)]
    return [(section.text, d.metadata) for d in documents for section in d.sections]


def places(path):
    (file,) = Reading().read(path).files.values()
    return [(one.text, one.headings, one.page) for one in file.documents[0].sections]


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r").rstrip(),
        'sep=;\nText ;year;zip;\nCafé, open;1999;007;\n;;;\n"Two\nlines";;012;\n',
        'My notes\n\ntext\tyear\tzip\n\nCafé, open\t1999\t007\n"Two\nlines"\t\t012\n',
        'text, year, zip\n"Cafe\u0301, open", 1999 , 007\ntext, year, zip\n"Two\nlines",,012\n',
    ],
)
def test_a_table(saved, content):
    assert read(saved("a.CSV", content)) == ROWS


def test_json_lines_dicts_and_a_dataframe(saved):
    lines = '\ufeff{"text": "Café, open", "metadata": {"year": 1999}, "zip": "007"}\r\n\r\n'
    lines += '{"text": "Two\\r\\nlines", "year": null, "zip": "012"}'
    frame = pandas.DataFrame(
        {"text": [t for t, _ in ROWS], "year": pandas.array([1999, None]), "zip": ["007", "012"]}
    )
    assert read(saved("a.jsonl", lines)) == read(frame) == ROWS
    assert read({"body": "A", "n": np.int64(1), "gap": np.nan}, "body") == [("A", {"n": 1})]


def test_numbers_that_could_be_read_two_ways_stay_text_with_a_warning(saved):
    with pytest.warns(RuntimeWarning, match="price is kept as text because of '1,250'"):
        assert read(saved("a.csv", "text;price\nA\xa0b ;1,250\n")) == [("A b", {"price": "1,250"})]


def test_a_folder(saved, tmp_path):
    saved("b.md", "# B"), saved("in/a.txt", "A\r\n"), saved(".git/c.txt", "C"), saved("d.png", "D")
    saved("e.html", "<p>E</p>"), saved("e_files/frame.html", "<p>Buy now</p>")
    with pytest.warns(RuntimeWarning, match="left out: d.png"):
        assert read(str(tmp_path)) == [("B", {}), ("E", {}), ("A", {})]


def test_files_of_one_name_keep_their_folders(saved, tmp_path):
    first, _ = saved("2023/notes.md", "Old"), saved("2024/notes.md", "New")
    assert read([str(tmp_path / "2023"), str(tmp_path / "2024")]) == [("Old", {}), ("New", {})]
    store = rag.Store(tmp_path / ".store", hashed_words)
    assert (store.add(tmp_path), store.add(first)) == (2, 0)
    assert (store.remove({"source": "2023/notes.md"}), len(store)) == (1, 1)


def test_quotes_in_a_tsv_file_are_text(saved):
    texts = ['"open quote', '"Hi" she said', 'third" x']
    content = "Export of reviews, text, and stars\ntext\tn\n" + "".join(f"{t}\t1\n" for t in texts)
    assert read(saved("a.tsv", content)) == [(text, {"n": 1}) for text in texts]


def test_a_text_never_pulls_a_file_in(saved, tmp_path):
    path = str(saved("secret.txt", "Secret"))
    assert read(path) == read([path]) == [("Secret", {})]
    assert read({"text": path}) == [(path, {})]
    texts = [str(tmp_path), "See the README.md", "A remark.", "1/2"]
    assert read(texts) == [(text, {}) for text in texts]
    with pytest.raises(rag.DocumentError, match="looks like a file"):
        read(["A remark.", path])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "Café".encode("cp1252"), "encoding='cp1252'"),
        ("a.txt", "Cafe".encode("utf-16-le"), "NUL bytes"),
        ("a.csv", "body,year\nA,1\n", "no column 'text'.*text_field="),
        ("a.csv", "text,year\nA,1\nB, with a comma,2\n", "line 3.*double quotes"),
        ("a.csv", 'text\n"never closed\n', "double quotes"),
        ("a.csv", "text,a,a\nA,1,2\n", "two columns named a"),
        ("a.jsonl", '{"text": "A"}\n{"text": \n', "line 2"),
        ("a.jsonl", '{"txt": "A"}', "line 1 has no 'text'.*Did you mean txt"),
        ("a.jsonl", '{"text": 5}', "not a string"),
        ("a.xlsx", "", "is none of"),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(saved, tmp_path, name, content, message):
    store = rag.Store(tmp_path / "store", hashed_words)
    with pytest.raises(rag.DocumentError, match=message):
        store.add([saved("good.txt", "Fine."), saved(name, content)])
    assert len(store) == 0


def test_a_named_encoding_and_a_missing_file(saved):
    assert read(saved("a.txt", "Café".encode("cp1252")), encoding="cp1252") == [("Café", {})]
    for missing in "My Notes.txt", "docs/*", "doc/2023/", Path("nowhere"):
        with pytest.raises(rag.DocumentError, match="no file or folder"):
            read(missing)


def test_long_text_is_chunked_whole(tmp_path):
    sentences = [f"Sentence number {n} is here." for n in range(100)]
    store = rag.Store(tmp_path, hashed_words)
    with pytest.warns(RuntimeWarning, match="1 documents have no text"):
        store.add([" ".join(sentences), " "], chunk_size=300)
    chunks = store.search("sentence", k=100)
    assert max(len(chunk.text) for chunk in chunks) <= 300
    assert sorted(chunk.metadata["chunk"] for chunk in chunks) == list(range(1, len(store) + 1))
    assert all(any(sentence in chunk.text for chunk in chunks) for sentence in sentences)


USA, SPAIN = "Staff get 15 days, and café vouchers.", "Staff get 22 days, and no more than that."
LEAVE = [(USA, ("Leave", "USA"), None), (SPAIN, ("Leave", "Spain"), None)]
MARKDOWN = f"# Leave\n\n## USA\n\n{USA}\n\n## Spain\n\n{SPAIN}\n"
RST = f"Leave\n=====\n\nUSA\n---\n\n{USA}\n\nSpain\n-----\n\n{SPAIN}\n"
BODY = f"<h2>USA</h2><p>{USA}</p><h2>Spain</h2><p>{SPAIN}</p>"
CLUTTER = "<style>p{}</style><script>var a</script><nav><a href=/>Home</a></nav><!-- note -->"
CELLS = [{"cell_type": "markdown", "metadata": {}, "source": MARKDOWN.splitlines(True)}]
NOTEBOOK = json.dumps(
    {"cells": CELLS, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1
)
SAVED_WAYS = {
    "clean.md": MARKDOWN,
    "windows.MD": "\ufeff" + MARKDOWN.replace("\n", "\r\n"),
    "wrapped.md": RST.replace("15 days, ", "**15\xa0days**,\n").replace("é", "e\u0301"),
    "clean.rst": RST,
    "decomposed.rst": RST.replace("é", "e\u0301"),
    "decomposed.html": f"<h1>Leave</h1>{BODY}".replace("é", "e\u0301"),
    "decomposed.docx": docx("# Leave", "## USA", USA.replace("é", "e\u0301"), "## Spain", SPAIN),
    "windows.rst": "\ufeff" + RST.replace("\n", "\r\n"),
    "clean.html": f"<h1>Leave</h1>{BODY}",
    "titled.html": f"<html><head><title>Leave</title></head><body>{CLUTTER}{BODY}</body></html>",
    "entities.HTM": "<H1>Leave</H1>"
    + BODY.replace("é", "&eacute;").replace("15 ", "<b>15</b>&nbsp;"),
    "western.html": f"<meta charset=windows-1252><h1>Leave</h1>{BODY}".encode("cp1252"),
    "wide.html": f"<h1>Leave</h1>{BODY}".encode("utf-16"),
    "cluttered.html": '<a class="skip-link" href="#m">Skip</a><div role="dialog">Cookies?</div>'
    f'<h1>Leave<a class="headerlink" href="#l">¶</a></h1>{BODY}',
    "bold.html": f"<h1>Leave</h1>{BODY}".replace("<h2>", "<p><b>").replace("</h2>", "</b></p>"),
    "hyphenated.docx": docx(
        "# Leave", "## USA", USA.replace("ouch", "ouch\xad"), "## Spain", SPAIN
    ),
    "reviewed.docx": docx(
        "@Leave 1", "# Leave", "## USA", USA, "## Spain", SPAIN, comment="Or 10?"
    ),
    "clean.ipynb": NOTEBOOK,
    "windows.ipynb": "\ufeff" + NOTEBOOK.replace("\n", "\r\n"),
    "clean.docx": docx("# Leave", "## USA", USA, "## Spain", SPAIN),
    "edited.docx": docx("# Le|ave", "", "## USA", USA.replace("15", "1|5|"), "", "## Spain", SPAIN),
}


@pytest.mark.parametrize("name", SAVED_WAYS)
def test_each_format_gives_the_same_sections(saved, name):
    assert places(saved(name, SAVED_WAYS[name])) == LEAVE


def test_pages_and_slides_are_numbered_and_headings_run_on(saved):
    first = ["# Leave", USA, "Ask your manager before you book, and then tell the"]
    path = saved("a.pdf", pdf(first, ["office in writing. Unused days are lost.", SPAIN]))
    (one, two) = places(path)
    assert one[0].endswith("tell the office in writing.") and one[1:] == (("Leave",), 1)
    assert two[0].startswith("Unused days") and two[1:] == (("Leave",), 2)
    path = saved("a.pptx", pptx(("USA", USA), ("", ""), ("Spain", SPAIN)))
    assert places(path) == [(USA, ("USA",), 1), (SPAIN, ("Spain",), 3)]


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        ("Monday,9 to 5;Sunday,Closed", "Monday: 9 to 5\nSunday: Closed"),
        ("Name,Ada;Role,Chemist", "Name: Ada\nRole: Chemist"),
        ("Item,Limit;Hotel,£90", "Item: Hotel; Limit: £90"),
        ("Item,2024;Sales,5m", "Item: Sales; 2024: 5m"),
        ("Name,<b>Role</b>;Ada,Chemist", "Name: Ada; Role: Chemist"),
        ("Name,Role,Town;Ada,Chemist,Leeds", "Name: Ada; Role: Chemist; Town: Leeds"),
    ],
)
def test_a_first_row_is_not_always_a_header(saved, rows, text):
    cells = rows.replace(",", "</td><td>").replace(";", "</td></tr><tr><td>")
    assert places(saved("a.html", f"<table><tr><td>{cells}</td></tr></table>")) == [
        (text, (), None)
    ]


def test_a_page_keeps_the_name_of_its_site(saved):
    page = saved("a.html", f"<head><title>Leave | Acme</title></head><h1>Leave</h1><p>{USA}")
    assert places(page) == [(USA, ("Leave | Acme",), None)]


def test_a_running_title_stays_out_of_the_text(saved):
    later = [[f"Rules of the house {word} is on this page, and no other."] for word in "ABC"]
    found = places(saved("a.pdf", pdf(["# Rules of the house", USA], *later)))
    assert [text[:4] for text, _, _ in found] == ["Staf", "A is", "B is", "C is"]


def test_markdown_keeps_its_words(saved):
    text = "---\nby: Ada\n---\n# Use\n```\n# no heading\n```\n| Option | Use |\n|-|-|\n| `-d` | Dry run |\n\n2. Give <name> [us](https://example.org)."
    assert places(saved("a.md", text)) == [
        ("by: Ada", (), None),
        (
            "# no heading\nOption: Use\n-d: Dry run\n2. Give <name> us (https://example.org).",
            ("Use",),
            None,
        ),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("scan.pdf", pdf([]), "scan.pdf holds no text. If it is a scan"),
        ("cut.pdf", pdf([USA], [SPAIN])[:-200], "cut.pdf is damaged"),
        ("empty.pdf", b"", "empty.pdf is damaged"),
        ("cut.docx", docx(USA)[:100], "cut.docx is damaged"),
        ("text.pptx", b"Plain text", "text.pptx is damaged"),
        ("cut.ipynb", NOTEBOOK[:50], "cut.ipynb is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_a_scanned_or_damaged_file_is_named_and_loses_no_other(saved, name, content, message):
    bad, good = saved(name, content), saved("good.txt", "Fine.")
    for given in [bad, good], bad.parent:
        with pytest.warns(RuntimeWarning, match=message):
            assert read(given) == [("Fine.", {})]
    with pytest.raises(rag.DocumentError, match=message):
        read(bad)


def test_scanned_pages_among_others_are_named(saved):
    with pytest.warns(RuntimeWarning, match="a.pdf has blank or scanned pages, with no text: 1"):
        assert places(saved("a.pdf", pdf([], [USA]))) == [(USA, (), 2)]


def test_a_page_is_converted_under_a_running_loop_and_nothing_is_fetched(saved):
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    async def as_in_a_notebook(path):
        return places(path)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        at = f"http://127.0.0.1:{server.server_port}/a"
        page = f"<link rel=stylesheet href={at}><img src={at}><p>See <a href={at}>our site</a>.</p>"
        try:
            found = asyncio.run(as_in_a_notebook(saved("a.html", page)))
        finally:
            server.shutdown()
    assert (found, asked) == ([("See our site.", (), None)], [])
