"""Benchmark data: a few real images, copied until there are too many files for any loader to remember."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from libreyolo_data.converting.synthetic import make_dataset
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

DATA = Path(os.environ.get("LIBREYOLO_BENCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
FILES = 2048


def real(*parts):
    path = DATA.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{path} is missing; docs/benchmarks.md says what goes there")
    return path


def _class_names(count):
    return [f"c{i}" for i in range(count)]


def _write_yaml(root, train="images/train", classes=80, **keys):
    """Describe the dataset in `root`, and return the YAML. Unless `val` is given, it is the train split."""
    keys = {"path": str(root), "train": train, "val": train, "names": _class_names(classes), **keys}
    (root / "data.yaml").write_text(yaml.safe_dump(keys))
    return str(root / "data.yaml")


def repeat(root, samples, count=FILES, names=80, **keys):
    """Write a YOLO dataset of `count` files from (image path, label text) pairs, and return its YAML."""
    for kind in ("images", "labels"):
        (root / kind / "train").mkdir(parents=True)
    for number in range(count):
        image, text = samples[number % len(samples)]
        shutil.copyfile(image, root / "images" / "train" / f"{number:06d}{image.suffix}")
        (root / "labels" / "train" / f"{number:06d}.txt").write_text(text)
    return _write_yaml(root, classes=names, **keys)


def labelled(images, labels):
    """Pair the images below one folder with the label files below another."""
    texts = {path.stem: path.read_text() for path in labels.rglob("*.txt")}
    return [(path, texts.get(path.stem, "")) for path in sorted(images.rglob("*.jpg"))]


def _coco_tiny(root, count=FILES):
    coco = json.loads(real("coco-tiny", "annotations", "instances_train2017.json").read_text())
    ids = sorted(category["id"] for category in coco["categories"])
    samples = []
    for image in coco["images"]:
        rows, width, height = [], image["width"], image["height"]
        for found in coco["annotations"]:
            if found["image_id"] == image["id"] and not found["iscrowd"]:
                x, y, w, h = found["bbox"]
                box = (x + w / 2) / width, (y + h / 2) / height, w / width, h / height
                rows.append(f"{ids.index(found['category_id'])} {' '.join(f'{v:.6f}' for v in box)}\n")
        samples.append((real("coco-tiny", "train2017", image["file_name"]), "".join(rows)))
    return repeat(root, samples, count)


def _text_task(images, labels, **keys):
    return lambda root: repeat(root, labelled(real(images, "images"), real(labels, "labels")), **keys)


def _pairs(root, pairs, folder, source="images", **keys):
    """Write a dataset from (image, target) pairs of paths or of arrays, which become PNGs."""
    for kind, files in ((source, [pair[0] for pair in pairs]), (folder, [pair[1] for pair in pairs])):
        (root / kind / "train").mkdir(parents=True)
        contents = [
            (f.suffix, f.read_bytes()) if isinstance(f, Path) else (".png", cv2.imencode(".png", f)[1])
            for f in files
        ]
        for number in range(FILES):
            suffix, content = contents[number % len(contents)]
            (root / kind / "train" / f"{number:06d}{suffix}").write_bytes(content)
    return _write_yaml(root, f"{source}/train", **{"names": ["x"], **keys})


def _photos():
    return sorted(real("coco-tiny", "train2017").iterdir())


def _semantic(root):
    pairs = list(zip(*(sorted(real("ade20k", kind).iterdir()) for kind in ("images", "annotations"))))
    return _pairs(root, pairs, "masks", masks_dir="masks", names=_class_names(151))


def _restore(root):
    clean = [cv2.imread(str(path)) for path in sorted(real("set5", "HR").iterdir())]
    return _pairs(
        root, [(cv2.GaussianBlur(image, (0, 0), 1.5), image) for image in clean], "targets", "inputs"
    )


def _depth(root):
    pairs = list(zip(*(sorted(real("depth-7scenes").glob(pattern)) for pattern in ("*.jpg", "*.png"))))
    return _pairs(root, pairs, "depths", depth_scale=1000)


def _normals(root):
    photo = root.with_suffix(".jpg")
    cv2.imwrite(str(photo), cv2.resize(cv2.imread(str(_photos()[0])), (612, 512)))
    maps = [
        cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        for path in sorted(real("normals-diligent").glob("*/normal_map.png"))
    ]
    return _pairs(
        root, [(photo, values ^ np.uint16([65535, 65535, 0])) for values in maps], "normals"
    )  # to OpenCV's frame


def _edges(root):
    photos = sorted(real("bsds500", "images").rglob("*.jpg"))
    return _pairs(
        root,
        [(path, cv2.Canny(cv2.blur(cv2.imread(str(path)), (5, 5)), 60, 160)) for path in photos],
        "edges",
    )


def _classify(root):
    photos = _photos()
    for number in range(FILES):
        (root / "train" / f"c{number % 8}").mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photos[number % len(photos)], root / "train" / f"c{number % 8}" / f"{number}.jpg")
    return str(root)


def _for_doctor(count, root):
    """coco128, rolled by random offsets, so that neither the bytes nor the looks repeat. A tenth are for validation."""
    samples, rng = labelled(real("coco128", "images"), real("coco128", "labels")), np.random.default_rng(0)
    photos = [cv2.imread(str(path)) for path, _ in samples]
    for number in range(count):
        split, pixels = "train" if number % 10 else "val", photos[number % len(photos)]
        pixels = np.roll(pixels, rng.integers(pixels.shape[:2]), (0, 1))
        for kind, suffix, content in (
            ("images", ".jpg", cv2.imencode(".jpg", pixels, [1, 75])[1]),
            ("labels", ".txt", samples[number % len(photos)][1].encode()),
        ):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
            (root / kind / split / f"{number:06d}{suffix}").write_bytes(content)
    return _write_yaml(root, val="images/val")


def _large(root):
    """Photos of 3 to 10 megapixels, each with one box."""
    paths = [*real("darknet-yolo-mark").rglob("*.jpg"), *real("large-photos").rglob("*.jp*g")]
    large = [path for path in sorted(paths) if 2.8e6 <= np.prod(cv2.imread(str(path)).shape[:2]) <= 10.5e6]
    return repeat(root, [(path, "0 0.5 0.5 0.4 0.4\n") for path in large])


def _many(count, root):
    """coco128's labels, and hard links to one of its images."""
    texts = [text for _, text in labelled(real("coco128", "images"), real("coco128", "labels"))]
    for kind in ("images", "labels"):
        (root / kind / "train").mkdir(parents=True)
    for number in range(count):
        image = f"{root}/images/train/{number:07d}.jpg"
        if number % 50_000:
            os.link(f"{root}/images/train/{number // 50_000 * 50_000:07d}.jpg", image)
        else:
            shutil.copyfile(real("coco128", "images", "train2017", "000000000009.jpg"), image)
        with open(f"{root}/labels/train/{number:07d}.txt", "w") as file:
            file.write(texts[number % len(texts)])
    return _write_yaml(root)


