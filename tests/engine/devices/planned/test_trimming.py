"""The cache on disk stays within its limit."""

import os

from lionet._engine.devices.planned import cache


def test_the_entries_that_were_used_longest_ago_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    monkeypatch.setattr(cache, "WRITES_A_TRIM", 1)
    entries = cache.DiskCache(tmp_path)
    for second, key in enumerate("bacde"):
        entries.write(key, key.encode() * 1000)
        os.utime(tmp_path / key, (second, second))
    assert [key for key in "abcde" if entries.read(key) == key.encode() * 1000] == ["c", "d", "e"]
