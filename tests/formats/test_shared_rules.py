"""Corners of the rules that all readers share. `test_every_reader.py` has their plain cases."""

import base64
import io
import json
import random
import re
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import libreyolo_data as lyd

from ..helpers import encode, flat, write
from .exporters import HEIGHT, READERS, WIDTH, photos
from .test_every_reader import assert_on_its_pixels, changed, readers

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"


@pytest.mark.parametrize("seed", range(40))
def test_labels_are_on_their_own_image_or_on_none(seed, tmp_path):
    """Clips share their frames' names. Some frames are deleted, and the paths are of another machine."""
    rng = random.Random(seed)
    start = rng.choice(["", "/mnt/old/set/", "C:\\set\\", "https://host.test/set/"])
    clips = rng.choice([["cam1", "cam2", "cam3"], ["day", "night"], ["a/images", "b/images"]])
    frames = [f"{clip}/{number}.png" for clip in clips for number in range(3)]
    kept = [frame for frame in frames if frame.endswith("0.png") or rng.random() < 0.6]
    rows = [f"{start}{frame},{frame},8,8,16,16\n" for frame in rng.sample(frames, len(frames))]
    write(tmp_path, dict.fromkeys(kept, flat()) | {"boxes.csv": HEADER + "".join(rows)})

    dataset = lyd.load(tmp_path, on_error="skip")

    labelled = {
        file: dataset.names[int(target["labels"])] for file, (_, target) in zip(dataset.files, dataset)
    }
    assert labelled == {str(tmp_path / frame): frame for frame in kept}


def test_namesakes_take_linear_time(tmp_path):
    def seconds(count):
        root = tmp_path / str(count)
        rows = "".join(f"/old/clip{number}/frame.png,a,8,8,16,16\n" for number in range(count))
        image = encode(flat())
        write(root, {f"clip{number}/images/frame.png": image for number in range(count)})
        write(root, {"boxes.csv": HEADER + rows})
        start = time.process_time()
        assert len(lyd.load(root)) == count
        return time.process_time() - start

    seconds(3)
    assert seconds(1200) < 32 * seconds(150)  # eight times as many; quadratic would be 64


def test_label_studios_coco_export_is_upright_though_it_records_the_stored_size(tmp_path):
    train = changed("train", is_turned=True, size=(HEIGHT, WIDTH))[:1]  # whose box fits both views
    root = READERS["coco"].write(tmp_path, train=train)
    file = root / "annotations/instances_train.json"
    write(root, {file: json.loads(file.read_text()) | {"info": {"contributor": "Label Studio"}}})

    assert_on_its_pixels(lyd.load(root), count=1)


@readers("size")
def test_photos_whose_labels_fit_both_views_follow_those_that_fit_one(reader, tmp_path):
    root = reader.write(tmp_path, train=changed("train", is_turned=True, size=(HEIGHT, WIDTH)))

    assert_on_its_pixels(lyd.load(root, "detect"))


@readers("pixels", without=["parquet"])
def test_exif_ignore_takes_pixels_for_those_of_the_stored_image(reader, tmp_path):
    photo = replace(photos("train")[0], is_turned=True, box=(48, 8, 64, 24))
    root = reader.write(tmp_path, train=[replace(photo, box=(8, 32, 24, 48), size=(HEIGHT, WIDTH))])
    write(root, {reader.image("train", photo): photo.encoded()})

    assert_on_its_pixels(lyd.load(root, "detect", exif="ignore"), count=1)


def tracked(root, names):
    box = '<box frame="{}" keyframe="1" outside="{}" xtl="8" ytl="8" xbr="16" ybr="16"/>'
    xml = (
        "<annotations><meta><task><mode>annotation</mode><start_frame>0</start_frame><stop_frame>2</stop_frame>"
        f'</task></meta><track label="car">{box.format(1, 0)}{box.format(2, 1)}</track></annotations>'
    )
    return write(root, {f"images/{name}": flat() for name in names} | {"annotations.xml": xml})


@pytest.mark.parametrize(
    "names", [["frame_000001.png", "frame_000002.png", "frame_000003.png"], ["a.png", "m.png", "z.png"]]
)
def test_cvats_frame_k_is_an_image_tasks_kth_image(names, tmp_path):
    dataset = lyd.load(tracked(tmp_path, names))

    assert [len(target["boxes"]) for _, target in dataset] == [0, 1, 0]
    assert dataset.files[1].endswith(names[1])


def test_cvats_tracks_on_another_number_of_images_are_refused(tmp_path):
    with pytest.raises(lyd.LabelError, match="CVAT for images"):
        lyd.load(tracked(tmp_path, ["frame_000001.png", "frame_000002.png"]))


