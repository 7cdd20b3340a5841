"""What a merge of two sources with different classes costs in mAP, and what masking the class loss wins back.

Every second image comes from a darker and noisier camera. Validation has both cameras, and all its labels.
"""

import statistics
import time

import cv2
import numpy as np
import pytest

import libreyolo_data as lyd

from .contenders import BATCH
from .test_learning import bccd, compare

pytestmark = pytest.mark.filterwarnings("ignore")


def shapes(folder):
    path = lyd.make_dataset(folder, train=256, val=96, size=96)
    return {split: lyd.load(path, split=split) for split in ("train", "val")}


def camera(dataset, number, lacks, shows_lacking):
    """Return one camera's images, labelled for all classes but those that it `lacks`."""
    rng = np.random.default_rng(number)
    records = []
    for row in range(number, len(dataset), 2):
        image, target = dataset[row]
        pixels = np.asarray(image.permute(1, 2, 0)).copy()
        boxes = np.asarray(target["boxes"])
        names = np.array(dataset.names)[np.asarray(target["labels"])]
        is_lacking = np.isin(names, lacks)
        if not shows_lacking:
            pixels = painted_over(pixels, boxes[is_lacking], boxes[~is_lacking])
        if number:
            pixels = (pixels * 0.6 + rng.normal(0, 12, pixels.shape)).clip(0, 255).astype(np.uint8)
        records.append({"image": pixels, "boxes": boxes[~is_lacking], "labels": names[~is_lacking].tolist()})
    own = [name for name in dataset.names if name not in lacks]
    return lyd.from_records(records, names=own, split=dataset.split)


def painted_over(pixels, boxes, spared):
    """Fill some boxes with the image's usual colour, apart from where the `spared` ones overlap them."""
    is_filled = np.zeros(pixels.shape[:2], np.uint8)
    for value, some in ((1, boxes), (0, spared)):
        for left, top, right, bottom in some.round().astype(int).tolist():
            cv2.rectangle(is_filled, (left, top), (right, bottom), value, cv2.FILLED)
    pixels[is_filled > 0] = np.median(pixels[::4, ::4], axis=(0, 1))
    return pixels


def written(folder, splits, lacks, shows_lacking, complete):
    def merged(split, lacks, complete):
        cameras = [camera(splits[split], number, lacks[number], shows_lacking) for number in (0, 1)]
        return lyd.merge(*cameras, complete=complete).remap(order=splits[split].names)

    val = merged("val", ([], []) if shows_lacking else lacks, complete=True)
    return str(lyd.convert({"train": merged("train", lacks, complete), "val": val}, folder, "yolo").yaml)


def case(name, folder):
    """Return the splits, the classes that each camera lacks, and the trainer's settings."""
    if name == "bccd":
        return bccd(), (["Platelets"], ["WBC"]), {"imgsz": 128, "epochs": 60}
    splits = shapes(folder / "shapes")
    names = splits["train"].names
    return splits, (names[1:], names[:1]), {"imgsz": 96, "epochs": 30}


def mean_scores(benchmark, folder, sources, settings):
    sides = {name: settings | {"source": source} for name, source in sources.items()}
    return {name: statistics.fmean(own) for name, own in compare(benchmark, folder, sides).items()}


@pytest.mark.parametrize("name", ["shapes", "bccd"])
def test_masking_wins_back_what_a_merge_loses(benchmark, tmp_path, name):
    splits, lacks, settings = case(name, tmp_path)
    sources = {
        "fully labelled": written(tmp_path / "full", splits, ([], []), True, complete=True),
        "as background": written(tmp_path / "naive", splits, lacks, True, complete=True),
        "masked": written(tmp_path / "masked", splits, lacks, True, complete=False),
    }
    full, naive, masked = mean_scores(benchmark, tmp_path, sources, settings).values()
    benchmark.extra_info["won back"] = {"share": round((masked - naive) / (full - naive), 2)}
    assert masked - naive >= 0.75 * (full - naive) > 0


@pytest.mark.parametrize("name", ["shapes", "bccd"])
def test_masking_costs_little_where_the_classes_are_absent(benchmark, tmp_path, name):
    splits, lacks, settings = case(name, tmp_path)
    sources = {
        "as background": written(tmp_path / "naive", splits, lacks, False, complete=True),
        "masked": written(tmp_path / "masked", splits, lacks, False, complete=False),
    }
    naive, masked = mean_scores(benchmark, tmp_path, sources, settings).values()
    assert naive - masked < 0.01


@pytest.mark.parametrize("cache", [None, "ram"])
def test_regions_slow_loading_by_little(benchmark, data, cache):
    """The two loaders make their batches in turn, in this process, so that both meet the same noise."""
    dataset = lyd.load(data("coco-tiny"))
    halves = [dataset.with_index(dataset.index.take(np.arange(start, 512, 2))) for start in (0, 1)]
    halves[1] = halves[1].remap(rename={name: f"other {name}" for name in dataset.names})
    loaders = {
        name: lyd.Loader(lyd.merge(*halves, complete=name == "without"), BATCH, 640, workers=0, cache=cache)
        for name in ("without", "with regions")
    }

    def race():
        seconds = dict.fromkeys(loaders, 0.0)
        for epoch in range(5):
            passes = {name: iter(loader) for name, loader in loaders.items()}
            for _ in range(len(loaders["without"])):
                for name, batches in passes.items():
                    start = time.process_time()
                    next(batches)
                    seconds[name] += (time.process_time() - start) * (epoch > 0)
        return seconds

    seconds = benchmark.pedantic(race)
    for name, loader in loaders.items():
        loader.close()
        benchmark.extra_info[name] = {"ms an image": round(seconds[name] / (4 * 512) * 1000, 3)}
    assert seconds["with regions"] < 1.05 * seconds["without"]
