"""Mishaps and extremes give the right result or a quick, clear error. Parsers are fuzzed."""

import contextlib
import errno
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.reading import scanning
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from .helpers import encode, flat, noise, write, yolo

ROW = "0 0.5 0.5 0.5 0.5\n"


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:99])])
def test_a_file_spoilt_mid_epoch_is_named(tmp_path, spoil):
    batches = iter(
        lyd.Loader(lyd.load(yolo(tmp_path, [ROW] * 9, [noise()] * 9), split="val"), 1, 32, workers=2)
    )
    next(batches)
    spoil(tmp_path / "images/train/008.png")
    with pytest.raises(lyd.ImageError, match=r"008\.png"):
        list(batches)


def test_a_full_disk_leaves_no_half_conversion(shapes_yaml, tmp_path, monkeypatch):
    def write_bytes(path, data, room=[5]):  # noqa: B006
        room[0] -= 1
        if not room[0]:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    with pytest.raises(OSError, match="No space"):
        lyd.convert(shapes_yaml, tmp_path / "out", "voc")
    assert not list(tmp_path.iterdir())


def test_a_killed_conversion_leaves_nothing_that_the_next_minds(shapes_yaml, tmp_path):
    code = (
        "import os, sys, libreyolo_data as lyd, libreyolo_data.formats.voc.writer as v\nv.format_xml = lambda *_: "
        "os.kill(os.getpid(), 9)\nlyd.convert(*sys.argv[1:])"
    )
    killed = subprocess.run([sys.executable, "-c", code, shapes_yaml, tmp_path / "out", "voc"])
    assert abs(killed.returncode) == 9  # Windows has no sign for a signal
    assert not (tmp_path / "out").exists()
    assert len(lyd.load(lyd.convert(shapes_yaml, tmp_path / "out", "voc").yaml)) == 40
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_an_image_30000_px_wide(tmp_path, format):
    image = flat(0, 30_000, 600)
    image[:, 15_000:] = 255
    dataset = lyd.load(yolo(tmp_path, ["0 0.75 0.5 0.5 1"], [encode(image, format)]))
    (batch,) = lyd.Loader(dataset, 1, 500, augment=False)
    assert batch.boxes.tolist() == [[250, 245, 500, 255]] and batch.images[
        0, 0, 250, [248, 251]
    ].round().tolist() == [0, 1]
    assert all(
        len(batch) == 1
        for fit in ("cover", "native", "stretch")
        for batch in lyd.Loader(dataset, 1, 64, fit=fit)
    )


@pytest.mark.parametrize("task", ["detect", "segment", "obb"])
def test_ten_thousand_objects_in_an_image(tmp_path, task):
    corners = np.indices((100, 100)).reshape(2, -1).T[:, None] + np.array(
        [[0, 0], [0.8, 0], [0.8, 0.8], [0, 0.8]]
    )
    text = "".join(f"0 {' '.join(map(str, ring.ravel() / 100))}\n" for ring in corners)
    dataset = lyd.load(yolo(tmp_path, [text], [flat(0, 500, 500)]), task)
    options = {"overlap": True} if task == "segment" else {}
    (batch,) = lyd.Loader(dataset, 1, 500, augment=False, **options)
    assert len(batch.labels) == 10_000 and (task != "segment" or len(batch.masks.unique()) == 10_001)
    assert (
        len(next(iter(lyd.Loader(dataset, 1, 500, augment=lyd.Augment(degrees=30), **options))).labels) > 1000
    )
    assert not lyd.doctor.diagnose(dataset).errors
    if task == "segment":
        with pytest.raises(ValueError, match="overlap=True"):
            list(lyd.Loader(dataset, 1, 1000, augment=False))


@pytest.mark.parametrize("task", KIND_OF_TASK)
def test_one_image_and_an_odd_size(generated, task):
    (batch,) = lyd.Loader(torch.utils.data.Subset(lyd.load(generated(task)), [0]), 16, (37, 91))
    assert batch.images.shape == (1, 3, 37, 91) and batch.draw().width > 91


@pytest.mark.parametrize("degrees", [0, 30])
@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_a_batch_of_only_background(tmp_path, task, degrees):
    keys = {"kpt_shape": [2, 3], "flip_idx": [1, 0]} if task == "pose" else {}
    dataset = lyd.load(yolo(tmp_path, ["", None], **keys), task, "val")
    (batch,) = lyd.Loader(
        dataset,
        2,
        32,
        augment=lyd.Augment(degrees=degrees, mixup=0.5, iou_crop=1, copy_paste=int(task == "segment")),
    )
    assert batch.boxes.shape == (0, 8 if task == "obb" else 4) and batch.counts == [0, 0] and batch.draw()
    from torchvision.transforms import v2

    dataset.transforms = v2.Compose([v2.RandomHorizontalFlip(1), v2.SanitizeBoundingBoxes()])
    assert {len(value) for value in dataset[0][1].values()} == {0}
    assert not lyd.doctor.diagnose(dataset, only=["labels", "polygons", "keypoints"]).errors
    assert lyd.convert(dataset, tmp_path / "out", "coco").objects == 0