def test_a_labelme_mask_that_was_dragged_is_rounded(tmp_path):
    patch = base64.b64encode(encode(np.ones((4, 4), np.uint8))).decode()
    shape = {"label": "dot", "shape_type": "mask", "points": [[10.9, 20.2], [13.9, 23.2]], "mask": patch}
    write(tmp_path, {"a.png": flat(), "a.json": {"shapes": [shape], "imageWidth": 64, "imageHeight": 48}})

    assert lyd.load(tmp_path)[0][1]["boxes"].round().tolist() == [[11, 20, 15, 24]]


def test_a_fault_in_a_shape_does_not_stop_classify(tmp_path):
    line = {"label": "dot", "shape_type": "polygon", "points": [[1, 2], [3, 4]]}
    write(
        tmp_path, {"a.png": flat(), "a.json": {"shapes": [line], "flags": {"day": True}, "imageData": None}}
    )

    assert lyd.load(tmp_path, "classify").names == ["day"]
    with pytest.raises(lyd.LabelError, match="three or more points"):
        lyd.load(tmp_path, "detect")


@pytest.mark.parametrize("lacking", ["filename", "class", "ymax"])
def test_a_csv_that_lacks_a_column_is_named_with_that_column(lacking, tmp_path):
    cells = {"filename": "a.png", "class": "a", "xmin": "8", "ymin": "8", "xmax": "16", "ymax": "16"}
    del cells[lacking]
    write(tmp_path, {"a.png": flat(), "boxes.csv": f"{','.join(cells)}\n{','.join(cells.values())}\n"})

    for source in (tmp_path, tmp_path / "boxes.csv"):
        with pytest.raises(lyd.ConfigError, match=f"boxes.csv.*`{lacking}`"):
            lyd.load(source)


def parquet(rows):
    pyarrow = pytest.importorskip("pyarrow")
    pytest.importorskip("pyarrow.parquet").write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def shard(count):
    return parquet([{"image": {"bytes": encode(flat()), "path": ""}, "label": 0}] * count)


def lengths(root):
    return [len(lyd.load(root, split=split)) for split in ("train", "val", "test")]


def test_the_hubs_split_names_hold(tmp_path):
    counts = {"train": 3, "dev": 2, "eval": 1}
    write(tmp_path, {f"data/{name}-00000-of-00001.parquet": shard(count) for name, count in counts.items()})

    assert lengths(tmp_path) == [3, 2, 1]


def test_a_cards_data_files_hold_and_other_files_are_reported(tmp_path):
    card = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: [data/a.parquet, data/b-*]}
  - {split: validation, path: data/train.parquet}
  - {split: test, path: data/c.parquet}
