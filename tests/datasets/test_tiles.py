"""Tiles cover every pixel, cut labels as the pixels are cut, and lose no object."""

import json

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask

import libreyolo_data as lyd
from libreyolo_data.errors import ConfigError, DataError, DataWarning
from libreyolo_data.index_ops.tiling import drawn
from libreyolo_data.structures.index import Files, trainable
from libreyolo_data.structures.validity import faults

from ..cli.test_cli import run


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def dataset_of(boxes_of_images, size=(200, 150), split="train", **options):
    """Each object has a class of its own within its image, which tells it apart in the tiles."""
    records = [
        {"image": noise(*size, seed), "boxes": np.reshape(boxes, (-1, 4)), "labels": list(range(len(boxes)))}
        for seed, boxes in enumerate(boxes_of_images)
    ]
    names = [f"c{number}" for number in range(max(1, *map(len, boxes_of_images)))]
    return lyd.from_records(records, names=names, split=split, **options)


def random_boxes(rng, count, sides, size=(200, 150)):
    sides = rng.integers(sides[0], sides[1] + 1, (count, 2))
    corners = rng.integers(0, np.array(size) - sides + 1)
    return np.concatenate([corners, corners + sides], axis=1)


def shown(index):
    """Yield the image, the class and the box in the whole image of every object in every tile."""
    for row, region in enumerate(index.regions):
        objects = index.training_objects(row)
        boxes = objects.boxes * np.tile(region[2:] - region[:2], 2) + np.tile(region[:2], 2)
        for label, box in zip(objects.labels.tolist(), boxes.round(2).tolist()):
            yield int(index.whole_rows[row]), label, tuple(box)


def crop(values, region):
    x1, y1, x2, y2 = region
    return values[y1:y2, x1:x2]


@pytest.mark.parametrize("seed", range(6))
def test_the_grid_covers_every_pixel_with_full_tiles_that_show_the_images_pixels(seed):
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(20, 130, 2).tolist())
    tiles = dataset_of([[]], size, "val").tiled(48, overlap=rng.choice([0, 0.2, 0.5]))
    is_covered = np.zeros(size[::-1], bool)
    for row, region in enumerate(tiles.index.regions):
        crop(is_covered, region)[:] = True
        image, _ = tiles[row]
        assert image.shape == (3, min(size[1], 48), min(size[0], 48))
        assert np.array_equal(image.permute(1, 2, 0), crop(noise(*size), region))
        image.zero_()  # this must not reach the next tile
    assert is_covered.all()


def test_labels_have_no_say_in_where_evaluation_tiles_lie():
    boxes = random_boxes(np.random.default_rng(0), 40, (90, 100))
    regions = dataset_of([boxes], split="val").tiled(100).index.regions
    assert regions[:, :2].tolist() == [[0, 0], [80, 0], [100, 0], [0, 50], [80, 50], [100, 50]]


