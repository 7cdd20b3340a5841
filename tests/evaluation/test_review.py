"""Explaining a score, finding wrong labels, deciding on them in a browser, and applying the fixes."""

import json
import shutil

import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from ..cli.test_cli import run
from ..helpers import flat, write

TASKS = ["detect", "segment", "obb", "pose"]


def oracle(truth):
    """Return a function of a batch that predicts the labels which `truth` has for images of those names."""
    targets = {}
    for batch in lyd.Loader(truth, 1, 96, augment=False, shuffle=False, workers=0):
        own = {"boxes": batch.boxes, "labels": batch.labels, "scores": torch.full((len(batch.labels),), 0.9)}
        if truth.task == "segment":
            own["masks"] = batch.masks
        if truth.task == "pose":
            own["keypoints"] = torch.dstack([batch.keypoints[..., :2], batch.visibility > 0])
        targets[batch.files[0][-9:]] = own
    return lambda batch: [targets[file[-9:]] for file in batch.files]


def spoiled(tmp_path, task):
    """Return a dataset's YAML, and that of a copy with one error of each kind in its val split."""
    right = lyd.make_dataset(tmp_path / "right", task, train=4, val=24, size=96)
    shutil.copytree(tmp_path / "right", tmp_path / "wrong")
    files = [file for file in sorted((tmp_path / "wrong/labels/val").iterdir()) if file.read_text()]
    for kind, file in zip(["missing", "wrong_class", "loose", "spurious"], files):
        first, *others = file.read_text().splitlines()
        label, *numbers = first.split()
        points = np.array(numbers, float)
        if kind == "loose" and task in ("detect", "pose"):
            points[2:4] *= 0.7
        elif kind == "loose":
            points = (points.reshape(-1, 2) * 0.7 + points.reshape(-1, 2).mean(axis=0) * 0.3).ravel()
        elif kind == "spurious":
            others.append(first)
            points = points * 0.05 if task in ("segment", "obb") else np.append([0.04] * 4, points[4:] * 0)
        label = (int(label) + (kind == "wrong_class")) % 3
        rows = [" ".join(map(str, [label, *points]))] * (kind != "missing")
        file.write_text("\n".join(rows + others))
    return right, tmp_path / "wrong/data.yaml", [file.stem for file in files[:4]]


def reviewed(tmp_path, task="detect"):
    right, wrong, stems = spoiled(tmp_path, task)
    evaluator = lyd.evaluate(oracle(lyd.load(right, task, "val")), wrong, task=task, imgsz=96, progress=False)
    return evaluator, right, wrong, stems


def decided(page, decision="accepted"):
    """Write the file that the page would save if every suspect got one decision."""
    data = json.loads(page.read_text().partition('type="application/json">')[2].partition("</script>")[0])
    fixes = [each["fix"] | {"decision": decision} for each in data["suspects"]]
    page.with_name("fixes.json").write_text(
        json.dumps({"version": 1, "task": data["task"], "names": data["names"], "fixes": fixes})
    )
    return page.with_name("fixes.json")


@pytest.mark.parametrize("task", TASKS)
def test_each_kind_of_error_is_found_and_its_fix_restores_the_label(tmp_path, task):
    evaluator, right, wrong, stems = reviewed(tmp_path, task)
    suspects = evaluator.suspects()
    assert {each["file"][-9:-4]: each["kind"] for each in suspects} == dict(
        zip(stems, ["missing", "wrong_class", "loose", "spurious"])
    )
    assert len(suspects) == 4 and [each["score"] for each in suspects] == sorted(
        (each["score"] for each in suspects), reverse=True
    )

    assert evaluator.review(tmp_path / "page.html") == suspects
    fixes = decided(tmp_path / "page.html")
    result = lyd.clean(wrong, tmp_path / "fixed", fixes=fixes, task=task)
    assert sorted(each.kind for each in result.changes) == ["added", "moved", "relabelled", "removed"]
    after = lyd.evaluate(oracle(lyd.load(right, task, "val")), result.yaml, imgsz=96, progress=False)
    assert not after.suspects() and after.compute().get(
        "box_mAP50", after.compute()["mAP50"]
    ) == pytest.approx(1)

    with pytest.raises(lyd.ConfigError, match="4 of the fixes"):
        lyd.clean(result.yaml, tmp_path / "twice", fixes=fixes)
    assert not (tmp_path / "twice").exists()
    assert not lyd.clean(
        wrong, tmp_path / "same", fixes=decided(tmp_path / "page.html", "rejected"), task=task
    ).changes