---
"""
    counts = {"a": 1, "b-0": 3, "train": 2, "c": 1, "spare": 5}
    write(
        tmp_path,
        {f"data/{name}.parquet": shard(count) for name, count in counts.items()} | {"README.md": card},
    )

    assert lengths(tmp_path) == [4, 2, 1]
    assert [problem.file for problem in lyd.load(tmp_path).problems] == [str(tmp_path / "data/spare.parquet")]


def test_metadata_may_be_parquet_in_the_folders_that_a_card_names(tmp_path):
    card = "---\nconfigs:\n- data_files: [{split: train, path: one/**}, {split: dev, path: two/*}]\n---\n"
    files = {"README.md": card}
    for folder, label in (("one", "cat"), ("two", "dog")):
        files[f"{folder}/a.png"] = flat()
        files[f"{folder}/metadata.parquet"] = parquet([{"file_name": "a.png", "label": label}])

    val = lyd.load(write(tmp_path, files), split="val")

    assert [val.names[label] for _, label in val] == ["dog"]


def test_names_that_differ_in_case_are_two_images_and_the_message_names_a_namesake(tmp_path):
    rows = "".join(f"{name},{name},8,8,16,16\n" for name in ("A.PNG", "A.png", "b.png", "c.png"))
    write(tmp_path, dict.fromkeys(["A.png", "b.png", "more/c.png"], flat()) | {"boxes.csv": HEADER + rows})

    dataset = lyd.load(tmp_path, on_error="skip")

    assert [dataset.names[int(target["labels"])] for _, target in dataset] == ["A.png", "b.png"]
    assert str(tmp_path / "more/c.png") in dataset.problems[1].cause


def test_cocos_images_lie_in_one_folder(tmp_path):
    root = READERS["coco"].write(tmp_path)
    (root / "images/train").rename(root / "photos")
    write(root, {"images/train/thumbs/a.jpg": photos("test")[0].encoded()})
    (root / "photos/a.jpg").unlink()
    (root / "photos").rename(root / "images/train/photos")

    assert_on_its_pixels(lyd.load(root, on_error="skip"), count=2)


@pytest.mark.parametrize("lists", ["ImageSets/Main", "ImageSets/main", "ImageSets"])
@pytest.mark.parametrize("line", ["{}", "./images/{0}.jpg ./Annotations/{0}.xml"])
def test_vocs_lists_are_the_splits_also_beside_images(lists, line, tmp_path):
    own = photos("train")[:2]
    xml_files = READERS["voc"].labels("train", own)
    files = {
        f"Annotations/{photo.stem}.xml": xml_files[f"Annotations/train/{photo.stem}.xml"] for photo in own
    }
    files |= {f"images/{photo.file}": photo.encoded() for photo in own}
    files |= {f"{lists}/trainval.txt": line.format("a"), f"{lists}/test.txt": line.format("b")}

    assert_on_its_pixels(lyd.load(write(tmp_path, files), split="train"), count=1)


def test_lists_that_a_folder_does_not_use_are_reported(tmp_path):
    files = {
        "images/a.png": flat(),
        "labels/a.txt": "0 .5 .5 .2 .2",
        "train.txt": "",
        "val.txt": "images/a.png",
    }

    assert "val.txt: is not used" in str(lyd.load(write(tmp_path, files)).problems[0])


@pytest.mark.parametrize(("name", "value"), [("a_mask.gif", 255), ("a.png", 38)])
def test_two_valued_masks_as_gif_or_in_any_grey(name, value, tmp_path):
    photo = photos("train")[0]
    write(tmp_path, {"images/a.jpg": photo.encoded(), f"masks/{name}": photo.mask(value)})

    assert np.array_equal(lyd.load(tmp_path)[0][1], photo.mask(1))


def test_a_polygon_in_fractions_gives_the_rectangle_that_it_is_in_pixels(tmp_path):
    corners = np.array([[24, 8], [56, 24], [48, 40], [16, 24]])
    shape = {"label": "tile", "points": (corners / (64, 48)).tolist()}
    write(tmp_path, {"a.png": flat(), "a.json": {"shapes": [shape]}})

    found = lyd.load(tmp_path, "obb")[0][1]["boxes"].reshape(4, 2).round()

    assert sorted(found.tolist()) == sorted(corners.tolist())


def test_label_studios_percentages_are_upright_though_the_stored_size_is_recorded(tmp_path):
    root = READERS["label_studio"].write(
        tmp_path, train=changed("train", is_turned=True, size=(HEIGHT, WIDTH))
    )

    assert_on_its_pixels(lyd.load(root))


def test_a_gifs_shades_count_and_not_the_order_of_its_palette(tmp_path):
    photo = photos("train")[0]
    gif = Image.fromarray(1 - photo.mask(1))
    gif.putpalette([255, 255, 255, 0, 0, 0])
    gif.save(file := io.BytesIO(), "GIF")
    write(tmp_path, {"images/a.jpg": photo.encoded(), "masks/a.gif": file.getvalue()})

    assert np.array_equal(lyd.load(tmp_path)[0][1], photo.mask(1))


def test_one_grey_is_the_second_of_two_named_classes(tmp_path):
    photo = photos("train")[0]
    keys = {"train": "images", "names": ["background", "nut"]}
    write(tmp_path, {"images/a.jpg": photo.encoded(), "masks/a.png": photo.mask(128), "data.yaml": keys})

    assert np.array_equal(lyd.load(tmp_path, "semantic")[0][1], photo.mask(1))


@pytest.mark.parametrize("name", ["coco", "retinanet"])
def test_val_may_repeat_training_images_with_their_labels(name, tmp_path):
    root = READERS[name].write(tmp_path, val=photos("train")[:2])
    shutil.rmtree(root / "images/val")

    assert_on_its_pixels(lyd.load(root, split="val"), count=2)


def test_a_path_into_another_splits_folder_is_taken_at_its_word(tmp_path):
    tables = {"train.csv": f"{HEADER}train/a.png,a,8,8,16,16", "val.csv": f"{HEADER}train/a.png,a,8,8,16,17"}

    assert len(lyd.load(write(tmp_path, tables | {"train/a.png": flat()}), split="val")) == 1


@pytest.mark.parametrize("name", ["coco", "retinanet"])
def test_val_images_that_were_found_in_test_are_reported(name, tmp_path):
    root = READERS[name].write(tmp_path, val=photos("val")[:1], train=photos("train")[1:])
    (root / "images/val").rename(root / "images/test")

    assert "files.moved" in [problem.kind for problem in lyd.load(root, split="val").problems]


def test_the_advice_on_paddledetections_lists_works(tmp_path):
    root = READERS["voc"].write(tmp_path)
    shutil.rmtree(root / "ImageSets")
    line = "JPEGImages/{0}/a.jpg Annotations/{0}/a.xml"
    write(root, {"trainval.txt": line.format("train"), "test.txt": line.format("val")})

    (problem,) = lyd.load(root).problems
    write(root, {"data.yaml": "\n".join(re.findall("`(.*?)`", problem.cause))})

    assert_on_its_pixels(lyd.load(root, split="val"), count=1)
