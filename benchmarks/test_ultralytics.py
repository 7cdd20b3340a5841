"""Inside Ultralytics' trainers: the rate of `train_loader`, and what a model learns from it."""

import shutil
import statistics
import time
from functools import partial
from pathlib import Path

import pytest
import yaml

from libreyolo_data import make_dataset
from tests.integrations.ultralytics_runs import MODELS, set_up, train

from .contenders import BATCH, CORES, skip_prefetched
from .race import race
from .test_feed import is_as_good


def train_loader(task, data, folder, is_stock):
    """Each side has the default arguments, all cores, and no steps from Albumentations."""
    imgsz = 224 if task == "classify" else 640
    arguments = {"imgsz": imgsz, "batch": BATCH, "workers": CORES, "augmentations": [], "cache": False}
    trainer = set_up(task, data, folder, is_stock, **arguments)
    loader = trainer.train_loader
    if is_stock:
        trainer.args.workers = CORES  # on a CPU it has none, where it would have these beside a GPU
        loader = trainer.get_dataloader(trainer.data["train"], BATCH, rank=-1)

    def epoch():
        if is_stock:
            skip_prefetched(loader)
        start = time.perf_counter()
        images = sum(len(batch["img"]) for batch in loader)
        return {"images": images, "seconds": time.perf_counter() - start}

    return epoch


def for_ultralytics(task, source):
    """Give a benchmark's dataset what Ultralytics needs: a val split of class folders, and its folder for depths."""
    root = Path(source) if task == "classify" else Path(source).parent
    if task == "classify" and not (root / "val").exists():
        shutil.copytree(root / "train", root / "val")
    if task == "depth" and not (root / "depth").exists():
        (root / "depth").symlink_to("depths")
    return source


@pytest.mark.parametrize(
    ("task", "name"),
    [("detect", "coco128"), ("detect", "coco-tiny"), *((task, task) for task in list(MODELS)[1:])],
)
def test_train_loader(benchmark, data, task, name, tmp_path):
    contender = partial(train_loader, task, for_ultralytics(task, data(name)), tmp_path)
    field = race(benchmark, partial(contender, is_stock=False), stock=partial(contender, is_stock=True))
    assert field["ours"].rate >= 2.5 * field["stock"].rate


def test_it_learns_as_well(benchmark, tmp_path):
    """YOLO11n from scratch, with its default augmentation and a tail of 3 epochs, on generated shapes."""
    source = make_dataset(tmp_path / "set", train=256, val=96, size=192)
    source.write_text(yaml.safe_dump(yaml.safe_load(source.read_text()) | {"path": str(source.parent)}))
    settings = {"imgsz": 96, "batch": 16, "nbs": 16, "epochs": 20, "close_mosaic": 3, "val": False}

    def scores(**trainer):
        runs = [train("detect", source, tmp_path, seed=seed, **trainer, **settings) for seed in range(3)]
        return [float(model.metrics.box.map) for model in runs]

    stock = scores(trainer=None)
    ours = benchmark.pedantic(scores)
    for name, found in (("stock", stock), ("ours", ours)):
        rounded = [round(score, 3) for score in found]
        benchmark.extra_info[name] = {"mAP50-95": rounded, "mean": round(statistics.fmean(found), 3)}
    assert statistics.fmean(stock) > 0.2
    assert is_as_good(ours, stock)
