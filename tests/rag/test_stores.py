"""One contract for both stores."""

import copy
import datetime
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import lmmagic
from lmmagic import rag
from lmmagic.rag import lance_store
from tests.support import ROOT, SAVED, fake_weaviate
from tests.support.rag_toys import BOOKS, hashed_words, titles
from tests.support.toys import scripted


@pytest.fixture
def store(opener):
    filled = opener(hashed_words)
    assert filled.add(BOOKS) == 5
    return filled


def test_an_empty_store(opener):
    store = opener(hashed_words)
    assert (len(store), store.search("a"), store.add([]), store.remove({"a": 1})) == (0, [], 0, 0)


@pytest.mark.parametrize("mode", ["hybrid", "bm25", "vector"])
def test_passages_come_best_first_with_ids_and_scores(store, mode):
    found = store.search("a silent film about a vampire, not a novel", k=3, mode=mode)
    assert found[0].text == BOOKS[4]["text"]
    assert found[0].metadata == {"title": "Nosferatu", "year": 1922, "kind": "film"}
    assert len({passage.id for passage in found}) == 3
    assert found[0].score > found[1].score >= found[2].score


def test_it_lasts_and_adding_again_changes_nothing(store, opener):
    again = opener(hashed_words)
    assert again.add([*BOOKS, *BOOKS, "One more."]) == 1
    assert len(again) == len(store) == 6
    assert store.search("one more", k=1)[0].text == "One more."
    assert copy.deepcopy(store) is store


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"kind": "Book"}, {"Dracula", "Emma"}),
        ({"kind": "book", "year": 1815.0}, {"Emma"}),
        ({"year": ["1897", 1922]}, {"Dracula", "Nosferatu"}),
        ({"year": np.array([1897, 1815]), "kind": {"book": 1}.keys()}, {"Dracula", "Emma"}),
        ({"kind": "boo"}, set()),
        ({"year": []}, set()),
        ({"colour": "red"}, set()),
        ({"kind": "x' OR '1'='1", "a'); --": "%"}, set()),
    ],
)
def test_filters_apply(store, filters, expected):
    assert set(titles(store.search("novel writer film", filters=filters))) == expected


def test_values_and_queries_stay_text(store):
    odd = 'O\'Brien \\ "x" % * 雪'
    store.add({"text": "Odd one.", "who": odd, "tags": ["a", "b"], "vector": True})
    store.add({"text": "Dated.", "day": (day := datetime.datetime(2020, 1, 2, 3))})
    assert store.search("dated", filters={"day": day})[0].text == "Dated."
    assert (
        store.search("odd", filters={"who": odd, "tags": "b", "vector": True})[0].metadata["who"]
        == odd
    )
    for query in '"Bram Stoker"', "NOT (a OR", "title:*", "the", "?", "x" * 5000:
        assert len(store.search(query, k=2)) == 2
    assert store.search("  ") == []


def test_remove_drops_only_what_is_asked(store):
    assert (store.remove({"kind": "book"}), len(store)) == (2, 3)
    with pytest.raises(lmmagic.OptionError, match="needs a filter"):
        store.remove({})


def test_another_embedder_is_refused(store, opener):
    with pytest.raises(rag.StoreError, match="embedded with the function hashed_words"):
        opener("sentence-transformers/all-MiniLM-L6-v2")
    with pytest.raises(rag.StoreError, match="Pass it as embedder"):
        opener().search("a")

    def impostor(texts):
        return hashed_words(texts)[:, ::-1]

    impostor.__name__ = "hashed_words"
    with pytest.raises(rag.StoreError, match="another model of that name"):
        opener(impostor).add("More.")
    assert len(store) == 5


def test_search_is_a_tool_in_a_query(store):
    result = lmmagic.run(
        '"{store.search(q, k=1)}[X]"', model=scripted(""), store=store, q="vampire"
    )
    assert result.prompt == "[1] Nosferatu: A silent film about a vampire."


def test_an_unreachable_weaviate_is_an_error():
    with fake_weaviate.connected() as (client, stop):
        store = rag.WeaviateStore(client, "Passages", hashed_words)
        stop()
        with pytest.raises(rag.StoreError, match="Passages cannot be used"):
            store.search("a")


def test_a_folder_that_is_gone_or_is_a_file_is_an_error(tmp_path):
    store = rag.Store(tmp_path / "store", hashed_words)
    store.add(BOOKS)
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(rag.StoreError, match="gone"):
        store.search("a")
    with pytest.raises(rag.StoreError, match="is a file"):
        rag.Store(__file__)


