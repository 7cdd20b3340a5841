"""Whatever a COCO file, a VOC file or a record holds is read, reported or refused."""

import json
import re

import cv2
import numpy as np
import pytest
import yaml

import libreyolo_data as lyd
from libreyolo_data.formats.tfrecord.framing import frame
from libreyolo_data.formats.tfrecord.protos import serialise_example

from ..helpers import encode, extent, flat, path_pattern, write
from .test_coco import document, opened

TRIANGLE = [[8, 6, 24, 6, 24, 18]]
BRUSH = {"size": [48, 64], "counts": [8 * 48 + 6, *[12, 36] * 15, 12, 30 + 40 * 48]}
CVAT_SOURCE = (
    "<source><database>Unknown</database><annotation>Unknown</annotation><image>Unknown</image></source>"
)


def advised(error):
    """The YAML keys that a message gives as the way out."""
    return yaml.safe_load(re.search(r"`(ignore_keys: [^`]*)`", str(error))[1])


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def bndbox(box=(9, 7, 24, 18)):
    return tags(bndbox=tags(**dict(zip(("xmin", "ymin", "xmax", "ymax"), box))))


def voc(root, content, task="detect", before="", **keys):
    text = tags(annotation=before + tags(object=tags(name="cone") + content))
    write(root, {"JPEGImages/a.png": flat(), "Annotations/a.xml": text})
    return lyd.load({"path": root, "format": "voc", "train": "JPEGImages", **keys}, task)


def coco(root, content, task="detect", **keys):
    write(root, {"x.png": flat(), "a.json": content})
    return lyd.load({"path": root, "train": ".", "annotations": "a.json", **keys}, task)


def kinds(dataset):
    return [problem.kind for problem in dataset.problems]


@pytest.mark.parametrize("format", ["coco", "coco with its box as a polygon", "cvat voc", "rolabelimg"])
@pytest.mark.parametrize("seed", range(5))
def test_a_turned_box_is_the_same_in_every_format_and_task(tmp_path, format, seed):
    rng = np.random.default_rng(seed)
    cx, cy, w, h, degrees = rng.uniform([28, 20, 10, 6, -360], [36, 28, 30, 14, 360]).tolist()
    x1, y1, x2, y2 = cx - w / 2, cy - h / 2, cx + w / 2, cy + h / 2
    corners = cv2.boxPoints(((cx, cy), (w, h), degrees))

    def target(task):
        if format.startswith("coco"):
            polygons = [[x1, y1, x2, y1, x2, y2, x1, y2]] if "polygon" in format else []
            fields = {"bbox": [x1, y1, w, h], "segmentation": polygons, "attributes": {"rotation": degrees}}
            return coco(tmp_path, document(fields), task)[0][1]
        if format == "rolabelimg":
            return voc(
                tmp_path, tags(robndbox=tags(cx=cx, cy=cy, w=w, h=h, angle=np.radians(degrees))), task
            )[0][1]
        rotation = tags(attributes=tags(attribute=tags(name="rotation", value=degrees)))
        return voc(tmp_path, bndbox((x1, y1, x2, y2)) + rotation, task)[0][1]

    found = target("obb")["boxes"].numpy().reshape(4, 2)
    assert np.array(sorted(found.tolist())) == pytest.approx(np.array(sorted(corners.tolist())), abs=0.01)
    assert target("detect")["boxes"][0].tolist() == pytest.approx(
        [*corners.min(0), *corners.max(0)], abs=0.01
    )
    assert int(target("segment")["masks"].sum()) == pytest.approx(w * h, rel=0.12)
    with pytest.raises(lyd.ConfigError, match="detect.*obb"):
        target(None)


def test_attributes_are_kept_without_the_rotation_that_was_applied(tmp_path):
    given = [{"rotation": 30, "colour": "red"}, {"rotation": 0.0}, None, {"rotation": "left"}]
    content = document(*({"attributes": each} for each in given))
    content["annotations"].append(
        document({"attributes": {"rotation": 30}, "segmentation": TRIANGLE})["annotations"][0]
    )
    objects = coco(tmp_path, content).index.objects.values
    kept = [json.loads(text) if text else None for text in objects.attributes]
    assert kept == [{"colour": "red"}, *given[1:], {"rotation": 30}]
    assert (objects.boxes[1:] == objects.boxes[1]).all()
    assert coco(tmp_path, document()).index.objects.values.attributes is None


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"attributes": {"occluded": False}}, 2),
        ({"attributes": {"occluded": False, "is_crowd": True}}, 1),
        ({"attributes": {"occluded": False}, "segmentation": TRIANGLE}, 1),
        ({}, 1),
    ],
)
def test_only_cvats_brush_masks_are_no_crowds(tmp_path, fields, count):
    content = document({"segmentation": TRIANGLE}, {"iscrowd": 1, "segmentation": BRUSH} | fields)
    assert len(coco(tmp_path, content, "segment")[0][1]["labels"]) == count


