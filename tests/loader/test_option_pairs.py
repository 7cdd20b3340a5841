"""Any two options of a loader, or fields of its recipe, work together for every task.

Each pair is checked in three steps, against `reference.py`:

1. A plain loader with only the recipe's geometry gives `dataset[i]`, moved by the batch's own matrices.
2. The recipe's effects change its images as they should, and nothing else.
3. The loader's options give what is left when they are applied to that batch by hand.

A seeded sample of the pairs runs by default. `LIBREYOLO_TEST_PAIRS=2000` runs all of them.
"""

import itertools
import os
from dataclasses import dataclass, field, replace

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torch.utils.data import Subset

import libreyolo_data as lyd
from libreyolo_data.augment.recipe import impossible_steps
from libreyolo_data.converting.synthetic import make_dataset
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..helpers import same_batches
from .reference import (
    PER_PIXEL,
    centres,
    in_unit_range,
    interior,
    is_flat,
    look_up,
    masks_of,
    project,
    sample_fields,
    with_effects,
)

PAIRS_PER_TASK = int(os.environ.get("LIBREYOLO_TEST_PAIRS", "25"))
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
COUNT = 3  # samples in a batch
CROP = (24, 20)  # height and width

# What decides where the pixels of a batch come from.
LAYOUTS = {
    "imgsz=None": {"imgsz": None},
    "oblong": {"imgsz": (52, 76)},
    "seed": {"seed": 5},
    **{fit: {"fit": fit} for fit in ("top-left", "stretch", "cover", "native")},
}
GEOMETRY = {
    "crop": {"crop": 1, "crop_area": (0.4, 0.9)},
    "zoom_out": {"zoom_out": 1, "zoom_out_side": 1.5},
    "iou_crop": {"iou_crop": 1},
    "rot90": {"rot90": 1},
    "resize": {"resize": (1.1, 1.4), "random_place": True},
    "max_class_share": {"max_class_share": 0.6},
    "multi_scale": {"multi_scale": (48, 80)},
    "pad": {"pad": 200},
    "mosaic": {"mosaic": 1},
    "mixup": {"mixup": 0.5},
    "lone mixup": {"mixup": 0.5, "mixup_partner": "lone"},
    "cutmix": {"cutmix": 0.5},
    "copy_paste": {"copy_paste": 1},
    "degrees": {"degrees": 40, "shear": 5},
    "scale": {"scale": (0.7, 1.3), "translate": 0.2},
    "pivot": {"scale": (0.7, 1.3), "pivot": "corner"},
    "perspective": {"perspective": 0.002},
    "hflip": {"hflip": 1},
    "vflip": {"vflip": 1},
}
FIXED_EFFECTS = {
    "greyscale": {"greyscale": 1},
    "swap_rb": {"swap_rb": 1},
    "blur": {"blur": 1, "blur_sigma": (1.5, 1.5)},
}
RANDOM_EFFECTS = {
    "colour": {"hue": 0.2, "saturation": 0.5, "value": 0.3, "contrast": 0.2, "brightness": 0.1},
    "hsv_shift": {"hsv_shift": (20, 30, 30)},
    "channel_swap": {"channel_swap": 1},
    "noise": {"noise": 1},
    "erasing": {"erasing": 1},
    "randaugment": {"randaugment": 2},
}
OPTIONS = {
    "uint8": {"dtype": torch.uint8},
    "float16": {"dtype": torch.float16},
    "float64": {"dtype": torch.float64},
    "normalize": {"normalize": IMAGENET},
    "bgr": {"bgr": True},
    "device colour": {"colour": "device"},
    "threads": {"workers": 2, "processes": False},
    "cache": {"cache": "disk"},
    "mask_stride": {"mask_stride": 3},
    "overlap": {"overlap": True},
}
MODULES = {
    "invert": lambda: K.RandomInvert(p=1),
    "mirror": lambda: K.RandomHorizontalFlip(p=1),
    "centre crop": lambda: K.CenterCrop(CROP, cropping_mode="slice"),
    "enlarge": lambda: K.PadTo((90, 96)),
}
CHOICES = [*LAYOUTS, *GEOMETRY, *FIXED_EFFECTS, *RANDOM_EFFECTS, *OPTIONS, *MODULES, "assigned"]
KNOWN_PAIRS = [
    ("normalize", "assigned"),
    ("blur", "assigned"),
    ("noise", "assigned"),
    ("erasing", "assigned"),
    ("bgr", "channel_swap"),
    ("bgr", "normalize"),
    ("bgr", "blur"),
    ("copy_paste", "centre crop"),
    ("cutmix", "centre crop"),
    ("pad", "enlarge"),
    ("mirror", "centre crop"),
    ("mask_stride", "overlap"),
    ("imgsz=None", "rot90"),
]