@pytest.mark.parametrize("overlap", [0, 0.2])
@pytest.mark.parametrize("count, sides", [(3, (1, 20)), (300, (1, 12)), (60, (44, 48)), (80, (1, 120))])
def test_each_epoch_shows_every_object_whole_if_it_fits_and_else_in_part(count, sides, overlap):
    rng = np.random.default_rng(count)
    all_boxes = [random_boxes(rng, count, sides), [], random_boxes(rng, count // 2, sides)]
    index = dataset_of(all_boxes).tiled(48, overlap, empty=rng.choice([0, 0.9])).index
    for epoch in range(4):
        placed = drawn(index, 7, epoch)
        assert np.array_equal(placed.regions[:, 2:] - placed.regions[:, :2], index.sizes)
        assert placed.regions.min() >= 0 and (placed.regions[:, 2:] <= (200, 150)).all()
        seen = set(shown(placed))
        seen_in_part = {(image, label) for image, label, _ in seen}
        for image, boxes in enumerate(all_boxes):
            for label, box in enumerate(boxes):
                assert (image, label) in seen_in_part
                assert (image, label, tuple(box)) in seen or (box[2:] - box[:2]).max() > 48


def test_places_depend_only_on_the_seed_and_the_epoch():
    index = dataset_of([[[50, 50, 60, 60]]]).tiled(48).index
    first = drawn(index, 1, 0)
    assert np.array_equal(drawn(drawn(index, 5, 5), 1, 0).regions, first.regions)
    for other in (drawn(index, 1, 1), drawn(index, 2, 0)):
        assert (other.regions != first.regions).any(axis=1).mean() > 0.8


@pytest.mark.parametrize("empty", [0, 0.25, 0.75, None])
def test_the_share_of_empty_tiles_is_the_one_asked_for(empty):
    rng = np.random.default_rng(0)
    boxes = [random_boxes(rng, 6, (4, 10), (400, 400)) for _ in range(3)]
    index = dataset_of(boxes, (400, 400)).tiled(48, empty=empty).index
    wanted = (index.objects.counts == 0).mean() if empty is None else empty
    assert (drawn(index, 0, 0).objects.counts == 0).mean() == pytest.approx(wanted, abs=0.02)


def test_some_of_an_images_tiles_stay_where_they_are():
    index = dataset_of([[[5, 5, 9, 9]], [[5, 5, 9, 9]]]).tiled(48).index
    part = index.take(np.arange(len(index))[:2:-1])
    has_moved = (drawn(part, 0, 0).regions != part.regions).any(axis=1)
    assert has_moved[part.whole_rows == 1].any() and not has_moved[part.whole_rows == 0].any()


def test_a_sliver_is_dropped_only_if_another_tile_shows_the_object_whole():
    boxes = [[61, 5, 99, 15], [79, 20, 95, 30], [40, 40, 81, 50], [40, 60, 90, 70], [10, 80, 101, 90]]
    tiles = dataset_of([boxes], (180, 100), "val").tiled(100)
    _, second = tiles[1]  # it begins at x = 80
    assert second["labels"].tolist() == [0, 1, 3, 4]
    tiles = dataset_of([[[79, 0, 181, 9]]], (260, 100), "val").tiled(100)
    assert [box for _, _, box in shown(tiles.index)] == [(79, 0, 100, 9), (80, 0, 180, 9), (160, 0, 181, 9)]


def test_keypoints_outside_a_tile_are_hidden():
    record = {"boxes": [[30, 10, 70, 40]], "labels": [0], "keypoints": [[[35, 20, 2], [65, 30, 1]]]}
    tiles = lyd.from_records([{"image": noise(100, 50), **record}], "pose", ["a"], "val").tiled(50, 0)
    assert [tiles[row][1]["visibility"].tolist() for row in (0, 1)] == [[[2, 0]], [[0, 1]]]
    assert tiles[1][1]["keypoints"][0, 1].tolist() == pytest.approx([15, 30], abs=1e-3)


def test_a_cut_oriented_box_keeps_its_angle_and_encloses_what_shows():
    corners = np.array([[20, 10], [80, 30], [77, 39], [17, 19]], np.float32)
    record = {"image": noise(100, 50), "boxes": [corners], "labels": [0]}
    tiles = lyd.from_records([record], "obb", ["a"], "val").tiled(50, 0)
    cut = tiles[0][1]["boxes"].numpy().reshape(4, 2)
    # The long sides leave the tile at (50, 20) and (50, 30); the second lies further along the box.
    expected = [[20, 10], [53, 21], [50, 30], [17, 19]]
    assert np.allclose(sorted(cut.tolist()), sorted(expected), atol=1e-3)


def ring_and_hook():
    masks = np.zeros((2, 90, 120), np.uint8)
    cv2.circle(masks[0], (60, 45), 35, 1, thickness=9)
    cv2.circle(masks[0], (15, 15), 8, 1, thickness=3)
    cv2.polylines(masks[1], [np.array([[5, 85], [5, 5], [110, 5], [110, 80]])], False, 1, thickness=5)
    return masks


@pytest.fixture(params=["arrays", "rle", "polygons"])
def instances(request, tmp_path):
    image = noise(120, 90)
    if request.param == "arrays":
        record = {"image": image, "masks": ring_and_hook(), "labels": [0, 1]}
        return lyd.from_records([record], "segment", ["a", "b"])
    cv2.imwrite(str(tmp_path / "a.png"), image)
    shapes = [[[10, 10, 110, 10, 110, 80, 100, 80, 100, 20, 10, 20]], [[20, 30, 70, 30, 70, 80, 20, 80]]]
    if request.param == "rle":
        shapes = [coco_mask.encode(np.asfortranarray(mask)) for mask in ring_and_hook()]
        shapes = [shape | {"counts": shape["counts"].decode()} for shape in shapes]
    document = {
        "images": [{"id": 4, "file_name": "a.png", "width": 120, "height": 90}],
        "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
        "annotations": [
            {"id": 70 + number, "image_id": 4, "category_id": number + 1, "segmentation": shape}
            for number, shape in enumerate(shapes)
        ],
    }
    (tmp_path / "labels.json").write_text(json.dumps(document))
    return lyd.load(tmp_path / "labels.json", "segment")


def test_a_tiles_masks_are_those_of_the_whole_image_cut_to_it(instances):
    whole_masks = instances[0][1]["masks"].numpy()
    grid = instances.tiled(40)
    for tiles in (grid, grid.with_index(drawn(grid.index, 0, 0))):
        for row, region in enumerate(tiles.index.regions):
            expected = {label: crop(mask, region) for label, mask in enumerate(whole_masks)}
            _, target = tiles[row]
            assert target["labels"].tolist() == [label for label, mask in expected.items() if mask.any()]
            for label, mask, box in zip(target["labels"].tolist(), target["masks"], target["boxes"]):
                assert np.array_equal(mask, expected[label])
                x, y, width, height = cv2.boundingRect(expected[label].copy())
                assert box.tolist() == pytest.approx([x, y, x + width, y + height], abs=1e-2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # pycocotools' own
def test_to_coco_holds_the_tiles_masks_and_pieces_keep_their_ids(instances):
    tiles = instances.tiled(40)
    coco = tiles.to_coco()
    for row in range(len(tiles)):
        masks = [coco.annToMask(annotation) for annotation in coco.imgToAnns[row]]
        assert [mask.tolist() for mask in masks] == tiles[row][1]["masks"].tolist()
    ids = instances.index.objects.values.ids
    pieces = tiles.index.objects.values
    assert ids is None or np.array_equal(pieces.ids, ids[pieces.labels])
    assert "<img" in tiles._repr_html_()


def test_every_piece_of_a_crowd_stays_an_ignored_one(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), noise(180, 100))
    annotation = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 83, 50], "area": 830, "iscrowd": 1}
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": 180, "height": 100}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [annotation, annotation | {"id": 2, "bbox": [0, 60, 9, 9], "area": 81, "iscrowd": 0}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(document))
    tiles = lyd.load(tmp_path / "labels.json", "detect").tiled(100)
    assert trainable(tiles.index.objects).counts.tolist() == [1, 0]
    (piece,) = tiles.to_coco().imgToAnns[1]
    assert (piece["iscrowd"], piece["bbox"], piece["area"]) == (1, [0, 0, 3, 50], pytest.approx(30, abs=0.01))


