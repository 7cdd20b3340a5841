"""The processor time that the device path leaves to the host. This needs no GPU: the device's work is dropped."""

from dataclasses import replace
from time import process_time

import psutil
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.loader.stats import Route

from .contenders import decoding


def milliseconds_per_image(source, decode):
    """Return the time of the trainer's process and its workers over three passes, after one to warm up."""

    def seconds():
        workers = psutil.Process().children(recursive=True)
        return process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)

    def run():
        epoch, _ = loader._prepare(0, first=0, is_new=True)
        route = Route("device", decode)
        loader._caches.begin(route, None, is_pass=True)
        built = loader._workers.run(replace(epoch, route=route), loader.workers)
        return sum(batch.timings.images for batch in built)

    with lyd.Loader(lyd.load(source, "detect"), 64, dtype=torch.uint8, cache=None) as loader:
        run()
        start = seconds()
        images = sum(run() for _ in range(3))
        return 1000 * (seconds() - start) / images


@pytest.mark.parametrize("name", ["coco128", "coco-tiny", "pose"])
def test_when_the_device_decodes(benchmark, data, name):
    share = benchmark.pedantic(milliseconds_per_image, (data(name), "device"))
    benchmark.extra_info["ours"] = {"ms/image": round(share, 3)}
    assert share <= 0.15


@pytest.mark.parametrize("name", ["coco128", "coco-tiny", "pose"])
def test_when_the_host_decodes(benchmark, data, name):
    decode_all = decoding(data(name))
    decode_all()
    start = process_time()
    floor = 1000 / sum(decode_all()["images"] for _ in range(3)) * (process_time() - start)
    share = benchmark.pedantic(milliseconds_per_image, (data(name), "host"))
    benchmark.extra_info["ours"] = {"ms/image": round(share, 3), "decoding alone": round(floor, 3)}
    assert share <= floor + 0.25
