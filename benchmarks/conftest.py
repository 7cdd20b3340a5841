"""Benchmark data: a few real images, copied until there are too many files for any loader to remember."""

import functools
import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

DATA = Path(os.environ.get("LIBREYOLO_BENCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
FILES = 2048
_rows = []


def real(*parts):
    path = DATA.joinpath(*parts)
    if not path.exists():
        pytest.skip(f"{path} is missing; docs/benchmarks.md says what goes there")
    return path


def repeat(root, samples, count=FILES, names=80, **keys):
    """Write a YOLO dataset of `count` files from (image path, label text) pairs, and return its YAML."""
    for kind in ("images", "labels"):
        (root / kind / "train").mkdir(parents=True)
    for number in range(count):
        image, text = samples[number % len(samples)]
        shutil.copyfile(image, root / "images" / "train" / f"{number:06d}{image.suffix}")
        (root / "labels" / "train" / f"{number:06d}.txt").write_text(text)
    keys |= {"path": str(root), "train": "images/train", "val": "images/train"}
    (root / "data.yaml").write_text(yaml.safe_dump(keys | {"names": [f"c{i}" for i in range(names)]}))
    return str(root / "data.yaml")


def labelled(images, labels):
    """Pair the images below one folder with the label files below another."""
    texts = {path.stem: path.read_text() for path in labels.rglob("*.txt")}
    return [(path, texts.get(path.stem, "")) for path in sorted(images.rglob("*.jpg"))]


def _coco128(root):
    return repeat(root, labelled(real("coco128", "images"), real("coco128", "labels")))


def _coco_tiny(root):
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
    return repeat(root, samples)


BUILDERS = {"coco128": _coco128, "coco-tiny": _coco_tiny}


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Return a function from a dataset's name to its YAML. Each is built once."""
    root = tmp_path_factory.mktemp("data")
    yield functools.cache(lambda name: BUILDERS[name](root / name))
    shutil.rmtree(root)


@pytest.fixture(autouse=True)
def _report(request, benchmark):
    yield
    _rows.append((request.node.name, benchmark.extra_info))


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(3600))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("side by side")
    for name, contenders in _rows:
        terminalreporter.write_line(name)
        for contender, figures in contenders.items():
            terminalreporter.write_line(
                f"  {contender:14}" + ", ".join(f"{k} {v}" for k, v in figures.items())
            )