@pytest.mark.parametrize(
    "task, fields",
    [
        ("semantic", {"mask": noise(70, 50)[..., 0] % 2}),
        ("semantic", {"polygons": [[3.3, 2.1, 66.6, 20.2, 10.4, 47.7]], "labels": [1]}),
        ("depth", {"map": noise(70, 50)[..., 0].astype(np.float32) / 9}),
    ],
)
def test_maps_are_cut_with_the_pixels(task, fields):
    names = ["a", "b"] if task == "semantic" else None
    whole = lyd.from_records([{"image": noise(70, 50), **fields}], task, names)
    grid = whole.tiled(32)
    tiles = grid.with_index(drawn(grid.index, 0, 0))

    def map_of(target):
        return target["map"][0] if task == "depth" else target

    assert not np.array_equal(tiles.index.regions, grid.index.regions)
    for row, region in enumerate(tiles.index.regions):
        assert torch.equal(map_of(tiles[row][1]), crop(map_of(whole[0][1]), region))


def test_remapped_and_merged_tiles_are_drawn_with_their_own_objects():
    first = dataset_of([[[10, 10, 20, 20], [90, 90, 110, 110]], [[1, 1, 5, 5]]]).tiled(48)
    second = dataset_of([[[150, 40, 170, 60]]]).tiled(48)
    merged = first.remap(keep=["c1"], empty="drop") + second
    assert merged.names == ["c1", "c0"] and len(merged) == 2 * len(second)
    seen = set(shown(drawn(merged.index, 0, 0)))
    assert {(0, 0, (90, 90, 110, 110)), (2, 1, (150, 40, 170, 60))} <= seen
    assert {(image, label) for image, label, _ in seen} == {(0, 0), (2, 1)}
    with pytest.raises(ConfigError, match="not tiled alike"):
        second + dataset_of([[[1, 1, 5, 5]]])


def test_a_split_keeps_an_images_tiles_together(shapes_yaml):
    whole = lyd.load(shapes_yaml)
    expected = lyd.split(whole, val=0.4, stratify=True)
    for name, part in lyd.split(whole.tiled(64), val=0.4, stratify=True).items():
        assert part.files == expected[name].tiled(64).files


def test_records_without_sizes_are_measured_and_an_unreadable_one_can_be_skipped(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), noise(100, 50))
    (tmp_path / "b.png").write_bytes(b"no image")
    paths = [str(tmp_path / name) for name in ("a.png", "b.png")]
    records = [{"image": path, "boxes": [[60, 10, 70, 20]], "labels": [0]} for path in paths]
    with pytest.raises(DataError, match="b.png"):
        lyd.from_records(records, names=["a"]).tiled(50)
    with pytest.warns(DataWarning, match="b.png"):
        tiles = lyd.from_records(records, names=["a"], on_error="skip").tiled(50, 0)
    assert list(shown(tiles.index)) == [(0, 0, (60, 10, 70, 20))]


