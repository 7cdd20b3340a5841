"""The evaluator knows samples and classes by what they are, whatever they are called."""

import json

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

import libreyolo_data as lyd

from ..helpers import flat, write
from .scenes import batches, evaluated, perfect, random_document, write_coco

pytestmark = pytest.mark.filterwarnings("error:.*never added")


def records(x, image=None, **options):
    """Return three samples, of which the last is background. In memory, they are named alike for any `x`."""
    image = flat() if image is None else image
    rows = [{"image": image, "boxes": [[x, y, x + 12, y + 12]], "labels": ["a"]} for y in (4, 30)]
    rows.append({"image": image, "boxes": [], "labels": []})
    return lyd.from_records(rows, split="val", **options)


def score(dataset, parts):
    evaluator = lyd.Evaluator(dataset)
    for part in parts:
        for batch in batches(part, 64):
            evaluator.add(batch, perfect(batch))
    return evaluator.compute()["mAP"]


@pytest.fixture(params=["arrays", "keys", "one-file"])
def make(request, tmp_path):
    if request.param == "keys":
        return lambda x: records(x, "frame", read=lambda key: flat())
    if request.param == "one-file":
        path = write(tmp_path, {"a.png": flat()}) / "a.png"
        return lambda x: records(x, path)
    return records


def test_a_batch_of_another_dataset_with_the_same_names_is_refused(make):
    with pytest.raises(ValueError, match="the dataset that the loader has"):
        score(make(4), [make(40)])


def test_tiles_of_other_records_are_refused():
    with pytest.raises(ValueError, match="image-0 is not in the evaluator's dataset"):
        score(records(4).tiled(32), [records(40).tiled(32)])


@pytest.mark.parametrize(
    "parts_of",
    [
        pytest.param(lambda a, b: [Subset(a + b, [3, 4, 5]), Subset(a + b, [2, 0, 1])], id="subsets"),
        pytest.param(lambda a, b: [b, a], id="members"),
        pytest.param(lambda a, b: [ConcatDataset([b, a])], id="other-order"),
        pytest.param(lambda a, b: lyd.split(a + b, 0.5, group="none", stratify=True).values(), id="split"),
        pytest.param(
            lambda a, b: [b.filter(lambda labels: len(labels["labels"])), a, Subset(b, [2])], id="filtered"
        ),
    ],
)
def test_a_merged_dataset_is_scored_in_any_parts(parts_of):
    first = records(4)
    second = records(40)
    assert score(first + second, parts_of(first, second)) == pytest.approx(1)


def test_renamed_and_tiled_members_are_found_in_the_merged_dataset(make):
    members = [make(x).remap(rename={"a": "b"}).tiled(32, 0.5) for x in (4, 40)]
    assert score(lyd.merge(*members), members[::-1]) == pytest.approx(1)


def test_a_dataset_that_is_merged_with_itself_is_scored_in_subsets(make):
    once = make(4)
    twice = once + once
    assert score(twice, [Subset(twice, range(3)), Subset(twice, range(3, 6))]) == pytest.approx(1)


def test_files_may_be_opened_again_also_with_other_labels(shapes_yaml):
    val = lyd.load(shapes_yaml, split="val")
    again = lyd.load(shapes_yaml, split="val")
    one_class = lyd.load(shapes_yaml, split="val", classes=[0])

    assert score(val, [Subset(again, range(len(val))[::-1])]) == pytest.approx(1)
    assert score(val, [one_class]) == pytest.approx(1 / len(val.names))


def test_tiles_are_refused_by_an_evaluator_of_whole_images():
    dataset = records(4)
    with pytest.raises(ValueError, match="Give the evaluator the tiled dataset"):
        score(dataset, [Subset(dataset.tiled(32), [0])])


@pytest.mark.parametrize("rename", [{"emu": "yeti"}, {"emu": "cat", "cat": "emu"}])
def test_renaming_a_class_whose_boxes_have_no_area_changes_no_score(tmp_path, rename):
    document = random_document(np.random.default_rng(0), "detect", image_count=1)
    image = {"image_id": document["images"][0]["id"]}
    document["annotations"] = [
        image | {"id": 1, "category_id": 3, "bbox": [8, 8, 16, 16]},
        image | {"id": 2, "category_id": 20, "bbox": [40, 8, 0, 16]},
    ]
    dataset = lyd.load(write_coco(tmp_path, document), split="val")

    before = evaluated(dataset).compute()["per_class"]
    after = evaluated(dataset.remap(rename=rename)).compute()["per_class"]

    assert after == {rename.get(name, name): value for name, value in before.items()}


def test_a_class_that_was_not_asked_for_keeps_its_category_id_under_another_name(tmp_path):
    document = random_document(np.random.default_rng(0), "detect")
    dataset = lyd.load(write_coco(tmp_path, document), split="val", classes=["cat"])
    dataset = dataset.remap(rename={"dog": "emu", "emu": "dog"})
    found = {"boxes": [[50, 50, 90, 90]], "scores": [1], "labels": [1]}

    evaluated(dataset, lambda batch: [found] * len(batch)).save(tmp_path / "results.json")

    assert {each["category_id"] for each in json.loads((tmp_path / "results.json").read_text())} == {7}
