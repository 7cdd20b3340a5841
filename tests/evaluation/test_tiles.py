"""Whole images, scored from the predictions of their tiles."""

import json
import tracemalloc
import warnings

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from torch.utils.data import Subset

import libreyolo_data as lyd
from libreyolo_data.evaluation.detections import Detections, mask_column
from libreyolo_data.evaluation.mask_runs import runs_of_patches
from libreyolo_data.evaluation.tiles.joining import join
from libreyolo_data.structures.neighbours import touching
from libreyolo_data.structures.outlines import Patch

from ..helpers import shared, write
from .aerial import crowded, dataset_of, noisy
from .scenes import IOU_TYPES, assert_same, batches, coco_scores, evaluated, perfect

TASKS = ["detect", "segment", "pose", "obb"]


def joined_boxes(regions, size, *seen):
    """Join the (x1, y1, x2, y2, score) rows that each tile saw, given in pixels of the image."""
    parts = []
    for region, rows in zip(regions, seen):
        rows = np.array(rows, float).reshape(-1, 5)
        boxes = np.hstack([rows[:, :2] - region[:2], rows[:, 2:4] - rows[:, :2]])
        parts.append(Detections(np.zeros(len(rows), np.int64), rows[:, 4], boxes))
    found = join(parts, np.array(regions), size)
    ends = found.boxes[:, :2] + found.boxes[:, 2:]
    return sorted(np.column_stack([found.boxes[:, :2], ends, found.scores]).tolist())


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("overlap", "imgsz"), [(0.2, 128), (0, 128), (0.4, (192, 256))])
def test_the_truth_of_the_tiles_scores_as_the_truth_of_a_crowded_image(task, overlap, imgsz):
    rng = np.random.default_rng(1)
    tiles = dataset_of(task, crowded(rng, task)).tiled(128, overlap)
    scores = evaluated(tiles, imgsz=imgsz).compute()
    assert min(scores["mAP"], scores.get("box_mAP", 1)) > 0.97


@pytest.mark.parametrize("overlap", [0, 0.2])
def test_thousands_of_touching_objects_all_count(overlap):
    starts = np.mgrid[1:680:11, 1:480:11].reshape(2, -1).T
    record = {"boxes": np.hstack([starts, starts + 11]), "labels": np.zeros(len(starts), int)}
    tiles = dataset_of("detect", record).tiled(128, overlap)
    assert evaluated(tiles, imgsz=128).compute()["mAP"] > 0.97
    assert evaluated(tiles, imgsz=128, max_detections=100).compute()["mAP"] < 0.05


@pytest.mark.parametrize("task", ["detect", "obb"])
def test_a_noisy_detector_scores_nearly_as_it_would_without_seams(task):
    rng = np.random.default_rng(2)
    dataset = dataset_of(task, crowded(rng, task), crowded(rng, task))
    losses = []
    for _ in range(4):  # one draw of the detector's errors moves a score by 0.02
        whole = evaluated(dataset, noisy(rng), imgsz=(500, 700), max_detections=1000).compute()
        tiled = evaluated(dataset.tiled(128), noisy(rng), imgsz=128).compute()
        losses.append(whole["mAP"] - tiled["mAP"])
    assert np.mean(losses) < 0.03
    assert evaluated(dataset.tiled(128), noisy(rng, missed_pieces=0.15), imgsz=128).compute()["mAP50"] > 0.92


@pytest.mark.parametrize("task", ["detect", "segment", "obb"])
@pytest.mark.parametrize(
    "boxes", [[[5, 5, 150, 150], [40, 40, 190, 190]], [[10, 10, 190, 190], [30, 30, 170, 170]]]
)
def test_overlapping_objects_larger_than_a_tile_keep_their_own_pieces(task, boxes):
    rings = np.array(boxes)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    shapes = {"detect": {"boxes": boxes}, "segment": {"polygons": list(rings)}, "obb": {"boxes": rings}}
    tiles = dataset_of(task, {"labels": [0, 0]} | shapes[task], size=(200, 200)).tiled(64)
    assert evaluated(tiles, imgsz=64).compute()["mAP"] > 0.97


def test_random_large_boxes_score_as_the_truth():
    rng = np.random.default_rng(8)
    sides = rng.uniform(70, 180, (10, 3, 2))
    starts = rng.uniform(0, 200 - sides)
    records = [{"boxes": boxes, "labels": [0, 0, 0]} for boxes in np.dstack([starts, starts + sides])]
    tiles = dataset_of("detect", *records, size=(200, 200)).tiled(64)
    assert evaluated(tiles, imgsz=64).compute()["mAP"] > 0.97


