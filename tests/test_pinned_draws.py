"""A seed gives the same batches, and a dataset the same exports, in every release.

The values are recorded, not derived. If one changes, every seeded run changes with it, and the changelog must
say so. Which images and labels are drawn must match exactly. Geometry and colour have tolerances, which cover
the last bits of a float and the differences between JPEG and OpenCV versions, but not another draw.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from .helpers import yolo

SIDE = 64
GEOMETRY = {"degrees": 30, "shear": 5, "vflip": 0.5, "rot90": 0.3, "crop": 0.3, "crop_area": (0.4, 1)}
STEPS = {
    "detect": {"mosaic": 0.6, "mixup": 0.5, "iou_crop": 0.4, "perspective": 0.001},
    "segment": {"mosaic": 0.5, "copy_paste": 1.0},
    "pose": {"zoom_out": 0.5, "zoom_out_side": 1.5},
    "obb": {},
    "semantic": {"mosaic": 0.5},
    "panoptic": {},
    "classify": {"randaugment": 2, "magnitude": 20, "cutmix": 0.5, "mixup": 0.5},
    "restore": {},
    "depth": {},
    "normals": {},
    "edges": {},
}


class Draws(NamedTuple):
    """What was drawn for a batch. Each field has an entry per sample."""

    sources: list  # the numbers of the images in it
    labels: list  # its objects' classes, or for mixed classification each class's share in percent
    corners: list  # x, y of its top left and bottom right corners, in pixels of its main image
    boxes: list  # the mean of its objects' boxes or corners
    colours: list  # the mean level of red, green and blue


PINNED = {
    "detect": Draws(
        sources=[[9, 3, 1, 7], [6], [2, 11]],
        labels=[[2, 2, 1], [2, 1, 2], [1, 2, 1, 2]],
        corners=[[-61.1, 53.7, 25.0, -35.4], [-54.5, 141.1, 145.8, -5.4], [15.9, 79.4, 78.5, 11.3]],
        boxes=[[36.6, 26.9, 53.5, 44.7], [22.4, 23.8, 33.3, 36.8], [28.6, 11.0, 51.7, 35.8]],
        colours=[[53, 62, 58], [102, 104, 105], [68, 80, 78]],
    ),
    "segment": Draws(
        sources=[[9, 5, 11, 0, 4], [6, 9], [2, 0]],
        labels=[[0, 0, 2], [2, 1, 2, 1], [1, 2, 1, 0, 0]],
        corners=[[211.8, 34.6, 126.0, 85.8], [113.8, 107.1, -6.1, 2.9], [53.1, 9.9, 95.4, 89.0]],
        boxes=[[35.4, 40.0, 53.2, 55.3], [12.2, 33.4, 26.2, 49.2], [22.8, 24.6, 42.0, 41.7]],
        colours=[[98, 88, 74], [88, 108, 109], [60, 74, 96]],
    ),
    "pose": Draws(
        sources=[[9, 3, 10, 3], [6, 7, 0, 5], [2, 0, 1, 3]],
        labels=[[1, 1, 2], [0, 0, 1, 2], [1, 1, 2, 1, 0, 0, 2, 0, 2, 1]],
        corners=[[170.1, 30.7, 57.0, 106.5], [165.6, 94.4, 57.8, 272.3], [97.7, -119.9, -86.8, 162.1]],
        boxes=[[11.2, 28.4, 32.0, 49.1], [23.6, 23.3, 34.0, 39.7], [28.7, 23.0, 38.0, 32.1]],
        colours=[[47, 57, 50], [95, 91, 88], [58, 60, 61]],
    ),
    "obb": Draws(
        sources=[[9, 3, 10, 3], [6, 7, 0, 5], [2, 0, 1, 3]],
        labels=[[], [2, 0, 0], [1, 2, 1, 2]],
        corners=[[37.5, 107.5, -49.4, 44.1], [156.7, 122.3, 14.6, 176.3], [-52.2, -48.6, 75.8, 106.9]],
        boxes=[
            [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
            [37.5, 42.6, 51.2, 38.0, 46.4, 33.0, 32.7, 37.6],
            [39.4, 44.2, 38.9, 39.6, 39.1, 41.1, 39.6, 45.6],
        ],
        colours=[[35, 45, 35], [73, 67, 57], [67, 84, 80]],
    ),
    "semantic": Draws(
        sources=[[9, 3, 10, 3], [6], [2]],
        labels=[],
        corners=[[-10.7, 23.1, 37.4, -51.9], [3.9, 64.4, 71.8, 30.6], [56.7, 76.2, 126.4, 41.1]],
        boxes=[],
        colours=[[68, 82, 76], [78, 77, 92], [33, 46, 99]],
    ),
    "panoptic": Draws(
        sources=[[9], [6], [2]],
        labels=[[3, 1, 2, 1], [3, 2, 1, 2], [3, 1, 2, 1]],
        corners=[[93.0, -0.3, -22.3, 137.3], [0.6, 82.2, 155.4, 11.3], [47.9, 36.7, 133.2, 78.6]],
        boxes=[],
        colours=[[61, 71, 70], [74, 77, 78], [45, 52, 83]],
    ),
    "classify": Draws(
        sources=[[4, 5], [6, 11], [8, 2]],
        labels=[[0.0, 88.7, 11.3], [60.0, 0.0, 40.0], [0.0, 0.0, 100.0]],
        corners=[[98.2, 123.4, -2.2, 4.6], [91.2, 8.0, 4.8, 101.0], [7.3, 96.1, 120.7, -0.1]],
        boxes=[],
        colours=[[109, 86, 116], [74, 68, 81], [78, 78, 54]],
    ),
    "restore": Draws(
        sources=[[9], [6], [2]],
        labels=[],
        corners=[[60.1, 21.8, -22.1, 44.2], [3.3, 41.2, 82.7, -3.2], [32.6, 1.1, 87.4, 80.9]],
        boxes=[],
        colours=[[24, 32, 30], [21, 23, 25], [15, 19, 28]],
    ),
    "depth": Draws(
        sources=[[9], [6], [2]],
        labels=[],
        corners=[[94.2, 3.1, 26.2, 84.4], [9.6, 83.0, 104.3, 39.6], [58.0, 43.1, 132.0, 79.4]],
        boxes=[],
        colours=[[53, 71, 71], [57, 65, 71], [54, 58, 108]],
    ),
    "normals": Draws(
        sources=[[9], [6], [2]],
        labels=[],
        corners=[[94.2, 3.1, 26.2, 84.4], [9.6, 83.0, 104.3, 39.6], [58.0, 43.1, 132.0, 79.4]],
        boxes=[],
        colours=[[53, 71, 71], [57, 65, 71], [54, 58, 108]],
    ),
    "edges": Draws(
        sources=[[9], [6], [2]],
        labels=[],
        corners=[[94.2, 3.1, 26.2, 84.4], [9.6, 83.0, 104.3, 39.6], [58.0, 43.1, 132.0, 79.4]],
        boxes=[],
        colours=[[53, 71, 71], [57, 65, 71], [54, 58, 108]],
    ),
}


def draws_of(batch):
    corners = torch.tensor([[0.0, 0.0, 1.0], [SIDE, SIDE, 1.0]])
    draws = Draws([], [], [], [], [])
    for sample in range(len(batch)):
        draws.sources.append([int(Path(file).stem) for file in batch.sources[sample]])
        mapped = corners @ batch.matrices[sample].T
        draws.corners.append((mapped[:, :2] / mapped[:, 2:]).flatten().tolist())
        draws.colours.append(batch.images[sample].float().mean(dim=(1, 2)).tolist())
        if batch.batch_index is not None:
            is_own = batch.batch_index == sample
            draws.labels.append(batch.labels[is_own].tolist())
            if batch.boxes is not None:
                draws.boxes.append(batch.boxes[is_own].mean(dim=0).nan_to_num().tolist())
        elif batch.labels is not None:
            draws.labels.append((100 * batch.labels[sample]).tolist())
    return draws


def first_batch(source, task):
    recipe = lyd.Augment.for_task(task, **GEOMETRY, **STEPS[task])
    dataset = lyd.load(source, task, "train")
    with lyd.Loader(dataset, 3, SIDE, augment=recipe, seed=7, workers=0, dtype=torch.uint8) as loader:
        return loader.batch_at(0, 0)


@pytest.mark.parametrize("task", STEPS)
def test_a_seed_draws_the_same_batch_in_every_release(generated, task):
    draws = draws_of(first_batch(generated(task), task))

    pinned = PINNED[task]
    assert draws.sources == pinned.sources
    if task == "classify":
        np.testing.assert_allclose(draws.labels, pinned.labels, atol=0.1)
    else:
        assert draws.labels == pinned.labels
    np.testing.assert_allclose(draws.corners, pinned.corners, atol=0.1)
    np.testing.assert_allclose(draws.boxes, pinned.boxes, atol=0.5)  # some are fitted to painted masks
    np.testing.assert_allclose(draws.colours, pinned.colours, atol=2)


# Coordinates are multiples of 1/16 and the image is 64 x 48, so no arithmetic on them rounds.
BOXES = "2 0.5 0.25 0.25 0.125\n0 0.3125 0.75 0.375 0.5\n"
POLYGON = "1 0.125 0.25 0.75 0.125 0.5 0.875\n"
CORNERS = "0 0.25 0.25 0.75 0.25 0.75 0.5 0.25 0.5\n"
POSE = "0 0.5 0.5 0.5 0.5 0.375 0.25 2 0 0 0\n"


@pytest.mark.parametrize(
    ("task", "to", "rows", "label_file"),
    [
        ("detect", "yolo", BOXES, "labels/train/000.txt"),
        ("detect", "darknet", BOXES, "obj/train/000.txt"),
        ("segment", "yolo", POLYGON, "labels/train/000.txt"),
        ("obb", "yolo", CORNERS, "labels/train/000.txt"),
        ("pose", "yolo", POSE, "labels/train/000.txt"),
    ],
    ids=["boxes", "darknet", "polygon", "corners", "pose"],
)
def test_exported_rows_have_single_spaces_and_no_trailing_zeros(tmp_path, task, to, rows, label_file):
    keys = {"kpt_shape": [2, 3]} if task == "pose" else {}
    padded_rows = rows.replace(".25 ", ".2500  ")
    source = yolo(tmp_path / "source", [padded_rows], **keys)

    lyd.convert(source, tmp_path / "out", to, task=task)

    assert (tmp_path / "out" / label_file).read_text() == rows


def test_a_coco_export_has_the_same_text(tmp_path):
    lyd.convert(yolo(tmp_path / "source", [POLYGON]), tmp_path / "out", "coco", task="segment")

    assert (tmp_path / "out/annotations/instances_train.json").read_text() == (
        '{"info":{},"licenses":[],"images":[{"id":1,"file_name":"000.png","width":64,"height":48}],'
        '"annotations":[{"id":1,"image_id":1,"category_id":2,"bbox":[8.0,6.0,40.0,36.0],"iscrowd":0,'
        '"segmentation":[[8.0,12.0,48.0,6.0,32.0,42.0]],"area":672.0}],'
        '"categories":[{"id":1,"name":"a"},{"id":2,"name":"b"},{"id":3,"name":"c"}]}'
    )


def test_a_voc_export_has_the_same_text(tmp_path):
    source = yolo(tmp_path / "source", ["2 0.5 0.25 0.25 0.125\n"])

    lyd.convert(source, tmp_path / "out", "voc", task="detect")

    lines = (tmp_path / "out/Annotations/000.xml").read_text().splitlines()
    assert "".join(line.strip() for line in lines) == (
        "<annotation><folder>JPEGImages</folder><filename>000.jpg</filename>"
        "<size><width>64</width><height>48</height><depth>3</depth></size>"
        "<object><name>c</name><pose>Unspecified</pose><truncated>0</truncated><difficult>0</difficult>"
        "<bndbox><xmin>25</xmin><ymin>10</ymin><xmax>40</xmax><ymax>15</ymax></bndbox></object></annotation>"
    )
