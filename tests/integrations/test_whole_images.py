"""Both trainers' validators run on tiles, and score whole images."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import libreyolo_data as lyd
from libreyolo_data.evaluation.tiles.grid import ScoredTiles
from libreyolo_data.evaluation.tiles.joining import clusters_of
from libreyolo_data.reading.reading import read_sample
from libreyolo_data.structures.rectangles import fit_rectangles

from . import whole_image_runs as runs
from .ultralytics_runs import set_up, train
from .whole_image_runs import TILE, flawed, ultralytics_validator, validate

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def whole_of(generated):
    return lambda task: lyd.load(generated(task), split="val")


@pytest.fixture
def ultralytics():
    return pytest.importorskip("ultralytics")


def class_counts(dataset):
    return np.bincount(dataset.index.objects.values.labels, minlength=len(dataset.names)).tolist()


def maps_of(dataset):
    return [read_sample(dataset.index, row).maps[0] for row in range(len(dataset))]


@pytest.mark.parametrize("overlap", [0, 0.2, 0.7])
def test_each_pixel_counts_for_exactly_one_tile(overlap, whole_of):
    tiles = whole_of("semantic").tiled(TILE, overlap)
    grid = ScoredTiles(tiles.index)
    width, height = grid.whole.sizes[0]
    numbers = torch.arange(width * height).reshape(height, width)

    counted = []
    for tile in grid.tiles_of_same_image(0):
        left, top, right, bottom = tiles.index.regions[tile]
        counted += grid.own_values(tile, numbers[top:bottom, left:right]).tolist()

    assert sorted(counted) == list(range(width * height))


def test_a_chain_of_overlapping_boxes_is_one_cluster():
    starts = np.random.default_rng(0).permutation(50) * 10.0
    true_boxes = np.column_stack([starts, starts * 0, starts + 10, starts * 0 + 10])
    found_boxes = np.vstack([true_boxes + np.array([5, 0, 5, 0]), [0, 50, 10, 60]])

    true_clusters, found_clusters = clusters_of(true_boxes, found_boxes)

    assert len({*true_clusters, *found_clusters[:-1]}) == 1
    assert found_clusters[-1] != true_clusters[0]


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("detect", {"max_det": 1}),
        ("detect", {"stretches": True}),
        ("detect", {"imgsz": 96}),
        ("segment", {}),
        ("pose", {}),
        ("obb", {}),
    ],
    ids=str,
)
def test_ultralytics_scores_objects_across_seams_once(task, options, whole_of, tmp_path, ultralytics):
    whole = whole_of(task)
    tiles = whole.tiled(TILE)
    validator = ultralytics_validator(tiles, tmp_path, **options)

    scores = validate(validator)

    assert validator.seen == len(whole)
    assert validator.metrics.nt_per_class.tolist() == class_counts(whole) != class_counts(tiles)
    precisions = {key: value for key, value in scores.items() if "mAP" in key}
    assert min(precisions.values()) > 0.9, precisions


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_images_without_objects_or_predictions_are_scored(task, whole_of, tmp_path, ultralytics):
    whole = whole_of(task)
    objects = whole.index.objects
    whole = whole.with_index(whole.index.replace(objects=objects.filter(objects.owners > 0)))
    validator = ultralytics_validator(whole.tiled(TILE), tmp_path)
    validator.args.plots = True
    for batch in validator.dataloader:
        found = runs.perfect(validator, batch)
        for each in found:
            each["conf"] *= torch.nan  # as from a model that has diverged
        validator.update_metrics(found, batch)
    validator.gather_stats()

    assert validator.confusion_matrix.matrix[-1, :-1].tolist() == class_counts(whole)


def test_matching_in_portions_changes_no_score(whole_of, tmp_path, monkeypatch, ultralytics):
    tiles = whole_of("detect").tiled(TILE)
    at_once = validate(ultralytics_validator(tiles, tmp_path), flawed)
    monkeypatch.setattr("libreyolo_data.integrations.ultralytics.whole_images._OBJECTS_AT_ONCE", 2)

    assert validate(ultralytics_validator(tiles, tmp_path), flawed) == at_once
    assert 0.1 < at_once["metrics/mAP50-95(B)"] < 0.95


def test_ultralytics_arguments_choose_among_whole_objects(whole_of, tmp_path, ultralytics):
    whole = whole_of("detect")
    validator = ultralytics_validator(whole.tiled(TILE), tmp_path, classes=[1], single_cls=True)

    assert validate(validator)["metrics/mAP50(B)"] > 0.99
    assert validator.metrics.nt_per_class.sum() == class_counts(whole)[1]


def test_the_tiles_of_an_image_are_validated_together(whole_of, tmp_path, ultralytics):
    dataset = ultralytics_validator(whole_of("detect").tiled(TILE), tmp_path).dataloader.dataset
    images = dataset.index.whole_rows[[label["row"] for label in dataset.labels]]

    assert np.count_nonzero(np.diff(images)) == len(set(images)) - 1


def test_ultralytics_counts_each_pixel_of_a_class_map_once(whole_of, tmp_path, ultralytics):
    whole = whole_of("semantic")
    validator = ultralytics_validator(whole.tiled(TILE), tmp_path)
    validate(validator)

    counts = np.array(
        [np.bincount(each.ravel(), minlength=256)[: len(whole.names)] for each in maps_of(whole)]
    )
    assert np.array_equal(validator.metrics.matrix, np.diag(counts.sum(axis=0)))
    assert np.array_equal(validator.metrics.nt_per_image, (counts > 0).sum(axis=0))


def test_ultralytics_aligns_and_scores_depth_by_whole_images(whole_of, tmp_path, ultralytics):
    whole = whole_of("depth")
    expected = ultralytics.utils.metrics.DepthMetrics(max_depth=100.0)
    for depth in map(torch.tensor, maps_of(whole)):
        expected.update_stats(depth[None] ** 2, depth[None])
    expected.process()

    scores = validate(
        ultralytics_validator(whole.tiled(TILE), tmp_path), lambda _, batch: batch["depth"] ** 2
    )

    assert scores == pytest.approx(expected.results_dict, rel=1e-4)


@pytest.mark.parametrize("name", ["save_json", "save_txt", "visualize"])
def test_outputs_that_would_be_of_tiles_raise(name, generated, tmp_path):
    with pytest.raises(lyd.ConfigError, match=f"{name}=True is not supported when the scored split is tiled"):
        set_up("detect", lyd.feed(generated("detect"), tile=64), tmp_path, **{name: True})


@pytest.mark.slow
def test_two_ranks_give_the_scores_of_one(generated, whole_of, tmp_path, ultralytics):
    tasks = ("detect", "semantic", "depth")
    command = [sys.executable, runs.__file__, tmp_path, *map(generated, tasks)]
    ranks = [
        subprocess.Popen(
            [*command, json.dumps({"rank": rank, "world_size": 2})],
            env=os.environ | {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2"},
        )
        for rank in range(2)
    ]
    assert [rank.wait(300) for rank in ranks] == [0, 0]

    for task, scores in zip(tasks, json.loads((tmp_path / "scores.json").read_text())):
        alone = validate(ultralytics_validator(whole_of(task).tiled(TILE), tmp_path), flawed)
        assert scores == pytest.approx(alone, rel=1e-5)


@pytest.mark.slow
def test_rtdetr_is_scored_on_whole_images(generated, whole_of, tmp_path):
    feed = lyd.feed(generated("detect"), tile=128)
    trainer = set_up("detect", feed, tmp_path, model="rtdetr-l.yaml", imgsz=128)
    trainer.validator.args.data = trainer.args.data
    trainer.validator(model=trainer.model)

    assert trainer.validator.metrics.nt_per_class.tolist() == class_counts(whole_of("detect"))


@pytest.mark.slow
@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_each_epoch_and_the_end_score_whole_images(task, generated, whole_of, tmp_path):
    counts = []
    callback = ("on_val_end", lambda validator: counts.append(validator.metrics.nt_per_class.tolist()))
    feed = lyd.feed(generated(task), tile=96)
    arguments = {"fraction": 0.2, "plots": True, "conf": 1e-6, "max_det": 5}
    model = train(task, feed, tmp_path, callbacks=[callback], **arguments)

    assert counts == [class_counts(whole_of(task))] * 2
    assert model.trainer.validator.confusion_matrix.matrix[:, :-1].sum() == sum(counts[0])
    assert (model.trainer.save_dir / "val_batch0_pred.jpg").exists()


def libreyolo_validator(name, tiles, folder, **settings):
    """Return one of LibreYOLO's validators, ready for its first batch. Its model is never run."""
    validation = pytest.importorskip("libreyolo.validation")
    from libreyolo.validation.preprocessors import StandardValPreprocessor

    from libreyolo_data.integrations.common.validation_copy import export_validation
    from libreyolo_data.integrations.libreyolo.whole_images import score_whole_images

    model = SimpleNamespace(
        nb_classes=len(tiles.names),
        _get_val_preprocessor=lambda img_size: StandardValPreprocessor((64, 64)),
    )
    copy = export_validation(tiles, tiles.index.schema)
    settings |= {"imgsz": 64, "device": "cpu", "num_workers": 0, "verbose": False, "save_dir": str(folder)}
    validator = getattr(validation, name)(model, validation.ValidationConfig(data=str(copy), **settings))
    score_whole_images(validator, tiles.index)
    validator._warmup_model = lambda: None
    validator._setup()
    return validator


