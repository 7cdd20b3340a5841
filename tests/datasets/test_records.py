"""Datasets from records: every task, pixels without a size, read functions, and bad records."""

import io
import json
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.tv_tensors import BoundingBoxes

import libreyolo_data as lyd
from libreyolo_data.doctor import diagnose
from libreyolo_data.errors import DataError, DataWarning, LabelError
from libreyolo_data.integrations.common.validation_copy import export_validation

BOX = [8, 4, 40, 28]
SQUARE = [[8, 4], [40, 4], [40, 28], [8, 28]]
PIXELS = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
MASK = np.zeros((48, 64), np.uint8)
MASK[4:28, 8:40] = 1
NORMALS = np.tile(np.float32([0, 0, -1]), (48, 64, 1))


def cone(**fields):
    return {"image": PIXELS, "boxes": [BOX], "labels": ["cone"]} | fields


@pytest.mark.parametrize(
    ("task", "fields", "part", "expected"),
    [
        ("detect", {"boxes": torch.tensor([BOX]), "labels": torch.tensor([1])}, "boxes", [BOX]),
        ("segment", {"polygons": [SQUARE], "labels": ["b"]}, "masks", [MASK]),
        ("segment", {"masks": MASK[None], "labels": ["b"]}, "boxes", [BOX]),
        (
            "pose",
            {"boxes": [BOX], "keypoints": [[[9, 5], [20, 7]]], "labels": [0]},
            "keypoints",
            [[[9, 5], [20, 7]]],
        ),
        ("obb", {"xywhr": [[24, 16, 32, 24, 0]], "labels": [0]}, "boxes", [np.ravel(SQUARE)]),
        ("semantic", {"mask": Image.fromarray(MASK)}, None, MASK),
        ("semantic", {"polygons": [SQUARE], "labels": ["b"]}, None, 2 - MASK),
        (
            "panoptic",
            {"segments": MASK * np.int32(700), "segment_ids": [700], "labels": [1], "is_thing": [True]},
            "segments",
            MASK * np.int32(700),
        ),
        ("classify", {"label": "b"}, None, 1),
        ("restore", {"target": PIXELS[::-1]}, None, PIXELS[::-1].transpose(2, 0, 1)),
        ("depth", {"depth": MASK * 2.5}, "map", [MASK * 2.5]),
        ("normals", {"map": NORMALS}, "map", NORMALS.transpose(2, 0, 1)),
        ("edges", {"map": MASK * 0.5, "valid": MASK > 0}, "valid", MASK),
    ],
)
def test_every_task_gives_back_its_target(task, fields, part, expected):
    options = {"flip_idx": [1, 0]} if task == "pose" else {}
    dataset = lyd.from_records(({"image": PIXELS} | fields for _ in range(2)), task, ["a", "b"], **options)
    image, target = dataset[1]
    assert np.array_equal(image.permute(1, 2, 0), PIXELS)
    np.testing.assert_allclose(target[part] if part else target, expected, atol=1e-3)
    (batch,) = lyd.Loader(dataset, batch_size=2, imgsz=64, workers=0, device="cpu")
    assert len(batch.images) == 2


def scattered(has_sizes):
    """Yield records of several sizes, some of whose objects overhang or lie outside."""
    rng = np.random.default_rng(1)
    for number in range(8):
        width, height = rng.integers(40, 90, 2).tolist()
        polygons = [np.add(SQUARE, shift) for shift in rng.integers(-5, 60, (4, 1, 2))]
        record = {"image": (number, width, height), "polygons": polygons, "labels": [0, 1, 0, 1]}
        yield record | ({"width": width, "height": height} if has_sizes else {})


def plain(key):
    number, width, height = key
    return np.full((height, width, 3), number * 20, np.uint8)


@pytest.fixture
def twins():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        yield [lyd.from_records(scattered(has), "segment", read=plain) for has in (True, False)]


@pytest.mark.parametrize("recipe", [{"mosaic": 1, "copy_paste": 0.5}, {"mosaic": 0, "iou_crop": 1}])
def test_batches_are_the_same_with_and_without_sizes(twins, recipe):
    options = {
        "batch_size": 4,
        "imgsz": 64,
        "workers": 0,
        "device": "cpu",
        "seed": 3,
        "augment": lyd.Augment(**recipe),
    }
    for sized, unsized in zip(*(lyd.Loader(dataset, **options) for dataset in twins)):
        assert torch.equal(sized.images, unsized.images)
        assert torch.equal(sized.boxes, unsized.boxes)
        assert torch.equal(sized.masks, unsized.masks)
    assert {each.kind for each in twins[1].problems} == {"labels.overhang", "labels.degenerate_box"}


