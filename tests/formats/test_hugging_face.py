"""Hugging Face's image folders and parquet files."""

import io
import json
import pickle

import numpy as np
import pytest
from PIL import Image

import libreyolo_data as lyd
from libreyolo_data.errors import ConfigError, DatasetNotFoundError, DataWarning, LabelError

SIZE = (100, 80)
# As left, top, right, bottom. Each of their three forms is impossible in the other two.
TELLING = [[2, 2, 40, 30], [60, 50, 90, 78]] * 3
CARD = """---
dataset_info:
  features:
  - name: objects
    sequence:
    - name: category
      dtype:
        class_label:
          names:
            '0': no
            '1': cat
---
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LIBREYOLO_DATA_CACHE", str(tmp_path_factory.mktemp("cache")))


def png(shade=0):
    out = io.BytesIO()
    Image.new("RGB", SIZE, (shade, 0, 0)).save(out, "PNG")
    return out.getvalue()


def written(box, form):
    left, top, right, bottom = box
    start = [(left + right) / 2, (top + bottom) / 2] if form == "cxcywh" else [left, top]
    return box if form == "xyxy" else [*start, right - left, bottom - top]


def image_folder(folder, rows):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(rows)):
        (folder / f"{number}.png").write_bytes(png())
    lines = [json.dumps({"file_name": f"{number}.png", **row}) for number, row in enumerate(rows)]
    (folder / "metadata.jsonl").write_text("\n".join(lines))
    return folder


def objects(boxes, **columns):
    return {"objects": {"bbox": boxes, "category": [1] * len(boxes), **columns}}


def shard(path, rows, features=None):
    arrow = pytest.importorskip("pyarrow")
    parquet = pytest.importorskip("pyarrow.parquet")
    rows = [{"image": {"bytes": png(10 * number), "path": None}, **row} for number, row in enumerate(rows)]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(arrow.Table.from_pylist(rows, metadata=metadata), path, row_group_size=2)
    return path


def boxes_of(dataset, row=0):
    return np.asarray(dataset[row][1]["boxes"])


@pytest.mark.parametrize("form", ["xyxy", "xywh", "cxcywh"])
def test_the_only_form_that_fits_is_taken(tmp_path, form):
    truth = [[2, 2, 40, 30], [70, 60, 98, 78]] * 3
    image_folder(tmp_path, [objects([written(box, form) for box in truth])])
    assert np.allclose(boxes_of(lyd.load(tmp_path)), truth, atol=1e-3)


def test_boxes_that_fit_several_forms_ask_and_the_answer_needs_no_file(tmp_path):
    image_folder(tmp_path, [objects([[20, 20, 30, 30]])])
    with pytest.raises(ConfigError, match="box_format: xywh") as asked:
        lyd.load(tmp_path)
    keys = json.loads(str(asked.value).partition("lyd.load(")[2].partition(").")[0])
    assert np.allclose(boxes_of(lyd.load({**keys, "box_format": "xywh"})), [[20, 20, 50, 50]])


def test_one_box_that_sticks_out_proves_nothing(tmp_path):
    image_folder(tmp_path, [objects([[10, 10, 100, 80]])])
    with pytest.raises(ConfigError, match="does not say"):
        lyd.load(tmp_path)


def test_an_area_and_the_other_splits_help_to_decide(tmp_path):
    image_folder(tmp_path / "train", [objects([[2, 2, 20, 30]] * 3, area=[600] * 3)])
    image_folder(tmp_path / "validation", [objects([[20, 20, 30, 30]])])
    assert np.allclose(boxes_of(lyd.load(tmp_path, split="val")), [[20, 20, 50, 50]])


def test_an_answer_that_the_boxes_contradict_is_refused(tmp_path):
    image_folder(tmp_path, [objects(TELLING)])
    with pytest.raises(ConfigError, match="contradict"):
        lyd.load({"path": tmp_path, "format": "metadata", "train": ".", "box_format": "xywh"})


def test_shares_a_list_of_dicts_and_names_from_the_card(tmp_path):
    image_folder(tmp_path / "train", [{"objects": [{"bbox": [0.5, 0.5, 0.2, 0.5], "category": 1}]}])
    (tmp_path / "README.md").write_text(CARD)
    (tmp_path / "data.yaml").write_text("format: metadata\ntrain: train\nbox_format: cxcywh")
    dataset = lyd.load(tmp_path)
    assert list(dataset.names) == ["no", "cat"]
    assert np.allclose(boxes_of(dataset), [[40, 20, 60, 60]])


@pytest.mark.parametrize(
    "row",
    [objects([[1, 2, 3]]), objects([[1, 2, 3, 4]], category=[]), {"objects": 3}, objects([[9, 9, 3, 3]])],
)
def test_a_bad_row_raises_with_its_line(tmp_path, row):
    image_folder(tmp_path, [objects(TELLING * 10), row])
    with pytest.raises(LabelError, match="metadata.jsonl:2"):
        lyd.load(tmp_path)


def test_classes_and_splits_in_unknown_columns_are_not_merged(tmp_path):
    image_folder(tmp_path / "a", [{"objects": {"bbox": TELLING, "cls": [0, 1] * 3}}])
    with pytest.raises(LabelError, match="`cls` may be the class"):
        lyd.load(tmp_path / "a")
    image_folder(tmp_path / "b", [{"label": "cat", "split": split} for split in ("train", "test")])
    with pytest.raises(ConfigError, match="`split` column"):
        lyd.load(tmp_path / "b")


def test_shapes_that_are_not_read_are_reported(tmp_path):
    image_folder(tmp_path, [objects(TELLING, keypoints=[[1, 2, 2]] * 6)])
    with pytest.warns(DataWarning, match="keypoints"):
        lyd.load(tmp_path)


def test_one_csv_serves_all_split_folders(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        (tmp_path / split / "a.png").write_bytes(png())
    (tmp_path / "metadata.csv").write_text(
        "File_Name;Label\r\ntrain/a.png;dog\r\ntest/a.png;cat\r\n", "utf-8-sig"
    )
    dataset = lyd.load(tmp_path)
    assert (len(dataset), dataset.task, list(dataset.names)) == (1, "classify", ["cat", "dog"])


def test_parquet_shards_give_each_row_its_own_image(tmp_path):
    features = {"objects": {"feature": {"category": {"names": ["a", "b"], "_type": "ClassLabel"}}}}
    for name in ("train-00000-of-00002", "train-00001-of-00002", "validation-00000-of-00001"):
        first = shard(tmp_path / "data" / f"{name}.parquet", [objects(TELLING)] * 3, features)
    dataset = pickle.loads(pickle.dumps(lyd.load(tmp_path)))
    assert list(dataset.names) == ["a", "b"]
    assert [int(np.asarray(dataset[row][0]).max()) for row in range(len(dataset))] == [0, 10, 20] * 2
    assert np.allclose(boxes_of(dataset, 4), TELLING, atol=1e-3)
    assert len(lyd.load(first)) == 3
    assert sum(len(batch.boxes) for batch in lyd.Loader(dataset, imgsz=64, workers=0, augment=False)) == 36

    (tmp_path / "data" / "train-00001-of-00002.parquet").unlink()
    with pytest.raises(DatasetNotFoundError, match="1 of its 2 shards"):
        lyd.load(tmp_path)


def test_a_rewritten_parquet_file_is_read_anew(tmp_path):
    features = {"label": {"names": ["z", "a"], "_type": "ClassLabel"}}
    for count in (2, 3):
        dataset = lyd.load(shard(tmp_path / "train.parquet", [{"label": 1}] * count, features))
        assert (len(dataset), dataset.task, list(dataset.names)) == (count, "classify", ["z", "a"])


def test_a_column_of_masks_is_read_for_semantic(tmp_path):
    rows = []
    for value in (2, 1, 0):
        out = io.BytesIO()
        Image.new("L", SIZE, value).save(out, "PNG")
        rows.append({"annotation": {"bytes": out.getvalue(), "path": "a.png"}})
    shard(tmp_path / "train.parquet", rows)
    (tmp_path / "id2label.json").write_text('{"1": "road", "0": "sky", "2": "car"}')
    dataset = lyd.load(tmp_path)
    assert (dataset.task, list(dataset.names)) == ("semantic", ["sky", "road", "car"])
    assert [np.unique(dataset[row][1]).tolist() for row in range(3)] == [[2], [1], [0]]
    assert sum(len(batch.images) for batch in lyd.Loader(dataset, imgsz=64, workers=0)) == 3


def test_other_parquet_images_never_pass_unnoticed(tmp_path):
    shard(tmp_path / "train.parquet", [{"depth_map": {"bytes": png(), "path": "a.png"}}])
    with pytest.raises(ConfigError, match="from_records"):
        lyd.load(tmp_path)


def test_a_cut_off_parquet_file_is_named(tmp_path):
    path = shard(tmp_path / "train.parquet", [{"label": 1}])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(LabelError, match="not a whole parquet file"):
        lyd.load(path)
