"""What CVAT, labelme and Label Studio save. Expected shapes are worked out by hand, on images of 64x48."""

import base64
import json
import pickle
import shutil

import numpy as np
import pytest

import libreyolo_data as lyd

from ..helpers import encode, flat, noise, shared, write

PICTURE = encode(flat())
BOX = '<box label="cat" xtl="8" ytl="6" xbr="24" ybr="18"/>'
pytestmark = pytest.mark.filterwarnings("ignore::libreyolo_data.DataWarning")


def boxes(dataset):
    """Each image's objects as [class, x1, y1, x2, y2]."""
    found = []
    for row in range(len(dataset)):
        objects = dataset.index.objects[row]
        pixels = (objects.boxes.astype(float) * [64, 48, 64, 48]).round(2).tolist()
        found.append([[dataset.names[label], *box] for label, box in zip(objects.labels, pixels)])
    return found


def masks(source):
    return lyd.load(source, task="segment")[0][1]["masks"].numpy().astype(bool)


def keypoints(dataset):
    return (dataset.index.objects.values.keypoints.astype(float) * [64, 48, 1]).round(2).tolist()


def kinds(dataset):
    return [problem.kind for problem in dataset.problems]


def image(shapes, name="a.png", more=""):
    return f'<image name="{name}" width="64" height="48" {more}>\n{shapes}</image>'


def cvat(root, body, images=("a.png",), meta=""):
    text = f"<annotations><version>1.1</version><meta>{meta}</meta>\n{body}</annotations>"
    return write(root, {"annotations.xml": text} | {f"images/{name}": PICTURE for name in images})