def predict_by_pixels(validator, tiles, file_of_id):
    """Give the validator each tile's own objects. A tile is known by its pixels, and not by its id."""
    from PIL import Image

    pieces = runs.pieces_of(tiles.index)
    tile_of = {read_sample(tiles.index, row).pixels.tobytes(): row for row in range(len(tiles))}
    for image_id, file in file_of_id.items():
        pixels = np.array(Image.open(Path(validator.config.data).parent / "images/val" / Path(file).name))
        own = pieces[tile_of[pixels.tobytes()]]
        boxes = np.hstack([own.boxes[:, :2], own.boxes[:, :2] + own.boxes[:, 2:]])
        found = {"boxes": boxes, "scores": np.ones(len(own)), "classes": own.labels}
        if own.masks is not None:
            found["masks"] = runs.masks_of(own, pixels.shape[:2])
        if own.corners is not None:
            found = {"obb": np.column_stack([fit_rectangles(own.corners), found["scores"], own.labels])}
        found = {key: torch.as_tensor(values) for key, values in found.items()}
        validator._update_metrics([found], None, [pixels.shape[:2]], [image_id])


def backwards(dataset):
    """Return `dataset` in another order than that of its paths."""
    return dataset.with_index(dataset.index.take(np.arange(len(dataset))[::-1].copy()))