def test_a_rare_filter_is_met_under_the_vector_index(tmp_path, monkeypatch):
    monkeypatch.setattr(lance_store, "_EXACT_UP_TO", 100)
    monkeypatch.setattr(lance_store, "_PARTITION", 20)
    store = rag.Store(tmp_path, hashed_words)
    for numbers in range(600), range(600, 900), range(900, 1000):
        store.add({"text": f"note {n} on {n * 7} and {n % 13}", "n": n} for n in numbers)
    assert len(store) == 1000
    for n in (3, 777, 999):
        assert [
            p.metadata["n"] for p in store.search("unrelated", filters={"n": n}, mode="vector")
        ] == [n]
        assert store.search(f"note {n} on {n * 7} and {n % 13}", k=1)[0].metadata["n"] == n


KILLED = """
import sys
from tests.support.rag_toys import hashed_words
from lmmagic import rag
store = rag.Store(sys.argv[1], hashed_words)
insert = store._insert
def announced(*arguments):
    print(flush=True)
    insert(*arguments)
store._insert = announced
store.add(f"filler number {n}" for n in range(20_000))
"""


def test_a_process_killed_during_add_loses_nothing(tmp_path):
    rag.Store(tmp_path, hashed_words).add(BOOKS)
    command = [sys.executable, "-c", KILLED, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        for _ in range(2):
            process.stdout.readline()
        process.kill()
    assert process.returncode == -signal.SIGKILL
    store = rag.Store(tmp_path, hashed_words)
    assert store.add(BOOKS) == 0 and 5 <= len(store) < 20_005
    assert titles(store.search("silent vampire film", k=1)) == ["Nosferatu"]


def test_a_store_of_format_1_opens(tmp_path):
    shutil.unpack_archive(SAVED / "store-v1.zip", tmp_path)
    store = rag.Store(tmp_path, hashed_words)
    assert titles(store.search("novel", filters={"year": 1897})) == ["Dracula"]
    assert (store.add(BOOKS), len(store)) == (0, 5)


WRITER = """
import sys
from tests.support.rag_toys import hashed_words
from lmmagic import rag
store = rag.Store(sys.argv[1], hashed_words)
print(flush=True)
input()
store.add(f"shared number {n}" for n in range(1200))
store.add(f"{sys.argv[2]} number {n}" for n in range(300))
"""


def test_two_processes_add_at_once(tmp_path):
    store = rag.Store(tmp_path, hashed_words)
    store.add(f"first number {n}" for n in range(50))
    pipes = {"cwd": ROOT, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, own], **pipes) for own in "ab"
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert [writer.returncode for writer in writers] == [0, 0]
    assert len(store) == 50 + 1200 + 2 * 300


class Prompted:
    """As a sentence-transformers model that records what it reads."""

    def __init__(self, origin="", **prompts):
        self.prompts, self.read = prompts, []
        self.tokenizer = SimpleNamespace(name_or_path=origin)
        self.__name__ = "hashed_words"

    def __call__(self, texts, prompt="", **_):
        self.read += [prompt + text for text in texts]
        return hashed_words([prompt + text for text in texts])

    encode = encode_query = encode_document = __call__


@pytest.mark.parametrize(
    ("model", "given", "read"),
    [
        (Prompted(query="Q ", document="", passage="P "), None, ["P Text.", "Q ask"]),
        (Prompted("hub/models--intfloat--e5-small-v2/1"), None, ["passage: Text.", "query: ask"]),
        (Prompted("all-MiniLM-L6-v2/snapshots/e5"), None, ["Text.", "ask"]),
        (Prompted(query="Q "), {"passage": "mine "}, ["mine Text.", "ask"]),
    ],
)
def test_an_embedder_gets_its_prompts(tmp_path, model, given, read):
    rag.Store(tmp_path, model, prompts=given).add("Text.")
    rag.Store(tmp_path, model).search("ask")
    assert [text for text in model.read if "lazy dog" not in text] == read
    with pytest.raises(rag.StoreError, match="embedded with the prompts"):
        rag.Store(tmp_path, model, prompts={"query": "other"})


def test_a_store_that_was_made_without_prompts_goes_on_without(tmp_path):
    shutil.unpack_archive(SAVED / "store-v1.zip", tmp_path)
    store = rag.Store(tmp_path, model := Prompted(query="Q ", passage="P "))
    store.add("Text.")
    assert titles(store.search("silent film", k=1, mode="vector")) == ["Nosferatu"]
    assert model.read[-2:] == ["Text.", "silent film"]


def test_the_default_embedder_finds_by_meaning(tmp_path):
    rag.Store(tmp_path).add(BOOKS)
    assert titles(rag.Store(tmp_path).search("old bloodsucker movie", k=1)) == ["Nosferatu"]
