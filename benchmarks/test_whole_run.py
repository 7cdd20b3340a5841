"""All the loading of a run's first ten epochs: building both loaders, training and validation, at 70/20.

Each side has its own defaults, so ours has `cache="auto"` and the stock one no cache. Each runs in a new process.
"""

import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch
import yaml

from .contenders import BATCH, CORES
from .test_ultralytics import for_ultralytics

EPOCHS = 10
TRAIN = 1050
needs_cuda = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]
either_device = pytest.mark.parametrize("device", ["cpu", pytest.param("0", marks=needs_cuda)])


def divided(source, root, train_count):
    """Link a dataset's first files into a train and a val split, and return what to pass as `data`."""
    is_folders = Path(source).is_dir()
    origin = Path(source) if is_folders else Path(source).parent
    for file in origin.glob("train/*/*" if is_folders else "*/train/*"):
        number = int(file.stem)
        if number < train_count * 9 // 7:
            split = "train" if number < train_count else "val"
            parts = [split if part == "train" else part for part in file.relative_to(origin).parts]
            root.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
            os.link(file, root.joinpath(*parts))
    if is_folders:
        return str(root)
    keys = yaml.safe_load(Path(source).read_text()) | {"path": str(root), "val": "images/val"}
    (root / "data.yaml").write_text(yaml.safe_dump(keys))
    return str(root / "data.yaml")


def in_new_process(function, *arguments, **options):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


def drain(loader, device):
    """Draw every batch, and bring its images to the device."""
    for batch in loader:
        images = batch["img"] if isinstance(batch, dict) else batch[0]
        if device != "cpu":
            images.cuda(non_blocking=True)
    if device != "cpu":
        torch.cuda.synchronize()


def ultralytics_seconds(task, data, folder, device, is_stock, imgsz=None, **arguments):
    from tests.integrations.ultralytics_runs import set_up

    multiprocessing.set_start_method("fork", force=True)  # what torch's workers use in a normal script
    arguments |= {"imgsz": imgsz or (224 if task == "classify" else 640), "batch": BATCH, "epochs": 100}
    trainer = set_up(
        task, data, folder, is_stock, device=device, workers=CORES, augmentations=[], **arguments
    )
    for loader in (trainer.train_loader, trainer.test_loader):
        loader.close()
    trainer.args.workers = (
        CORES  # on a CPU the stock trainer has none, where it would have these beside a GPU
    )

    start = time.perf_counter()
    trainer._build_train_pipeline()
    for trainer.epoch in range(EPOCHS):
        drain(trainer.train_loader, device)
        drain(trainer.test_loader, device)
    seconds = time.perf_counter() - start
    for loader in (trainer.train_loader, trainer.test_loader):
        loader.close()
    return seconds


def libreyolo_seconds(data, folder, device, is_stock, **arguments):
    from libreyolo.validation import DetectionValidator

    import libreyolo_data as lyd
    from tests.integrations.libreyolo_models import build, trainer_with_data

    multiprocessing.set_start_method("fork", force=True)
    # The trainer's own validator then loads its batches, and runs no model.
    DetectionValidator._run_validation = lambda validator: drain(validator.dataloader, device)
    DetectionValidator._warmup_model = DetectionValidator._init_metrics = lambda _: None
    DetectionValidator._finalize = lambda _: {"metrics/mAP50-95": 0.0}
    model = build("detect", "YOLO9", "t")
    arguments |= {"imgsz": 640, "batch": BATCH, "workers": CORES, "epochs": 100, "device": device}
    arguments["eval_interval"] = 1  # by default it validates only after every tenth epoch

    start = time.perf_counter()
    trainer = trainer_with_data(model, data if is_stock else lyd.feed(data), folder, **arguments)
    trainer.save_dir = Path(folder)
    for trainer.current_epoch in range(EPOCHS):
        drain(trainer.train_loader, device)
        assert trainer._run_validation(trainer.current_epoch) is not None
    seconds = time.perf_counter() - start
    if not is_stock:
        trainer.train_loader.close()
    return seconds


def speed_up(benchmark, seconds, *arguments, **options):
    stock = in_new_process(seconds, *arguments, is_stock=True, **options)
    ours = benchmark.pedantic(lambda: in_new_process(seconds, *arguments, is_stock=False, **options))
    uncached = in_new_process(seconds, *arguments, is_stock=False, cache=False, **options)
    benchmark.extra_info["stock"] = {"s": round(stock, 1)}
    for name, found in (("ours", ours), ("ours, uncached", uncached)):
        benchmark.extra_info[name] = {"s": round(found, 1), "ratio": round(stock / found, 2)}
    return stock / ours


@either_device
@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb", "classify", "semantic", "depth"])
def test_ultralytics(benchmark, data, task, device, tmp_path):
    source = divided(data("coco-tiny" if task == "detect" else task), tmp_path / "set", TRAIN)
    ratio = speed_up(benchmark, ultralytics_seconds, task, for_ultralytics(task, source), tmp_path, device)
    assert ratio >= (5 if task == "detect" else 4)


@pytest.mark.parametrize(("name", "count", "imgsz"), [("large", 64, 640), ("small-detect", 1592, 160)])
def test_ultralytics_on_few_large_or_many_small_photos(benchmark, data, name, count, imgsz, tmp_path):
    source = divided(data(name), tmp_path / "set", count)
    assert speed_up(benchmark, ultralytics_seconds, "detect", source, tmp_path, "cpu", imgsz=imgsz) >= 2


@either_device
def test_libreyolo(benchmark, data, device, tmp_path):
    source = divided(data("coco-tiny"), tmp_path / "set", TRAIN)
    assert speed_up(benchmark, libreyolo_seconds, source, tmp_path, device) >= 10
