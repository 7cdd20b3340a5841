"""Text rows that are not what their task usually has, and text labels whose names lie elsewhere."""

from collections import Counter

import numpy as np
import pytest

import libreyolo_data as lyd
from libreyolo_data.formats.finding import pairing
from libreyolo_data.formats.yolo import rows as yolo_rows
from libreyolo_data.structures.index import Files

from ..helpers import flat, write, yolo

SIZE = np.array([160, 60])  # far from square, so that a rectangle fitted in fractions is none in pixels
IMAGE = flat(0, *SIZE)
TURNED = np.array([[60, 10], [100, 30], [92, 46], [52, 26]])
BOX = "0 0.5 0.5 0.25 0.5"
THREE_BOXES = "0 0.667 0.44 0.338 0.343 0 0.953 0.084 0.094 0.169 0 0.744 0.169 0.217 0.338"


def row(points):
    return "0 " + " ".join(map(str, (np.array(points) / SIZE).ravel()))


def corners(dataset, image=0):
    return dataset[image][1]["boxes"].reshape(-1, 4, 2).round().int().tolist()


def refused(dataset):
    return [(problem.file[-7:], problem.line) for problem in dataset.problems if problem.fatal]


@pytest.mark.parametrize(
    "points",
    [
        pytest.param([*TURNED, TURNED[0]], id="closed"),
        pytest.param([*TURNED[:2], [80, 28], *TURNED[2:], [70, 26]], id="dented"),
    ],
)
def test_a_polygon_gives_its_smallest_rectangle_in_pixels(tmp_path, points):
    (found,) = corners(lyd.load(yolo(tmp_path, [row(points)], [IMAGE]), "obb"))

    assert sorted(found) == sorted(TURNED.tolist())


def test_only_images_with_polygons_are_measured(tmp_path, monkeypatch):
    measured = []
    header = Files.header
    monkeypatch.setattr(
        Files, "header", lambda files, row: measured.append(files.name(row)) or header(files, row)
    )
    monkeypatch.setattr("libreyolo_data.formats.opening.with_pixel_ranges", lambda index, _: index)

    lyd.load(yolo(tmp_path, [row(TURNED), BOX, row(TURNED[:3])], [IMAGE] * 3), "obb")

    assert [name[-7:] for name in measured] == ["002.png"]


def test_a_box_is_upright_where_any_split_has_corners(tmp_path):
    source = yolo(tmp_path, [f"{row(TURNED)}\n{BOX}"], [IMAGE], val="images/val")
    write(tmp_path, {"images/val/a.png": IMAGE, "labels/val/a.txt": BOX})
    upright = [[60, 15], [100, 15], [100, 45], [60, 45]]

    assert corners(lyd.load(source, "obb")) == [TURNED.tolist(), upright]
    assert corners(lyd.load(source, "obb", "val")) == [upright]


def test_keypoints_are_not_taken_for_a_polygon_to_fit(tmp_path):
    source = yolo(tmp_path, ["0 0.5 0.5 0.4 0.4 0.45 0.4 1 0.55 0.6 1"], task="obb")

    with pytest.raises(lyd.ConfigError, match="kpt_shape"):
        lyd.load(source)


@pytest.mark.parametrize(
    "joined",
    [
        pytest.param(THREE_BOXES, id="three-boxes"),
        pytest.param(" ".join([row(TURNED)] * 2), id="two"),
        pytest.param(" ".join([row(TURNED), row(TURNED + 9), row(TURNED - 9)]), id="three"),
        pytest.param(row(TURNED) + row(TURNED + 9), id="no-space"),
    ],
)
def test_joined_rows_among_oriented_boxes_are_no_polygon(tmp_path, joined):
    source = yolo(tmp_path, [row(TURNED)] * 20 + [joined], [IMAGE] * 21, task="obb")

    with pytest.raises(lyd.LabelError, match="020.txt:1: has several boxes on one line"):
        lyd.load(source)


@pytest.mark.parametrize("joined", [THREE_BOXES, THREE_BOXES.replace(" 0 ", " 2 "), f"{BOX} {BOX}"])
def test_a_joined_row_stops_only_its_own_image(tmp_path, joined):
    source = yolo(tmp_path / "set", [BOX, f"{BOX}\n{joined}", BOX, joined])

    with pytest.raises(lyd.LabelError, match="001.txt:2: .*line of its own") as caught:
        lyd.load(source)
    skipping = lyd.load(source, on_error="skip")
    report = lyd.doctor.diagnose(source, progress=False)
    lyd.clean(source, tmp_path / "cleaned", progress=False)

    assert "track id" not in str(caught.value)
    assert (len(skipping), refused(skipping)) == (2, [("001.txt", 2), ("003.txt", 1)])
    assert "001.txt" in str(report) and "003.txt" in str(report)
    assert lyd.load(tmp_path / "cleaned").task == "detect"


def test_a_joined_row_that_would_pass_for_a_polygon_is_known_by_the_others(tmp_path):
    passable = "0 0.2 0.2 0.3 0.1 1 0.3 0.6 0.5 0.7 1 0.4 0.7 0.2 0.5"

    dataset = lyd.load(yolo(tmp_path, [BOX, f"{BOX} {BOX}", passable]), "detect", on_error="skip")

    assert len(dataset) == 1


@pytest.mark.parametrize("rows", [BOX, row(TURNED[:3])], ids=["boxes", "polygons"])
def test_few_label_files_are_found_and_parsed_once(tmp_path, monkeypatch, rows):
    counts = Counter()
    parse_rows = yolo_rows.parse_rows
    find_targets = pairing.find_targets

    def counted_parse(texts):
        counts["parsed"] += len(texts)
        return parse_rows(texts)

    def counted_find(images, layout, listing):
        counts["searched"] += len(images) * (layout.target == "labels")
        return find_targets(images, layout, listing)

    monkeypatch.setattr(yolo_rows, "parse_rows", counted_parse)
    monkeypatch.setattr(pairing, "find_targets", counted_find)

    assert len(lyd.load(yolo(tmp_path, [rows] * 5))) == 5
    assert counts == {"parsed": 5, "searched": 5}


def beside_names(root, **files):
    labelled = {f"data/{stem}.jpg": IMAGE for stem in "ab"} | {f"data/{stem}.txt": BOX for stem in "ab"}
    return write(root, labelled | {"obj.names": "nut\nbolt\n"} | files)


@pytest.mark.parametrize("source", [".", "data"])
def test_a_names_file_above_the_images_is_kept(tmp_path, source):
    root = beside_names(tmp_path, **{"images.txt": "data/a.jpg\ndata/b.jpg", "backup/last.weights": ""})

    dataset = lyd.load(root / source)

    assert (dataset.names, len(dataset)) == (["nut", "bolt"], 2)


def test_lists_beside_a_names_file_are_the_splits(tmp_path):
    root = beside_names(tmp_path, **{"train.txt": "data/a.jpg", "valid.txt": "data/b.jpg"})

    assert [lyd.load(root, split=split).files[0][-5:] for split in ("train", "val")] == ["a.jpg", "b.jpg"]


def test_a_names_file_that_nothing_ties_to_a_folder_is_not_taken(tmp_path):
    root = beside_names(tmp_path, **{"holiday/c.jpg": IMAGE})

    assert lyd.load(root / "data").names == ["class_0"]