@pytest.mark.parametrize("task", ["detect", "segment"])
@pytest.mark.parametrize("segmentation", [TRIANGLE, BRUSH])
@pytest.mark.parametrize(
    ("box", "is_reported"), [([8, 30, 16, 12], True), ([0.1, 0.1, 0.25, 0.25], True), ([9, 7, 16, 12], False)]
)
def test_a_box_that_misses_its_segmentation_is_reported(tmp_path, task, segmentation, box, is_reported):
    dataset = coco(tmp_path, document({"bbox": box, "segmentation": segmentation}), task)
    assert kinds(dataset) == ["labels.box_off_mask"] * is_reported


def test_boxes_read_for_segment_are_reported(tmp_path):
    mixed = coco(tmp_path, document({}, {"segmentation": TRIANGLE}), "segment")
    assert "1 of 2 objects" in mixed.problems[0].cause
    boxes = voc(tmp_path / "voc", bndbox(), "segment")
    assert kinds(boxes) == ["labels.box_as_mask"] and extent(boxes[0][1]["masks"][0].numpy()).tolist() == [
        8,
        6,
        24,
        18,
    ]


def record(root, task="detect", keys=None, **lists):
    example = serialise_example(
        bytes_list={"image": [encode(flat())]},
        float_list={key: value for key, value in lists.items() if isinstance(value[0], float)},
        int64_list={key: value for key, value in lists.items() if isinstance(value[0], int)},
    )
    plain = serialise_example(
        bytes_list={"image": [encode(flat())]},
        float_list={"objects/bbox": [0.1, 0.1, 0.5, 0.5]},
        int64_list={"objects/label": [0]},
    )
    write(root, {"train.tfrec": frame(example) + frame(plain)})
    return lyd.load({"path": root, "train": "train.tfrec", "label_offset": 0, **(keys or {})}, task)


RECORD = {"objects/bbox": [0.1, 0.1, 0.5, 0.5], "objects/label": [0]}
# Each opens a dataset with one more key, whose value is a number or a list of numbers.
WITH_KEY = {
    "coco": lambda root, key, value, keys: coco(root, document({}, {key: value}), **keys),
    "voc": lambda root, key, value, keys: voc(root, bndbox() + tags(**{key: value}), **keys),
    "record": lambda root, key, value, keys: record(
        root, keys=keys, **RECORD, **{key: np.ravel(value).tolist()}
    ),
}


@pytest.mark.parametrize("format", WITH_KEY)
@pytest.mark.parametrize("key", ["angle", "rotation", "bbox_theta"])
def test_an_unknown_angle_is_refused_until_it_is_ignored(tmp_path, format, key):
    assert not WITH_KEY[format](tmp_path, key, 0.0, {}).problems
    with pytest.raises(lyd.LabelError, match=key) as caught:
        WITH_KEY[format](tmp_path, key, 0.5, {})
    assert not WITH_KEY[format](tmp_path, key, 0.5, advised(caught.value)).problems


@pytest.mark.parametrize("format", WITH_KEY)
@pytest.mark.parametrize("key", ["rbox", "visible_bbox", "landmarks"])
def test_an_unknown_shape_is_reported_until_it_is_ignored(tmp_path, format, key):
    shape = [0.1, 0.2, 0.3, 0.4]
    (problem,) = WITH_KEY[format](tmp_path, key, shape, {}).problems
    assert not WITH_KEY[format](tmp_path, key, shape, advised(problem)).problems


@pytest.mark.parametrize("format", WITH_KEY)
@pytest.mark.parametrize("key", ["score", "view_angle", "num_boxes", "bbox_mode"])
def test_other_keys_raise_no_alarm(tmp_path, format, key):
    assert not WITH_KEY[format](tmp_path, key, 1.0, {}).problems


def test_records_keep_difficult_and_refuse_boxes_under_another_key(tmp_path):
    kept = record(tmp_path, **RECORD, **{"objects/is_difficult": [1]})
    assert kept.index.objects.values.difficult.tolist() == [True, False]
    things = {"things/bbox": [0.1, 0.1, 0.5, 0.5]}
    with pytest.raises(lyd.LabelError, match="record 1: .*things/bbox") as caught:
        record(tmp_path, **things)
    assert len(record(tmp_path, keys=advised(caught.value), **things)) == 2


def test_voc_objects_in_a_wrapper_are_refused(tmp_path):
    nested = tags(objects=tags(object=tags(name="cone") + bndbox()))
    with pytest.raises(lyd.LabelError, match="<objects>") as caught:
        voc(tmp_path, bndbox(), before=nested)
    assert not voc(tmp_path, bndbox(), before=nested, **advised(caught.value)).problems
    assert not voc(tmp_path, bndbox(), before=tags(segmentation="masks/2020_01.png")).problems