def merged(table, names):
    settings = {}
    for name in names:
        settings |= table.get(name, {})
    return settings


@dataclass
class Case:
    dataset: object
    names: tuple
    layout: dict = field(init=False)
    options: dict = field(init=False)

    def __post_init__(self):
        self.layout = {"imgsz": 64, "workers": 0} | merged(LAYOUTS, self.names)
        self.options = merged(OPTIONS, self.names)

    def recipe(self, *tables):
        steps = {"min_side": 0, "min_visible": 0}
        for table in tables:
            steps |= merged(table, self.names)
        return lyd.Augment.none(**steps)

    def is_allowed(self):
        """Whether the manual lets these choices go together."""
        schema = self.dataset.index.schema
        recipe = self.recipe(GEOMETRY, RANDOM_EFFECTS)
        if set(recipe.steps) & set(impossible_steps(schema)):
            return False
        if {"mask_stride", "overlap"} & set(self.names) and schema.task != "segment":
            return False
        if self.layout["imgsz"] is None:
            return not (recipe.mosaic or recipe.multi_scale or self.layout.get("fit", "native") != "native")
        return set(self.names) != {"uint8", "normalize"}

    def loader(self, recipe, **options):
        samples = Subset(self.dataset, range(COUNT))
        return lyd.Loader(samples, COUNT, augment=recipe, **self.layout | options)

    def batch(self, recipe, **options):
        with self.loader(recipe, **options) as loader:
            (batch,) = loader
        return batch


@pytest.fixture(scope="module", params=KIND_OF_TASK)
def dataset(request, tmp_path_factory):
    return lyd.load(make_dataset(tmp_path_factory.mktemp("pairs"), request.param, COUNT, 1, size=72))


def assert_close_where_flat(found, expected, where=True):
    """Compare (C, H, W) planes, but for the edges in them, where ways of sampling differ."""
    wrong = (np.abs(found - expected).max(axis=0) > 0.08) & is_flat(expected, 2) & where
    assert wrong.mean() < 0.005


def check_maps(batch, sample, source, points, shows):
    for name in ("masks", "segments", "valid", "map"):
        if name not in source or "boxes" in source:
            continue
        expected = look_up(source[name].reshape(-1, *source[name].shape[-2:]), points, 0).astype(float)
        found = getattr(batch, name)[sample].numpy().reshape(expected.shape)
        if name == "map" and batch.schema.task == "normals":
            # The ground faces the camera however it is turned. `test_maps.py` checks the slopes.
            shows = shows & (expected[2] < -0.9995)
        assert_close_where_flat(found, expected, shows)


def check_objects(batch, sample, source, points, shows):
    """Each object is one of the source's, in order, and each that shows has a label."""
    to_source = batch.matrices[sample].double().numpy()
    rows = np.flatnonzero(batch.batch_index == sample)
    corners = source["boxes"].reshape(len(source["boxes"]), -1, 2)
    low = corners.min(axis=1)
    high = corners.max(axis=1)
    for number, label in enumerate(source["labels"]):
        if "masks" in source:
            region = look_up(source["masks"][[number]], points, 0)[0] > 0
        elif corners.shape[1] == 2:
            region = ((points > low[number]) & (points < high[number])).all(axis=2)
        else:
            sides = np.roll(corners[number], -1, axis=0) - corners[number]
            offsets = points[:, :, None] - corners[number]
            region = (sides[:, 0] * offsets[..., 1] > sides[:, 1] * offsets[..., 0]).all(axis=2)
        inner = interior(region) & shows
        if not inner.any():
            continue
        pixels = centres(*inner.shape)[inner]
        holders = [row for row in rows if batch.labels[row] == label and holds(batch.boxes[row], pixels)]
        assert holders
        moved = project(corners[number], np.linalg.inv(to_source))
        if "masks" in source:
            assert any(batch.masks[row].numpy()[inner].all() for row in holders)
        elif corners.shape[1] == 4 and shows[region].all() and is_within(moved, inner.shape):
            assert any(np.allclose(batch.boxes[row], moved.ravel(), atol=0.01) for row in holders)
    for row in rows if "keypoints" in source else ():
        is_mirrored = np.linalg.det(to_source) < 0
        expected = source["keypoints"][:, [0, 2, 1] if is_mirrored else [0, 1, 2]]
        seen = batch.visibility[row].numpy() > 0
        found = project(batch.keypoints[row].numpy()[seen], to_source)
        assert any(np.allclose(found, own[seen], atol=0.02) for own in expected)
    assert len(rows) <= len(corners)


