"""What holds for every task."""

import pickle

import kornia.augmentation as K
import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import libreyolo_data as lyd
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..helpers import same_batches

TASKS = pytest.mark.parametrize("task", KIND_OF_TASK)
SPATIAL = pytest.mark.parametrize("task", [task for task in KIND_OF_TASK if task != "classify"])
BACKGROUND = 115 / 255  # the generated shapes are brighter than this in their class's channel


def assert_on_the_shapes(task, image, target):
    """Compare a target with the bright shapes in its float image."""
    is_shape = image.amax(0) > BACKGROUND + 0.1
    # Beyond the frame counts as no shape, since a shape's own edge may lie in the outermost pixels.
    deep = torch.nn.functional.avg_pool2d(is_shape[None].float(), 5, 1, 2)[0] > 0.99
    clear = torch.max_pool2d(is_shape[None].float(), 7, 1, 3)[0] == 0
    padding = torch.max_pool2d((image.amax(0) > 0)[None].float(), 3, 1, 1)[0] == 0
    if "boxes" in target:
        points = target["boxes"].as_subclass(torch.Tensor).unflatten(1, (-1, 2))
        covered = torch.zeros_like(deep)
        for (x1, y1), (x2, y2) in zip(points.amin(1).clamp(0).long(), points.amax(1).ceil().long()):
            covered[y1:y2, x1:x2] = True
            assert min(x2 - x1, y2 - y1) < 25 or is_shape[y1:y2, x1:x2].any()
        assert covered[deep].all()
    if task == "segment":
        assert target["masks"].bool().any(0)[deep].all() and not target["masks"].any(0)[clear].any()
    if task == "pose":
        assert len(target["keypoints"]) == len(target["visibility"]) == len(target["boxes"])
        x, y = (
            target["keypoints"][target["visibility"] > 0]
            .long()
            .clamp(max=torch.tensor(deep.shape[::-1]) - 1)
            .T
        )
        assert not clear[y, x].any()
        a, b = (target["keypoints"][:, 1:] - target["keypoints"][:, :1])[
            (target["visibility"] > 0).all(1)
        ].unbind(1)
        assert (a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0] < 0).all()
    if task == "semantic":
        assert (target["masks"][deep] == image.argmax(0)[deep]).all() and (
            target["masks"][padding] == 255
        ).all()
    if task == "panoptic":
        assert (target["segments"][deep] > 1).all() and not target["segments"][padding].any()
        assert set(target["segments"].unique().tolist()) - {0} == set(target["segment_ids"].tolist())
    if task == "restore":
        assert (torch.nn.functional.avg_pool2d(target["targets"].float(), 2) - image).abs().mean() < 0.02
    if "map" in target:
        assert not target["valid"][padding].any() and target["valid"][deep].all()
    if task == "depth":
        assert (target["map"][0][deep] < 1.6).all()
    if task == "edges":
        assert not target["map"][0][clear].sum() > 0.1 * target["map"].sum()
    if task == "normals":  # a bump's slopes face away from its middle
        dy, dx = torch.gradient(
            torch.nn.functional.avg_pool2d(is_shape[None].float(), 5, 1, 2, count_include_pad=False)[0]
        )
        assert not deep.any() or ((dx * target["map"][0]).sum() < 0 and (dy * target["map"][1]).sum() < 0)


@TASKS
def test_the_task_is_inferred_and_its_batches_are_reproducible(generated, tmp_path, task):
    lines = [line for line in generated(task).read_text().splitlines() if not line.startswith("task:")]
    (tmp_path / "d.yaml").write_text("\n".join([*lines, f"path: {generated(task).parent}"]))
    dataset = lyd.load(tmp_path / "d.yaml", task if task in ("obb", "classify") else None)
    assert dataset.task == task
    copy = pickle.loads(pickle.dumps(dataset))
    assert same_batches(list(lyd.Loader(dataset, 5, 64, workers=0)), list(lyd.Loader(copy, 5, 64, workers=3)))
    assert all(tensor.is_contiguous() for tensor in next(iter(lyd.Loader(dataset, 5, 64))).tensors().values())


