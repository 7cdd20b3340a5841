"""Ultralytics' NDJSON export. `test_every_reader.py` has its boxes beside their images."""

import json

import numpy as np
import pytest

import libreyolo_data as lyd

from ..helpers import flat, write
from ..io.web_server import serving

BOX = [1, 0.25, 0.25, 0.25, 0.25]
QUAD = [1, 0.125, 0.125, 0.375, 0.125, 0.375, 0.375, 0.125, 0.375]


def export(root, images, **header):
    lines = [{"type": "dataset", "class_names": {"0": "nut", "1": "bolt"}, **header}]
    lines += [{"type": "image", "file": "a.png", "split": "train", **image} for image in images]
    return write(root, {"set.ndjson": "\n".join(map(json.dumps, lines))}) / "set.ndjson"


@pytest.mark.parametrize(
    ("task", "key", "row", "field", "expected"),
    [
        ("detect", "boxes", BOX, "boxes", [[8, 6, 24, 18]]),
        ("segment", "segments", QUAD, "boxes", [[8, 6, 24, 18]]),
        ("obb", "obb", QUAD, "boxes", [[8, 6, 24, 6, 24, 18, 8, 18]]),
        ("pose", "pose", [*BOX, 0.25, 0.25, 2, 0, 0, 0], "keypoints", [[[16, 12], [0, 0]]]),
    ],
)
def test_the_declared_task_is_read(task, key, row, field, expected, tmp_path):
    write(tmp_path, {"a.png": flat()})

    dataset = lyd.load(export(tmp_path, [{"annotations": {key: [row]}}], task=task))

    assert (dataset.task, dataset.names) == (task, ["nut", "bolt"])
    assert dataset[0][1][field].tolist() == expected
    assert dataset[0][1]["labels"].tolist() == [1]


def test_images_without_a_class_are_left_out_and_reported(tmp_path):
    write(tmp_path, {"a.png": flat(), "b.png": flat()})
    images = [{"annotations": {"classification": [1]}}, {"file": "b.png"}]

    dataset = lyd.load(export(tmp_path, images, task="classify"))

    assert [label for _, label in dataset] == [1]
    assert "1 images have no class" in str(dataset.problems[0])


def test_images_are_read_at_their_urls_and_a_strangers_namesake_is_not(tmp_path):
    write(tmp_path, {"server/1.png": flat(10), "server/2.png": flat(20), "downloads/holiday/a.png": flat(99)})
    with serving(tmp_path / "server") as server:
        server.lists = False
        urls = [f"{server.url}/{number}.png?Signature=secret{number}" for number in (1, 2)]
        images = [{"url": url, "annotations": {"boxes": [BOX]}} for url in urls]

        dataset = lyd.load(export(tmp_path / "downloads", images))

        assert [int(image.max()) for image, _ in dataset] == [10, 20]
        assert "/2.png?Signature=secret2" in server.requests
    assert list(dataset.files) == [f"{server.url}/1.png", f"{server.url}/2.png"]


def test_images_in_the_splits_folder_are_not_fetched(tmp_path):
    write(tmp_path, {"data/images/train/a.png": flat(10)})
    with serving(tmp_path) as server:
        image = {"url": f"{server.url}/gone.png", "annotations": {"boxes": [BOX]}}

        assert lyd.load(export(tmp_path, [image], path="data"))[0][0].max() == 10
        assert server.requests == []


def test_depth_is_in_millimetres(tmp_path):
    write(tmp_path, {"a.png": flat(), "d.png": np.full((48, 64), 1500, np.uint16)})
    with serving(tmp_path) as server:
        source = export(tmp_path, [{"depth": {"url": f"{server.url}/d.png"}}], task="depth")

        assert lyd.load(source)[0][1]["map"].unique().tolist() == [1.5]


@pytest.mark.parametrize("row", [[1, 0.5], [7, *BOX[1:]], [1, 16, 12, 16, 12], [1, None, 1, 1, 1]])
def test_a_malformed_row_is_named_by_its_images_line(row, tmp_path):
    write(tmp_path, {"a.png": flat(), "b.png": flat()})
    images = [{"annotations": {"boxes": [BOX]}}, {"file": "b.png", "annotations": {"boxes": [BOX, row]}}]

    with pytest.raises(lyd.LabelError, match="set.ndjson:3: "):
        lyd.load(export(tmp_path, images))
    assert len(lyd.load(tmp_path, on_error="skip")) == 1
