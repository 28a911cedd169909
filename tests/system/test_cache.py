"""What is kept between runs, and when it is no longer used."""

import os
import time

import pytest

from dlbench.system import cache


@pytest.fixture
def keep(tmp_path, monkeypatch):
    monkeypatch.setenv("DLBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "MOST_BYTES", 20_000)
    (tmp_path / "source.py").write_text("one")

    def make(key, size=10, began_ns=None):
        (folder := tmp_path / f"made-{key}").mkdir()
        (folder / "model").write_bytes(b"x" * size)
        kept = cache.Kept(key.encode(), [str(tmp_path / "source.py"), str(tmp_path / "absent")])
        cache.keep(key, str(folder), kept, began_ns or time.time_ns())

    return make


def has(key, folder):
    return cache.fetch(key, str(folder / "into")) is not None


def test_an_entry_comes_back_whole_under_its_own_key(keep, tmp_path):
    keep("a")
    assert not has("b", tmp_path)
    assert cache.fetch("a", str(tmp_path / "into")).description == b"a"
    assert (tmp_path / "into/model").read_bytes() == b"x" * 10


@pytest.mark.parametrize("changed", ["source.py", "absent", "*/files/model", "*/stamps.json"])
def test_a_changed_source_or_a_damaged_entry_is_not_used(keep, tmp_path, changed):
    keep("a")
    path = next(cache.cache_folder().glob(changed), tmp_path / changed)
    path.write_text("other")
    assert not has("a", tmp_path)


def test_a_source_with_its_old_size_and_date_has_still_changed(keep, tmp_path):
    keep("a")
    before = (source := tmp_path / "source.py").stat()
    while source.stat().st_ctime_ns == before.st_ctime_ns:
        source.write_text("two")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not has("a", tmp_path)


def test_what_was_made_from_a_file_that_has_changed_since_is_not_kept(keep, tmp_path):
    keep("a", began_ns=1)
    assert cache.entries() == []


def test_the_entry_that_was_used_longest_ago_makes_room(keep, tmp_path):
    for age, key in enumerate("abc"):
        keep(key, 4900)
        os.utime(cache._entry(key), (age, age))
    assert has("a", tmp_path)
    keep("d", 4900)
    keep("large", 5001)
    assert [key for key in ("a", "b", "c", "d", "large") if has(key, tmp_path)] == ["a", "c", "d"]


def test_a_folder_that_cannot_be_written_costs_nothing(keep, tmp_path, monkeypatch):
    monkeypatch.setenv("DLBENCH_CACHE", str(tmp_path / "source.py"))
    keep("a")
    assert not has("a", tmp_path)


def test_clearing_removes_only_its_own_entries(keep, dlbench):
    keep("a")
    (own := cache.cache_folder() / "entry-notes").mkdir()
    assert ": 0 B of at most" in dlbench.run("cache", "--clear").stdout
    assert list(cache.cache_folder().iterdir()) == [own]
