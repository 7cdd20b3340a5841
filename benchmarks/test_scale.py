"""Opening large datasets, memory over epochs, and what the loader costs a trainer."""

import itertools
import json
import math
import statistics
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.loader.workers import WORTH_PROCESSES

from .contenders import first_open, opening
from .race import memory_mb, race


def python(code):
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", code], check=True, capture_output=True, text=True
    ).stdout


def test_opening_118000_images(benchmark, data):
    source, cold = data("many-118000"), {}
    for peer in ("libreyolo", "ultralytics"):  # once each, as they take a minute
        code = (
            f"import time, benchmarks.contenders as c\nrun = c.first_open({peer!r}, {source!r})\nt = "
            "time.time(); run(); print(time.time() - t)"
        )
        cold[peer] = float(python(code).split()[-1])
    field = race(benchmark, partial(opening, source), cached=partial(first_open, "ultralytics", source, True))
    seconds = 118_000 / field["ours"].rate
    benchmark.extra_info.update(
        {peer: {"seconds": round(took, 1), "ratio": round(took / seconds, 1)} for peer, took in cold.items()}
    )
    assert field["ours"].rate >= field["cached"].rate and min(cold.values()) >= 15 * seconds


def test_opening_a_million_images(benchmark, data):
    """The label files take 4 GB of the system's cache. If it lets them go, set --basetemp to a tmpfs."""

    def measure(count):
        code = f"""
import resource, time, libreyolo_data as lyd
load, peak = lyd.load, lambda: resource.getrusage(0).ru_maxrss / 1024
before, start = peak(), time.time()
load({data(f"many-{count}")!r}, "detect")
print([1e6 * (time.time() - start) / {count}, peak() - before])"""
        return json.loads(python(code))

    (small, _), (large, megabytes) = measure(118_000), benchmark.pedantic(measure, (1_000_000,))
    benchmark.extra_info["ours"] = {
        "us/image at 118,000": round(small, 1),
        "at 1,000,000": round(large, 1),
        "MB above imports": round(megabytes),
    }
    assert large < 1.3 * small and megabytes < 1000


@pytest.mark.parametrize("kind", ["Loader", "DataLoader"])
def test_memory_is_flat_over_epochs(benchmark, data, kind):
    dataset = lyd.load(data("many-118000"), "detect")
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=1024)
    loader = lyd.Loader(dataset, sampler=sampler, cache=None)
    if kind == "DataLoader":
        loader = torch.utils.data.DataLoader(
            dataset, 16, sampler=sampler, num_workers=2, collate_fn=lyd.collate, persistent_workers=True
        )

    def epoch():
        start, images = time.perf_counter(), sum(16 for _ in loader)
        return sum(map(memory_mb, (psutil.Process(), *psutil.Process().children(True)))), images / (
            time.perf_counter() - start
        )

    used, rates = zip(*benchmark.pedantic(lambda: [epoch() for _ in range(6)]))
    benchmark.extra_info["ours"] = {
        "MB after each epoch": list(map(round, used)),
        "images/s": round(max(rates)),
    }
    assert max(used[3:]) < max(used[:3]) + 50


def one_worker(data, **options):
    """One worker's batches of coco128, once the loader has settled on threads or processes."""
    loader = lyd.Loader(lyd.load(data("coco128")), dtype=torch.uint8, workers=1, cache=None, **options)
    for _ in range(math.ceil(WORTH_PROCESSES / len(loader.dataset))):
        sum(1 for _ in loader)
    return loader


@pytest.fixture
def loader(data):
    with one_worker(data) as loader:
        yield loader


def test_time_under_the_gil(benchmark, loader):
    """All processor time of the trainer's process is counted, which is more than what holds its GIL."""
    start = time.process_time()
    images = benchmark.pedantic(lambda: sum(len(batch) for _ in range(3) for batch in loader))
    held = (time.process_time() - start) / images * 1000
    benchmark.extra_info["ours"] = {"ms/image": round(held, 3)}
    assert held < 0.1


def slowdown_beside(loader):
    """Return the share by which a loop of small ops slows beside `loader`, and the seconds of a step alone.

    Each step takes a batch, then runs 20,000 small torch ops on one thread, as when launching kernels. Short
    runs with and without the loader take turns, since the machine's own speed drifts.
    """
    x = torch.ones(64)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def seconds(batches):
        time.sleep(0.1)  # for the worker to finish prefetching
        next(batches)
        start = time.perf_counter()
        for _ in range(5):
            next(batches)
            for _ in range(10_000):
                x.add(1).relu()
        return (time.perf_counter() - start) / 5

    rounds = [(seconds(itertools.count()), seconds(batches)) for _ in range(60)]
    slowdown = statistics.median(beside / alone for alone, beside in rounds) - 1
    return slowdown, statistics.median(alone for alone, _ in rounds)


def test_a_loop_of_small_ops_beside_the_loader(benchmark, data, loader):
    """Threads, which contend for the GIL, are the control: a measure that passes them shows nothing."""
    slowdown, step = benchmark.pedantic(slowdown_beside, (loader,))
    loader.close()
    with one_worker(data, processes=False) as threaded:
        with_threads, _ = slowdown_beside(threaded)
    benchmark.extra_info["ours"] = {
        "ms/step alone": round(1000 * step, 1),
        "slowdown %": round(100 * slowdown, 1),
        "slowdown with threads %": round(100 * with_threads, 1),
    }
    assert slowdown < 0.05 < with_threads