def test_whole_dataset_tools_measure_the_images(twins, tmp_path):
    sized, unsized = twins
    assert unsized.to_coco().dataset == sized.to_coco().dataset
    assert lyd.merge(sized, unsized).to_coco().dataset == lyd.merge(sized, sized).to_coco().dataset
    written = []
    for number, dataset in enumerate(twins):
        lyd.convert(dataset, tmp_path / str(number), to="coco")
        written.append(json.loads((tmp_path / f"{number}/annotations/instances_train.json").read_text()))
    assert written[0] == written[1]
    copies = [export_validation(dataset, dataset.index.schema).parent for dataset in twins]
    labels = [[file.read_text() for file in sorted(copy.glob("labels/**/*.txt"))] for copy in copies]
    assert labels[0] and labels[0] == labels[1]
    findings = [diagnose(dataset, progress=False).findings for dataset in twins]
    assert "labels.coords_out_of_range" in {each.check_id for each in findings[1]}
    assert sorted(map(len, lyd.split(unsized, val=0.25).values())) == [2, 6]


def test_true_boxes_score_one():
    dataset = lyd.from_records([cone(), cone()], split="val")
    evaluator = lyd.Evaluator(dataset)
    for batch in lyd.Loader(dataset, batch_size=1, imgsz=128, workers=0, device="cpu"):
        evaluator.add(batch, [{"boxes": batch.boxes, "labels": batch.labels, "scores": torch.ones(1)}])
    assert evaluator.compute()["mAP"] == pytest.approx(1)


def test_read_runs_once_for_a_sample_and_not_before():
    calls = []
    dataset = lyd.from_records(
        [cone(image=key) for key in range(8)], read=lambda key: calls.append(key) or PIXELS
    )
    assert calls == []
    list(lyd.Loader(dataset, batch_size=4, imgsz=64, workers=0, device="cpu"))
    assert sorted(calls) == list(range(8))


def test_a_lambda_survives_plain_pickle_and_merging():
    parts = [lyd.from_records([cone(image=0)], read=lambda _, v=v: np.full_like(PIXELS, v)) for v in (5, 9)]
    merged = pickle.loads(pickle.dumps(lyd.merge(*parts)))
    assert [int(merged[row][0].max()) for row in (0, 1)] == [5, 9]


def test_workers_run_a_lambda_without_torch():
    records = [cone(image=key) for key in range(4)]
    dataset = lyd.from_records(
        records, split="val", read=lambda _: np.full((48, 64), 255 * ("torch" not in sys.modules), np.uint8)
    )
    with lyd.Loader(dataset, batch_size=2, imgsz=64, workers=1, processes=True) as loader:
        for batch in loader:
            assert batch.images[:, :, 32, 32].min() == 1
            assert batch.boxes.tolist() == [[8, 12, 40, 36]] * 2  # below 8 rows of padding


def test_a_disk_cache_serves_no_pixels_of_another_call():
    for value in (5, 9):
        dataset = lyd.from_records(
            [cone(image="k")], split="val", read=lambda _, v=value: np.full_like(PIXELS, v)
        )
        (batch,) = lyd.Loader(dataset, batch_size=1, imgsz=64, workers=0, device="cpu", cache="disk")
        assert round(float(batch.images[0, 0, 32, 32]) * 255) == value


def test_paths_bytes_and_other_box_formats(tmp_path):
    file = io.BytesIO()
    Image.fromarray(PIXELS).save(file, "PNG")
    (tmp_path / "a.png").write_bytes(file.getvalue())
    records = [
        cone(image=image, boxes=[[0.375, 1 / 3, 0.5, 0.5]]) for image in (tmp_path / "a.png", file.getvalue())
    ]
    for image, target in lyd.from_records(records, box_format="cxcywh", normalized=True):
        assert np.array_equal(image.permute(1, 2, 0), PIXELS)
        np.testing.assert_allclose(target["boxes"], [BOX], atol=1e-3)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"boxes": [[1, 2, 3]]}, "`boxes` has the shape"),
        ({"boxes": [BOX, BOX]}, "`boxes` has 2 entries"),
        ({"boxes": [[30, 30, 10, 10]]}, "`boxes` .*xywh"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "`boxes` .*fractions"),
        ({"boxes": [[1, 2, np.nan, 9]]}, "`boxes` .*not finite"),
        ({"labels": ["cat"]}, "`labels` has 'cat'"),
        ({"labels": [0.5]}, "`labels` .*whole number"),
        ({"image": 7}, "`image` .*read="),
        ({"image": PIXELS / 255}, "`image` .*uint8"),
        ({"rotation": [30]}, "`rotation` looks like labels"),
        ({"width": 64}, "`height` is missing"),
    ],
)
def test_a_bad_record_is_refused_with_its_position_and_field(fields, message):
    records = [cone(), cone(**fields), cone()]
    with pytest.raises(LabelError, match=f"record 1: {message}"):
        lyd.from_records(records, names=["cone"])
    with pytest.warns(DataWarning, match="images left out: 1"):
        dataset = lyd.from_records(records, names=["cone"], on_error="skip")
    assert [target["boxes"].tolist() for _, target in dataset] == [[BOX], [BOX]]


def test_pixel_range_maps_deep_files(tmp_path):
    Image.fromarray(MASK * np.uint16(4000)).save(tmp_path / "deep.png")
    image, _ = lyd.from_records([cone(image=tmp_path / "deep.png")], pixel_range=(0, 4000))[0]
    assert np.array_equal(image[0], MASK * 255)


