"""torchvision's models train on `for_torchvision()`."""

from dataclasses import replace

import pytest
import torch
from torchvision.models.detection import FasterRCNN, KeypointRCNN, MaskRCNN
from torchvision.ops import MultiScaleRoIAlign
from torchvision.transforms.v2.functional import normalize

import libreyolo_data as lyd

from ..helpers import box_row, noise, yolo
from .helpers import IMAGE_OPTIONS, IMAGENET, first_batch, losses, rcnn


def test_faster_rcnn_learns(shapes):
    images, targets = first_batch(shapes, dtype=torch.uint8).for_torchvision()
    seen = losses(rcnn(FasterRCNN), lambda model: sum(model(images, targets).values()), 12)
    assert seen[-1] < 0.7 * seen[0]


def test_class_0_and_a_flat_box_train_as_objects_beside_an_empty_image(tmp_path):
    rows = box_row(0, (8, 8, 30, 30), 64, 48) + box_row(2, (40, 8, 60, 30), 64, 48)
    batch = first_batch(yolo(tmp_path, ["", rows]), imgsz=(48, 64))
    batch.boxes[1] = torch.tensor([64, 8, 64, 30])
    images, targets = batch.for_torchvision()
    assert [target["labels"].tolist() for target in targets] == [[], [1, 3]]
    torch.testing.assert_close(targets[1]["boxes"], torch.tensor([[8.0, 8, 30, 30], [63, 8, 64, 30]]))
    loss = rcnn(FasterRCNN)(images, targets)
    assert sum(loss.values()).isfinite() and loss["loss_box_reg"] > 0


@pytest.mark.parametrize("options", IMAGE_OPTIONS, ids=str)
def test_detectors_get_rgb_from_0_to_1_whatever_the_loader_did(shapes, options):
    images, _ = first_batch(shapes, **options).for_torchvision()
    torch.testing.assert_close(torch.stack(images).float(), first_batch(shapes).images)


def test_a_detector_sees_lone_images_at_their_own_size_as_it_sees_the_files(tmp_path):
    image = noise(150, 70)
    batch = first_batch(yolo(tmp_path, [box_row(0, (8, 9, 90, 50), 150, 70)], [image]), 1, imgsz=None)
    transform = rcnn(FasterRCNN).transform

    images, [target] = transform(*batch.for_torchvision())

    own_image = torch.from_numpy(image).permute(2, 0, 1) / 255
    expected_images, [expected] = transform([own_image], [{"boxes": torch.tensor([[8.0, 9, 90, 50]])}])
    torch.testing.assert_close(images.tensors, expected_images.tensors)
    torch.testing.assert_close(target["boxes"], expected["boxes"])


def test_half_precision_moves_no_box(shapes):
    batch = first_batch(shapes, imgsz=333)
    images, targets = batch.to(torch.bfloat16).for_torchvision()
    assert images[0].dtype == torch.bfloat16
    assert torch.equal(torch.cat([target["boxes"] for target in targets]), batch.boxes)


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize(
    ("stride", "box"), [(1, (5, 7, 31, 42)), (4, (8, 4, 32, 44)), (16, (16, 16, 64, 48))]
)
def test_masks_come_one_for_each_object_at_the_images_size(tmp_path, overlap, stride, box):
    x1, y1, x2, y2 = box
    corners = torch.tensor([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]) / torch.tensor([64, 48])
    row = f"1 {' '.join(map(str, corners.flatten().tolist()))}\n"
    source = yolo(tmp_path, [row, "", row], task="segment")
    batch = first_batch(source, imgsz=(49, 64), fit="top-left", mask_stride=stride, overlap=overlap)
    expected = torch.zeros(1, 49, 64, dtype=torch.uint8)
    expected[:, y1:y2, x1:x2] = 1
    masks = [target["masks"] for target in batch.for_torchvision()[1]]
    torch.testing.assert_close(masks, [expected, expected[:0], expected])


def test_mask_rcnn_trains_and_its_predictions_come_back(generated):
    batch = first_batch(generated("segment"), 2, mask_stride=4, overlap=True)
    model = rcnn(MaskRCNN, mask_roi_pool=MultiScaleRoIAlign(["0"], 4, 2))
    images, targets = batch.for_torchvision()
    assert model(images, targets)["loss_mask"] > 0
    with torch.no_grad():
        predictions = model.eval()(images)
    for ours, theirs in zip(batch.from_torchvision(predictions), predictions):
        assert len(ours["labels"]) and torch.equal(ours["labels"], theirs["labels"] - 1)
        assert ours["masks"].dtype == torch.bool and ours["masks"].shape[1:] == (64, 64)


def test_keypoint_rcnn_trains_on_every_labelled_point(generated):
    batch = first_batch(generated("pose"), 2)
    batch.visibility[0, :3] = torch.tensor([0, 1, 2])
    images, targets = batch.for_torchvision()
    assert targets[0]["keypoints"][0, :3, 2].tolist() == [0, 1, 1]
    assert torch.equal(torch.cat([target["keypoints"][..., :2] for target in targets]), batch.keypoints)
    pool = MultiScaleRoIAlign(["0"], 2, 2)
    model = rcnn(KeypointRCNN, num_keypoints=batch.keypoints.shape[1], keypoint_roi_pool=pool)
    assert model(images, targets)["loss_keypoint"] > 0


@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_the_evaluator_gives_a_perfect_detector_full_marks(generated, task):
    val = lyd.load(generated(task), split="val")
    batch = first_batch(val, len(val), 128)
    _, predictions = batch.for_torchvision()
    for prediction in predictions:
        prediction["scores"] = torch.ones(len(prediction["labels"]))
        if task == "segment":
            prediction["masks"] = prediction["masks"][:, None] * 0.9
    evaluator = lyd.Evaluator(val)
    evaluator.add(batch, batch.from_torchvision(predictions))
    assert evaluator.compute()["mAP50"] == pytest.approx(1)


def test_the_background_never_comes_back_as_a_class(shapes):
    prediction = {"boxes": torch.rand(3, 4), "scores": torch.rand(3), "labels": torch.tensor([1, 0, 3])}
    [result] = first_batch(shapes, 1).from_torchvision([prediction])
    assert result["labels"].tolist() == [0, 2] and torch.equal(result["boxes"], prediction["boxes"][::2])
    assert prediction["labels"].tolist() == [1, 0, 3]


@pytest.mark.parametrize(("task", "field"), [("classify", "labels"), ("semantic", "masks")])
def test_other_models_get_normalised_tensors_and_our_ids(generated, task, field):
    batch = first_batch(generated(task))
    images, targets = batch.for_torchvision()
    torch.testing.assert_close(images, normalize(batch.images, *IMAGENET))
    assert torch.equal(targets, getattr(batch, field))


@pytest.mark.parametrize("task", ["obb", "panoptic", "depth"])
def test_a_task_without_a_model_is_refused(generated, task):
    with pytest.raises(ValueError, match=f"no model for the task '{task}'"):
        first_batch(generated(task)).for_torchvision()


@pytest.mark.parametrize("task", ["segment", "pose"])
def test_nothing_is_read_back_from_the_device(generated, task):
    batch = replace(first_batch(generated(task)), normalize=IMAGENET).to("meta")  # which holds no values
    assert [len(target["boxes"]) for target in batch.for_torchvision()[1]] == batch.counts