def with_areas(dataset):
    """Return `dataset` with a column that has its copy written as COCO JSON."""
    objects = dataset.index.objects
    values = objects.values.replace(areas=np.zeros(len(objects.values), np.float32))
    return dataset.with_index(dataset.index.replace(objects=objects.holding(values)))


@pytest.mark.parametrize(
    ("task", "is_json", "settings"),
    [
        ("detect", False, {}),
        ("detect", True, {}),
        ("detect", True, {"classes": [1]}),
        ("detect", False, {"classes": [1]}),
        ("segment", False, {}),
    ],
    ids=str,
)
def test_libreyolo_scores_objects_across_seams_once(task, is_json, settings, whole_of, tmp_path):
    whole = backwards(whole_of(task))
    tiles = (with_areas(whole) if is_json else whole).tiled(TILE)
    name = "SegmentationValidator" if task == "segment" else "DetectionValidator"
    validator = libreyolo_validator(name, tiles, tmp_path, save_json=True, **settings)
    assert (validator._coco_annotation_file is not None) == is_json
    count = class_counts(whole)[1] if settings else sum(class_counts(whole))

    for _ in range(2):  # a trainer keeps its validator
        validator._init_metrics()
        images = validator.coco_evaluator.coco_gt.imgs
        predict_by_pixels(validator, tiles, {key: image["file_name"] for key, image in images.items()})
        metrics = validator._compute_metrics()

        assert metrics["metrics/mAP50-95"] > 0.9
        assert metrics["metrics/mAP50(B)"] > 0.99
    for file in tmp_path.glob("predictions*.json"):
        assert len(json.loads(file.read_text())) == count < sum(class_counts(tiles))


def test_libreyolo_counts_every_prediction_of_a_crowded_image(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (128, 128, 3), np.uint8)
    boxes = [[x, y, x + 6, y + 6] for x in range(0, 120, 10) for y in range(0, 120, 10)]
    records = [{"image": pixels, "boxes": boxes, "labels": [0] * 144}]
    tiles = lyd.from_records(records, names=["a"], box_format="xyxy").tiled(TILE)
    validator = libreyolo_validator("DetectionValidator", tiles, tmp_path)
    images = validator.coco_evaluator.coco_gt.imgs
    predict_by_pixels(validator, tiles, {key: image["file_name"] for key, image in images.items()})

    metrics = validator._compute_metrics()

    assert metrics["metrics/mAP50"] == pytest.approx(1)
    assert metrics["metrics/recall"] == pytest.approx(1)


def test_libreyolo_scores_oriented_boxes_across_seams_once(whole_of, tmp_path):
    whole = backwards(whole_of("obb"))
    tiles = whole.tiled(TILE)
    validator = libreyolo_validator("OBBValidator", tiles, tmp_path)
    predict_by_pixels(validator, tiles, dict(enumerate(validator.dataloader.dataset.img_files)))

    assert validator._compute_metrics()["metrics/mAP50-95"] > 0.9
    assert sum(validator._num_gt_by_class.values()) == sum(class_counts(whole)) < sum(class_counts(tiles))