def shape(label, points, kind="rectangle", group=None, **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": group, **more}


def sheet(*shapes, path="a.png", **more):
    return {
        "shapes": shapes,
        "imagePath": path,
        "imageData": None,
        "imageWidth": 64,
        "imageHeight": 48,
        **more,
    }


def labelme(root, *shapes, **more):
    return write(root, {"a.png": PICTURE, "a.json": sheet(*shapes, **more)})


def region(kind, name="cat", id=None, **value):
    value[kind] = [name]
    return {
        "id": id,
        "from_name": kind,
        "type": kind,
        "original_width": 64,
        "original_height": 48,
        "value": value,
    }


def task(*annotations, url="/data/upload/3/0a1b2c3d-a.png", **more):
    listed = [each if isinstance(each, dict) else {"result": each} for each in annotations]
    return {"data": {"image": url}, "annotations": listed, **more}


def studio(root, *tasks, images=("a.png",)):
    return write(root, {"export.json": json.dumps(tasks)} | {f"images/{name}": PICTURE for name in images})


CAT = ["cat", 8, 6, 24, 18]
DRAWN_CAT = shape("cat", [[8, 6], [24, 18]])
CAT_REGION = region("rectanglelabels", x=12.5, y=12.5, width=25, height=25)
DOG_REGION = region("rectanglelabels", "dog", x=50, y=50, width=25, height=25)
TOOLS = {
    "cvat": lambda root: cvat(root, image(BOX)) / "annotations.xml",
    "labelme": lambda root: labelme(root, DRAWN_CAT) / "a.json",
    "label_studio": lambda root: studio(root, task([CAT_REGION])) / "export.json",
}


@pytest.mark.parametrize("folder", ["cvat-xml", "labelme-json"])
def test_the_real_samples_have_their_counts(folder):
    dataset = lyd.load(shared("data", "exports", folder))
    names = sorted(dataset.names[label] for label in dataset.index.objects.values.labels)
    assert (len(dataset), dataset.problems) == (2, [])
    assert names == ["aeroplane", "aeroplane", "person", "person", "tvmonitor"]


@pytest.mark.parametrize("tool", TOOLS)
def test_an_export_opens_from_its_file_folder_or_yaml_and_serves_every_tool(tmp_path, tool):
    file = TOOLS[tool](tmp_path / "set")
    yaml = write(tmp_path, {"data.yaml": {"format": tool, "train": "set"}}) / "data.yaml"
    assert boxes(lyd.load(file)) == boxes(lyd.load(file.parent)) == boxes(lyd.load(yaml)) == [[CAT]]
    lyd.convert(file.parent, tmp_path / "yolo", to="yolo")
    assert boxes(lyd.load(tmp_path / "yolo")) == [[CAT]]
    assert "labels.syntax" not in lyd.doctor.diagnose(file.parent).render_human()


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_export_reads_the_same_however_it_was_saved(tmp_path, tool, encoding):
    file = TOOLS[tool](tmp_path)
    text = file.read_text().replace("xtl", "XTL").replace("<box", "<Box").replace("\n", "\r\n")
    file.unlink()
    file.with_suffix(file.suffix.upper()).write_bytes(("\r\n" + text).encode(encoding))
    assert boxes(lyd.load(tmp_path)) == [[CAT]]


@pytest.mark.parametrize("tool", TOOLS)
def test_a_converted_dataset_is_not_claimed_by_the_tool_that_it_came_from(tmp_path, tool):
    TOOLS[tool](tmp_path)
    write(tmp_path, {"images/a.png": PICTURE, "labels/a.txt": "0 0.5 0.5 0.5 0.5"})
    assert boxes(lyd.load(tmp_path))[0][0][1:] == [16, 12, 48, 36]


def test_cvat_turns_about_the_centre_and_label_studio_about_the_corner(tmp_path):
    turned = lyd.load(cvat(tmp_path / "c", image(BOX.replace("/>", ' rotation="90"/>'))))
    assert (turned.task, boxes(turned)) == ("obb", [[["cat", 10, 4, 22, 20]]])
    result = region("rectanglelabels", x=50, y=25, width=25, height=25, rotation=90)
    assert boxes(lyd.load(studio(tmp_path / "s", task([result])))) == [[["cat", 20, 12, 32, 28]]]


def test_cvat_groups_are_one_object_and_masks_lie_where_they_were_painted(tmp_path):
    mask = '<mask label="cat" group_id="1" rle="1, 3, 2" left="4" top="2" width="3" height="2"/>'
    square = '<polygon label="cat" group_id="1" points="30,30;40,30;40,40;30,40"/>'
    ellipse = '<ellipse label="dog" cx="20" cy="20" rx="10" ry="4" rotation="90"/>'
    cvat(tmp_path, image(mask + square + ellipse + '\n<polyline label="lane" points="1,1;9,9"/>'))
    grouped, _ = masks(tmp_path)
    assert grouped[2:4, 4:7].tolist() == [[0, 1, 1], [1, 0, 0]] and grouped[30:40, 30:40].all()
    dataset = lyd.load(tmp_path)
    assert boxes(dataset)[0][1] == ["dog", 16, 10, 24, 30]
    assert [(problem.kind, problem.line) for problem in dataset.problems] == [("labels.unread", 4)]


def test_cvat_skeletons_follow_the_declared_order(tmp_path):
    points = "".join(
        f"<label><name>{name}</name><parent>cat</parent></label>" for name in ("left", "right", "tail")
    )
    drawn = (
        '<skeleton label="cat"><points label="right" occluded="1" points="20,16"/><points label="left" points="10,8"/>'
        '<points label="tail" outside="1" points="60,40"/></skeleton>'
    )
    meta = f"<job><labels><label><name>cat</name></label>{points}</labels></job>"
    dataset = lyd.load(cvat(tmp_path, image(drawn), meta=meta))
    assert (dataset.names, dataset.index.schema.skeleton.flip_idx) == (["cat"], (1, 0, 2))
    assert keypoints(dataset) == [[[10, 8, 2], [20, 16, 1], [0, 0, 0]]]


def test_cvat_tracks_move_between_keyframes_and_end_outside(tmp_path):
    keyframe = '<box frame="{}" keyframe="1" outside="{}" xtl="{}" ytl="6" xbr="24" ybr="18"/>'
    track = "".join(keyframe.format(*each) for each in [(2, 0, 4), (6, 0, 12), (8, 1, 12)])
    meta = "<task><start_frame>0</start_frame><stop_frame>10</stop_frame><frame_filter>step=2</frame_filter></task>"
    frames = [f"frame_{number:06d}.PNG" for number in range(0, 11, 2)]
    dataset = lyd.load(cvat(tmp_path, f'<track label="cat">{track}</track>', frames, meta))
    assert [[each[1] for each in frame] for frame in boxes(dataset)] == [[], [4], [8], [12], [], []]


def test_cvat_subsets_are_splits_and_never_borrow_an_image(tmp_path):
    body = image(BOX, more='subset="Train"') + image("", more='subset="Validation"')
    cvat(tmp_path, body, ["Train/a.png", "Validation/a.png"])
    assert (boxes(lyd.load(tmp_path)), boxes(lyd.load(tmp_path, split="val"))) == ([[CAT]], [[]])
    assert boxes(lyd.load({"path": tmp_path, "format": "cvat", "train": "images/Train"})) == [[CAT]]
    (tmp_path / "images/Train/a.png").unlink()
    with pytest.raises(lyd.LabelError, match="subset"):
        lyd.load(tmp_path)


@pytest.mark.parametrize(
    ("before", "shapes", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY x "y">]>', BOX, "xml:1: declares XML entities"),
        ("", BOX.replace('"8"', '"nan"'), "xml:3: .*finite"),
        ("", BOX.replace("xbr", "right"), "xml:3: .*lacks 'xbr'"),
        ("", "<box", "xml:3: not valid XML"),
        ("", '<mask label="a" rle="99999999999" left="0" top="0" width="3" height="2"/>', "runs cover"),
    ],
)
def test_malformed_cvat_is_refused_with_its_line(tmp_path, before, shapes, message):
    file = cvat(tmp_path, image(shapes)) / "annotations.xml"
    file.write_text(before + file.read_text())
    with pytest.raises(lyd.LabelError, match=message):
        lyd.load(tmp_path)


