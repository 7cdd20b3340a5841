"""Every task and format through each interface, on small, large and crowded images. Figures are images/s."""

import itertools
import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

import libreyolo_data as lyd
from libreyolo_data.converting.convert import WRITERS
from libreyolo_data.structures.object_kinds import KIND_OF_TASK
from tests.integrations.libreyolo_models import build, trainer_with_data

from .contenders import BATCH, CORES, decoding
from .data import OBJECT_TASKS

pytestmark = pytest.mark.filterwarnings("ignore")
IMGSZ = {"small": 160, "large": 640, "crowded": 640}
CASES = [(look, task) for look in IMGSZ for task in (OBJECT_TASKS if look == "crowded" else KIND_OF_TASK)]
MODELS = {
    **{
        "detect": ("YOLO9", "t"),
        "segment": ("DFINE", "s"),
        "pose": ("YOLONAS", "n"),
        "obb": ("YOLONAS", "s"),
    },
    **{"classify": ("MobileNetV4", "s"), "semantic": ("Segformer", "b0")},
    "depth": ("GTR", "s"),
}
SECONDS = 1


def rate(counts, warm_up=2):
    """Return the images per second of an endless stream of image counts."""
    for _ in range(warm_up):
        next(counts)
    start, images = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < SECONDS:
        images += next(counts)
    return round(images / seconds, 1)


def epochs(loader, count):
    return (count(batch) for _ in itertools.count() for batch in loader)


def checked(source, task):
    report = lyd.doctor.diagnose(source, task=task, progress=False)
    return sum(split["images"] for split in report.stats["splits"].values())


@pytest.mark.parametrize(("look", "task"), CASES)
def test_task(benchmark, data, tmp_path, look, task):
    source, imgsz = data(f"{look}-{task}"), IMGSZ[look]
    dataset = lyd.load(source, task)
    long = Subset(dataset, [at % len(dataset) for at in range(4096)])
    # At full size, a crowded batch's masks would take gigabytes.
    dense = (look, task) == ("crowded", "segment")
    masks = {"mask_stride": 4, "overlap": True} if dense else {}
    # torch's loader hands over whole images and masks, so batches of 16 would fill gigabytes of its queues.
    torch_batch_size = 1 if look == "large" or dense else BATCH

    def fed():
        settings = {"imgsz": imgsz, "batch": 1 if dense else BATCH, "workers": CORES, "eval_interval": 0}
        feed = lyd.feed(lyd.load(source, task).with_index(dataset.index.take(np.array(long.indices))))
        return trainer_with_data(
            build(task, *MODELS[task]), feed, tmp_path, epochs=100, **settings
        ).train_loader

    def measure():
        floor = decoding(source, task)
        torchs = DataLoader(long, torch_batch_size, num_workers=CORES, collate_fn=lyd.collate)
        figures = {
            "decoding": rate((floor()["images"] for _ in itertools.count()), 0),
            "dataset[i]": rate(len(dataset[at % len(dataset)]) // 2 for at in itertools.count()),
            "DataLoader": rate(epochs(torchs, lambda batch: len(batch[0]))),
            "Loader": rate(epochs(lyd.Loader(long, BATCH, imgsz, cache=None, **masks), len), 9),
            "doctor": rate((checked(source, task) for _ in itertools.count()), 0),
        }
        return figures | (
            {"feed": rate(epochs(fed(), lambda batch: len(batch[0])), 9)} if task in MODELS else {}
        )

    figures = benchmark.extra_info["ours"] = benchmark.pedantic(measure)
    benchmark.extra_info["batch_sizes"] = {"DataLoader": torch_batch_size, "Loader": BATCH}
    assert figures["Loader"] >= figures["DataLoader"] / 2  # which neither augments nor resizes


def stand_in_model(batch):
    pairs = zip(batch.boxes.split(batch.counts), batch.labels.split(batch.counts))
    # One label in ten is doubted, so that there is something to review.
    return [
        {
            "boxes": boxes,
            "labels": labels.where(torch.rand(len(labels)) > 0.1, 0),
            "scores": torch.ones(len(labels)),
        }
        for boxes, labels in pairs
    ]


@pytest.mark.parametrize("look", IMGSZ)
def test_tools(benchmark, data, tmp_path, look):
    source = data(f"{look}-detect")
    dataset = lyd.load(source)
    figures = {}

    def timed(name, function, *arguments, **options):
        start = time.perf_counter()
        result = function(*arguments, **options)
        figures[name] = round(len(dataset) / (time.perf_counter() - start))
        return result

    def measure():
        cleaned = timed("clean", lyd.clean, source, tmp_path / "cleaned", progress=False)
        timed("update", lyd.update, source, cleaned.yaml, destination=tmp_path / "next", progress=False)
        evaluator = timed("evaluate", lyd.evaluate, stand_in_model, dataset, imgsz=IMGSZ[look])
        timed("mistakes", evaluator.mistakes)
        timed("review", evaluator.review, tmp_path / "review.html")
        return evaluator.suspects()

    torch.manual_seed(0)
    assert benchmark.pedantic(measure)
    benchmark.extra_info["ours"] = figures


@pytest.mark.parametrize("to", WRITERS)
@pytest.mark.parametrize("task", ["detect", "segment"])
@pytest.mark.parametrize("look", IMGSZ)
def test_format(benchmark, data, tmp_path, look, task, to):
    dataset = lyd.load(data(f"{look}-{task}"), task)
    if task == "segment" and "masks" in WRITERS[to].CANNOT_HOLD:
        pytest.skip("it holds no masks")
    if (look, task, to) == ("crowded", "segment", "tfrecord"):
        pytest.skip("it holds a full-size PNG for each object, so an image takes seconds")

    def measure():
        start = time.perf_counter()
        source = lyd.convert(dataset, tmp_path / "out", to).yaml
        figures, copy = (
            {"convert": round(len(dataset) / (time.perf_counter() - start), 1)},
            lyd.load(source, task),
        )
        assert len(copy.index.objects.values) == len(dataset.index.objects.values)
        long = Subset(copy, [at % len(copy) for at in range(4096)])
        masks = {"mask_stride": 4, "overlap": True} if task == "segment" else {}
        return figures | {
            "load": rate((len(lyd.load(source, task)) for _ in itertools.count()), 0),
            "dataset[i]": rate(len(copy[at % len(copy)]) // 2 for at in itertools.count()),
            "Loader": rate(epochs(lyd.Loader(long, BATCH, IMGSZ[look], cache=None, **masks), len), 9),
            "doctor": rate((checked(source, task) for _ in itertools.count()), 0),
        }

    benchmark.extra_info["ours"] = benchmark.pedantic(measure)