@pytest.mark.parametrize("size", [TILE, (24, 32)])
def test_libreyolo_counts_each_pixel_of_a_class_map_once(size, whole_of, tmp_path):
    whole = backwards(whole_of("semantic"))
    validator = libreyolo_validator("SemanticValidator", whole.tiled(size), tmp_path)
    for _, targets, infos, ids in validator.dataloader:
        validator._update_metrics(targets.clone(), targets, infos, ids)

    counts = sum(np.bincount(each.ravel(), minlength=256) for each in maps_of(whole))
    assert np.array_equal(validator._confusion, np.diag(counts[: len(whole.names)]))


def test_libreyolo_aligns_and_scores_the_depth_of_whole_images(whole_of, tmp_path):
    whole = backwards(whole_of("depth"))
    validator = libreyolo_validator("DepthValidator", whole.tiled(TILE), tmp_path)
    scores = []
    # A scale of its own for each tile would be aligned away if tiles were scored as images.
    for scale_of_tile in (lambda _: 2, lambda tile: 1 + tile % 3):
        validator._init_metrics()
        for _, targets, infos, ids in validator.dataloader:
            found = [scale_of_tile(int(tile)) / target for tile, target in zip(ids, targets)]
            validator._update_metrics(torch.stack(found), targets, infos, ids)
        scores.append(validator._compute_metrics()["metrics/abs_rel"])
        assert validator._image_count == len(whole)
    assert scores[0] < 1e-4 and scores[1] > 0.02


@pytest.mark.parametrize("count", [3, 6], ids=["9 poses", "36 poses"])
def test_libreyolo_scores_poses_across_seams_once(count, tmp_path):
    validation = pytest.importorskip("libreyolo.validation")
    from libreyolo.utils.results import Boxes, Keypoints, Results
    from PIL import Image

    from libreyolo_data.integrations.common.validation_copy import export_validation
    from libreyolo_data.integrations.libreyolo.validators import _add_mixins

    corners = np.array([(x, y) for x in range(count) for y in range(count)]) * 20 + 4
    records = [
        {
            "image": np.random.default_rng(shift).integers(0, 255, (128, 128, 3), np.uint8),
            "boxes": np.hstack([corners, corners + 8]) + shift,
            "labels": [0] * len(corners),
            "keypoints": [[[x + 2, y + 2, 2], [x + 6, y + 5, 2]] for x, y in corners + shift],
        }
        for shift in (0, 7)
    ]
    tiles = lyd.from_records(records, task="pose", names=["a"], box_format="xyxy").tiled(TILE)
    pieces = runs.pieces_of(tiles.index)
    tile_of = {read_sample(tiles.index, row).pixels.tobytes(): row for row in range(len(tiles))}

    def model(path, **_):
        own = pieces[tile_of[Image.open(path).tobytes()]]
        xyxy = torch.tensor(np.hstack([own.boxes[:, :2], own.boxes[:, :2] + own.boxes[:, 2:]]))
        boxes = Boxes(xyxy, torch.ones(len(own)), torch.zeros(len(own)))
        return Results(boxes, TILE, keypoints=Keypoints(torch.tensor(own.keypoints), TILE))

    copy = export_validation(tiles, tiles.index.schema)
    config = validation.ValidationConfig(data=str(copy), device="cpu", verbose=False, save_dir=str(tmp_path))
    validator = validation.PoseValidator(model, config)
    _add_mixins(validator, tiles.index)

    assert validator.run()["metrics/keypoints_mAP50-95"] == pytest.approx(1)
    assert (
        len(json.loads((tmp_path / "predictions.json").read_text()))
        == 2 * count**2
        < sum(class_counts(tiles))
    )


@pytest.mark.slow
def test_libreyolo_scores_whole_images_in_training_and_from_a_feed(generated, tmp_path, monkeypatch):
    from . import libreyolo_models

    evaluator = pytest.importorskip("libreyolo.validation").COCOEvaluator
    compute = evaluator.compute
    counts = []

    def counting(self, **options):
        counts.append(len(self.coco_gt.anns))
        return compute(self, **options)

    monkeypatch.setattr(evaluator, "compute", counting)
    model = libreyolo_models.build("detect", "PICODET", "s")
    feed = lyd.feed(generated("detect"), tile=96)
    libreyolo_models.train(model, feed, tmp_path, imgsz=96, workers=0)
    model.val(data=feed, imgsz=96, workers=0)

    assert counts == [sum(class_counts(lyd.load(generated("detect"), split="val")))] * 2