def test_whole_image_classes_are_read_from_each_tool(tmp_path):
    cvat(tmp_path / "c", image('<tag label="day"/>'))
    labelme(tmp_path / "l", flags={"night": False, "day": True})
    studio(tmp_path / "s", task([{"from_name": "c", "type": "choices", "value": {"choices": ["day"]}}]))
    studio(tmp_path / "m", {"image": "a.png", "id": 1, "choice": "day", "lead_time": 1})
    for folder in "clsm":
        dataset = lyd.load(tmp_path / folder)
        assert (dataset.task, dataset.names) == ("classify", ["day"])


def test_labelme_shapes(tmp_path):
    patch = base64.b64encode(encode(np.array([[0, 1, 1], [1, 0, 0]], np.uint8))).decode()
    labelme(
        tmp_path,
        shape("cat", [[24, 6], [8, 18]]),
        shape("ball", [[30, 30], [33, 34]], "circle"),
        shape("dog", [[0, 0], [4, 0], [4, 4]], "polygon", 0),
        shape("dog", [[10, 10], [14, 10], [14, 14]], "polygon", 0),
        shape("spot", [[4, 2], [6, 3]], "mask", mask=patch),
        shape("lane", [[0, 0], [9, 9]], "line"),
    )
    dataset = lyd.load(tmp_path, task="detect")
    assert boxes(dataset) == [[CAT, ["ball", 25, 25, 35, 35], ["dog", 0, 0, 14, 14], ["spot", 4, 2, 7, 4]]]
    assert kinds(dataset) == ["labels.unread"]


def test_points_are_keypoints_by_their_group_or_where_the_yaml_lists_them(tmp_path):
    labelme(tmp_path / "g", shape("cat", [[8, 6], [24, 18]], group=1), shape("nose", [[10, 8]], "point", 1))
    assert keypoints(lyd.load(tmp_path / "g")) == [[[10, 8, 2]]]
    loose = labelme(tmp_path / "l", DRAWN_CAT, shape("nose", [[10, 8]], "point"))
    assert kinds(lyd.load(loose)) == ["labels.unread"]
    listed = lyd.load({"path": loose, "format": "labelme", "train": ".", "keypoints": ["ear", "nose"]})
    assert keypoints(listed) == [[[0, 0, 0], [10, 8, 2]]]
    nose = region("keypointlabels", "nose", "p", x=25, y=25, width=0.3) | {"parentID": "r"}
    assert keypoints(lyd.load(studio(tmp_path / "s", task([CAT_REGION | {"id": "r"}, nose])))) == [
        [[16, 12, 2]]
    ]


def test_splits_with_different_keypoints_ask_for_their_order(tmp_path):
    for split, name in (("train", "nose"), ("val", "ear")):
        labelme(
            tmp_path / split, shape("cat", [[8, 6], [24, 18]], group=1), shape(name, [[10, 8]], "point", 1)
        )
    with pytest.raises(lyd.ConfigError, match=r'keypoints: \["nose", "ear"\]'):
        lyd.load(tmp_path)


def test_an_embedded_image_stands_in_for_a_file_that_is_gone(tmp_path):
    pixels = noise()
    write(tmp_path / "set", {"a.json": sheet(DRAWN_CAT, imageData=base64.b64encode(encode(pixels)).decode())})
    dataset = pickle.loads(pickle.dumps(lyd.load(tmp_path / "set")))
    assert np.array_equal(dataset[0][0].permute(1, 2, 0), pixels)
    assert len(next(iter(lyd.Loader(dataset, batch_size=1, imgsz=64))).images) == 1
    lyd.convert(tmp_path / "set", tmp_path / "yolo", to="yolo")
    shutil.rmtree(tmp_path / "set")
    assert np.array_equal(lyd.load(tmp_path / "yolo")[0][0].permute(1, 2, 0), pixels)


