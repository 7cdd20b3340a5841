import gc
import json
import pickle

import msgspec
import numpy as np
import pytest
import torch
from pycocotools.cocoeval import COCOeval

import libreyolo_data as lyd
from libreyolo_data.formats import describe
from libreyolo_data.formats.coco import reader
from libreyolo_data.formats.coco.segmentations import read_segmentations
from libreyolo_data.formats.coco.structure import Categories, ParsedFile

from ..helpers import encode, flat, path_pattern, write


def document(*annotations, categories=((7, "b"), (3, "a")), **image):
    return {
        "images": [{"id": 1, "file_name": "x.png", "width": 64, "height": 48, **image}],
        "annotations": [
            {"id": 9, "image_id": 1, "category_id": 7, "bbox": [8, 6, 16, 12], **each}
            for each in annotations or [{}]
        ],
        "categories": [{"id": id, "name": name} for id, name in categories],
    }


def opened(root, content, task="detect", image=None, **options):
    return lyd.load(
        write(root, {"x.png": flat() if image is None else image, "a.json": content}) / "a.json",
        task,
        **options,
    )


def test_one_mapping_serves_all_splits_and_names_overrule_it(tmp_path):
    write(
        tmp_path, {"train/x.png": flat(), "valid/x.png": flat(), "train/_annotations.coco.json": document()}
    )
    write(
        tmp_path,
        {"valid/_annotations.coco.json": document({"category_id": 1}, categories=[(1, "b"), (9, "c")])},
    )
    train, val = (lyd.load(tmp_path, split=split) for split in ("train", "val"))
    assert train.names == val.names == ["a", "b", "c"] and train[0][1]["labels"] == val[0][1]["labels"] == 1
    keys = {"path": tmp_path, "train": "train", "annotations": {"train": "train/_annotations.coco.json"}}
    assert lyd.load(keys | {"names": ["b"]})[0][1]["labels"] == 0
    with pytest.raises(lyd.LabelError, match="annotation 9 .*'b' is not in `names`"):
        lyd.load(keys | {"names": ["a"]})
    with pytest.raises(lyd.ConfigError, match="one folder"):
        lyd.load(keys | {"train": ["train", "valid"]})


@pytest.mark.parametrize(
    ("annotation", "task", "cause"),
    [
        ({"image_id": 2}, "detect", "not in `images`"),
        ({"category_id": 1}, "detect", "category 1"),
        ({"bbox": [1, 2, 3]}, "detect", "four finite numbers"),
        ({"bbox": [9, 9, -3, 4]}, "detect", "negative"),
        ({"bbox": None}, "detect", "neither"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "segment", "odd"),
        ({"segmentation": {"size": [48, 64], "counts": [5, 10**9]}}, "segment", "runs cover"),
        ({"segmentation": {"size": [10**5, 10**5], "counts": "0"}}, "segment", "its size"),
        ({"segmentation": {"size": [48, 64], "counts": "~~~"}}, "segment", "run-length string"),
        ({"segmentation": [[1, 2, 30, 4, 1e20, 6]]}, "segment", "10 times"),
        ({"obb": [1, 2, 30, 2, 30, 9, -1e20, 9]}, "obb", "10 times"),
        ({"obb": [1, 2, 3]}, "obb", "3 values"),
    ],
)
def test_a_bad_annotation_is_named(tmp_path, annotation, task, cause):
    with pytest.raises(lyd.LabelError, match=f"a.json: .*{cause}") as caught:
        opened(tmp_path, document(annotation), task)
    assert " 9 " in str(caught.value)


@pytest.mark.parametrize(
    ("text", "position"),
    [
        ('{"images": [\n{"id": 1,,}]}', r"a.json:2:\d+"),
        ('{"images": [', "a.json:1:"),
        ('{"images": [{"id": []}]}', r"images\[0\].id"),
        ('{"x":' + "[" * 10**6, "a.json"),
    ],
    ids=["syntax", "cut", "type", "deep"],
)
def test_bad_json_gives_its_position(tmp_path, text, position):
    with pytest.raises(lyd.LabelError, match=position):
        opened(tmp_path, text)


def test_json_as_tools_write_it(tmp_path):
    content = document(
        {
            "image_id": "1",
            "iscrowd": 0.0,
            "category_id": 7.0,
            "bbox": ["8", 6, 16.0, 12],
            "segmentation": [8, 6, 24, 6, 24, 18],
        },
        width=0,
    )
    target = opened(tmp_path, "\ufeff" + json.dumps(content, indent=1).replace("\n", "\r\n"), "segment")[0][1]
    assert target["boxes"].tolist() == [[8, 6, 24, 18]] and 80 < target["masks"].sum() < 110


def test_a_recorded_size_settles_the_view_or_raises(tmp_path):
    assert opened(tmp_path, document(), image=encode(flat(), "PNG", 6))[0][0].shape == (3, 48, 64)
    with pytest.raises(
        lyd.LabelError, match="x.png: the image is 64x48, but its size in .*a.json is 640x480"
    ):
        opened(tmp_path, document(width=640, height=480))[0]


@pytest.mark.parametrize(
    "annotation",
    [
        {"obb": [8, 6, 24, 6, 24, 18, 8, 18]},
        {"obb": [16, 12, 12, 16, np.pi / 2]},
        {"segmentation": [[8, 6, 24, 6, 24, 18, 16, 18, 8, 18]]},
        {},
    ],
)
def test_every_way_of_giving_an_oriented_box(tmp_path, annotation):
    (batch,) = lyd.Loader(opened(tmp_path, document(annotation), "obb"), 1, None, augment=False)
    assert batch.xywhr[0].tolist() == pytest.approx([16, 12, 16, 12, 0], abs=1e-3)


