"""One fault gives one finding, which is true, and whose remedy loses nothing."""

import numpy as np
import pytest

import libreyolo_data as lyd

from ..formats.test_other_formats import xml
from ..helpers import encode, native, noise, write, yolo
from .test_doctor import IMAGE, LABEL, ROW, keys, planted

COORDS = ["labels.coords_out_of_range"]


def found(source, **options):
    return lyd.doctor.diagnose(source, progress=False, **options).findings


def ids(findings):
    return [finding.check_id for finding in findings]


def test_a_polygon_that_is_slightly_taller_than_its_image_is_no_error(tmp_path):
    source = planted(tmp_path, "segment", {LABEL: "0 0.2 0.0 0.4 0.0 0.45 0.5 0.4 1.004 0.2 1.004"})
    (finding,) = found(source)
    assert finding.severity == "warning" and "pixels" not in finding.message + finding.remedy


@pytest.mark.parametrize(("left", "severity"), [(56, "warning"), (70, "error")])
def test_dota_boxes_past_the_edge_are_not_told_to_divide(tmp_path, left, severity):
    row = f"{left} 4 {left + 40} 4 {left + 40} 20 {left} 20 ship 0"
    write(tmp_path, {"images/a.png": noise(), "labelTxt/a.txt": row})
    (finding,) = found(tmp_path, only=COORDS)
    assert finding.severity == severity
    assert "pixels" not in finding.message and "divide" not in finding.remedy


def test_a_row_in_pixels_is_found_once_and_told_to_divide(tmp_path):
    (finding,) = found(planted(tmp_path, "detect", {LABEL: ROW + "0 30 20 10 10"}), only=COORDS)
    assert (finding.severity, finding.count) == ("error", 1) and "divide" in finding.remedy


def test_rgb_images_are_not_odd_among_more_that_have_alpha(tmp_path):
    with_alpha = np.dstack([noise(), np.full((48, 64), 255, np.uint8)])
    source = yolo(tmp_path, [ROW] * 4, [with_alpha, with_alpha, noise(), noise()[..., 0]], val=None)
    (finding,) = found(source, only=["images.odd_mode"])
    assert [path.name for path in finding.paths] == ["003.png"]


@pytest.mark.parametrize("differ", [True, False])
@pytest.mark.parametrize("shape", ["polygon", "keypoint", "mask"])
def test_labels_with_equal_boxes_are_identical_only_if_their_shapes_are(tmp_path, shape, differ):
    files = {"d.yaml": {"train": "images", "names": ["a"], "task": "segment"}}
    for number in range(6):
        step = number * differ
        files[f"images/{number}.png"] = noise(seed=number)
        if shape == "polygon":
            files[f"labels/{number}.txt"] = f"0 0.1 0.1 0.9 0.1 0.{step + 2} 0.9"
        elif shape == "keypoint":
            files["d.yaml"] |= {"task": "pose", "kpt_shape": [1, 3]}
            files[f"labels/{number}.txt"] = f"0 0.5 0.5 0.8 0.8 0.{step + 2} 0.5 2"
        else:
            files.pop("d.yaml", None)
            files[f"masks/{number}.png"] = np.ones((48, 64), np.uint8)
            files[f"masks/{number}.png"][10:30, 5 + 5 * step : 10 + 5 * step] = 0
    task = "pose" if shape == "keypoint" else "segment"
    findings = found(write(tmp_path, files), task=task, only=["labels.identical_files"])
    assert [finding.count for finding in findings] == ([] if differ else [6])


@pytest.mark.parametrize(
    ("changes", "check_id"),
    [({LABEL: "0 0.5 x"}, "labels.syntax"), ({LABEL: None, "images/train/0.txt": ROW}, "files.stray_label")],
)
def test_an_image_whose_labels_are_not_read_is_not_background(tmp_path, changes, check_id):
    report = lyd.doctor.diagnose(planted(tmp_path, "detect", changes))
    assert ids(report.findings) == [check_id]
    assert report.stats["splits"]["train"]["background"] == 0


def test_a_missing_image_is_not_called_corrupt(tmp_path):
    dataset = lyd.load(planted(tmp_path, "detect"))
    (tmp_path / IMAGE).unlink()
    assert ids(found(dataset)) == ["files.missing_image"]


@pytest.mark.parametrize(
    ("kind", "image", "check_id"), [("coco", None, "files.missing_image"), ("voc", b"x", "images.corrupt")]
)
def test_an_image_that_cannot_be_read_is_found_once(tmp_path, kind, image, check_id):
    (finding,) = found(planted(tmp_path, kind, {IMAGE: image}))
    assert (finding.check_id, finding.count) == (check_id, 1)


@pytest.mark.parametrize(
    ("size", "exif", "view"),
    [((48, 64), "upright", "upright view"), ((64, 48), "upright", "stored"), ((64, 48), "ignore", "stored")],
)
def test_the_doctor_names_the_view_that_the_loader_uses(tmp_path, size, exif, view):
    photo = encode(noise(), "JPEG", orientation=6)
    write(tmp_path, {"JPEGImages/a.jpg": photo, "Annotations/a.xml": xml("a", (2, 2, 40, 40), size=size)})
    image, _ = lyd.load(tmp_path, exif=exif)[0]
    assert image.shape[1:] == ((48, 64) if view == "stored" else (64, 48))
    (finding,) = found(tmp_path, exif=exif, only=["images.exif_orientation"])
    assert view in finding.message


@pytest.mark.parametrize(
    ("first", "second", "is_pair"),
    [
        ("red cone", "red\u00a0cone", True),
        ("red cone", "red\u3000cone ", True),
        ("cone", "\ufeffco\u200bne\ufe0f", True),
        ("caf\u00e9", "cafe\u0301", True),
        ("with_mask", "With Mask", True),
        ("T\u2013shirt", "tshirt", True),
        ("A", "A-", False),
        ("1.5", "15", False),
        ("cafe", "caf\u00e9", False),
    ],
)
def test_class_names_that_read_alike_are_paired(tmp_path, first, second, is_pair):
    findings = found(yolo(tmp_path, [ROW], names=[first, "other", second]), only=["config.duplicate_names"])
    assert [finding.details["classes"] for finding in findings] == [[first, second]] * is_pair


@pytest.mark.parametrize("val", ["nowhere", "empty.txt", "d.yaml"])
def test_a_split_that_cannot_be_read_hides_no_faulty_file_of_another(tmp_path, val):
    faulty = {f"labels/train/{number}.txt": "0 x" for number in range(22)}
    report = lyd.doctor.diagnose(planted(tmp_path, "detect", keys(val=val) | faulty | {"empty.txt": ""}))
    assert [(each.check_id, each.split) for each in report.errors] == [
        ("config.path_not_found", "val"),
        ("labels.syntax", "train"),
    ]
    assert set(report.errors[1].paths) == {tmp_path / name for name in faulty}
    assert all(native(name) in report.render_human() for name in faulty)


def test_paths_from_another_machine_are_only_a_note(tmp_path):
    dataset = lyd.load(planted(tmp_path, "detect"))
    moved = lyd.Problem("train.txt", None, "was written elsewhere", "files.moved")
    (finding,) = found(dataset.with_index(dataset.index.replace(problems=(moved,))))
    assert (finding.check_id, finding.severity) == ("files.moved", "info") and finding.remedy
