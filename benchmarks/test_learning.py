"""What YOLO11n learns from scratch on real photos: BCCD's 205 training images, scored on its 87 for validation."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch
import yaml

import libreyolo_data as lyd

from .contenders import CORES
from .data import real
from .test_feed import is_as_good

SEEDS = range(3)
SETTINGS = {"batch": 16, "nbs": 16, "close_mosaic": 3, "val": False, "augmentations": []}
pytestmark = pytest.mark.filterwarnings("ignore")


def as_yolo(splits, folder):
    """Write datasets as both trainers read them, and return the YAML."""
    keys = {"path": str(folder)}
    for split, dataset in splits.items():
        lyd.convert(dataset, folder / split, "yolo", accept_loss=True)
        written = yaml.safe_load((folder / split / "data.yaml").read_text())
        keys |= {split: f"{split}/{written[dataset.split]}", "names": written["names"]}
    (folder / "data.yaml").write_text(yaml.safe_dump(keys))
    return str(folder / "data.yaml")


def bccd():
    return {split: lyd.load(real("bccd"), split=split) for split in ("train", "val")}


def as_footage(dataset):
    """Return the middle 640 x 360 pixels of each photo, with the objects of which half shows."""
    records = []
    for image, target in dataset:
        boxes = np.asarray(target["boxes"]) - (0, 60, 0, 60)
        clipped = boxes.clip(0, (640, 360, 640, 360))
        shows = clipped[:, 3] - clipped[:, 1] >= (boxes[:, 3] - boxes[:, 1]) / 2
        pixels = np.asarray(image.permute(1, 2, 0))[60:420]
        records.append(
            {"image": pixels, "boxes": clipped[shows], "labels": np.asarray(target["labels"])[shows]}
        )
    return lyd.from_records(records, names=dataset.names, split=dataset.split)


def at_dusk(dataset):
    """Return the photos darker, and with noise of 12 levels."""
    rng = np.random.default_rng(0)
    records = []
    for image, target in dataset:
        pixels = np.asarray(image.permute(1, 2, 0))
        noisy = (pixels * 0.6 + rng.normal(0, 12, pixels.shape)).clip(0, 255).astype(np.uint8)
        records.append({"image": noisy, "boxes": np.asarray(target["boxes"]), "labels": target["labels"]})
    return lyd.from_records(records, names=dataset.names, split=dataset.split)


def run(folder, seed, source, is_stock=False, shape=None, **settings):
    """Return the mAP50-95 and the processor's seconds of a run on one thread."""
    from tests.integrations.ultralytics_runs import train

    data = lyd.feed(source, imgsz=shape) if shape else source
    trainer = None if is_stock else lyd.UltralyticsTrainer
    callbacks = [("on_train_start", lambda _: torch.set_num_threads(1))]
    start = time.process_time()
    model = train(
        "detect", data, folder, trainer=trainer, seed=seed, callbacks=callbacks, **SETTINGS | settings
    )
    return float(model.metrics.box.map), time.process_time() - start


def compare(benchmark, folder, sides):
    """Train each side with every seed, and return each side's scores."""

    def run_all():
        with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as pool:
            started = {
                name: [pool.submit(run, folder / f"{name}{seed}", seed, **settings) for seed in SEEDS]
                for name, settings in sides.items()
            }
            return {name: [each.result() for each in runs] for name, runs in started.items()}

    scores = {}
    for name, results in benchmark.pedantic(run_all).items():
        scores[name], seconds = zip(*results)
        benchmark.extra_info[name] = {
            "mAP50-95": [round(score, 3) for score in scores[name]],
            "mean": round(statistics.fmean(scores[name]), 3),
            "s": round(statistics.fmean(seconds)),
        }
    return scores


@pytest.mark.parametrize("photos", ["clean", "noisy"])
def test_learning_is_level_with_the_stock_loader(benchmark, photos, tmp_path):
    splits = {split: at_dusk(dataset) if photos == "noisy" else dataset for split, dataset in bccd().items()}
    settings = {"imgsz": 128, "epochs": 25, "source": as_yolo(splits, tmp_path / "set")}
    sides = {"stock": settings | {"is_stock": True}, "ours": settings}
    scores = compare(benchmark, tmp_path, sides)
    assert statistics.fmean(scores["stock"]) > 0.2
    assert is_as_good(scores["ours"], scores["stock"])


def test_a_wide_shape_learns_as_well_as_a_square_in_the_same_time(benchmark, tmp_path):
    source = as_yolo({split: as_footage(dataset) for split, dataset in bccd().items()}, tmp_path / "set")
    settings = {"imgsz": 160, "epochs": 20, "source": source}
    wide = settings | {"shape": (96, 160)}
    sides = {"square": settings, "wide": wide, "wide, longer": wide | {"epochs": 30}}
    scores = compare(benchmark, tmp_path, sides)
    assert is_as_good(scores["wide, longer"], scores["square"])
