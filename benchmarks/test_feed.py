"""Our loader as LibreYOLO's trainer drives it, beside the stock one: how fast, and how well a model learns."""

import itertools
import statistics
import time

import pytest
import yaml

import libreyolo_data as lyd
from libreyolo_data.converting.synthetic import make_dataset
from tests.integrations.libreyolo_models import build, train, trainer_with_data

from .contenders import BATCH, CORES

pytestmark = pytest.mark.filterwarnings("ignore")
# One model for each row of the table of families: task, class, size, imgsz.
ROWS = [
    ("detect", "YOLO9", "t", 640),
    ("detect", "RTDETR", "r18", 640),
    ("detect", "YOLOX", "n", 640),
    ("detect", "RTMDet", "t", 640),
    ("detect", "PICODET", "s", 640),
    ("detect", "YOLONAS", "s", 640),
    ("detect", "PPYOLOE", "s", 640),
    ("detect", "DFINE", "s", 640),
    ("detect", "EC", "s", 640),
    ("detect", "GTR", "s", 640),
    ("detect", "RFDETR", "n", 384),
    ("segment", "DFINE", "s", 640),
    ("segment", "EC", "s", 640),
    ("pose", "YOLONAS", "n", 640),
    ("pose", "EC", "s", 640),
    ("pose", "RFDETR", "x", 576),
    ("obb", "YOLONAS", "s", 640),
    ("obb", "RFDETR", "n", 384),
    ("obb", "GTR", "s", 640),
    ("classify", "MobileNetV4", "s", 224),
    ("semantic", "Segformer", "b0", 512),
    ("restore", "NAFNet", "s", 256),
    ("depth", "GTR", "s", 640),
]
WARM_UP = 8  # batches
TIMED = 24


def rate(loader, batches):
    stream = iter(loader)
    for _ in itertools.islice(stream, WARM_UP):
        pass
    start = time.perf_counter()
    images = sum(len(batch[0]) for batch in itertools.islice(stream, batches))
    return images / (time.perf_counter() - start)


@pytest.mark.parametrize(("task", "name", "size", "imgsz"), ROWS)
def test_speed(benchmark, data, tmp_path, task, name, size, imgsz):
    source = data("coco128" if task == "detect" else task)
    batches = 100 if name == "YOLO9" else TIMED
    settings = {"imgsz": imgsz, "batch": BATCH, "workers": CORES, "epochs": 100, "eval_interval": 0}
    settings["cache"] = False
    feed = lyd.feed(lyd.load(source, task))
    stock = trainer_with_data(build(task, name, size), source, tmp_path, **settings).train_loader
    ours = trainer_with_data(build(task, name, size), feed, tmp_path, **settings).train_loader
    theirs = rate(stock, batches)
    del stock
    mine = benchmark.pedantic(rate, (ours, batches))
    benchmark.extra_info.update(
        stock={"images/s": round(theirs), "ratio": round(mine / theirs, 2)}, ours={"images/s": round(mine)}
    )
    assert mine >= (6 if name == "YOLO9" else 2) * theirs


def is_as_good(ours, stock):
    """The margin is fixed. One taken from the seeds' spread would widen with the noise, and hide a loss."""
    return statistics.fmean(ours) >= 0.95 * statistics.fmean(stock)


def test_it_learns_as_well(benchmark, tmp_path):
    """YOLO9-t from scratch, with its default recipe and a tail of 3 epochs, on generated shapes."""
    source = make_dataset(tmp_path / "set", train=256, val=96, size=192)
    source.write_text(yaml.safe_dump(yaml.safe_load(source.read_text()) | {"path": str(source.parent)}))
    settings = {
        "imgsz": 96,
        "batch": 16,
        "epochs": 12,
        "no_aug_epochs": 3,
        "warmup_epochs": 1,
        "eval_interval": 12,
        "nbs": 16,
        "optimizer": "adamw",
        "lr0": 0.002,
    }

    def scores(make):
        import torch

        found = []
        for seed in range(3):
            torch.manual_seed(seed)
            result = train(build("detect", "YOLO9", "t"), make(), tmp_path, seed=seed, **settings)
            found.append(result["best_mAP50_95"])
        return found

    stock = scores(lambda: str(source))
    ours = benchmark.pedantic(scores, (lambda: lyd.feed(source),))
    for name, found in (("stock", stock), ("ours", ours)):
        benchmark.extra_info[name] = {
            "mAP50-95": [round(score, 3) for score in found],
            "mean": round(statistics.fmean(found), 3),
        }
    assert statistics.fmean(stock) > 0.2
    assert is_as_good(ours, stock)


def test_a_loss_of_15_percent_is_not_as_good():
    stock = [0.420, 0.488, 0.467]  # as measured, with a range of 15% of the mean
    ours = [0.551, 0.488, 0.470]
    assert is_as_good(ours, stock)
    assert not is_as_good([0.85 * score for score in ours], stock)
    assert not is_as_good([0.85 * score for score in stock], stock)