def test_labels_of_another_task_are_reported():
    with pytest.warns(DataWarning, match="cannot hold the `polygons`"):
        lyd.from_records([cone(polygons=[SQUARE])])


def test_a_failing_read_names_its_record():
    with pytest.raises(DataError, match=r"record 0.*KeyError"):
        lyd.from_records([cone(image="k")], read={}.__getitem__)[0]


@pytest.mark.parametrize(
    "value",
    [
        [BOX],
        BOX,
        np.array([BOX]),
        [{"bbox": BOX}],
        json.dumps({"boxes": [BOX]}),
        [SQUARE],
        [("a", *BOX)],
        MASK,
    ],
)
def test_labels_under_an_unknown_key_are_refused(value):
    records = [cone(gt=None), {"image": PIXELS, "gt": value}]
    with pytest.raises(LabelError, match=r"record 1: `gt` .*ignore_keys=\['gt'\]"):
        lyd.from_records(records)
    assert len(lyd.from_records(records, ignore_keys=["gt"])) == 2


def test_plain_metadata_is_passed_over():
    extras = {"tags": ["a", "b"], "gps": [1.5, 2.5], "meta": {"camera": 3}, "vector": np.ones(64)}
    assert len(lyd.from_records([cone(**extras), {"image": PIXELS} | extras])) == 2


def test_a_wrong_box_form_is_not_skipped():
    records = [cone(boxes=[box]) for box in ([5, 5, 20, 20], [30, 20, 10, 10], [40, 30, 10, 10])]
    with pytest.raises(LabelError, match="xywh"):
        lyd.from_records(records, on_error="skip")


def test_an_outage_is_retried_and_never_skipped(monkeypatch):
    monkeypatch.setattr("libreyolo_data.formats.records.sources.PAUSES", (0, 0))
    errors = [TimeoutError(), ConnectionResetError()]

    def read(key):
        if errors:
            raise errors.pop()
        return PIXELS

    records = [cone(image=0), cone(image=1)]
    assert len(lyd.from_records(records, split="val", read=read, on_error="skip")) == 2
    errors += [TimeoutError()] * 9
    with pytest.raises(lyd.RemoteError, match="3 times"):
        lyd.from_records(records, split="val", read=read, on_error="skip")


@pytest.mark.parametrize(("exif", "turns"), [("upright", -1), ("ignore", 0)])
def test_a_pil_image_is_turned_as_its_file_is(exif, turns):
    picture = Image.fromarray(PIXELS)
    picture.getexif()[274] = 6
    image, _ = lyd.from_records([cone(image=picture)], exif=exif)[0]
    assert np.array_equal(image.permute(1, 2, 0), np.rot90(PIXELS, turns))


@pytest.mark.parametrize(("other", "expected"), [(MASK * 255, MASK), (MASK, MASK * 255)])
def test_white_is_a_class_only_in_black_and_white_masks(other, expected):
    records = [{"image": PIXELS, "mask": mask} for mask in (MASK * 255, other)]
    assert np.array_equal(lyd.from_records(records, "semantic", ["bg", "fg"])[0][1], expected)


def test_opencv_contours_are_polygons():
    contour = np.reshape(SQUARE, (4, 1, 2))
    record = {"image": PIXELS, "polygons": [contour, (contour,), contour.tolist()], "labels": [0] * 3}
    assert lyd.from_records([record], "segment")[0][1]["boxes"].tolist() == [BOX] * 3


@pytest.mark.parametrize(
    ("task", "fields", "message"),
    [
        (
            "detect",
            {"boxes": BoundingBoxes([BOX], format="XYXY", canvas_size=(96, 128)), "labels": [0]},
            "`boxes` of record 0 is 128x96",
        ),
        ("segment", {"masks": MASK[None, ::2, ::2], "labels": [0]}, "`masks` of record 0 is 32x24"),
        ("obb", {"xywhr": [[24, 16, 32, 24, 45]], "labels": [0]}, r"`xywhr` .*degrees\nCorrect"),
        ("restore", {"target": np.zeros((96, 128, 3), np.uint8)}, "`target` of record 0 .*scale=2"),
        (
            "panoptic",
            {"segments": MASK, "segment_ids": [8], "labels": [0], "is_thing": [1]},
            "`segments` of record 0.*not `segment_ids`",
        ),
    ],
)
def test_a_misfit_names_its_field(task, fields, message):
    with pytest.raises(LabelError, match=message):
        lyd.from_records([{"image": PIXELS} | fields], task)[0]


@pytest.mark.parametrize(("result", "message"), [(None, "returned None"), ("a.jpg", "returned a path")])
def test_a_read_that_returns_no_picture_is_explained(result, message):
    with pytest.raises(DataError, match=message):
        lyd.from_records([cone(image=0)], read=lambda _: result)[0]


def test_convert_names_the_classes_that_differ(tmp_path):
    datasets = [lyd.from_records([cone()]), lyd.from_records([cone(labels=["cat"])], split="val")]
    with pytest.raises(DataError, match=r"'cone'.*'cat'.*names="):
        lyd.convert(datasets, tmp_path / "out", to="yolo")