def test_crowds_train_only_on_request_and_are_ignored_by_cocoeval(tmp_path):
    content = document({}, {"iscrowd": 1, "bbox": [30, 20, 30, 20]})
    dataset = opened(tmp_path, content, "segment")
    assert (
        len(dataset[0][1]["labels"]) == 1 and len(opened(tmp_path, content, crowds=True)[0][1]["labels"]) == 2
    )
    coco = dataset.to_coco()
    found = [
        {"image_id": 0, "category_id": 1, "bbox": box, "score": score}
        for box, score in (([32, 22, 9, 9], 0.9), ([8, 6, 16, 12], 0.5))
    ]
    evaluation = COCOeval(coco, coco.loadRes(found), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_any_instance_dataset_gives_a_coco_object(generated, task):
    dataset = lyd.load(generated(task))
    coco, (image, target) = dataset.to_coco(), dataset[5]
    assert (coco.imgs[5]["height"], coco.imgs[5]["width"]) == image.shape[1:]
    assert [each["category_id"] for each in coco.imgToAnns[5]] == target["labels"].tolist()
    assert task != "segment" or torch.equal(
        torch.tensor(coco.annToMask(coco.imgToAnns[5][0])), target["masks"][0]
    )
    assert task != "pose" or coco.imgToAnns[5][0]["keypoints"][:2] == pytest.approx(
        target["keypoints"][0, 0].tolist(), abs=0.01
    )


def test_spaces_around_a_category_name_do_not_count(tmp_path):
    assert list(opened(tmp_path, document(categories=[(7, " b "), (3, "a\t")])).names) == ["a", "b"]


def test_an_empty_json_beside_others_is_named(tmp_path):
    files = {
        "train/_annotations.coco.json": "",
        "valid/_annotations.coco.json": document(),
        "valid/x.png": flat(),
    }
    with pytest.raises(lyd.LabelError, match=path_pattern(r"train/_annotations\.coco\.json:1")):
        lyd.load(write(tmp_path, files), split="train")


@pytest.fixture
def parses(monkeypatch):
    """For each file that msgspec decodes to its end: whether its annotations are kept, and its length."""
    found = []
    decode = msgspec.json.decode

    def counting(text, **options):
        result = decode(text, **options)
        if isinstance(result, Categories):
            found.append((hasattr(result, "annotations"), len(text)))
        return result

    monkeypatch.setattr(msgspec.json, "decode", counting)
    return found


@pytest.mark.parametrize("task", [None, "detect"])
@pytest.mark.parametrize("extra", [{}, {"ignore": 0}], ids=["standard-keys", "other-keys"])
def test_opening_parses_each_file_once_and_only_its_own_annotations(tmp_path, parses, task, extra):
    train = json.dumps(document(extra, extra))
    val = json.dumps(document(extra))
    write(tmp_path, {"train/x.png": flat(), "val/x.png": flat(), "train.json": train, "val.json": val})

    assert len(lyd.load(tmp_path, task)) == 1

    assert parses == [(True, len(train)), (False, len(val))]


def test_a_description_holds_one_files_annotations_at_most_and_none_once_read(tmp_path):
    def annotations_in_memory():
        return sum(
            type(each) is ParsedFile and each.path.startswith(str(tmp_path)) for each in gc.get_objects()
        )

    files = {"train/x.png": flat(), "val/x.png": flat(), "train.json": document(), "val.json": document()}
    config = describe(write(tmp_path, files))
    for split in ("train", "val"):
        reader.tasks(config, split)
        assert annotations_in_memory() == 1
    copy = pickle.loads(pickle.dumps(config))
    assert copy.root == config.root and annotations_in_memory() == 1
    reader.read(config, "val", "detect")
    assert annotations_in_memory() == 0


def test_inferring_the_task_leaves_the_shared_annotations_as_written(tmp_path):
    turned = {"segmentation": [[8, 6, 24, 6, 24, 18, 8, 18]], "attributes": {"rotation": 30}}
    config = describe(write(tmp_path, {"x.png": flat(), "a.json": document(turned)}) / "a.json")
    for _ in range(2):
        assert reader.tasks(config, "train") == ["detect", "segment", "obb"]


def test_a_bad_annotation_after_another_tools_key_gives_its_position(tmp_path):
    with pytest.raises(lyd.LabelError, match=r"annotations\[1\].bbox"):
        opened(tmp_path, document({"ignore": 0}, {"bbox": "wide"}))


def test_polygons_keep_their_points_across_chunks_however_they_are_written():
    rng = np.random.default_rng(0)
    rows = []
    texts = []
    for _ in range(700):
        polygons = [rng.integers(0, 48, 2 * rng.integers(3, 7)).tolist() for _ in range(rng.integers(3))]
        spellings = [polygons, [*polygons, [], [1, 2]], [list(map(str, each)) for each in polygons]]
        if len(polygons) < 2:
            spellings.append(polygons[0] if polygons else None)
        rows.append(polygons)
        texts.append(msgspec.Raw(json.dumps(spellings[rng.integers(len(spellings))])))

    sizes = np.tile(np.int32([64, 32]), (len(rows), 1))
    outlines, rles = read_segmentations(texts, sizes, lambda _, cause: pytest.fail(cause), as_fractions=True)

    assert not rles
    for row, polygons in enumerate(rows):
        points = outlines[row].points
        assert [(points[at] * (64, 32)).ravel().tolist() for at in range(len(points))] == polygons