def test_mistakes_are_counted_and_costed_by_kind(tmp_path):
    boxes = np.array([[10 + 30 * n, 10, 30 + 30 * n, 30] for n in range(6)], float)
    dataset = lyd.from_records(
        [{"image": flat(width=200, height=200), "boxes": boxes, "labels": [0, 0, 0, 0, 0, 1]}],
        names=["a", "<b>"],
        split="val",
    )
    # A background box, a duplicate, a loose box and a wrong class, each surer than the last hit; one object is missed.
    found = {
        "boxes": [boxes[0], [100, 100, 120, 120], boxes[0] + 1, boxes[1] + 6, boxes[2], boxes[3], boxes[5]],
        "labels": [0, 0, 0, 0, 1, 0, 1],
        "scores": [0.95, 0.9, 0.85, 0.8, 0.75, 0.7, 0.6],
    }
    mistakes = lyd.evaluate(lambda batch: [found], dataset, imgsz=200, progress=False).mistakes()
    assert mistakes.counts == dict.fromkeys(["missed", "wrong_class", "loose", "duplicate", "background"], 1)
    assert mistakes.thresholds == {"a": 0.7, "<b>": 0.6}
    assert mistakes.confusion.tolist() == [[2, 1, 2], [0, 1, 0], [3, 0, 0]]
    assert all(cost > 0 for cost in mistakes.costs.values())
    without = {key: [*values[:1], *values[2:]] for key, values in found.items()}
    better = lyd.evaluate(lambda batch: [without], dataset, imgsz=200, progress=False).compute()
    assert mistakes.costs["background"] == pytest.approx(better["mAP"] - mistakes.scores["mAP"])
    assert mistakes.worst_images[0]["file"] == dataset.files[0]
    assert (
        "&lt;b&gt;" in mistakes._repr_html_()
        and "<img" in mistakes._repr_html_()
        and "loose" in repr(mistakes)
    )


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_saved_predictions_load_to_the_same_scores(tmp_path, task, format):
    right, wrong, _ = spoiled(tmp_path, task)
    dataset = lyd.load(lyd.convert(wrong, tmp_path / format, format, task=task).yaml, task, "val")
    first = lyd.evaluate(oracle(lyd.load(right, task, "val")), dataset, imgsz=96, progress=False)
    first.save(tmp_path / "results.json")
    second = lyd.Evaluator(dataset)
    second.load(tmp_path / "results.json")
    assert second.compute() == first.compute() and second.suspects() == first.suspects()
    assert second.mistakes().counts == first.mistakes().counts


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"image_id": 99}, "lacks: 99"),
        ({"category_id": 3}, "ids 3,"),
        ({"bbox": None}, "needs `bbox`"),
        ({"score": "x"}, "score"),
    ],
)
def test_predictions_for_what_the_dataset_lacks_are_named(shapes_yaml, tmp_path, entry, message):
    (tmp_path / "r.json").write_text(
        json.dumps([{"image_id": 0, "category_id": 0, "bbox": [1, 1, 5, 5], "score": 1} | entry])
    )
    with pytest.raises(lyd.DataError, match=message):
        lyd.Evaluator(lyd.load(shapes_yaml, split="val")).load(tmp_path / "r.json")