def holds(box, points):
    corners = box.numpy().reshape(-1, 2)
    return (points > corners.min(axis=0) - 0.01).all() and (points < corners.max(axis=0) + 0.01).all()


def is_within(points, shape):
    return (points > 1).all() and (points < np.subtract(shape[::-1], 1)).all()


def check_against_dataset(case, batch, recipe):
    height, width = batch.images.shape[2:]
    for sample, position in enumerate(batch.indices.tolist()):
        if len(batch.sources[sample]) > 1:
            continue
        image, target = case.dataset[position]
        source = sample_fields(target, case.dataset.task)
        to_source = batch.matrices[sample].double().numpy()
        points = project(centres(height, width), to_source)
        expected = look_up(image.numpy(), points, recipe.pad) / 255
        found = batch.images[sample].numpy()
        # A crop hides parts of the source that the matrix alone would show.
        is_cropped = recipe.crop or recipe.iou_crop
        is_padding = (np.abs(found - recipe.pad / 255) < 1e-6).all(axis=0)
        assert_close_where_flat(found, expected, ~is_padding if is_cropped else True)
        assert batch.original_sizes[sample].tolist() == list(image.shape[1:])
        shows = interior(~is_padding)

        check_maps(batch, sample, source, points, shows)
        if "boxes" in source and not (is_cropped and case.dataset.task == "obb"):
            check_objects(batch, sample, source, points, shows)
        if "targets" in source:
            scale = case.dataset.scale
            fine = project(centres(height * scale, width * scale, 1 / scale), to_source) * scale
            expected = look_up(source["targets"], fine, recipe.pad) / 255
            assert_close_where_flat(
                batch.targets[sample].numpy(), expected, shows.repeat(scale, 0).repeat(scale, 1)
            )
        if case.dataset.task == "classify":
            labels = batch.labels.argmax(1) if batch.labels.ndim == 2 else batch.labels
            assert labels[sample] == target


def check_effects(case, plain):
    """Return the batch of the whole recipe, which differs from `plain` only in its images."""
    recipe = case.recipe(GEOMETRY, FIXED_EFFECTS)
    batch = plain
    if merged(FIXED_EFFECTS, case.names):
        batch = case.batch(recipe)
        expected = [with_effects(image, recipe) for image in plain.images.double().numpy()]
        assert np.abs(batch.images.numpy() - expected).max() < 0.01
    if merged(RANDOM_EFFECTS, case.names):
        before = batch.images
        batch = case.batch(case.recipe(GEOMETRY, FIXED_EFFECTS, RANDOM_EFFECTS))
        assert "greyscale" in case.names or not torch.equal(batch.images, before)
    assert same_batches([replace(batch, images=plain.images)], [plain])
    return batch