@pytest.mark.parametrize(
    "arguments",
    [{"size": 0}, {"size": 64.5}, {"size": "64"}, {"size": True}, {"size": (1, 2, 3)}, {"size": 10**30}]
    + [{"size": 64, name: value} for name in ("overlap", "empty") for value in (1, 20, -0.1, np.nan, "0")],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match=", not "):
        dataset_of([[]], split="val").tiled(**arguments)


def test_what_cannot_be_tiled_is_refused():
    with pytest.raises(ConfigError, match="tiled already"):
        dataset_of([[[1, 1, 5, 5]]]).tiled(64).tiled(32)
    with pytest.raises(ConfigError, match="classify dataset cannot be tiled"):
        lyd.from_records([{"image": noise(9, 9), "label": "a"}], "classify").tiled(4)
    index = dataset_of([[[0, 0, 200, 150]] * 60]).tiled(200).index.tiling.whole
    huge = lyd.datasets.Dataset.of_index(index.replace(sizes=index.sizes * 100), "huge", "train", "raise")
    with pytest.raises(ConfigError, match="tiles, and the limit is 5,000,000"):
        huge.tiled(4)
    with pytest.raises(ConfigError, match="objects, and the limit is 50,000,000"):
        huge.tiled(16)


@pytest.mark.parametrize("fast", [False, True])
def test_the_doctor_suggests_tiles_and_checks_a_tiled_dataset_by_its_images(fast, tmp_path):
    for folder in ("images", "labels"):
        (tmp_path / folder / "train").mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "images/train/a.png"), noise(400, 400))
    (tmp_path / "labels/train/a.txt").write_text("0 .5 .5 .03 .03\n0 .2 .2 .005 .005\n0 .7 .7 .2 .2")
    dataset = lyd.load({"path": str(tmp_path), "train": "images/train", "names": ["a"]})

    def counts(data):
        report = lyd.doctor.diagnose(data, imgsz=64, fast=fast, only=["labels", "images"], progress=False)
        return {finding.check_id: finding.count for finding in report.findings}

    assert counts(dataset) == {"labels.needs_tiles": 1, "labels.tiny_object": 1}
    assert counts(dataset.tiled(64)) == {"labels.tiny_object": 1}


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb", "semantic"])
def test_the_tiles_of_generated_data_have_sound_labels(generated, task):
    grid = lyd.load(generated(task), task).tiled(48)
    for index in (grid.index, drawn(grid.index, 0, 0)):
        assert [fault.cause for fault in faults(index.objects.values) if fault.marks.any()] == []


def test_the_commands_take_a_tile_size(shapes_yaml, tmp_path, capsys):
    data = str(shapes_yaml)
    assert run("show", data, "--tile", "64", "--batches", "1", "--out", str(tmp_path / "tiles.jpg")) == 0
    assert f"{len(lyd.load(data).tiled(64))} tiles of" in capsys.readouterr().out
    assert run("bench", data, "--tile", "64", "--seconds", "0", "--workers", "0") == 0
    assert "tiles/s: 64 px" in capsys.readouterr().out
    assert run("convert", data, str(tmp_path / "out"), "--to", "yolo", "--tile", "48") == 0
    image, _ = lyd.load(tmp_path / "out")[0]
    assert image.shape == (3, 48, 48)


def test_masks_in_files_are_cut_too(tmp_path):
    paths = [str(tmp_path / f"{number}.png") for number in range(2)]
    for path, mask in zip(paths, ring_and_hook()):
        cv2.imwrite(path, mask * 255)
    record = {"image": noise(120, 90), "masks": ring_and_hook(), "labels": [0, 1]}
    of_arrays = lyd.from_records([record], "segment", ["a", "b"])
    objects = of_arrays.index.objects
    in_files = objects.holding(objects.values.replace(rles=None, mask_files=Files.at(paths)))
    tiles = of_arrays.with_index(of_arrays.index.replace(objects=in_files)).tiled(60, 0)
    assert np.array_equal(tiles[3][1]["masks"], ring_and_hook()[:, 30:, 60:])


def test_a_turned_photo_is_tiled_as_its_mask_lies(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(noise(90, 40)).save(tmp_path / "a.jpg", exif=exif)
    for shape in ((40, 90), (90, 40)):
        mask = noise(*shape[::-1])[..., 0] % 2
        whole = lyd.from_records([{"image": str(tmp_path / "a.jpg"), "mask": mask}], "semantic", ["a", "b"])
        image, target = whole.tiled(32)[-1]
        assert np.array_equal(target, mask[-32:, -32:]) and torch.equal(image, whole[0][0][:, -32:, -32:])


def test_a_subset_of_tiles_loads(shapes_yaml):
    tiles = lyd.load(shapes_yaml, split="val").tiled(48)
    (batch,) = lyd.Loader(torch.utils.data.Subset(tiles, [9, 2]), 2, 48, workers=0, dtype=torch.uint8)
    assert torch.equal(batch.images, torch.stack([tiles[9][0], tiles[2][0]]))
