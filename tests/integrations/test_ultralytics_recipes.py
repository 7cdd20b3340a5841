"""Ultralytics' augmentation arguments give the same data through `recipe_for` as through its own datasets."""

import functools
import importlib.util
import random
import shutil

import numpy as np
import pytest
import torch
import yaml

import libreyolo_data as lyd
from libreyolo_data.errors import ConfigError
from libreyolo_data.integrations.ultralytics.recipes import recipe_for

from ..helpers import box_row, noise, shared, slow, yolo
from .ultralytics_runs import NO_AUGMENTATION

BATCH = 8
STRIDE = 32
OBJECT_TASKS = ("detect", "segment", "pose", "obb")


@pytest.fixture(scope="module", autouse=True)
def _offline_ultralytics(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("YOLO_OFFLINE", "1")
        patch.setenv("YOLO_CONFIG_DIR", str(tmp_path_factory.mktemp("ultralytics")))
        pytest.importorskip("ultralytics")
        yield


@pytest.fixture(scope="module")
def data_of(tmp_path_factory):
    """A function from a task to its generated dataset, which Ultralytics can read too."""

    @functools.cache
    def data_of(task):
        data = lyd.make_dataset(tmp_path_factory.mktemp(task), task, train=32, val=3, size=128)
        if task == "depth":
            shutil.copytree(data.parent / "maps", data.parent / "depth")
        return data

    return data_of


def arguments(task, **changes):
    from ultralytics.cfg import get_cfg

    return get_cfg(overrides={"task": task, "imgsz": 96} | changes)


def recipe(data_of, task, is_closed=False, **changes):
    schema = lyd.load(data_of(task), task).index.schema
    return recipe_for(arguments(task, **changes), schema, STRIDE, is_closed)


def stock_dataset(data, args):
    from ultralytics.data import ClassificationDataset, build_yolo_dataset

    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if args.task == "classify":
        return ClassificationDataset(data.parent / "images" / "train", args, augment=True)
    keys = yaml.safe_load(data.read_text())
    keys |= {"names": dict(enumerate(keys["names"])), "nc": len(keys["names"])}
    return build_yolo_dataset(args, str(data.parent / keys["train"]), BATCH, keys, stride=STRIDE)


def stock_samples(data, args, epochs):
    dataset = stock_dataset(data, args)
    return (dataset[number] for _ in range(epochs) for number in range(len(dataset)))


def our_batches(data, args, epochs, **options):
    dataset = lyd.load(data, args.task)
    augment = recipe_for(args, dataset.index.schema, STRIDE, is_closed=False)
    loader = lyd.Loader(dataset, BATCH, args.imgsz, augment=augment, workers=0, dtype=torch.uint8, **options)
    return (batch for _ in range(epochs) for batch in loader)


def assert_objects_agree(data, args, epochs):
    """Compare the objects per image, and their mean size."""
    stock = [sample["bboxes"][:, 2:4] * args.imgsz for sample in stock_samples(data, args, epochs)]
    ours = [
        batch.xywhr[:, 2:4] if args.task == "obb" else batch.boxes[:, 2:] - batch.boxes[:, :2]
        for batch in our_batches(data, args, epochs)
    ]
    stock_sizes = torch.cat(stock).prod(dim=1).sqrt()
    our_sizes = torch.cat(ours).prod(dim=1).sqrt()
    assert len(our_sizes) == pytest.approx(len(stock_sizes), rel=0.05)
    assert our_sizes.mean().item() == pytest.approx(stock_sizes.mean().item(), rel=0.05)


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("detect", {}),
        ("detect", {"mixup": 0.5, "cutmix": 0.5}),
        ("segment", {"copy_paste": 0.5}),
        ("obb", {"degrees": 180}),
        ("pose", {"degrees": 45}),
        slow("detect", {"degrees": 180}),
        *(slow(task, {}) for task in ("segment", "pose", "obb")),
        *(slow(task, {"mosaic": 0.0}) for task in OBJECT_TASKS),
        *(slow(task, {"cutmix": 1.0}) for task in OBJECT_TASKS),
        *(slow(task, {"degrees": 10, "shear": 5, "perspective": 0.0005}) for task in OBJECT_TASKS),
        slow("detect", {"scale": (0.8, 2.0), "translate": 0.3}),
        slow("segment", {"copy_paste": 1.0, "mosaic": 0.0}),
        slow("segment", {"copy_paste": 0.3, "mixup": 0.1}),
        slow("segment", {"copy_paste": 0.6, "copy_paste_mode": "mixup"}),
    ],
    ids=str,
)
def test_objects_per_image_and_their_sizes_agree(data_of, task, changes):
    assert_objects_agree(data_of(task), arguments(task, augmentations=[], **changes), epochs=25)