def test_a_functions_classes_are_matched_by_name_and_a_folder_needs_no_labels(tmp_path):
    yaml = lyd.make_dataset(tmp_path / "set", train=2, val=6, size=96)
    val = lyd.load(yaml, split="val")
    names = val.names[::-1]
    predict = oracle(val.remap(order=names))
    assert lyd.evaluate(predict, yaml, names=names, imgsz=96).compute()["mAP"] == pytest.approx(1)
    with pytest.raises(lyd.ConfigError, match="model has 'cow', and only the dataset has 'disc'"):
        lyd.evaluate(predict, val, names=["cow", *val.names[1:]])
    folder = shutil.copytree(tmp_path / "set/images/val", tmp_path / "photos")
    found = lyd.evaluate(predict, folder, names=names, imgsz=96).predictions()
    assert sum(len(each["boxes"]) for each in found) == len(val.index.objects.values)


def test_folds_fill_one_evaluator_and_regions_excuse_predictions(tmp_path):
    _, right, wrong, _ = reviewed(tmp_path)
    dataset = lyd.load(wrong, split="val")
    evaluator = lyd.Evaluator(dataset)
    for _, fold in lyd.folds(dataset, 3):
        lyd.evaluate(oracle(lyd.load(right, split="val")), fold, imgsz=96, evaluator=evaluator)
    assert len(evaluator.suspects()) == 4

    wrong.write_text(wrong.read_text() + "unlabelled: {val: [disc, brick, triangle]}\n")
    suspects = lyd.evaluate(oracle(lyd.load(right, split="val")), wrong, imgsz=96).suspects()
    assert "missing" not in [each["kind"] for each in suspects]


@pytest.mark.parametrize("seed", range(8))
def test_any_predictions_give_sound_suspects_and_mistakes(seed):
    rng = np.random.default_rng(seed)

    def boxes(count):
        starts = rng.integers(0, 40, (count, 2))
        return np.hstack([starts, starts + rng.integers(1, 24, (count, 2))]).astype(float)

    counts = rng.integers(0, 3 * seed + 1, 5)
    records = [{"image": flat(height=64), "boxes": boxes(n), "labels": rng.integers(0, 2, n)} for n in counts]
    dataset = lyd.from_records(records, names=["a", "b"], split="val")

    def predict(batch):
        sizes = rng.integers(0, 10 * (seed % 4) + 1, len(batch))
        return [
            {"boxes": boxes(n), "labels": rng.integers(0, 2, n), "scores": rng.random(n) * (1 + seed % 2 * 9)}
            for n in sizes
        ]

    evaluator = lyd.evaluate(predict, dataset, imgsz=64)
    assert all(0 < each["score"] <= 1 and len(each["box"]) == 4 for each in evaluator.suspects())
    assert evaluator.mistakes().confusion[:-1].sum() == counts.sum()


def test_the_page_works_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = (
        shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not installed")
    )
    evaluator, _, wrong, _ = reviewed(tmp_path)
    evaluator.save(tmp_path / "results.json")
    evil = "</script><img src=x onerror=alert(1)>"
    write(
        wrong.parent,
        {"data.yaml": {"train": "images/train", "val": "images/val", "names": [evil + n for n in "abc"]}},
    )
    assert (
        run("review", wrong, "--predictions", tmp_path / "results.json", "--html", tmp_path / "page.html")
        == 0
    )
    assert "not a review page" in run(
        "review", wrong, "--predictions", tmp_path / "results.json", "--html", wrong
    )

    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        events = []
        for kind in ("dialog", "pageerror", "request"):
            page.on(kind, events.append)
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("li")
        assert evil in page.inner_text("h1")
        for key in "araauw":
            page.keyboard.press(key)
        assert page.inner_text("#progress").startswith("2 accepted, 1 rejected, 1 open")
        page.reload()
        page.wait_for_selector("li")
        assert page.inner_text("#progress").startswith("2 accepted, 1 rejected, 1 open")
        assert page.inner_text("#place").startswith("4 of 4")
        page.keyboard.press("u")
        assert page.inner_text("#place").startswith("3 of 4")
        page.keyboard.press("a")
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as(tmp_path / "fixes.json")
        assert all(each.url.startswith(("file:", "data:", "blob:")) for each in events)

    assert run("clean", wrong, "--fixes", tmp_path / "fixes.json", "--out", tmp_path / "fixed") == 0
    kinds = [each["kind"] for each in evaluator.suspects()]
    left = lyd.Evaluator(lyd.load(tmp_path / "fixed", split="val"))
    left.load(tmp_path / "results.json")
    assert {each["kind"] for each in left.suspects()} == {kinds[1], kinds[3]}


