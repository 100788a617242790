"""Each passage knows its file, and a store follows the files as they change."""

import shutil
from pathlib import Path

import pytest

import lmmagic
from lmmagic import rag
from tests.support import SAVED
from tests.support.rag_toys import hashed_words
from tests.support.sample_files import pdf


def counting():
    def embed(texts):
        embed.read += [text for text in texts if "lazy dog" not in text]
        return hashed_words(texts)

    embed.read, embed.__name__ = [], "hashed_words"
    return embed


def texts(store, **filters):
    return sorted(passage.text for passage in store.search("any", 100, filters, mode="vector"))


def test_sync_embeds_only_what_changed(opener, saved, tmp_path):
    store, folder = opener(embed := counting()), tmp_path / "docs"
    store.add(["Loose.", saved("docs2/other.txt", "Other.")])
    saved("docs/a.md", "# A\nOne.\n# B\nTwo."), saved("docs/in/b.txt", "Three.")
    saved("docs/c.txt", "Four.")
    assert store.sync(folder) == rag.Changes(["a.md", "c.txt", "in/b.txt"], [], [], [])
    embed.read.clear()
    assert store.sync(folder) == rag.Changes([], [], [], [])
    saved("docs/a.md", "# New\nZero.\n# A\nOne.\n# B\nTwo, edited.")
    (folder / "in/b.txt").unlink()
    (folder / "c.txt").rename(folder / "d.txt")
    assert store.sync(folder) == rag.Changes(["d.txt"], ["a.md"], ["c.txt", "in/b.txt"], [])
    assert embed.read == ["New: Zero.", "B: Two, edited."]
    assert texts(store) == ["Four.", "Loose.", "One.", "Other.", "Two, edited.", "Zero."]
    assert store.search("four", k=1, mode="vector")[0].score == pytest.approx(1)
    shutil.rmtree(folder)
    with pytest.raises(rag.DocumentError, match="no folder"):
        store.sync(folder)
    folder.mkdir()
    assert store.sync(folder).removed == ["a.md", "d.txt"] and len(store) == 2


def test_adding_an_edited_file_replaces_it_unless_it_cannot_be_read(opener, saved):
    store, path = opener(hashed_words), saved("docs/a.pdf", pdf(["The old text."]))
    store.add(path)
    saved("docs/a.pdf", pdf(["The new text."]))
    assert (store.add(path.parent), texts(store)) == (1, ["The new text."])
    saved("docs/a.pdf", "Half a download")
    with pytest.warns(RuntimeWarning, match="a.pdf is damaged"):
        assert store.sync(path.parent) == rag.Changes([], [], [], ["a.pdf"])
    (passage,) = store.search("text")
    assert (passage.text, passage.file, passage.place) == ("The new text.", path, "a.pdf, page 1")


def test_files_of_one_name_are_told_apart(opener, saved):
    store = opener(hashed_words)
    paths = [saved("physics/notes.md", "Mass."), saved("history/notes.md", "Rome.")]
    store.add(paths)
    assert {p.metadata["source"]: p.file for p in store.search("mass rome")} == dict(
        zip(["physics/notes.md", "history/notes.md"], paths, strict=True)
    )
    with pytest.raises(lmmagic.OptionError, match="fits 2 files"):
        store.remove({"source": "notes.md"})
    assert (store.remove({"source": "physics/notes.md"}), texts(store)) == (1, ["Rome."])
    assert (store.remove(paths[1]), len(store)) == (1, 0)


def test_a_table_keeps_its_own_columns_and_is_still_known_by_its_file(opener, saved):
    store = opener(hashed_words)
    path = saved("news.csv", "text,source,file,page\nRain.,Reuters,x,7\nSun.,AFP,y,8\n")
    store.add(path)
    (passage,) = store.search("rain", filters={"source": "reuters"})
    assert passage.metadata == {"source": "Reuters", "file": "x", "page": 7}
    assert (passage.file, passage.page, passage.place) == (path, None, "news.csv")
    assert store.remove({"source": "news.csv"}) == 2


def test_identical_files_each_have_their_passages(opener, saved, tmp_path):
    store = opener(embed := counting())
    saved("docs/a/policy.md", "Be kind."), saved("docs/b/policy.md", "Be kind.")
    assert (store.add(tmp_path / "docs"), embed.read) == (2, ["Be kind."])
    assert texts(store, source="a/policy.md") == texts(store, source="b/policy.md") == ["Be kind."]
    assert (store.remove(tmp_path / "docs/a"), texts(store, source="b/policy.md")) == (
        1,
        ["Be kind."],
    )


def test_a_project_can_be_copied_and_its_store_can_lie_among_its_files(
    saved, tmp_path, monkeypatch
):
    saved("one/a.txt", "Old.")
    rag.Store(tmp_path / "one/store", hashed_words).sync(tmp_path / "one")
    monkeypatch.chdir(shutil.copytree(tmp_path / "one", tmp_path / "two"))
    Path("a.txt").write_text("New.")
    store = rag.Store("store", hashed_words)
    assert (store.sync(".").updated, texts(store)) == (["a.txt"], ["New."])


def test_a_folder_that_was_moved_is_not_stored_twice(saved, tmp_path):
    store = rag.Store(tmp_path / "store", hashed_words)
    store.sync(saved("old/a.txt", "Same.").parent)
    store.sync((tmp_path / "old").rename(tmp_path / "new"))
    assert [passage.file for passage in store.search("same")] == [tmp_path / "new/a.txt"]


def test_the_passages_of_format_1_learn_their_files(saved, tmp_path):
    shutil.unpack_archive(SAVED / "store-v1-files.zip", tmp_path)
    store, folder = rag.Store(tmp_path / "store", embed := counting()), tmp_path / "docs"
    before = {p.id: (p.text, p.metadata) for p in store.search("any", 100, mode="vector")}
    embed.read.clear()
    assert (store.sync(folder), embed.read) == (rag.Changes([], [], [], []), [])
    after = store.search("any", 100, mode="vector")
    assert {p.id: (p.text, p.metadata) for p in after} == before and len(after) == 4
    assert {p.file.name for p in after if p.file} == {"leave.md", "news.csv"}
    saved("docs/in/leave.md", "# Leave\nStaff get 20 days."), (folder / "news.csv").unlink()
    store.sync(folder)
    assert texts(store) == ["Loose.", "Staff get 20 days."]


def test_a_file_that_changed_since_format_1_is_pointed_out(saved, tmp_path):
    shutil.unpack_archive(SAVED / "store-v1-files.zip", tmp_path)
    saved("docs/in/leave.md", "Staff get 20 days.")
    store = rag.Store(tmp_path / "store", hashed_words)
    with pytest.warns(RuntimeWarning, match="1 passages with the source 'in/leave.md'"):
        store.sync(tmp_path / "docs")
    store.remove({"source": "in/leave.md"})
    store.sync(tmp_path / "docs")
    assert texts(store, source="in/leave.md") == ["Staff get 20 days."]


def test_a_store_of_format_2_opens(tmp_path):
    shutil.unpack_archive(SAVED / "store-v2.zip", tmp_path)
    store = rag.Store(tmp_path / "store", hashed_words)
    (passage,) = store.search("days", k=1, filters={"checked": True, "source": "leave.md"})
    assert (passage.file, passage.headings) == (tmp_path / "docs/in/leave.md", ("Leave",))
    assert (store.sync(tmp_path / "docs"), len(store)) == (rag.Changes([], [], [], []), 4)