def test_whole_objects_that_shrink_below_two_pixels_are_dropped(tmp_path):
    rows = [box_row(0, (10, 10, 13, 40), 96, 96), box_row(0, (50, 50, 55, 80), 96, 96)]
    data = yolo(tmp_path, ["\n".join(row.strip() for row in rows)], [noise(96, 96)])
    args = arguments("detect", **NO_AUGMENTATION | {"scale": (0.5, 0.5)})

    (stock,) = stock_samples(data, args, 1)
    (ours,) = our_batches(data, args, 1)

    assert (stock["bboxes"][:, 2] * 96).tolist() == pytest.approx([2.5], abs=0.01)
    assert (ours.boxes[:, 2] - ours.boxes[:, 0]).tolist() == pytest.approx([2.5], abs=0.01)


def test_padding_stays_grey_and_varies_as_much_in_brightness(tmp_path):
    data = yolo(tmp_path, [box_row(0, (0.2, 0.3, 0.7, 0.9), 1, 1)] * BATCH, [noise(32, 16)] * BATCH)
    colours = {"hsv_h": 0.5, "hsv_s": 0.7, "hsv_v": 0.4}
    args = arguments("detect", imgsz=32, **NO_AUGMENTATION | colours)

    stock = torch.stack([sample["img"][:, 0, 0] for sample in stock_samples(data, args, 25)])
    ours = torch.cat([batch.images[:, :, 0, 0] for batch in our_batches(data, args, 25)])

    for corners in (stock, ours):
        assert (corners.amax(dim=1) - corners.amin(dim=1)).max() <= 1  # our channels are rounded apart
        assert corners.min().item() == pytest.approx(114 * 0.6, abs=4)
        assert corners.max().item() == pytest.approx(114 * 1.4, abs=4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "images", "labels", "classes", "epochs"),
    [
        ("detect", "coco128", "coco128", 80, 25),
        ("segment", "coco128", "coco128-seg", 80, 25),
        ("pose", "coco8-pose", "coco8-pose", 1, 300),
        ("obb", "dota8", "dota8", 15, 300),
    ],
)
def test_objects_of_real_datasets_agree(tmp_path, task, images, labels, classes, epochs):
    # Ultralytics writes beside the labels, so it gets a copy.
    for folder, name in (("images", images), ("labels", labels)):
        (tmp_path / folder).mkdir()
        for file in shared("data", name, folder).glob("*/*"):
            shutil.copyfile(file, tmp_path / folder / file.name)
    keys = {"train": "images", "val": "images", "names": [f"class {number}" for number in range(classes)]}
    if task == "pose":
        pose = yaml.safe_load(shared("data", labels, "coco8-pose.yaml").read_text())
        keys |= {"kpt_shape": pose["kpt_shape"], "flip_idx": pose["flip_idx"]}
    (tmp_path / "data.yaml").write_text(yaml.safe_dump(keys))

    assert_objects_agree(tmp_path / "data.yaml", arguments(task, imgsz=640, augmentations=[]), epochs)


@pytest.mark.parametrize(
    "changes", [{}, {"mixup": 0.5, "cutmix": 0.5}, slow({"mosaic": 0.0}), slow({"degrees": 30})], ids=str
)
def test_class_maps_show_as_much_of_the_images(data_of, changes):
    args = arguments("semantic", augmentations=[], **changes)
    stock = torch.stack([sample["semantic_mask"] for sample in stock_samples(data_of("semantic"), args, 15)])
    ours = torch.cat([batch.masks for batch in our_batches(data_of("semantic"), args, 15)])
    assert (ours != 255).sum().item() == pytest.approx((stock != 255).sum().item(), rel=0.05)


def test_depth_maps_show_as_much_of_the_images_and_are_never_mixed(data_of):
    args = arguments("depth", augmentations=[], mixup=1.0, cutmix=1.0, copy_paste=1.0)
    stock = sum((sample["depth"] > 0).sum().item() for sample in stock_samples(data_of("depth"), args, 15))
    batches = list(our_batches(data_of("depth"), args, 15))
    assert sum(batch.valid.sum().item() for batch in batches) == pytest.approx(stock, rel=0.05)
    assert {len(files) for batch in batches for files in batch.sources} == {1}


