"""The disk cache stays within its limit."""

import os

from lionet._engine.devices.planned import cache


def test_the_least_recently_used_entries_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    monkeypatch.setattr(cache, "WRITES_PER_EVICTION", 1)
    entries = cache.DiskCache(tmp_path)
    for second, key in enumerate("bacde"):
        entries.write(key, key.encode() * 1000)
        os.utime(tmp_path / key, (second, second))
    assert [key for key in "abcde" if entries.read(key) == key.encode() * 1000] == ["c", "d", "e"]
