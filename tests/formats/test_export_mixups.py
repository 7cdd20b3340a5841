"""Exports whose labels could end up on the wrong image, class, split or place."""

import json

import numpy as np
import pytest
from PIL import Image

import libreyolo_data as lyd

pytestmark = pytest.mark.filterwarnings("ignore::libreyolo_data.errors.DataWarning")
HEADER = "filename,class,xmin,ymin,xmax,ymax"


def write(root, images, files):
    for name in images:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (100, 100)).save(root / name)
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def table(root, images, paths):
    return write(root, images, {"train.csv": "".join(f"{path},10,20,50,40,dog\n" for path in paths)})


def boxes(dataset):
    return np.asarray(dataset[0][1]["boxes"]).round().tolist()


def labelme(root, *shapes):
    listed = []
    for label, kind, (x1, y1, x2, y2), group in shapes:
        points = [[x1, y1], [x2, y2]] if kind == "rectangle" else [[x1, y1], [x2, y1], [x2, y2], [x1, y2]]
        listed.append({"label": label, "shape_type": kind, "points": points, "group_id": group})
    return write(root, ["a.png"], {"a.json": {"shapes": listed, "imagePath": "a.png", "imageData": None}})


def label_studio(root, images, urls):
    value = {"x": 10, "y": 20, "width": 40, "height": 20, "rectanglelabels": ["dog"]}
    result = {"from_name": "label", "type": "rectanglelabels", "value": value}
    result |= {"original_width": 100, "original_height": 100}
    tasks = [{"data": {"image": url}, "annotations": [{"result": [result]}]} for url in urls]
    return write(root, images, {"p.json": tasks})


def kitti(root, text):
    return write(root, ["training/image_2/0.png"], {"training/label_2/0.txt": text})


@pytest.mark.parametrize(
    "paths",
    [
        ["cam1/a.jpg", "roof/a.jpg"],
        ["roof/a.jpg", "cam1/a.jpg"],
        ["/old/roof/a.jpg", "/old/cam1/a.jpg"],
        ["cam2/a.jpg"],
        ["door/a.jpg"],
        ["C:\\old\\door\\a.jpg"],
    ],
)
def test_a_missing_images_labels_never_move_to_a_namesake(tmp_path, paths):
    table(tmp_path, ["cam1/a.jpg", "door/b.jpg"], ["door/b.jpg", *paths])
    with pytest.raises(lyd.DataError, match="a.jpg"):
        lyd.load(tmp_path)
    dataset = lyd.load(tmp_path, on_error="skip")
    assert len(dataset) == 1 + ("cam1/a.jpg" in paths)
    assert all(len(target["boxes"]) == 1 for _, target in dataset)


def test_paths_from_another_machine_are_found(tmp_path):
    table(tmp_path, ["images/a.jpg", "images/cam/b.jpg"], ["/old/pics/a.jpg", "D:\\pics\\cam\\b.jpg"])
    assert len(lyd.load(tmp_path)) == 2


def test_a_kitti_class_may_end_in_a_number_and_lines_in_a_carriage_return(tmp_path):
    text = "speed 30 0.00 0 0.00 60 70 90 95 0 0 0 0 0 0 0\rvan 0 0 0 1 2 30 40 0 0 0 0 0 0 0 0.9\r"
    dataset = lyd.load(kitti(tmp_path, text))
    assert dataset.names == ["speed 30", "van"]
    assert boxes(dataset) == [[60, 70, 90, 95], [1, 2, 30, 40]]


def test_a_kitti_line_that_reads_two_ways_is_refused(tmp_path):
    with pytest.raises(lyd.DataError, match="ends in a number"):
        lyd.load(kitti(tmp_path, "lane 1 0 0 0 60 70 90 95 0 0 0 0 0 0 0"))


@pytest.mark.parametrize(("box", "reports"), [((60, 60, 90, 90), 1), ((0, 0, 22, 22), 0)])
def test_a_box_away_from_the_outline_in_its_group_is_reported(tmp_path, box, reports):
    labelme(tmp_path, ("cat", "polygon", (0, 0, 20, 20), 1), ("cat", "rectangle", box, 1))
    kinds = [problem.kind for problem in lyd.load(tmp_path, "segment").problems]
    assert kinds == ["labels.box_off_mask"] * reports