def _crowded(task, root):
    """Each image is 12 x 12 generated ones, and so has about 360 objects."""
    source = make_dataset(root / "parts", task, train=400, val=1, size=128)
    parts, rng = labelled(root / "parts/images/train", root / "parts/labels/train"), np.random.default_rng(0)
    samples = []
    for number in range(16):
        pixels, rows = np.empty((12, 96, 12, 128, 3), np.uint8), []
        for y, x in np.ndindex(12, 12):
            path, text = parts[rng.integers(len(parts))]
            pixels[y, :, x] = cv2.resize(cv2.imread(str(path)), (128, 96))
            for label, *fields in map(str.split, text.splitlines()):
                shifts = {"detect": [x, y, 0, 0], "pose": [x, y, 0, 0, *[x, y, 22] * 3]}
                values = (np.array(fields, float) + np.resize(shifts.get(task, [x, y]), len(fields))) / 12
                rows.append(f"{label} {' '.join(f'{value:.6g}' for value in values)}\n")
        cv2.imwrite(str(root / f"{number}.jpg"), pixels.reshape(12 * 96, 12 * 128, 3))
        samples.append((root / f"{number}.jpg", "".join(rows)))
    keys = {
        k: v for k, v in yaml.safe_load(source.read_text()).items() if k in ("task", "kpt_shape", "flip_idx")
    }
    return repeat(root, samples, 512, 3, **keys)


def _generated(task, count, size, root):
    source = make_dataset(root, task, train=count, val=1, size=size)
    source.write_text(yaml.safe_dump(yaml.safe_load(source.read_text()) | {"path": str(root)}))
    return str(source)


OBJECT_TASKS = ("detect", "segment", "pose", "obb")
_FLIP_IDX = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
BUILDERS = {
    "coco128": _text_task("coco128", "coco128"),
    "coco-tiny": _coco_tiny,
    "coco-tiny-16384": partial(_coco_tiny, count=16_384),
    "large": _large,
    **{f"many-{count}": partial(_many, count) for count in (118_000, 1_000_000)},
    **{f"doctor-{count}": partial(_for_doctor, count) for count in (2000, 20_000)},
    "segment": _text_task("coco128", "coco128-seg"),
    "pose": _text_task("coco8-pose", "coco8-pose", names=1, kpt_shape=[17, 3], flip_idx=_FLIP_IDX),
    "obb": _text_task("dota8", "dota8", names=15),
    **{"semantic": _semantic, "classify": _classify, "restore": _restore},
    **{"depth": _depth, "normals": _normals, "edges": _edges},
    **{f"small-{task}": partial(_generated, task, FILES, 160) for task in KIND_OF_TASK},
    **{f"large-{task}": partial(_generated, task, 24, 3000) for task in KIND_OF_TASK},
    **{f"crowded-{task}": partial(_crowded, task) for task in OBJECT_TASKS},
}
