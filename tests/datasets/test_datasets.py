import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision import tv_tensors
from torchvision.transforms import v2

import libreyolo_data as lyd
from libreyolo_data.structures.object_kinds import KIND_OF_TASK

from ..helpers import extent, flat, needs_fork, slashed, yolo

ROW = "0 0.5 0.5 0.5 0.5\n"


def test_a_sample_follows_torchvision(tmp_path):
    image, target = lyd.load(yolo(tmp_path, [ROW]))[-1]
    assert isinstance(image, tv_tensors.Image) and (image.dtype, image.shape) == (torch.uint8, (3, 48, 64))
    assert (target["boxes"].format.name, target["boxes"].canvas_size) == ("XYXY", (48, 64))
    assert (target["boxes"].tolist(), target["labels"].dtype) == ([[16, 12, 48, 36]], torch.int64)


@pytest.mark.parametrize("start", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_torchs_loader_gives_the_same_samples(shapes, start):
    joined = ConcatDataset([Subset(shapes, [3, 1]), Subset(shapes, [2])])
    loader = DataLoader(joined, 3, num_workers=1, collate_fn=lyd.collate, multiprocessing_context=start)
    ((images, targets),) = loader
    for row, image, target in zip([3, 1, 2], images, targets):
        assert torch.equal(image, shapes[row][0]) and torch.equal(target["boxes"], shapes[row][1]["boxes"])
        assert isinstance(target["boxes"], tv_tensors.BoundingBoxes)


def test_a_dataset_pickles_small(shapes):
    assert len(pickle.dumps(shapes)) < 2000 + len(shapes) * (2 * len(shapes.files[0]) + 150)


def test_v2_transforms_move_boxes_with_the_pixels(bricks):
    steps = [
        v2.RandomHorizontalFlip(1),
        v2.Resize((90, 70)),
        v2.Pad(5),
        v2.CenterCrop(60),
        v2.SanitizeBoundingBoxes(),
    ]
    dataset = lyd.DetectDataset(slashed(bricks.files[0]).split("/images/")[0], transforms=v2.Compose(steps))
    for image, target in dataset:
        assert target["boxes"][0].tolist() == pytest.approx(
            extent(image[target["labels"][0]].numpy() > 127), abs=1
        )


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
@pytest.mark.parametrize(
    "transforms",
    [
        v2.CenterCrop(16),
        v2.Pad([-24, -16]),
        v2.RandomAffine(0, scale=(4, 4)),
        v2.Compose([v2.RandomApply([v2.CenterCrop(16)], 1), v2.RandomRotation((30, 30))]),
    ],
    ids=lambda transforms: type(transforms).__name__,
)
def test_an_object_that_transforms_cut_away_is_dropped(tmp_path, task, transforms):
    rows = []
    # In a corner, in the middle, and touching the crop from outside.
    for label, (x1, y1, x2, y2) in enumerate([(2, 2, 10, 10), (28, 20, 36, 28), (40, 18, 50, 30)]):
        if task in ("segment", "obb"):
            numbers = np.divide([x1, y1, x2, y1, x2, y2, x1, y2], [64, 48] * 4)
        else:
            numbers = np.divide([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], [64, 48] * 2)
        keypoint = numbers[:2] if task == "pose" else []
        rows.append(" ".join(map(str, [label, *numbers, *keypoint])))
    keys = {"kpt_shape": [1, 2]} if task == "pose" else {}

    _, target = lyd.load(yolo(tmp_path, ["\n".join(rows)], **keys), task, transforms=transforms)[0]

    assert target["labels"].tolist() == [1]
    assert {len(value) for value in target.values()} == {1}


def test_class_zero_trains_as_foreground_in_a_torchvision_detector(tmp_path):
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.rpn import AnchorGenerator

    image = flat(0)
    image[12:36, 16:48] = 255
    dataset = lyd.DetectDataset(
        yolo(tmp_path, [ROW], [image], names=["only"]), transforms=lyd.ForTorchvision()
    )
    images, targets = lyd.collate([dataset[0]])
    torch.manual_seed(0)
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 9, 4, 4), torch.nn.ReLU())
    backbone.out_channels = 8
    anchors = AnchorGenerator(((28,),), ((0.75,),))
    model = FasterRCNN(backbone, 2, min_size=48, max_size=64, rpn_anchor_generator=anchors)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(40):
        optimizer.zero_grad()
        sum(model(images, targets).values()).backward()
        optimizer.step()
    (found,) = model.eval()(images)
    assert found["labels"][0] == 1 and found["scores"][0] > 0.5
    assert found["boxes"][0].tolist() == pytest.approx([16, 12, 48, 36], abs=5)


def test_an_unreadable_image_raises_or_is_replaced_or_left_out(tmp_path):
    source = yolo(tmp_path, [ROW] * 3, [flat(1), b"junk", flat(3)])
    with pytest.raises(lyd.ImageError, match=r"001\.png"):
        lyd.DetectDataset(source)[1]
    train, val = (lyd.DetectDataset(source, split, on_error="skip") for split in ("train", "val"))
    assert [image.max() for image, _ in train] == [1, 3, 3]
    assert [image.max() for image, _ in val] == [1, 3]
    assert [p.file[-7:] for p in train.problems] == [p.file[-7:] for p in val.problems] == ["001.png"]


def test_importing_the_package_does_not_import_torch():
    code = "import sys, libreyolo_data.cli, libreyolo_data.formats; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("task", KIND_OF_TASK)
def test_a_workers_batch_equals_the_samples_and_travels_in_few_storages(generated, task):
    dataset, storages = lyd.load(generated(task)), set()
    ((images, targets),) = DataLoader(dataset, 12, num_workers=1, collate_fn=lyd.collate)
    for image, target, (own_image, own) in zip(images, targets, dataset, strict=True):
        pairs = [(target[key], own[key]) for key in own] if isinstance(own, dict) else [(target, own)]
        for found, expected in [(image, own_image), *pairs]:
            assert type(found) is type(expected) and np.array_equal(found, expected)
            if isinstance(found, torch.Tensor):
                assert vars(found) == vars(expected) and found.dtype == expected.dtype
                storages.add(found.untyped_storage().data_ptr())
    assert len(storages) <= 3