def test_the_upright_boxes_of_parallel_ships_keep_their_own_pieces():
    centres = 100 + np.arange(-7, 8)[:, None] * [-4.5, 7.8]
    boxes = np.hstack([centres, centres]) + np.array([-41, -26, 41, 26])
    record = {"boxes": boxes, "labels": np.zeros(15, int)}
    tiles = dataset_of("detect", record, size=(200, 200)).tiled(64)
    assert evaluated(tiles, imgsz=64).compute()["mAP"] > 0.97


@pytest.mark.parametrize("gap", [(54, 60), (40, 58), (56, 80)])
def test_a_mask_in_two_parts_is_one_object_if_a_tile_shows_both(gap):
    masks = np.zeros((1, 200, 200), np.uint8)
    masks[0, 20:30, 21:91] = 1
    masks[0, :, slice(*gap)] = 0
    tiles = dataset_of("segment", {"masks": masks, "labels": [0]}, size=(200, 200)).tiled(64)
    (found,) = evaluated(tiles, imgsz=64).predictions()
    assert coco_mask.toBbox(found["masks"]).tolist() == [[21, 20, 70, 10]]


def test_pieces_on_a_corner_of_four_tiles_become_one_box():
    regions = [[0, 0, 100, 100], [100, 0, 200, 100], [0, 100, 100, 200], [100, 100, 200, 200]]
    pieces = [
        [80, 90, 100, 100, 0.5],
        [100, 90, 130, 100, 0.7],
        [80, 100, 99, 140, 0.6],
        [101, 100, 130, 140, 0.2],
    ]
    assert joined_boxes(regions, (200, 200), *pieces) == [[80, 90, 130, 140, 0.7]]


def test_a_whole_sighting_beats_a_surer_cut_one_and_one_tile_keeps_its_own_apart():
    regions = [[0, 0, 100, 100], [60, 0, 160, 100]]
    cut = [[79, 21, 100, 52, 0.9]]
    twins = [[80, 20, 120, 50, 0.6], [80, 17, 120, 47, 0.5]]
    assert joined_boxes(regions, (160, 100), cut, twins) == sorted(twins)


def test_boxes_that_stop_short_of_a_seam_stay_apart():
    regions = [[0, 0, 100, 100], [100, 0, 200, 100]]
    boxes = [[70, 20, 94, 50, 0.9], [106, 20, 130, 50, 0.8]]
    assert joined_boxes(regions, (200, 100), *boxes) == boxes


def test_masks_are_joined_without_the_pixels_of_a_huge_image():
    regions = np.array([[19000, 19000, 19100, 19100], [19100, 19000, 19200, 19100]])
    parts = []
    for left, width in [(70, 30), (0, 20)]:
        pixels = np.zeros((100, 100), np.uint8, order="F")
        pixels[10:50, left : left + width] = 1
        masks = mask_column([coco_mask.encode(pixels)])
        parts.append(
            Detections(np.zeros(1, int), np.ones(1), np.array([[left, 10.0, width, 40]]), masks=masks)
        )

    tracemalloc.start()
    (mask,) = join(parts, regions, (20000, 20000)).masks
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak < 5 << 20
    assert coco_mask.toBbox(mask).tolist() == [19070, 19010, 50, 40]
    assert coco_mask.area(mask) == 50 * 40


def test_runs_of_patches_are_those_of_their_union():
    rng = np.random.default_rng(3)
    for _ in range(200):
        whole = np.zeros((5, 6), np.uint8, order="F")
        patches = []
        for _ in range(rng.integers(1, 4)):
            place = tuple(slice(*sorted(rng.integers(0, side + 1, 2))) for side in whole.shape)
            patches.append(Patch(place, rng.random(whole[place].shape) < rng.choice([0.5, 1])))
            whole[place] |= patches[-1].pixels
        assert runs_of_patches(patches, (6, 5)) == coco_mask.encode(whole)


def test_touching_finds_each_pair_once():
    rng = np.random.default_rng(4)
    for _ in range(30):
        starts = rng.integers(-50, 200, (2, 60, 2)) / 2
        boxes, others = np.dstack([starts, starts + (rng.random((2, 60, 2)) ** 4 * 150).round() / 2])
        groups, other_groups = rng.integers(0, 2, (2, 60))
        touch = ((boxes[:, None, :2] <= others[:, 2:]) & (others[:, :2] <= boxes[:, None, 2:])).all(axis=2)
        expected = np.argwhere(touch & (groups[:, None] == other_groups)).tolist()
        assert sorted(np.column_stack(touching(boxes, groups, others, other_groups)).tolist()) == expected


