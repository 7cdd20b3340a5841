"""Masks, keypoints and oriented boxes stay on their pixels."""

import cv2
import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask

import libreyolo_data as lyd
from libreyolo_data.reading.masks import decode_rle, encode_rle
from libreyolo_data.structures.columns import Ragged
from libreyolo_data.structures.outlines import rasterise, trace
from libreyolo_data.structures.rectangles import fit_rectangles, rectangle_corners

from ..helpers import extent, flat, random_geometry, write, yolo

SEEDS = pytest.mark.parametrize("seed", range(8))
ROTATE = pytest.mark.parametrize("rotate", [False, True])


def near(mask, pixels=1):
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)) > 0


def assert_same_region(mask, light, pixels=1):
    """They differ only along their outlines, where the light is interpolated, and in slivers."""
    assert (light[~near(~mask, pixels)] > 0.1).all() and mask[~near(light < 0.75, pixels)].all()


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    """COCO instances that each fill their class's channel: a C shape, two parts, and a ring as run lengths."""
    rng, files, images, annotations = np.random.default_rng(0), {}, [], []
    for number in range(12):
        width, height = rng.integers(120, 200, 2).tolist()
        letter = np.array([[8, 8], [56, 8], [56, 22], [24, 22], [24, 42], [56, 42], [56, 56], [8, 56]])
        parts = [np.array([[0, 0], [20, 0], [20, 30], [0, 30]]) + corner for corner in ((64, 10), (96, 20))]
        image = flat(0, width, height)
        image[8:56, 8:56, 0], image[22:42, 24:56, 0] = 255, 0
        image[10:40, 64:84, 1] = image[20:50, 96:116, 1] = 255
        cv2.circle(image, (width // 2, height - 32), 20, (0, 0, 255), 14)
        ring = {"size": [height, width], "counts": encode_rle(image[..., 2] > 0)}
        files[f"{number}.png"] = image
        images.append({"id": number, "file_name": f"{number}.png", "width": width, "height": height})
        for label, shape in enumerate(
            [[letter.ravel().tolist()], [part.ravel().tolist() for part in parts], ring]
        ):
            annotations.append({"image_id": number, "category_id": label, "segmentation": shape})
    files["a.json"] = {
        "images": images,
        "annotations": annotations,
        "categories": [{"id": i, "name": "abc"[i]} for i in range(3)],
    }
    files["d.yaml"] = {"train": ".", "annotations": {"train": "a.json"}}
    return lyd.SegmentDataset(write(tmp_path_factory.mktemp("blobs"), files) / "d.yaml")


def test_a_samples_masks_are_its_pixels(blobs):
    image, target = blobs[3]
    assert torch.equal(target["masks"] * 255, image)
    assert target["boxes"].numpy() == pytest.approx(
        np.array([extent(mask) for mask in target["masks"].numpy()]), abs=1e-3
    )


@SEEDS
@ROTATE
def test_masks_cover_their_pixels_and_boxes_their_masks(blobs, seed, rotate):
    recipe = random_geometry(np.random.default_rng(seed), rotate)
    for batch in lyd.Loader(blobs, 6, (150, 170), augment=recipe, seed=seed):
        for sample, label in np.ndindex(len(batch), 3):
            masks = batch.masks[(batch.batch_index == sample) & (batch.labels == label)]
            assert_same_region(masks.any(0).numpy() > 0, batch.images[sample, label].numpy(), 1 + rotate)
        errors = np.abs(
            [extent(mask) - box for mask, box in zip(batch.masks.numpy(), batch.boxes.numpy())]
        ).max(axis=1)
        assert np.median(errors) <= 1 and (rotate or np.percentile(errors, 90) <= 1)


def test_a_box_shrinks_to_what_shows_of_a_concave_shape(tmp_path):
    # An L whose corner lies outside a crop that holds the end of one arm, and the crop's own corner.
    ell = np.array([[10, 10], [90, 10], [90, 20], [20, 20], [20, 40], [40, 40], [40, 50], [10, 50]]) / 100
    dataset = lyd.SegmentDataset(yolo(tmp_path, [" ".join(map(str, [0, *ell.ravel()]))], [flat(0, 100, 100)]))
    (batch,) = lyd.Loader(dataset, 1, 100, augment=lyd.Augment.none(scale=(2, 2), min_visible=0))
    assert (
        batch.boxes[0].tolist() == pytest.approx([0, 30, 30, 50], abs=1e-3) == extent(batch.masks[0].numpy())
    )


@pytest.mark.parametrize("stride", [1, 4, 7])
def test_strides_and_overlap_maps_agree_with_full_masks(blobs, stride):
    def first(**options):
        return next(iter(lyd.Loader(blobs, 6, 200, **options)))

    full, strided, stacked = first(), first(mask_stride=stride), first(mask_stride=stride, overlap=True)
    assert strided.masks.shape[1:] == stacked.masks.shape[1:] == (-(-200 // stride),) * 2
    assert strided.masks.flatten(1).any(1).all()
    assert strided.masks.sum() * stride**2 == pytest.approx(full.masks.sum().item(), rel=0.06)
    for sample in range(6):
        own = strided.masks[strided.batch_index == sample]
        assert torch.equal(stacked.masks[sample] > 0, own.any(0).bool())
        assert all(mask[stacked.masks[sample] == number].all() for number, mask in enumerate(own, 1))


@SEEDS
def test_pasted_instances_bring_their_pixels_and_hide_what_is_below(blobs, seed):
    recipe = random_geometry(np.random.default_rng(seed), False, copy_paste=1)
    plain, pasted = (
        next(iter(lyd.Loader(blobs, 12, 160, augment=r, seed=seed))) for r in (recipe.closed(), recipe)
    )
    assert len(pasted.labels) > len(plain.labels) and pasted.masks.flatten(1).any(1).all()
    for sample, label in np.ndindex(12, 3):
        masks = pasted.masks[(pasted.batch_index == sample) & (pasted.labels == label)]
        assert_same_region(masks.any(0).numpy() > 0, pasted.images[sample, label].numpy())
    errors = [
        np.abs(extent(mask) - box).max() for mask, box in zip(pasted.masks.numpy(), pasted.boxes.numpy())
    ]
    assert np.percentile(errors, 90) <= 1


@SEEDS
def test_tracing_and_drawing_a_mask_gives_it_back(seed):
    mask = (np.random.default_rng(seed).random((17, 23)) < 0.2 + seed / 12).astype(np.uint8)
    rings, drawn = trace(mask), np.zeros_like(mask)
    (patch,) = rasterise(Ragged(rings, np.array([0, len(rings)])), (23, 17))
    drawn[patch.place] = patch.pixels
    assert np.array_equal(drawn, mask)


@pytest.fixture
def faces(tmp_path):
    """One object per image, whose nose, left eye and right eye are a red, a green and a blue dot."""
    image, points = flat(0, 160, 120), np.array([[80, 80], [110, 40], [50, 40]])
    for channel, (x, y) in enumerate(points):
        image[y - 6 : y + 6, x - 6 : x + 6, channel] = 255
    row = " ".join(
        map(str, [0, 0.5, 0.5, 0.8, 0.8, *np.column_stack([points / (160, 120), [2, 1, 2]]).ravel()])
    )
    return lambda **keys: lyd.PoseDataset(yolo(tmp_path, [row] * 8, [image] * 8, kpt_shape=[3, 3], **keys))


@SEEDS
@ROTATE
def test_keypoints_stay_on_their_dots_and_swap_when_mirrored(faces, seed, rotate):
    recipe = random_geometry(np.random.default_rng(seed), rotate)
    (batch,) = lyd.Loader(faces(flip_idx=[0, 2, 1]), 8, 192, augment=recipe, seed=seed)
    assert batch.visibility.any() and not batch.keypoints[batch.visibility == 0].any()
    for sample, points, seen in zip(batch.batch_index, batch.keypoints.numpy(), batch.visibility.tolist()):
        for point in np.flatnonzero(seen):
            x, y = points[point].astype(int)
            channel = 0 if point == 0 else 1 if seen[point] == 1 else 2  # visibility travels with its dot
            assert batch.images[sample, channel, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].max() > 0.9
        if all(seen):  # nose, left, right always run the same way round
            (ax, ay), (bx, by) = points[1:] - points[0]
            assert ax * by - ay * bx < 0


def test_nothing_is_mirrored_without_flip_idx(faces):
    dataset = faces()
    assert lyd.Loader(dataset).augment.hflip == 0
    with pytest.raises(ValueError, match="hflip.*flip_idx"):
        lyd.Loader(dataset, augment=lyd.Augment())
    import kornia.augmentation as K

    with pytest.raises(ValueError, match="flip_idx"):
        list(lyd.Loader(dataset, gpu_transforms=K.RandomHorizontalFlip(p=1)))


def test_two_values_per_point_and_the_skeleton_keys(tmp_path):
    keys = {
        "keypoints": ["p", "q"],
        "skeleton": [[1, 2]],
        "kpt_oks_sigmas": [0.1, 0.2],
        "kpt_names": {1: ["p"]},
    }
    dataset = lyd.load(yolo(tmp_path, ["0 0.5 0.5 1 1 0.25 0.5 -1 -1"], kpt_shape=[2, 2], **keys))
    assert dataset[0][1]["keypoints"].tolist() == [[[16, 24], [0, 0]]] and dataset[0][1][
        "visibility"
    ].tolist() == [[2, 0]]
    assert tuple(vars(dataset.skeleton).values()) == (
        2,
        None,
        ("p", "q"),
        ((1, 2),),
        (0.1, 0.2),
        (("b", ("p",)),),
    )


@pytest.mark.parametrize(
    ("task", "row", "cause"),
    [
        ("pose", "0 0.5 0.5 1 1", "needs 8"),
        ("pose", "0 0.5 0.5 1 1 0.5 0.5 0.9", "visibility"),
        ("pose", "0 0.5 0.5 1 1 30 0.5 2", "30 is outside"),
        ("obb", "0 0.5 0.5 1 1", "four corners"),
    ],
)
def test_a_row_of_another_task_raises(tmp_path, task, row, cause):
    with pytest.raises(lyd.LabelError, match=f"000.txt:1: .*{cause}"):
        lyd.load(yolo(tmp_path, [row], **{"kpt_shape": [1, 3]} if task == "pose" else {}), task)


@pytest.mark.parametrize(
    ("corners", "xywhr"),
    [
        ([10, 10, 50, 10, 50, 30, 10, 30], [30, 20, 40, 20, 0]),
        ([10, 10, 30, 10, 30, 50, 10, 50], [20, 30, 40, 20, -np.pi / 2]),
        ([0, 0, 30, 30, 20, 40, -10, 10], [10, 20, 42.426, 14.142, np.pi / 4]),
        ([10, 0, 20, 10, 10, 20, 0, 10], [10, 10, 14.142, 14.142, -np.pi / 4]),
    ],
)
def test_the_canonical_rectangle_from_any_corner_and_direction(corners, xywhr):
    points = np.reshape(corners, (4, 2))
    orders = np.array([np.roll(points[::way], start, axis=0) for way in (1, -1) for start in range(4)])
    assert fit_rectangles(orders) == pytest.approx(np.tile(xywhr, (8, 1)), abs=1e-3)


@pytest.fixture(scope="module")
def planks(tmp_path_factory):
    rng, images, rows = np.random.default_rng(0), [], []
    for number in range(12):
        (corners,) = rectangle_corners(np.array([[90, 60, 90, 30, rng.uniform(-2, 2)]]))
        images.append(flat(0, 180, 120))
        cv2.fillConvexPoly(
            images[-1], ((corners - 0.5) * 16).astype(np.int32), (np.eye(3)[number % 3] * 255).tolist(), 8, 4
        )
        rows.append(" ".join(map(str, [number % 3, *(corners / (180, 120)).ravel()])))
    return lyd.OBBDataset(yolo(tmp_path_factory.mktemp("planks"), rows, images))


@SEEDS
@ROTATE
def test_oriented_boxes_hug_their_pixels(planks, seed, rotate):
    recipe = random_geometry(np.random.default_rng(seed), rotate, mixup=0.3)
    (batch,) = lyd.Loader(planks, 12, 160, augment=recipe, seed=seed)
    xywhr = batch.xywhr.double().numpy()
    assert (
        (xywhr[:, 2] >= xywhr[:, 3]).all()
        and (-np.pi / 2 <= xywhr[:, 4]).all()
        and (xywhr[:, 4] < np.pi / 2).all()
    )
    for sample, label in np.ndindex(12, 3):
        own = ((batch.batch_index == sample) & (batch.labels == label)).numpy()
        lit, covered = batch.images[sample, label].numpy() > 0.25, np.zeros((160, 160), np.uint8)
        for corners in batch.boxes.numpy()[own].reshape(-1, 4, 2):
            cv2.fillConvexPoly(covered, ((corners - 0.5) * 16).astype(np.int32), 1, 8, 4)
        assert not (~near(~lit) & ~near(covered, 2)).any()
        if own.sum() == 1 and xywhr[own][0, 3] > 12:  # each side of the rectangle touches the pixels
            x, y, w, h, angle = xywhr[own][0]
            along = (np.argwhere(lit)[:, ::-1] + 0.5 - (x, y)) @ [
                [np.cos(angle), -np.sin(angle)],
                [np.sin(angle), np.cos(angle)],
            ]
            assert [*-along.min(axis=0), *along.max(axis=0)] == pytest.approx(
                [w / 2, h / 2] * 2, abs=2 + 0.06 * w
            )


def test_an_oriented_box_that_overhangs_keeps_its_corners(tmp_path):
    dataset = lyd.OBBDataset(yolo(tmp_path, ["0 -0.25 0.5 0.25 0 0.5 0.25 0 0.75"], [flat(0, 64, 64)]))
    (batch,) = lyd.Loader(dataset, 1, 64, augment=False)
    assert batch.boxes.tolist() == dataset[0][1]["boxes"].tolist() == [[-16, 32, 16, 0, 32, 16, 0, 48]]
    assert [problem.kind for problem in dataset.problems] == ["labels.overhang"]


def test_an_ambiguous_task_must_be_named(planks):
    with pytest.raises(lyd.ConfigError, match="obb, segment. Pass task="):
        lyd.load(planks.source)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_run_lengths_decode_as_in_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(300):
        height, width = rng.integers(1, 40, 2).tolist()
        cuts = np.sort(rng.integers(0, height * width + 1, rng.integers(0, 9)))  # with runs of no length
        runs = np.diff(cuts, prepend=0, append=height * width).tolist()
        rle = coco_mask.frPyObjects({"size": [height, width], "counts": runs}, height, width)
        patch, mask = decode_rle(rle["counts"].decode(), height), np.zeros((height, width), np.uint8)
        mask[patch.place] = patch.pixels
        assert mask.tolist() == coco_mask.decode(rle).tolist()
        assert bool(len(patch.traced())) == mask.any()