@SPATIAL
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_targets_follow_kornia_modules_on_the_device_path(generated, task, dtype):
    modules = [K.RandomHorizontalFlip(), K.RandomAffine(20, (0.1, 0.1), p=1)]
    recipe = lyd.Augment.for_task(task, train=False, pad=0, min_side=0, min_visible=0)
    size = 64 if task == "restore" else 128
    (batch,) = lyd.Loader(
        lyd.load(generated(task)),
        12,
        size,
        augment=recipe,
        gpu_transforms=modules,
        colour="device",
        dtype=dtype,
    )
    per_object = {
        "boxes",
        "keypoints",
        "visibility",
        "segment_ids",
        *(["masks"] if task == "segment" else []),
    }
    for sample in range(12):
        target = {
            name: value[batch.batch_index == sample if name in per_object else sample]
            for name, value in batch.tensors().items()
            if name in per_object or len(value) == 12
        }
        assert_on_the_shapes(task, target["images"].float(), target)
    assert task != "restore" or batch.targets.dtype == dtype


@SPATIAL
@pytest.mark.parametrize(
    "steps",
    [
        [v2.RandomHorizontalFlip(1)],
        [v2.RandomVerticalFlip(1), v2.Resize((150, 110))],
        [v2.RandomApply([v2.RandomCrop(44)], 0.8), v2.Pad((9, 3, 0, 14)), v2.SanitizeBoundingBoxes(4)],
        [
            v2.RandomChoice(
                [v2.CenterCrop(140), v2.RandomResizedCrop(120, (0.5, 1)), v2.RandomZoomOut(0, (1, 1.4), 1)]
            )
        ],
        [v2.RandomAffine(10, (0.1, 0.1)), v2.RandomRotation(40, v2.InterpolationMode.BILINEAR, expand=True)],
    ],
    ids=["flip", "resize", "crop-pad-sanitise", "choice", "rotate"],
)
def test_torchvision_transforms_keep_the_target_right(generated, task, steps):
    torch.manual_seed(0)
    dataset = lyd.load(
        generated(task), transforms=v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])
    )
    for image, target in pickle.loads(pickle.dumps(dataset)):
        if not isinstance(target, dict):
            target = {"masks" if task == "semantic" else "targets": target}
        assert_on_the_shapes(task, image.as_subclass(torch.Tensor), target)


def test_a_padding_colour_and_a_recolouring_stay_out_of_targets(generated):
    masks = lyd.load(generated("segment"), transforms=v2.Pad(4, fill=114))[0][1]["masks"]
    assert masks.max() == 1 and not masks[:, :4].any()
    plain, inverted = (
        lyd.load(generated("restore"), transforms=step)[0] for step in (None, v2.RandomInvert(1))
    )
    assert torch.equal(plain[1], inverted[1]) and torch.equal(255 - plain[0], inverted[0])


def test_a_flip_moves_keypoints_exactly(generated):
    (image, before), (_, after) = (
        lyd.load(generated("pose"), transforms=step)[0] for step in (None, v2.RandomHorizontalFlip(1))
    )
    expected = before["keypoints"].numpy()[:, [0, 2, 1]] * (-1, 1) + (image.shape[2], 0)
    assert np.allclose(after["keypoints"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("task", "step"),
    [
        ("pose", v2.ElasticTransform()),
        ("semantic", v2.RandAugment()),
        ("detect", v2.Pad(3, padding_mode="reflect")),
        ("restore", v2.Pad(3, fill=114)),
        ("normals", v2.RandomPerspective()),
    ],
)
def test_a_transform_that_the_target_cannot_follow_is_named(generated, task, step):
    with pytest.raises(ValueError, match=type(step).__name__):
        lyd.load(generated(task), transforms=v2.Compose([v2.RandomApply([step])]))


@pytest.mark.parametrize(
    ("task", "step"),
    [
        ("detect", "copy_paste"),
        ("obb", "randaugment"),
        ("segment", "cutmix"),
        ("semantic", "mixup"),
        ("panoptic", "mosaic"),
        ("classify", "mosaic"),
    ],
)
def test_a_step_that_the_task_cannot_take_raises(generated, task, step):
    with pytest.raises(ValueError, match=f"{task} cannot take {step}"):
        lyd.Loader(lyd.load(generated(task)), augment=lyd.Augment.for_task(task, **{step: 1}))


def test_a_turn_that_torchvision_misplaces_is_refused_for_restoration_too(generated):
    with pytest.raises(ValueError, match="center"):
        lyd.load(generated("restore"), transforms=v2.RandomRotation(20, expand=True, center=(3, 3)))[0]