def test_labelme_files_and_images_are_all_accounted_for(tmp_path):
    files = {f"images/{name}.png": PICTURE for name in ("a", "sky")}
    files["labels/a.json"] = sheet(DRAWN_CAT, path="C:\\photos\\before_renaming.png")
    files["labels/gone.json"] = sheet(DRAWN_CAT, path="gone.png")
    dataset = lyd.load(write(tmp_path, files))
    assert (boxes(dataset), kinds(dataset)) == ([[CAT], []], ["files.orphan_label"])
    write(tmp_path, {"labels/sky.json": '{"shapes": [{"label": "cat", "poi'})
    with pytest.raises(lyd.LabelError, match="sky.json"):
        lyd.load(tmp_path)
    assert boxes(lyd.load(tmp_path, on_error="skip")) == [[CAT]]


def test_a_labelme_file_that_fits_two_images_is_refused(tmp_path):
    write(labelme(tmp_path, DRAWN_CAT, path="b.png"), {"b.png": PICTURE})
    with pytest.raises(lyd.LabelError, match="could label"):
        lyd.load(tmp_path)


@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/3/0a1b2c3d-my_cat.png",
        "/data/local-files/?d=set/my%20cat.png",
        "s3://b/my cat.png?sig=1",
    ],
)
def test_label_studio_urls_lead_to_the_users_own_files(tmp_path, url):
    assert boxes(lyd.load(studio(tmp_path, task([CAT_REGION], url=url), images=["my cat.png"]))) == [[CAT]]


def test_only_finished_annotations_are_labels(tmp_path):
    cancelled = {"result": [DOG_REGION], "was_cancelled": True}
    predicted = task(url="b.png", predictions=[{"result": [DOG_REGION]}])
    studio(
        tmp_path,
        task([CAT_REGION], cancelled),
        predicted,
        task([], url="c.png"),
        images=["a.png", "b.png", "c.png"],
    )
    dataset = lyd.load(tmp_path)
    assert (boxes(dataset), kinds(dataset)) == ([[CAT], []], ["files.unused_images"])


def test_annotations_that_differ_need_a_rule(tmp_path):
    studio(tmp_path, task([CAT_REGION], [DOG_REGION]))
    with pytest.raises(lyd.ConfigError, match="keep_annotation"):
        lyd.load(tmp_path)
    for rule, names in {"first": ["cat"], "latest": ["dog"], "all": ["cat", "dog"]}.items():
        keys = {"path": tmp_path, "format": "label_studio", "train": "export.json", "keep_annotation": rule}
        assert [each[0] for each in boxes(lyd.load(keys))[0]] == names


def test_a_region_in_two_results_and_json_min_read_like_the_plain_export(tmp_path):
    place = {"x": 12.5, "y": 12.5, "width": 25, "height": 25}
    bare = CAT_REGION | {"id": "r", "type": "rectangle", "value": place}
    assert boxes(lyd.load(studio(tmp_path, task([bare, region("labels", id="r", **place)])))) == [[CAT]]
    value = CAT_REGION["value"] | {"original_width": 64, "original_height": 48}
    assert boxes(lyd.load(studio(tmp_path, {"image": "a.png", "id": 1, "label": [value]}))) == [[CAT]]


@pytest.mark.parametrize("seed", range(3))
def test_a_brush_comes_back_pixel_for_pixel(tmp_path, seed):
    rng = np.random.default_rng(seed)
    mask = np.kron(rng.random((12, 8)) < 0.3, np.ones((4, 8))).astype(bool)
    values = np.repeat(mask.ravel() * 255, 4)
    bits = f"{len(values):032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in (3, 4, 8, 16))
    for run in np.split(values, np.flatnonzero(np.diff(values)) + 1):
        if len(run) <= 256 and rng.random() < 0.5:
            bits += f"010{len(run) - 1:08b}" + f"{run[0]:08b}" * len(run)
        else:
            bits += f"111{len(run) - 1:016b}{run[0]:08b}"
    rle = np.packbits([bit == "1" for bit in bits]).tolist()
    assert np.array_equal(masks(studio(tmp_path, task([region("brushlabels", rle=rle)])))[0], mask)
