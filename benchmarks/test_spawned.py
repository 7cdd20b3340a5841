"""Workers that are started as on Windows and macOS."""

from functools import partial

import pytest

from .contenders import ours, spawned, ultralytics
from .race import race
from .test_scale import one_worker, slowdown_beside


@pytest.mark.parametrize("name", ["coco128", "coco-tiny"])
def test_against_ultralytics(benchmark, data, name):
    source = data(name)
    peers = {"ultralytics": partial(ultralytics, source), "forked": partial(ours, source)}
    field = race(benchmark, partial(spawned, source), **peers)
    assert field["ours"].rate >= 2 * field["ultralytics"].rate


def test_a_loop_of_small_ops(benchmark, data, monkeypatch):
    monkeypatch.setenv("LIBREYOLO_DATA_WORKERS", "spawn")
    with one_worker(data) as loader:
        slowdown, _ = benchmark.pedantic(slowdown_beside, (loader,))
    benchmark.extra_info["ours"] = {"slowdown %": round(100 * slowdown, 1)}
    assert slowdown < 0.05
