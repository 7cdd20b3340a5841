"""The slowest cases of `test_interfaces.py`, in ms of processor time an image, which other load disturbs less."""

import os

import numpy as np
import pytest
from torch.utils.data import DataLoader

import libreyolo_data as lyd

pytestmark = pytest.mark.filterwarnings("ignore")


def processor_seconds():
    """Return the time of this process, and of its workers that have ended."""
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def milliseconds(work, images):
    work()  # imports and compiles what it needs
    start = processor_seconds()
    work()
    return round((processor_seconds() - start) * 1000 / images, 2)


def test_crowded_masks_through_torchs_loader(benchmark, data):
    dataset = lyd.load(data("crowded-segment"), "segment")
    dataset = dataset.with_index(dataset.index.take(np.arange(12)))
    loader = DataLoader(dataset, 4, num_workers=1, collate_fn=lyd.collate)

    def receive():
        assert sum(len(images) for images, _ in loader) == len(dataset)

    def read():
        assert all(target["masks"].numpy().max() for _, targets in loader for target in targets)

    def measure():
        return {"received": milliseconds(receive, len(dataset)), "read": milliseconds(read, len(dataset))}

    benchmark.extra_info["ours"] = benchmark.pedantic(measure)


def test_large_masks_in_tfrecords(benchmark, data, tmp_path):
    source = lyd.convert(lyd.load(data("large-segment"), "segment"), tmp_path / "out", "tfrecord").yaml
    dataset = lyd.load(source, "segment")

    def measure():
        return {
            "load": milliseconds(lambda: [lyd.load(source, "segment") for _ in range(20)], 20 * len(dataset)),
            "dataset[i]": milliseconds(lambda: sum(1 for _ in dataset), len(dataset)),
            "Loader": milliseconds(lambda: list(lyd.Loader(dataset, 8, 640, workers=0)), len(dataset)),
        }

    benchmark.extra_info["ours"] = benchmark.pedantic(measure)


def test_opening_crowded_voc(benchmark, data, tmp_path):
    dataset = lyd.load(data("crowded-detect"), "detect")
    source = lyd.convert(dataset, tmp_path / "out", "voc").yaml

    def measure():
        return {"load": milliseconds(lambda: lyd.load(source, "detect"), len(dataset))}

    benchmark.extra_info["ours"] = benchmark.pedantic(measure)