def module_matrix(names, height, width):
    """Return the matrix from the modules' output to their input, and the output's height and width."""
    matrix = np.eye(3)
    for name in names:
        if name == "mirror":
            matrix = matrix @ [[-1, 0, width], [0, 1, 0], [0, 0, 1]]
        elif name == "centre crop":
            matrix = matrix @ [[1, 0, (width - CROP[1]) // 2], [0, 1, (height - CROP[0]) // 2], [0, 0, 1]]
            height, width = CROP
        elif name == "enlarge":
            height, width = 90, 96
    return matrix, height, width


def by_hand(planes, names, scale=1, fill=0, is_input=False):
    """Return (C, H, W) `planes` after the named modules, one at a time."""
    for name in names:
        if name == "invert":
            planes = 1 - planes if is_input else planes
            continue
        matrix, height, width = module_matrix([name], planes.shape[1] // scale, planes.shape[2] // scale)
        points = project(centres(height * scale, width * scale, 1 / scale), matrix) * scale
        planes = look_up(planes, points, fill)
    return planes


def check_masks(case, batch, plain, modules):
    stride = case.options.get("mask_stride", 1)
    for sample in range(len(batch)):
        found = masks_of(batch, sample)
        assert found.shape[1:] == tuple(-(-side // stride) for side in batch.images.shape[2:])
        labels = batch.labels[batch.batch_index == sample].numpy()
        before = by_hand(masks_of(plain, sample), modules)
        labels_before = plain.labels[plain.batch_index == sample].numpy()
        points = centres(*found.shape[1:], stride)
        # In one map, an object hides those below it.
        is_shared = look_up(before.sum(axis=0)[None], points, 0)[0] > 1
        for label in range(3):
            region = before[labels_before == label].any(axis=0)
            is_sure = look_up(is_flat([region], stride)[None], points, False)[0] & ~is_shared
            wrong = found[labels == label].any(axis=0) != look_up(region[None], points, False)[0]
            # An object too thin to cover a pixel's centre is still given one.
            assert (wrong & is_sure).sum() <= (found.sum(axis=(1, 2)) == 1).sum()


def check_boxes(batch, plain, modules):
    """Boxes that the modules leave whole are where they put them."""
    matrix, height, width = module_matrix(modules, *plain.images.shape[2:])
    inside = by_hand(np.ones((1, *plain.images.shape[2:])), modules)
    assert batch.counts == np.bincount(batch.batch_index, minlength=len(batch)).tolist()
    for sample, label, box in zip(plain.batch_index, plain.labels, plain.boxes.double().numpy()):
        corners = project(box.reshape(-1, 2), np.linalg.inv(matrix))
        if not look_up(inside, corners[None], 0).all():
            continue
        expected = corners if len(corners) == 4 else np.sort(corners, axis=0)
        candidates = batch.boxes[(batch.batch_index == sample) & (batch.labels == label)]
        # An oriented box that was cut may start at another corner.
        distances = np.abs(candidates.numpy().reshape(len(candidates), -1, 1, 2) - expected).max(axis=3)
        assert distances.min(axis=1).max(axis=1).min() <= 1
    if batch.xywhr is None:
        assert (batch.boxes[:, 2:] > batch.boxes[:, :2]).all()
        assert (batch.boxes <= torch.tensor([width, height] * 2)).all()


def check_options(case, plain):
    modules = [name for name in case.names if name in MODULES]
    options = dict(case.options)
    if modules:
        options["gpu_transforms"] = [MODULES[name]() for name in modules]
    if not options and "assigned" not in case.names:
        return
    recipe = case.recipe(GEOMETRY, FIXED_EFFECTS, RANDOM_EFFECTS)
    batch = case.batch(recipe, **options)
    for other in (lyd.Augment.none(), lyd.Augment.none(blur=1, hue=0.1)) if "assigned" in case.names else ():
        with case.loader(other, **options) as loader:
            list(loader)
            loader.augment = recipe
            loader.set_epoch(0)
            assert same_batches(list(loader), [batch])

    dtype = options.get("dtype", torch.float32)
    images = in_unit_range(batch.images, dtype, options.get("bgr"), options.get("normalize"))
    expected = [by_hand(image, modules, is_input=True) for image in plain.images.numpy()]
    assert np.abs(images - expected).max() < 0.01
    assert batch.sources == plain.sources
    matrix, _, _ = module_matrix(modules, *plain.images.shape[2:])
    assert batch.matrices.numpy() == pytest.approx(plain.matrices.numpy() @ matrix, abs=1e-2)

    if batch.targets is not None:
        targets = in_unit_range(batch.targets, dtype, options.get("bgr"))
        for found, before in zip(targets, plain.targets.numpy()):
            assert_close_where_flat(found, by_hand(before, modules, case.dataset.scale))
    if batch.boxes is not None:
        check_boxes(batch, plain, modules)
    if case.dataset.task == "segment":
        check_masks(case, batch, plain, modules)
    if set(modules) <= {"invert"}:
        changed = {"images", "targets"} | ({"masks"} if case.dataset.task == "segment" else set())
        for name in plain.tensors().keys() - changed:
            assert torch.equal(getattr(batch, name), getattr(plain, name)), name
        return
    for name in set(PER_PIXEL) & plain.tensors().keys() - {"targets"} if batch.boxes is None else ():
        for found, before in zip(getattr(batch, name).numpy(), getattr(plain, name).numpy()):
            before = before.reshape(-1, *before.shape[-2:])
            expected = by_hand(before, modules, fill=255 if name == "masks" else 0).astype(float)
            if name == "map" and case.dataset.task == "normals" and "mirror" in modules:
                expected[0] *= -1
            assert_close_where_flat(found.reshape(expected.shape), expected)
    if batch.segments is not None and "centre crop" in modules:
        for sample, segments in enumerate(batch.segments):
            assert set(batch.segment_ids[batch.batch_index == sample].tolist()) == set(
                segments.unique().tolist()
            ) - {0}


def check(case):
    recipe = case.recipe(GEOMETRY)
    plain = case.batch(recipe)
    check_against_dataset(case, plain, recipe)
    check_options(case, check_effects(case, plain))


def test_options_work_in_pairs(dataset):
    pairs = list(itertools.combinations(CHOICES, 2))
    np.random.default_rng(list(KIND_OF_TASK).index(dataset.task)).shuffle(pairs)
    cases = [Case(dataset, names) for names in KNOWN_PAIRS + pairs[:PAIRS_PER_TASK]]
    for case in filter(Case.is_allowed, cases):
        try:
            check(case)
        except Exception:
            print(f"The pair was {case.names}.")
            raise