def test_a_read_only_dataset_on_an_awkward_path_is_left_as_it_was(tmp_path):
    source = lyd.make_dataset(tmp_path / "données [1] 数据", train=6, val=2, size=64)

    def snapshot():
        return {path: path.stat().st_ctime_ns for path in (source.parent, *source.parent.rglob("*"))}

    for path in snapshot():
        path.chmod(0o555)
    before = snapshot()
    assert sum(map(len, lyd.Loader(lyd.load(source), 4, 32, cache="disk"))) == 6
    assert (
        not lyd.doctor.diagnose(source).errors
        and lyd.convert(source, tmp_path / "ö", "tfrecord", shards=2).objects
    )
    assert len(lyd.load(tmp_path / "ö")) == 6 and snapshot() == before
    for path in before:
        path.chmod(0o755)


TOKENS = [
    b"",
    b"-1",
    b"0",
    b"1e999",
    b"nan",
    b"99999999999999999999",
    b"null",
    b"[]",
    b"{}",
    b'""',
    b"[[1]]",
    b"\0",
    b"\xff",
    b"\n",
    b"true",
    b"{x}",
    b"*",
]


def mutate(data, rng):
    words = list(re.finditer(rb"[\w.\-/]+", data))
    for word in sorted(
        rng.choice(words, min(len(words), rng.integers(1, 3)), replace=False), key=lambda word: -word.start()
    ):
        choice = [TOKENS[rng.integers(len(TOKENS))], rng.choice(words)[0], rng.bytes(2)][
            rng.choice(3, p=[0.6, 0.3, 0.1])
        ]
        data = data[: word.start()] + choice + data[word.end() :]
    return data[: rng.integers(len(data) + 1)] if rng.random() < 0.1 else data


@pytest.mark.parametrize(
    ("task", "to", "name"),
    [
        *[(task, None, "data.yaml") for task in ("pose", "semantic", "restore", "panoptic", "depth")],
        *[(task, None, "labels/train/00000.txt") for task in ("detect", "segment", "pose", "obb")],
        *[(task, "coco", "annotations/*_train.json") for task in ("segment", "pose", "obb")],
        ("panoptic", None, "train.json"),
        ("detect", None, "images/train/00000.jpg"),
        ("semantic", None, "maps/train/00000.png"),
        *[("detect", "voc", name) for name in ("Annotations/00000.xml", "ImageSets/Main/train.txt")],
        *[("detect", "darknet", name) for name in ("obj.data", "obj.names", "train.txt")],
        ("detect", "dota", "labelTxt/train/00000.txt"),
        *[("segment", "tfrecord", name) for name in ("label_map.pbtxt", "train.tfrecord")],
    ],
)
def test_a_mutated_file_opens_or_raises_one_of_our_errors(tmp_path, task, to, name):
    from libreyolo_data.formats.tfrecord.framing import frame

    root = lyd.make_dataset(tmp_path / "set", task, train=1, val=1, size=48).parent
    if to == "dota":
        shutil.rmtree(root / "labels")
        write(root, {name: "gsd:1\n8 6 24 6 24 18 8 18 ship 0\n"})
    elif to:
        root = lyd.convert(root, tmp_path / "out", to).yaml.parent
    if to in ("darknet", "dota"):
        (root / "data.yaml").unlink()
    (path,), rng, refused, start = root.glob(name), np.random.default_rng(0), 0, time.monotonic()
    original = path.read_bytes()
    for _ in range(int(os.environ.get("LIBREYOLO_FUZZ_ROUNDS", 30))):
        # A record gets new checksums, so that its contents are reached.
        path.write_bytes(
            frame(mutate(original[12:-4], rng)) if name.endswith("record") else mutate(original, rng)
        )
        try:
            dataset = lyd.load(root, task)
            dataset[0], list(lyd.Loader(dataset, 1, 32, workers=0))
        except lyd.DataError:
            refused += 1
        with contextlib.suppress(lyd.DataError):
            assert "failed to run" not in lyd.doctor.diagnose(root, task=task, progress=False).render_html()
    assert refused and time.monotonic() - start < 120


def test_the_scan_for_bad_images_decodes_no_more_at_once_than_memory_allows(tmp_path, monkeypatch):
    at_once = []
    running = []

    def read_sample(*arguments, real=scanning.read_sample):
        running.append(1)
        time.sleep(0.01)
        at_once.append(len(running))
        running.pop()
        return real(*arguments)

    monkeypatch.setattr(scanning, "read_sample", read_sample)
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(scanning, "available_memory", lambda: 4 * 20 * 100 * 100)  # for two images
    source = yolo(tmp_path, [ROW] * 16, [noise(100, 100)] * 16)
    assert len(lyd.load(source, split="val", on_error="skip")) == 16
    assert len(at_once) == 16 and max(at_once) <= 2
