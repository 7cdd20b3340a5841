"""`Batch.labelled_at` agrees with the pixels. Unlabelled places are painted, so they show wherever they are moved."""

import cv2
import kornia.augmentation as K
import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.batch.points import cell_centres

from ..helpers import box_row, needs_cuda, random_geometry, write, yolo

WIDTH, HEIGHT = 120, 90
TRIANGLE = np.array([[8, 6], [70, 14], [20, 60]])
OBJECT = (84, 50, 112, 80)
RED, GREEN, BLUE = np.eye(3, dtype=np.uint8) * 255


def polygon_row(label, points):
    return f"{label} {' '.join(map(str, (points / (WIDTH, HEIGHT)).ravel()))}\n"


def source(root, name, background, task):
    """Four images with a blue object. In those of `car`, a red shape is ignored."""
    image = np.full((HEIGHT, WIDTH, 3), background, np.uint8)
    left, top, right, bottom = OBJECT
    image[top:bottom, left:right] = BLUE
    text = polygon_row(0, np.array([[left, top], [right, top], [right, bottom], [left, bottom]]))
    keys = {"names": [name]}
    if name == "car":
        shape = TRIANGLE if task == "segment" else np.array([[8, 6], [70, 6], [70, 40], [8, 40]])
        for y, x in np.ndindex(HEIGHT, WIDTH):
            if cv2.pointPolygonTest(shape.astype(np.float32), (x + 0.5, y + 0.5), False) > 0:
                image[y, x] = RED
        text += polygon_row(1, shape)
        keys = {"names": [name, "ignore"], "ignore_classes": ["ignore"]}
    return lyd.load(yolo(root / name, [text] * 4, [image] * 4, **keys), task)


def merged(root, task="segment"):
    """Red is where all is unlabelled, green where `person` is, and the other source is black."""
    cars = source(root, "car", GREEN, task).remap(keep=["car"])
    return lyd.merge(cars, source(root, "person", 0, task).remap(order=["car", "person"]))


def unlabelled_pixels(batch):
    size = batch.images.shape[2:]
    return ~batch.labelled_at(cell_centres(size, size, batch.images.device)).unflatten(1, size).cpu().numpy()


def well_inside(mask):
    return cv2.erode(mask.astype(np.uint8), np.ones((7, 7), np.uint8), borderValue=0).astype(bool)


def check_against_pixels(batch, least=0.9):
    """Return how many pixels were found to be unlabelled."""
    total = 0
    for sample, (image, found) in enumerate(zip(batch.images.cpu().numpy(), unlabelled_pixels(batch))):
        red, green, _ = image
        in_box = np.zeros(red.shape, bool)
        for box in batch.boxes[batch.batch_index == sample].cpu().numpy():
            low, high = box.reshape(-1, 2).min(axis=0), box.reshape(-1, 2).max(axis=0)
            in_box[int(max(low[1], 0)) : int(high[1]) + 1, int(max(low[0], 0)) : int(high[0]) + 1] = True
        assert found[well_inside(red > least) & ~in_box].all()
        assert found[well_inside(green > least) & ~in_box, 1].all()
        assert not found[well_inside(red < 0.01), 0].any()
        assert not found[well_inside(image.max(axis=0) < 0.01)].any()
        total += found.sum()
    return total


@pytest.mark.parametrize("task", ["detect", "segment", "obb"])
@pytest.mark.parametrize("rotate", [False, True])
def test_regions_stay_on_their_pixels(tmp_path, task, rotate):
    dataset = merged(tmp_path, task)
    for seed in range(6):
        recipe = random_geometry(np.random.default_rng(seed), rotate)
        (batch,) = lyd.Loader(dataset, 8, (96, 128), augment=recipe, seed=seed, workers=0)
        assert check_against_pixels(batch) > 1000


@pytest.mark.parametrize(
    "steps",
    [{"mixup": 1.0}, {"clear_cutmix": 1.0}, {"copy_paste": 1.0, "copy_paste_mode": "sample"}],
    ids=str,
)
def test_regions_follow_mixing(tmp_path, steps):
    dataset = merged(tmp_path)
    for seed in range(6):
        recipe = random_geometry(np.random.default_rng(seed), seed % 2, **steps)
        (batch,) = lyd.Loader(dataset, 8, 128, augment=recipe, seed=seed, workers=0)
        assert check_against_pixels(batch, least=0.2) > 1000


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.cuda, needs_cuda])])
def test_regions_follow_gpu_transforms(tmp_path, device):
    warps = [K.RandomAffine(40, translate=(0.2, 0.2), p=1), K.RandomHorizontalFlip()]
    recipe = lyd.Augment.none(pad=0, mosaic=0.5, clear_cutmix=0.5)
    with lyd.Loader(merged(tmp_path), 8, 128, augment=recipe, gpu_transforms=warps, device=device) as loader:
        assert all(check_against_pixels(batch) > 1000 for _ in range(3) for batch in loader)