def test_painting_uses_the_labels_own_background_and_ignores_what_they_ignore(tmp_path):
    sides = {"cat": 60, "__ignore__": 40, "_background_": 20}
    labelme(tmp_path, *((name, "polygon", (0, 0, side, side), None) for name, side in sides.items()))
    dataset = lyd.load(tmp_path, "semantic")
    assert dataset.names == ["_background_", "cat"]
    assert np.asarray(dataset[0][1]).squeeze().diagonal()[10::20].tolist() == [0, 255, 1, 0, 0]


def test_a_table_of_several_splits_is_refused_unless_its_column_is_ignored(tmp_path):
    text = f"{HEADER},Split\na.jpg,dog,1,2,30,40,train\nb.jpg,dog,1,2,30,40,test"
    write(tmp_path, ["a.jpg", "b.jpg"], {"l.csv": text})
    with pytest.raises(lyd.DataError, match="`split` column"):
        lyd.load(tmp_path)
    keys = {"path": str(tmp_path), "format": "roboflow_csv", "train": "l.csv", "ignore_keys": ["split"]}
    assert len(lyd.load(keys)) == 2


def test_parquet_splits_share_their_class_ids(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    image = (write(tmp_path, ["a.png"], {}) / "a.png").read_bytes()
    (tmp_path / "a.png").unlink()
    for split, names in {"train": ["cat", "dog"], "val": ["dog", "cat"]}.items():
        metadata = {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
        rows = pyarrow.table({"image": [{"bytes": image, "path": "a.png"}], "label": [0]}, metadata=metadata)
        parquet.write_table(rows, tmp_path / f"{split}-00000-of-00001.parquet")
    val = lyd.load(tmp_path, split="val")
    assert val.names == ["cat", "dog"]
    assert val[0][1] == 1


def test_a_truncated_create_ml_file_is_named(tmp_path):
    box = {"label": "dog", "coordinates": {"x": 50, "y": 50, "width": 20, "height": 10}}
    files = {"a.json": [{"image": "a.jpg", "annotations": [box]}], "b.json": '[{"image": "b.jpg", "annot'}
    with pytest.raises(lyd.DataError, match="b.json"):
        lyd.load(write(tmp_path, ["a.jpg", "b.jpg"], files))


def test_an_upload_is_found_although_its_name_lost_its_brackets(tmp_path):
    label_studio(tmp_path, ["images/My photo (1).png"], ["/data/upload/1/0a1b2c3d-My_photo_1.png"])
    assert boxes(lyd.load(tmp_path)) == [[10, 20, 50, 40]]


def test_an_image_that_is_labelled_twice_names_both_places(tmp_path):
    with pytest.raises(lyd.DataError, match="task 2 labels .* in task 1 of"):
        lyd.load(label_studio(tmp_path, ["a.png"], ["a.png", "a.png"]))


def test_a_row_in_shares_among_pixels_is_refused(tmp_path):
    write(tmp_path, ["a.jpg"], {"l.csv": f"{HEADER}\na.jpg,dog,1,2,30,40\na.jpg,dog,0.1,0.2,0.5,0.6"})
    with pytest.raises(lyd.DataError, match="l.csv:3.*fractions"):
        lyd.load(tmp_path)


def test_a_corner_and_a_size_are_read_and_numbers_sort_by_value(tmp_path):
    text = "filename,class,xmin,ymin,width,height\na.jpg,10,10,20,50,40\na.jpg,2,1,2,3,4"
    dataset = lyd.load(write(tmp_path, ["a.jpg"], {"l.csv": text}))
    assert dataset.names == ["2", "10"]
    assert boxes(dataset) == [[10, 20, 60, 60], [1, 2, 4, 6]]


def test_box_format_as_an_option_shows_where_it_belongs(tmp_path):
    with pytest.raises(TypeError, match='`box_format: xywh` in its YAML.*"box_format": "xywh"'):
        lyd.load(tmp_path, box_format="xywh")