@pytest.mark.parametrize("task", ["detect", "segment", "pose"])
def test_the_saved_file_has_the_ids_of_the_source_and_scores_the_same_in_pycocotools(tmp_path, task):
    file = "person_keypoints_train2017.json" if task == "pose" else "instances_train2017.json"
    path = shared("data", "coco-tiny", "annotations", file)
    images = shared("data", "coco-tiny", "train2017")
    write(tmp_path, {"data.yaml": {"val": str(images), "annotations": {"val": str(path)}}})
    tiles = lyd.load(tmp_path / "data.yaml", task=task, split="val").tiled(320)
    rows = np.flatnonzero(tiles.index.whole_rows < 10)
    image_ids = [image["id"] for image in json.loads(path.read_text())["images"][:10]]
    rng = np.random.default_rng(5)

    def shaken(batch):
        predictions = perfect(batch)
        for each in predictions:
            each["scores"] = rng.random(len(each["labels"]))
            for key in {"boxes", "keypoints"} & each.keys():
                each[key] = each[key] + torch.from_numpy(rng.normal(0, 2, each[key].shape))
        return predictions

    evaluator = evaluated(Subset(tiles, rows), shaken, imgsz=160)
    evaluator.save(tmp_path / "results.json")

    expected = coco_scores(path, str(tmp_path / "results.json"), IOU_TYPES[task], imgIds=image_ids)
    assert 0.1 < expected["mAP"] < 1
    assert_same(evaluator.compute(), expected)


def test_the_truth_of_dota_tiles_scores_as_the_truth():
    dataset = lyd.load(shared("data", "dota8", "dota8.yaml"), task="obb", split="train")
    assert evaluated(dataset.tiled(320), imgsz=160).compute()["mAP"] > 0.97


@pytest.mark.parametrize("task", TASKS)
def test_the_joined_predictions_are_given_in_pixels_of_each_image(task):
    box = [100, 110, 300, 170]
    ring = [[100, 110], [300, 110], [300, 170], [100, 170]]
    points = [[105, 115, 1], [290, 160, 1]]
    shapes = {
        "detect": {"boxes": [box]},
        "segment": {"polygons": [ring]},
        "pose": {"boxes": [box], "keypoints": [points]},
        "obb": {"boxes": [ring]},
    }
    dataset = dataset_of(task, {"labels": [1]} | shapes[task], {}, size=(320, 200))

    found, nothing = evaluated(dataset.tiled(128), imgsz=128).predictions()

    assert [found["file"], nothing["file"]] == list(dataset.files)
    assert found["labels"].tolist() == [1]
    assert {key: len(value) for key, value in nothing.items() if key != "file"} == dict.fromkeys(
        found.keys() - {"file"}, 0
    )
    if task == "obb":
        assert sorted(found["boxes"].round().reshape(4, 2).tolist()) == sorted(ring)
    else:
        assert found["boxes"].round().tolist() == [box]
    if task == "pose":
        assert found["keypoints"].round().tolist() == [points]
    if task == "segment":
        assert coco_mask.toBbox(found["masks"]).tolist() == [[100, 110, 200, 60]]


def test_tiles_that_were_never_added_are_warned_of_and_a_subsets_loader_adds_the_right_ones():
    tiles = dataset_of("detect", crowded(np.random.default_rng(6), "detect")).tiled(256)
    evaluator = lyd.Evaluator(tiles)
    for batch in batches(Subset(tiles, range(1, len(tiles), 2)), 256):
        evaluator.add(batch, perfect(batch))
    with pytest.warns(lyd.DataWarning, match=f"{len(tiles) // 2} of {len(tiles)} tiles were never added"):
        assert evaluator.compute()["mAP"] < 0.9

    for batch in batches(Subset(tiles, range(0, len(tiles), 2)), 256):
        evaluator.add(batch, perfect(batch))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert evaluator.compute()["mAP"] > 0.97


def test_drawn_tiles_and_whole_images_are_refused():
    dataset = dataset_of("detect", crowded(np.random.default_rng(7), "detect"))
    tiles = dataset.tiled(256)
    drawn = batches(tiles, 256, augment=lyd.Augment.none(hflip=0.5), shuffle=True)
    for batch in (drawn[0], batches(dataset, 256)[0]):
        with pytest.raises(ValueError, match="no tile of the evaluator's grid"):
            lyd.Evaluator(tiles).add(batch, perfect(batch))


def test_a_batch_of_another_tiling_is_refused_as_such():
    dataset = dataset_of("detect", crowded(np.random.default_rng(7), "detect"))
    batch = batches(dataset.tiled(128), 128)[0]
    with pytest.raises(ValueError, match="tiling differs from the evaluator's"):
        lyd.Evaluator(dataset.tiled(256)).add(batch, perfect(batch))