@pytest.mark.parametrize("tiles_first", [False, True])
def test_regions_follow_tiles_through_workers(tmp_path, tiles_first):
    dataset = merged(tmp_path).tiled(64)
    if tiles_first:
        cars = source(tmp_path, "car", GREEN, "segment").remap(keep=["car"])
        people = source(tmp_path, "person", 0, "segment").remap(order=["car", "person"])
        dataset = cars.tiled(64) + people.tiled(64)
    with lyd.Loader(
        dataset, 16, 64, augment=lyd.Augment.none(pad=0, hflip=0.5), shuffle=True, workers=2
    ) as loader:
        assert sum(check_against_pixels(batch) for _ in range(2) for batch in loader) > 10_000


def test_a_labelled_object_stays_a_negative_for_the_other_classes(tmp_path):
    batch = next(iter(lyd.Loader(merged(tmp_path), 8, (HEIGHT, WIDTH), augment=False, shuffle=False)))
    known = batch.labelled_at(torch.tensor([[98, 65], [60, 80], [20, 20], [60, 50]]))
    assert known[0].tolist() == [[True, True], [True, False], [False, False], [True, False]]
    assert known[4].all()


def test_an_object_of_a_blended_image_does_not_label_the_other(tmp_path):
    empty = lyd.load(yolo(tmp_path / "empty", [box_row(0, (0, 0, 8, 8), 64, 48)], names=["car"]))
    full = lyd.load(yolo(tmp_path / "full", ["0 0.5 0.5 1 1\n"], names=["person"]))
    batches = [
        batch
        for seed in range(8)
        for batch in lyd.Loader(
            empty + full, 1, (48, 64), augment=lyd.Augment.none(mixup=1.0), seed=seed, workers=0
        )
        if len(set(batch.sources[0])) == 2
    ]
    assert batches and all(batch.labelled_at([[40, 30]]).tolist() == [[[True, False]]] for batch in batches)


@pytest.mark.parametrize("crowds", [False, True])
def test_a_crowd_is_a_region_of_its_class(tmp_path, crowds):
    annotations = [
        {"id": 1, "image_id": 1, "category_id": 2, "bbox": [0, 0, 30, 20], "iscrowd": 1},
        {"id": 2, "image_id": 1, "category_id": 1, "bbox": [40, 30, 10, 10]},
    ]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "person"}],
        "annotations": annotations,
    }
    image = np.zeros((48, 64, 3), np.uint8)
    record = {"image": write(tmp_path, {"a.png": image, "a.json": document}) / "a.png", "crowds": [1, 0]}
    record |= {"boxes": [[0, 0, 30, 20], [40, 30, 50, 40]], "labels": ["person", "car"]}
    for dataset in (lyd.load(tmp_path / "a.json", crowds=crowds), lyd.from_records([record], crowds=crowds)):
        (batch,) = lyd.Loader(dataset, 1, (48, 64), augment=False)
        assert batch.labelled_at([[29, 19], [31, 19]]).tolist() == [[[True, crowds], [True, True]]]


def test_without_regions_a_batch_has_nothing_more(shapes_yaml):
    batch = next(iter(lyd.Loader(lyd.load(shapes_yaml) + lyd.load(shapes_yaml), 4, 64)))
    assert not [name for name in batch.tensors() if "unlabelled" in name]
    known = batch.labelled_at(torch.zeros(5, 2))
    assert known.shape == (4, 5, len(batch.names)) and known.all()
    with pytest.raises(ValueError, match=r"\(P, 2\)"):
        batch.labelled_at(torch.zeros(5, 3))


def test_regions_survive_a_cast_and_are_drawn(tmp_path):
    dataset = merged(tmp_path)
    batch = next(iter(lyd.Loader(dataset, 1, (HEIGHT, WIDTH), augment=False, shuffle=False)))
    assert (unlabelled_pixels(batch.to(torch.bfloat16)) == unlabelled_pixels(batch)).all()
    assert batch.labelled_at(torch.zeros(0, 2)).shape == (1, 0, 2)
    in_triangle = np.asarray(batch.pictures()[0])[10:24, 14:24]
    assert (in_triangle == 255).all(axis=2).any()


@pytest.mark.cuda
@needs_cuda
def test_asking_never_waits_for_the_device(tmp_path):
    batch = next(iter(lyd.Loader(merged(tmp_path), 8, 128, device="cuda")))
    points = torch.rand(500, 2, device="cuda") * 128
    torch.cuda.set_sync_debug_mode("error")
    try:
        known = batch.labelled_at(points)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(known.cpu(), batch.to("cpu").labelled_at(points.cpu()))