@pytest.mark.parametrize(
    ("box", "before", "keys"),
    [
        ((0, 6, 24, 18), CVAT_SOURCE, {}),
        ((0.5, 6, 24, 18), "", {"voc_origin": 0}),
        ((0, 6, 24, 18), "", {"voc_origin": "edges"}),
    ],
)
def test_voc_boxes_written_as_edges_come_back_as_drawn(tmp_path, box, before, keys):
    dataset = voc(tmp_path, bndbox(box), before=before, **keys)
    assert dataset[0][1]["boxes"].tolist() == [list(box)] and not dataset.problems


@pytest.mark.parametrize(
    "content",
    [
        bndbox() + tags(polygon=tags(x1=8, y1=6, x2=24, y2=6, x3=24, y3=18)),
        tags(polygon="".join(tags(pt=tags(x=x, y=y)) for x, y in np.reshape(TRIANGLE, (3, 2)))),
    ],
)
def test_voc_polygons_are_read(tmp_path, content):
    dataset = voc(tmp_path, content, "segment")
    expected = coco(tmp_path / "coco", document({"segmentation": TRIANGLE}), "segment")[0][1]
    assert np.array_equal(dataset[0][1]["masks"], expected["masks"]) and not dataset.problems
    assert dataset[0][1]["boxes"].tolist() == [[8, 6, 24, 18]]


def test_nan_matters_only_where_it_is_used(tmp_path):
    nan = float("nan")
    content = document({"area": nan, "score": -float("inf")}, categories=[(7, 'a ": NaN')], date=nan)
    assert opened(tmp_path, content).names == ['a ": NaN']
    for task, fields in [
        ("detect", {"bbox": [8, nan, 16, 12]}),
        ("segment", {"segmentation": [[8, 6, nan, 6, 9, 9]]}),
    ]:
        with pytest.raises(lyd.LabelError, match="9"):
            opened(tmp_path, document(fields), task)


def test_lvis_names_its_images_by_url(tmp_path):
    content = document({}, {"image_id": 2})
    content["images"] = [
        {"id": number, "coco_url": f"http://images.example/{name}", "width": 64, "height": 48}
        for number, name in [(1, "val2017/a.png"), (2, "train2017/b.png")]
    ]
    write(tmp_path, {"val2017/a.png": flat(), "train2017/b.png": flat(), "lvis_v1_val.json": content})
    expected = [str(tmp_path / "val2017/a.png"), str(tmp_path / "train2017/b.png")]
    assert lyd.load(tmp_path).files == expected
    assert lyd.load({"path": tmp_path, "val": "val2017", "annotations": "lvis_v1_val.json"}).files == expected


@pytest.mark.parametrize(
    "prefix", ["/data/upload/4/", "C:\\Users\\me\\", "../../media/", "images/1/", "s3://b/"]
)
def test_paths_from_another_machine_are_found_by_their_ends(tmp_path, prefix):
    content = document(file_name=f"{prefix}x.png")
    write(tmp_path, {"images/x.png": flat(), "result.json": content})
    assert lyd.load(tmp_path).files == [str(tmp_path / "images/x.png")]
    content["images"].append(content["images"][0] | {"id": 2, "file_name": f"{prefix}other/x.png"})
    with pytest.raises(lyd.LabelError, match="several ids"):
        lyd.load(write(tmp_path, {"result.json": content}))


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    content = document()
    content["images"].append(content["images"][0] | {"id": 2, "file_name": "night/y.png"})
    with pytest.raises(lyd.LabelError, match=path_pattern("night/y.png does not exist")):
        coco(write(tmp_path, {"y.png": flat()}), content)


def test_an_export_without_images_opens_once_they_are_put_where_it_says(tmp_path):
    write(tmp_path, {"annotations/instances_default.json": document()})
    with pytest.raises(lyd.DatasetNotFoundError) as caught:
        lyd.load(tmp_path)
    assert (
        len(lyd.load(write(tmp_path, {re.search(r"looked for (\S+)\. ", str(caught.value))[1]: flat()}))) == 1
    )


def test_the_advice_on_roboflows_placeholder_works(tmp_path):
    categories = [{"id": 0, "name": "all"}, {"id": 7, "name": "a", "supercategory": "all"}]
    dataset = opened(tmp_path, document() | {"categories": categories})
    mended = eval(re.search("`(.*)`", dataset.problems[0].cause)[1], {"dataset": dataset})
    assert mended.names == ["a"] and mended[0][1]["labels"].tolist() == [0]
    categories[1]["name"] = "all"  # dropping it would now drop the objects
    assert "coco.placeholder" not in kinds(opened(tmp_path, document() | {"categories": categories}))
