import numpy as np
import pytest

import libreyolo_data as lyd

from ..helpers import flat, path_pattern, write, yolo

ROW = "1 0.5 0.5 0.5 0.25\n"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0.5 0.5 0.5", "4 fields"),
        ("0 0.5 0.5 0.5 0.5 0.9", "6 fields"),
        ("0.5 0.5 0.5 0.5 0.5", "0.5 is not a class id"),
        ("1e30 0.5 0.5 0.5 0.5", "not a class id"),
        ("-1 0.5 0.5 0.5 0.5", "class -1"),
        ("3 0.5 0.5 0.5 0.5", "class 3"),
        ("cat 0.5 0.5 0.5 0.5", "'cat' is not a finite number"),
        ("0 nan 0.5 0.5 0.5", "'nan'"),
        ("0_1 0.5 0.5 0.5 0.5", "'0_1'"),
        ("0 0,5 0,5 0,5 0,5", "decimals with a point"),
        ("0 32 24 10 10", "32 is outside"),
        ("0 1e300 0.5 0.5 0.5", "is outside"),
        ("0 0.1 0.1 0.9 0.1 0.5 1.6", "1.6 is outside"),
        ("0 0.5 0.5 -0.2 0.5", "negative"),
        ("0\0 \0", "UTF-8"),
    ],
)
def test_a_malformed_row_raises_with_file_line_and_cause(tmp_path, row, cause):
    source = yolo(tmp_path, [ROW, f"{ROW}\n{row}\n{ROW}"])
    with pytest.raises(lyd.LabelError, match=f'(?s)001.txt:3: [^\n]*{cause}.*on_error="skip"'):
        lyd.DetectDataset(source)
    dataset = lyd.DetectDataset(source, on_error="skip")
    assert [name[-7:] for name in dataset.files] == ["000.png"]
    assert {(problem.file[-7:], problem.line) for problem in dataset.problems} == {("001.txt", 3)}


def test_one_error_lists_twenty_rows_and_counts_the_rest(tmp_path):
    with pytest.raises(lyd.LabelError, match="and 10 more") as caught:
        lyd.DetectDataset(yolo(tmp_path, ["0 1\n" * 15] * 2))
    assert str(caught.value).count(".txt:") == 20


def test_overhang_is_clipped_and_no_area_is_left_out_with_one_warning(tmp_path):
    source = yolo(tmp_path, ["0 0 0.5 0.5 0.5\n1 0.5 0.5 0 0.5\n2 1.3 0.5 0.2 0.2\n"])
    with pytest.warns(lyd.DataWarning) as caught:
        dataset = lyd.DetectDataset(source)
    assert len(caught) == 1
    assert dataset[0][1]["boxes"].tolist() == [[0, 12, 16, 36]]
    assert sorted(problem.line for problem in dataset.problems) == [1, 2, 3]


def test_only_a_test_split_may_have_no_labels(tmp_path):
    source = yolo(tmp_path, [None], test="images/train")
    with pytest.raises(FileNotFoundError, match=path_pattern("labels/train/000.txt")):
        lyd.DetectDataset(source, "val")
    assert lyd.DetectDataset(source, "test")[0][1]["boxes"].shape == (0, 4)


def test_no_labels_raises_even_when_other_problems_are_skipped(tmp_path):
    source = yolo(tmp_path, [None], train="l.txt")
    write(tmp_path, {"l.txt": "images/train/000.png\nimages/train/gone.png\n"})
    with pytest.raises(FileNotFoundError, match=path_pattern("labels/train/000.txt")):
        lyd.DetectDataset(source, on_error="skip")


def test_two_images_with_one_label_file_are_reported(tmp_path):
    source = yolo(tmp_path, [ROW])
    write(tmp_path, {"images/train/000.jpg": flat()})
    assert [problem.kind for problem in lyd.DetectDataset(source).problems] == ["files.case_collision"]


def test_labels_of_another_list_are_no_orphans(tmp_path):
    source = yolo(tmp_path, [ROW, ROW], train="l.txt")
    write(tmp_path, {"l.txt": "images/train/000.png"})
    assert lyd.DetectDataset(source).problems == []


def test_classes_keep_their_ids_and_single_cls_has_one(tmp_path):
    source = yolo(tmp_path, [f"0{ROW[1:]}{ROW}2{ROW[1:]}"])
    assert lyd.DetectDataset(source, classes=[2, "b"])[0][1]["labels"].tolist() == [1, 2]
    single = lyd.DetectDataset(source, classes=[1, 2], single_cls=True)
    assert (single.names, single[0][1]["labels"].tolist()) == (["object"], [0, 0])
    with pytest.raises(ValueError, match="no class 'dog'"):
        lyd.DetectDataset(source, classes=["dog"])


@pytest.mark.parametrize("seed", range(5))
def test_any_spelling_of_the_rows_gives_the_same_boxes_and_lines(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("libreyolo_data.formats.yolo.rows._CHUNK_BYTES", 200)
    rng = np.random.default_rng(seed)
    texts, boxes, lines = [], [], []
    for _ in range(20):
        rows = []
        for _ in range(rng.integers(5)):
            rows += [" \t"] * rng.integers(2)
            (x1, y1), (x2, y2) = rng.uniform(0, 0.4, 2), rng.uniform(0.6, 1, 2)
            values = (
                [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
                if rng.integers(2)
                else [x1, y1, x2, y1, x2, y2]
            )
            rows.append(
                rng.choice([" ", "\t", "  "]).join(format(v, rng.choice(["f", "e"])) for v in [1, *values])
            )
            boxes.append([x1, y1, x2, y2])
            lines.append(len(rows))
        end = rng.choice(["\n", "\r\n", "\r"])
        texts.append("\ufeff" * int(rng.integers(2)) + end.join(rows) + str(end) * int(rng.integers(3)))
    objects = lyd.DetectDataset(yolo(tmp_path, texts)).index.objects.values
    assert objects.boxes == pytest.approx(np.array(boxes), abs=1e-5)
    assert objects.lines.tolist() == lines


def test_keypoint_rows_are_no_oriented_boxes_and_the_advice_works(generated):
    with pytest.raises(lyd.ConfigError, match='task="pose" or task="detect"'):
        lyd.load(generated("pose"), "obb")
    assert len(lyd.load(generated("pose"), "detect")) == 12


def test_a_box_among_polygons_is_reported_as_standing_in_for_a_mask(tmp_path):
    square = "0 0.1 0.1 0.5 0.1 0.5 0.5 0.1 0.5"
    dataset = lyd.load(yolo(tmp_path, [square, "0 0.1 0.1 0.9 0.1 0.5 0.9", "0 0.5 0.5 0.2 0.2"]), "segment")
    (problem,) = dataset.problems
    assert problem.kind == "labels.box_as_mask" and problem.cause.startswith("1 of 3 objects")