def test_a_repeated_row_is_one_label_and_a_fix_reaches_copies_and_renamed_classes(tmp_path):
    right, wrong, stems = spoiled(tmp_path, "detect")
    for file in (wrong.parent / "labels/val").iterdir():
        file.write_text(f"{file.read_text()}\n" * 2)
    for folder, suffix in (("images", "jpg"), ("labels", "txt")):
        write(
            wrong.parent,
            {
                f"{folder}/test/copy.{suffix}": (
                    wrong.parent / f"{folder}/val/{stems[1]}.{suffix}"
                ).read_bytes()
            },
        )
    wrong.write_text(wrong.read_text() + "test: images/test\n")
    rename = {"disc": "circle"}
    predict = oracle(lyd.load(right, split="val"))
    evaluator = lyd.evaluate(predict, lyd.load(wrong, split="val").remap(rename=rename), imgsz=96)
    assert len(evaluator.review(tmp_path / "page.html")) == 4

    fixed = lyd.clean(wrong, tmp_path / "fixed", fixes=decided(tmp_path / "page.html"), rename=rename)
    assert not fixed.left and not lyd.evaluate(predict, fixed.yaml, imgsz=96).suspects()
    expected = lyd.load(right, split="val").index.objects[int(stems[1])].labels
    assert sorted(lyd.load(fixed.yaml, split="test").index.objects.values.labels) == sorted(expected)


def test_text_is_a_stem_and_predictions_that_find_nothing_accuse_no_label(tmp_path):
    records = [
        {"image": write(tmp_path, {f"{n}.png": flat()}) / f"{n}.png", "boxes": [[1, 1, 9, 9]], "labels": [0]}
        for n in (1, 0)
    ]
    evaluator = lyd.Evaluator(lyd.from_records(records, names=["a"]))
    (tmp_path / "r.json").write_text(
        '[{"image_id": "1", "category_id": 0, "bbox": [1, 1, 8, 8], "score": 1}]'
    )
    evaluator.load(tmp_path / "r.json")
    assert [len(each["boxes"]) for each in evaluator.predictions()] == [1, 0]
    (tmp_path / "r.json").write_text("[]")
    evaluator.load(tmp_path / "r.json")
    with pytest.warns(lyd.DataWarning, match="only 0 of 2"):
        assert evaluator.suspects() == []


def test_fixes_follow_swapped_names_and_each_copy_its_own_decision(tmp_path):
    right, wrong, stems = spoiled(tmp_path, "detect")
    for root in (right.parent, wrong.parent):
        for folder, suffix in (("images", "jpg"), ("labels", "txt")):
            for stem in stems:
                shutil.copy(
                    root / f"{folder}/val/{stem}.{suffix}", root / f"{folder}/val/9{stem[1:]}.{suffix}"
                )
    swap = {"disc": "brick", "brick": "disc"}
    predict = oracle(lyd.load(right, split="val"))
    evaluator = lyd.evaluate(predict, lyd.load(wrong, split="val").remap(rename=swap), imgsz=96)
    assert len(evaluator.review(tmp_path / "page.html")) == 8
    fixed = lyd.clean(wrong, tmp_path / "fixed", fixes=decided(tmp_path / "page.html"), rename=swap)
    assert not lyd.evaluate(predict, fixed.yaml, imgsz=96).suspects()