@pytest.mark.parametrize("policy", ["randaugment", None])
def test_classified_images_are_as_bright_and_as_varied(data_of, policy):
    args = arguments("classify", imgsz=32, auto_augment=policy, erasing=0.0)
    stock = torch.stack([sample["img"] for sample in stock_samples(data_of("classify"), args, 15)])
    ours = torch.cat([batch.images for batch in our_batches(data_of("classify"), args, 15)]) / 255
    # Our contrast turns about a typical mean, and these images are darker than that.
    assert ours.mean().item() == pytest.approx(stock.mean().item(), rel=0.1)
    assert ours.std().item() == pytest.approx(stock.std().item(), rel=0.1)


@pytest.mark.parametrize("rect", [False, True])
def test_without_augmentation_shapes_are_equal_and_boxes_within_a_pixel(tmp_path, rect):
    rng = np.random.default_rng(0)
    heights = np.sort(rng.choice(np.arange(20, 500), 6 * BATCH, replace=False))  # the order of `rect`
    images = [noise(150, height) for height in heights]
    labels = [box_row(0, (0.2, 0.3, 0.7, 0.9), 1, 1) for _ in images]
    data = yolo(tmp_path, labels, images)
    args = arguments("detect", imgsz=256, rect=rect, **NO_AUGMENTATION)

    stock = list(stock_samples(data, args, 1))
    ours = [
        pair for batch in our_batches(data, args, 1, shuffle=False) for pair in zip(batch.images, batch.boxes)
    ]

    assert [image.shape for image, _ in ours] == [sample["img"].shape for sample in stock]
    assert (len({image.shape for image, _ in ours}) > 2) == rect
    for (image, box), sample in zip(ours, stock):
        centre, sides = sample["bboxes"].view(2, 2) * torch.tensor(image.shape[:0:-1])
        assert torch.allclose(box, torch.cat([centre - sides / 2, centre + sides / 2]), atol=1)


def test_rect_turns_off_all_mixing_but_copy_paste(data_of):
    made = recipe(data_of, "segment", rect=True, mixup=0.5, cutmix=0.5, copy_paste=0.5)
    assert (made.mosaic, made.mixup, made.clear_cutmix) == (0, 0, 0)
    assert made.copy_paste


def test_closing_mosaic_ends_all_mixing_and_nothing_else(data_of):
    closed = recipe(data_of, "segment", is_closed=True, mixup=0.5, cutmix=0.5, copy_paste=0.5)
    assert closed.steps == recipe(data_of, "segment", mosaic=0.0).steps


@pytest.mark.parametrize(
    ("task", "ignored"),
    [
        ("detect", {"copy_paste": 0.5, "auto_augment": "augmix", "erasing": 0.9}),
        ("pose", {"copy_paste": 0.5}),
        ("semantic", {"copy_paste": 0.5}),
        ("classify", {"mixup": 0.5, "cutmix": 0.5, "degrees": 30, "rect": True, "bgr": 1.0, "hsv_h": 0.3}),
    ],
    ids=str,
)
def test_what_a_task_ignores_changes_nothing(data_of, task, ignored):
    assert recipe(data_of, task, **ignored) == recipe(data_of, task)


@pytest.mark.parametrize(
    ("task", "name", "value"),
    [
        ("classify", "auto_augment", "augmix"),
        ("classify", "scale", (0.5, 1.0)),
        ("obb", "copy_paste", 0.1),
        ("segment", "copy_paste_mode", "other"),
        ("detect", "perspective", 0.01),
        ("detect", "shear", 60),
        ("detect", "degrees", 200),
        ("detect", "hsv_h", 0.7),
        ("detect", "scale", (-1, 1)),
    ],
)
def test_what_cannot_keep_its_meaning_is_refused_by_name(data_of, task, name, value):
    with pytest.raises(ConfigError, match=f"^{name}="):
        recipe(data_of, task, **{"copy_paste": 0.5 * (task == "segment"), name: value})


def test_the_ends_of_the_usual_ranges_are_taken(data_of):
    made = recipe(data_of, "detect", degrees=360, hsv_h=1.0, scale=1.0, translate=1.0, bgr=1.0)
    assert (made.degrees, made.hue, made.translate, made.swap_rb) == (180, 0.5, 1, 1)
    assert made.scale == pytest.approx((0, 2), abs=0.01)
    assert recipe(data_of, "classify", scale=1.0).crop_area == pytest.approx((0, 1), abs=0.01)


def test_blur_and_grey_come_with_albumentations_unless_a_list_replaces_them(data_of, monkeypatch):
    pytest.importorskip("albumentations")
    plain = recipe(data_of, "detect", augmentations=[])
    assert set(recipe(data_of, "detect").steps) - set(plain.steps) == {"blur", "greyscale"}
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert recipe(data_of, "detect") == plain
