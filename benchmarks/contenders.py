"""The loaders that are compared. Each function returns one that runs an epoch and counts its images."""

import importlib
import itertools
import os
import time
from pathlib import Path

os.environ["YOLO_OFFLINE"] = "1"
os.environ["YOLO_VERBOSE"] = "0"

BATCH = 16
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CORES = len(os.sched_getaffinity(0))


def ours(data, task="detect", split="train", dtype="uint8", imgsz=640, recipe=None, **options):
    import dataclasses

    import torch

    import libreyolo_data as lyd

    options.setdefault("cache", None)  # the peers have none by default
    dataset = lyd.load(data, task, split)
    augment = dataclasses.replace(lyd.Loader(dataset).augment, **(recipe or {}))
    loader = lyd.Loader(dataset, BATCH, imgsz, augment=augment, dtype=getattr(torch, dtype), **options)

    def epoch():
        before = loader.stats.decodes
        images = sum(len(batch.images) for batch in loader)
        return {"images": images, "decodes": (loader.stats.decodes - before) / images}

    return epoch


def ultralytics_loader(data, task, split, imgsz, batch_size, pin_memory, **overrides):
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset
    from ultralytics.data.utils import check_det_dataset

    config = check_det_dataset(data)
    # With Albumentations installed, it would add steps of its own.
    arguments = get_cfg(overrides={"task": task, "imgsz": imgsz, "augmentations": [], **overrides})
    dataset = build_yolo_dataset(arguments, config[split], batch_size, config, mode=split)
    return build_dataloader(dataset, batch_size, CORES, shuffle=split == "train", pin_memory=pin_memory)


def skip_prefetched(loader):
    """Ultralytics' workers run on between epochs. What they made while the clock was stopped is not counted."""
    for _ in itertools.islice(loader, loader.num_workers * loader.prefetch_factor):
        pass


def ultralytics(data, task="detect", split="train", imgsz=640, **overrides):
    loader = ultralytics_loader(data, task, split, imgsz, BATCH, pin_memory=False, **overrides)

    def epoch():
        skip_prefetched(loader)
        start = time.perf_counter()
        images = sum(len(batch["img"]) for batch in loader)
        return {"images": images, "seconds": time.perf_counter() - start}

    return epoch


def libreyolo(data, imgsz=640, hsv_prob=1.0):
    """YOLO9's loader, put together as its trainer does."""
    from libreyolo.data import load_data_config
    from libreyolo.data.augment.yolo9 import YOLO9MosaicMixupDataset, YOLO9TrainTransform
    from libreyolo.data.dataset import YOLODataset, create_dataloader

    config, size = load_data_config(data), (imgsz, imgsz)
    transform = YOLO9TrainTransform(hsv_prob=hsv_prob)
    files = {"img_files": config["train_img_files"], "label_files": config["train_label_files"]}
    plain = YOLODataset(**files, img_size=size, preproc=transform, num_classes=len(config["names"]))
    loader = create_dataloader(
        YOLO9MosaicMixupDataset(plain, size, preproc=transform), BATCH, CORES, pin_memory=False
    )
    return lambda: {"images": sum(len(batch[0]) for batch in loader)}


def _torch_loader(dataset, collate=None):
    from torch.utils.data import DataLoader

    loader = DataLoader(
        dataset, BATCH, shuffle=True, num_workers=CORES, collate_fn=collate, persistent_workers=True
    )
    return lambda: {"images": sum(len(batch[0]) for batch in loader)}


def libreyolo_maps(data, task, imgsz=640):
    """The dataset class and collate function that LibreYOLO has for a per-pixel task."""
    from libreyolo.data import load_data_config

    name = {"normals": "normal", "edges": "edge"}.get(task, task)
    module = importlib.import_module(f"libreyolo.data.{name}_dataset")
    dataset = getattr(module, f"{name.title()}Dataset")(load_data_config(data), "train", imgsz, augment=True)
    return _torch_loader(dataset, getattr(module, f"{name}_collate_fn"))


def torchvision(data, randaugment=False):
    """ImageFolder with v2 transforms on uint8 tensors, as torchvision's own guide recommends."""
    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    steps = [
        v2.ToImage(),
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        *[v2.RandAugment()] * randaugment,
    ]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*IMAGENET)]
    return _torch_loader(ImageFolder(f"{data}/train", v2.Compose(steps)))


def decoding(data, task="detect", split="train"):
    """The floor: reading and decoding every file, with libjpeg-turbo or OpenCV, and nothing else."""
    from concurrent.futures import ThreadPoolExecutor

    import cv2
    import numpy as np
    import simplejpeg

    import libreyolo_data as lyd

    cv2.setNumThreads(1)
    index = lyd.load(data, task, split).index

    def decode(part):
        for files in (index.images, index.maps or ()):
            for row in range(part, len(files), CORES):
                encoded = files.read(row)
                if simplejpeg.is_jpeg(encoded):
                    simplejpeg.decode_jpeg(encoded)
                else:
                    cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED)

    def epoch():
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(decode, range(CORES)))
        return {"images": len(index)}

    return epoch


def opening(data, task="detect"):
    from libreyolo_data import load

    return lambda: {"images": len(load(data, task))}


def pycocotools(path):
    from pycocotools.coco import COCO

    return lambda: {"images": len(COCO(path).imgs)}


def doctor(package, data, fast):
    diagnose = importlib.import_module(f"{package}.doctor").diagnose
    return lambda: {
        "images": sum(
            split["images"] for split in diagnose(data, fast=fast, progress=False).stats["splits"].values()
        )
    }


def first_open(peer, data, cached=False):
    """A peer's way to a dataset that is ready to index. Ultralytics' label cache is kept on request."""
    if peer == "ultralytics":
        from ultralytics.cfg import get_cfg
        from ultralytics.data import build_yolo_dataset
        from ultralytics.data.utils import check_det_dataset

        def run():
            if not cached:
                (Path(data).parent / "labels" / "train.cache").unlink(missing_ok=True)
            config = check_det_dataset(data)
            return {"images": len(build_yolo_dataset(get_cfg(), config["train"], BATCH, config))}

        return run
    from libreyolo.data import load_data_config
    from libreyolo.data.dataset import YOLODataset

    def run():
        config = load_data_config(data)
        return {
            "images": len(
                YOLODataset(img_files=config["train_img_files"], label_files=config["train_label_files"])
            )
        }

    return run


def spawned(*arguments, **options):
    """`ours`, with workers that are started as on Windows and macOS."""
    os.environ["LIBREYOLO_DATA_WORKERS"] = "spawn"
    return ours(*arguments, **options)
