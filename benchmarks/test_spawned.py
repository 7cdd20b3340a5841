"""Workers that are started as on Windows and macOS."""

import statistics
import time
from functools import partial

import pytest
import torch

import libreyolo_data as lyd

from .contenders import CORES, ours, spawned, ultralytics
from .race import race


@pytest.mark.parametrize("name", ["coco128", "coco-tiny"])
def test_against_ultralytics(benchmark, data, name):
    source = data(name)
    peers = {"ultralytics": partial(ultralytics, source), "forked": partial(ours, source)}
    field = race(benchmark, partial(spawned, source), **peers)
    assert field["ours"].rate >= 2 * field["ultralytics"].rate


def step():
    """Stands for a training step on a GPU, in which the processor launches many small operations."""
    values = torch.ones(16)
    for _ in range(10_000):
        values = values * 0.5 + 1


def seconds_of_steps(batches):
    start = time.perf_counter()
    for _ in batches:
        step()
    return time.perf_counter() - start


def test_a_loop_of_small_operations(benchmark, data, monkeypatch):
    """The loop has a core to itself, and its time includes receiving each batch."""
    monkeypatch.setenv("LIBREYOLO_DATA_WORKERS", "spawn")
    dataset = torch.utils.data.Subset(lyd.load(data("coco128")), range(512))

    def slowdown(processes):
        with lyd.Loader(
            dataset, 16, dtype=torch.uint8, workers=CORES - 1, processes=processes, cache=None
        ) as loader:
            list(loader)
            ratios = [seconds_of_steps(loader) / seconds_of_steps(range(len(loader))) for _ in range(7)]
        return statistics.median(ratios) - 1

    with_processes = benchmark.pedantic(slowdown, (True,))
    benchmark.extra_info["ours"] = {"slower by": round(with_processes, 3)}
    benchmark.extra_info["threads"] = {"slower by": round(slowdown(False), 3)}
    assert with_processes < 0.05
