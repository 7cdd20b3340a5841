"""The device path on two cores: the default detection recipe, 640 px, batch 64, uint8 on the GPU."""

import os
import statistics
from functools import partial

import pytest
import torch

from .gpu_contenders import device_memory, our_training, ours, ultralytics, ultralytics_training
from .race import Contender, race

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
COCO = "coco-tiny-16384"


@pytest.fixture(autouse=True)
def _two_cores():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:2])
    yield
    os.sched_setaffinity(0, cores)


def test_coco_jpegs(benchmark, data):
    source = data(COCO)
    field = race(
        benchmark,
        partial(ours, source),
        freeze=["ultralytics"],
        ultralytics=partial(ultralytics, source, batches=6),
        host_renders=partial(ours, source, batches=24, render="host"),
        host_decodes=partial(ours, source, batches=24, decode="host"),
        device_cache=partial(ours, source, cache="device"),
    )
    ratios = {
        "ours": (field["ours"].rate / field["ultralytics"].rate, 40),
        "device_cache": (field["device_cache"].rate / field["ultralytics"].rate, 120),
        "host_decodes": (field["host_decodes"].rate / field["host_renders"].rate, 1.5),
    }
    for name, (ratio, target) in ratios.items():
        benchmark.extra_info[name].pop("ratio", None)
        benchmark.extra_info[name] |= {"times its peer": round(ratio, 2), "target": target}
    assert not [name for name, (ratio, target) in ratios.items() if ratio < target]


def test_large_photos(benchmark, data):
    source = data("large")
    field = race(
        benchmark,
        partial(ours, source),
        freeze=["ultralytics"],
        ultralytics=partial(ultralytics, source, batches=2),
    )
    assert field["ours"].rate >= 15 * field["ultralytics"].rate


def test_training(benchmark, data):
    source = data(COCO)
    field = race(
        benchmark,
        partial(our_training, source),
        freeze=["ultralytics"],
        ultralytics=partial(ultralytics_training, source, 6),
    )
    share = statistics.median(result["share"] for result in field["ours"].results)
    benchmark.extra_info["ours"] |= {"share": round(share, 3), "target": 0.95}
    assert share >= 0.95


@pytest.mark.parametrize("name", [COCO, "large"])
def test_device_memory(benchmark, data, name):
    with Contender("ours", partial(device_memory, data(name), passes=4)) as contender:
        benchmark.pedantic(contender.run)
    first, last = (round(contender.results[0][f"MB after the {which}"]) for which in ("first pass", "last"))
    benchmark.extra_info["ours"] = {"MB after one pass": first, "after four": last, "target": 1000}
    assert last < 1000 and last <= first + 100
