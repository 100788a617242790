"""A save that fails leaves the earlier file."""

import errno
from pathlib import Path

import pytest

import lmmagic
from lmmagic.files import write_whole


def compiled():
    query = lmmagic.query('"{q}[A]" where A in ["a", "b"]', model="random")
    return lmmagic.bootstrap(query, [{"q": "Say"}])


@pytest.mark.parametrize(
    "make", [lambda: lmmagic.run('"[A]" where A in ["a", "b"]', model="random"), compiled]
)
def test_a_full_disk_keeps_the_old_file(make, tmp_path, monkeypatch):
    saved, path = make(), tmp_path / "saved.json"
    saved.save(path)
    before, write = path.read_bytes(), Path.write_bytes

    def fill_the_disk(self, content):
        write(self, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        saved.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_and_a_private_mode_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(mode=0o600)
    link.symlink_to(real)
    write_whole(link, b"new")
    assert link.is_symlink()
    assert real.read_bytes() == b"new"
    assert real.stat().st_mode & 0o777 == 0o600
