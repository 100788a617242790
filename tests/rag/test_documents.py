"""Files as people save them give the passages of clean ones, or a message."""

from pathlib import Path

import numpy as np
import pandas
import pytest

from lmmagic import rag
from lmmagic.rag.documents import read_documents
from tests.support.rag_toys import hashed_words

CSV = 'text,year,zip\n"Café, open",1999,007\n"Two\nlines",,012\n'
ROWS = [("Café, open", {"year": 1999, "zip": "007"}), ("Two\nlines", {"zip": "012"})]


def read(given, text_field="text", encoding="utf-8-sig"):
    documents = read_documents(given, text_field, encoding)
    return [(d.text, {k: v for k, v in d.metadata.items() if k != "source"}) for d in documents]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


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
    with pytest.warns(UserWarning, match="price is kept as text because of '1,250'"):
        assert read(saved("a.csv", "text;price\nA\xa0b ;1,250\n")) == [("A b", {"price": "1,250"})]


def test_a_folder(saved, tmp_path):
    saved("b.md", "# B"), saved("in/a.txt", "A\r\n"), saved(".git/c.txt", "C"), saved("d.pdf", "D")
    with pytest.warns(UserWarning, match="left out: d.pdf"):
        assert read(str(tmp_path)) == [("# B", {}), ("A", {})]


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
        ("a.pdf", "", "is none of"),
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
    with pytest.warns(UserWarning, match="1 documents have no text"):
        store.add([" ".join(sentences), " "], chunk_size=300)
    chunks = store.search("sentence", k=100)
    assert max(len(chunk.text) for chunk in chunks) <= 300
    assert sorted(chunk.metadata["chunk"] for chunk in chunks) == list(range(1, len(store) + 1))
    assert all(any(sentence in chunk.text for chunk in chunks) for sentence in sentences)
