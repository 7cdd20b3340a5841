"""Evaluation sees every object whole or raises, and predictions go back to the original."""

import kornia.augmentation as K
import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from ..helpers import box_row, flat, yolo

EVALUATE = {"augment": False, "shuffle": False, "workers": 0}


def one_box(folder, box, width, height):
    return lyd.DetectDataset(yolo(folder, [box_row(0, box, width, height)], [flat(0, width, height)]))


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb", "semantic", "panoptic", "depth"])
@pytest.mark.parametrize(
    ("cutting", "advice", "following"),
    [
        ({"fit": "native"}, 'fit="letterbox"', {"fit": "letterbox"}),
        ({"fit": "cover", "shuffle": True}, 'fit="letterbox"', {"fit": "letterbox"}),
        ({"augment": lyd.Augment.none(resize=(4, 4))}, r"resize=\(1, 1\)", {"augment": lyd.Augment.none()}),
        ({"gpu_transforms": K.CenterCrop(4)}, "gpu_transforms", {"gpu_transforms": None}),
    ],
    ids=["native", "cover", "resize", "module"],
)
def test_a_cut_raises_and_its_way_out_works(generated, task, cutting, advice, following):
    val = lyd.load(generated(task), task, "val")
    with pytest.raises(ValueError, match=f"would cut .*{advice}"):
        list(lyd.Loader(val, 6, (16, 64), workers=0, **cutting))
    (batch,) = lyd.Loader(val, 6, (16, 64), workers=0, **cutting | following)
    assert sum(batch.counts) == len(val.index.objects.values)


@pytest.mark.parametrize("seed", range(16))
def test_only_a_box_that_leaves_the_frame_raises(tmp_path, seed):
    rng = np.random.default_rng(seed)
    width, height = (2 * rng.integers(10, 30, 2)).tolist()
    corner = rng.integers(0, (width // 2, height // 2))
    box = np.concatenate([corner, corner + rng.integers(2, (width // 2, height // 2))])
    loader = lyd.Loader(one_box(tmp_path, box, width, height), 1, 32, fit="native", **EVALUATE)
    moved = box - np.tile(
        [max(width / 2 - 16, 0), max(height / 2 - 16, 0)], 2
    )  # a small image stays at the top left
    if moved.min() < 0 or moved.max() > 32:
        with pytest.raises(ValueError, match=r"cut an object of .*000\.png"):
            loader.batch_at(0, 0)
    else:
        assert np.allclose(next(iter(loader)).boxes, moved, atol=1e-3)


def test_training_and_classification_may_crop(generated, shapes):
    assert len(next(iter(lyd.Loader(shapes, 4, 16, augment=False, fit="native")))) == 4
    assert len(next(iter(lyd.Loader(lyd.load(generated("classify"), split="val"), 4, 16)))) == 4


@pytest.mark.parametrize("options", [{}, {"imgsz": 16}, {"imgsz": None, "fit": "native"}])
def test_restoration_evaluates_whole_images(generated, options):
    val = lyd.load(generated("restore"), split="val")
    for batch, (image, clean) in zip(lyd.Loader(val, 1, dtype=torch.uint8, **options), val, strict=True):
        assert torch.equal(batch.images[0], image) and torch.equal(batch.targets[0], clean)


def test_restoration_follows_an_assigned_recipe_and_refuses_a_crop(generated):
    val = lyd.load(generated("restore"), split="val")
    loader = lyd.Loader(val, 1, 16)
    loader.augment = True
    assert next(iter(loader)).images.shape[2:] == (16, 16)
    loader.augment = False
    assert next(iter(loader)).images.shape[1:] == val[0][0].shape
    with pytest.raises(ValueError, match="imgsz=None"):
        list(lyd.Loader(val, 1, 16, fit="native"))


@pytest.mark.parametrize("fit", ["letterbox", "stretch"])
def test_oriented_boxes_go_back_as_corners(generated, fit):
    val = lyd.load(generated("obb"), "obb", "val")
    (batch,) = lyd.Loader(val, 6, (50, 70), fit=fit)
    expected = torch.cat([target["boxes"] for _, target in val])
    assert torch.allclose(batch.boxes_to_original(batch.boxes, batch.batch_index), expected, atol=1e-3)
    assert batch.boxes_to_original(torch.zeros(0, 8), 0).shape == (0, 8)


@pytest.mark.parametrize(
    ("method", "shape", "sample"),
    [
        *[("boxes", shape, 0) for shape in [(3, 5), (3, 6), (4,), (2, 4, 4), (3, 4, 2)]],
        *[("points", shape, 0) for shape in [(3, 17, 3), (3, 1), (2,)]],
        ("boxes", (1, 4), torch.tensor([0, 1])),
        ("points", (3, 2), torch.tensor([0, 1])),
        ("map", (8,), 0),
        ("map", (2, 8, 8), torch.tensor([0, 1])),
    ],
)
def test_a_shape_that_cannot_be_mapped_raises(shapes, method, shape, sample):
    batch = next(iter(lyd.Loader(shapes, 2, 16, **EVALUATE)))
    with pytest.raises(ValueError, match=r"must be|one sample"):
        getattr(batch, f"{method}_to_original")(torch.zeros(shape), sample)
