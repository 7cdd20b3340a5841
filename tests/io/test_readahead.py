"""Requesting files ahead of reading them."""

import os
import time

import pytest

from libreyolo_data.io import readahead

from ..helpers import linux_only


@pytest.mark.parametrize("count", [0, 3, 4, 5, 512, 513, 1100])
def test_a_slow_reader_gets_every_path_in_order_and_most_are_requested_first(monkeypatch, count):
    paths, requested, read = list(map(str, range(count))), set(), []
    monkeypatch.setattr(readahead, "request", requested.add)
    for path in readahead.ahead(paths):
        read.append(path)
        if path not in requested:
            time.sleep(0.001)
    assert read == paths
    assert requested == {path for path in paths if int(path) % 512 >= 4}


@linux_only
def test_a_request_neither_fails_nor_waits_nor_leaks(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").write_text("0")
    before = set(os.listdir("/proc/self/fd"))
    for name in ("pipe", "file", "missing", "."):
        readahead.request(str(tmp_path / name))
    assert set(os.listdir("/proc/self/fd")) <= before
