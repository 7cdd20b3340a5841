"""Per-pixel targets: how they are read, and that they stay on their pixels."""

import cv2
import numpy as np
import pytest
import torch

import libreyolo_data as lyd

from ..helpers import encode, flat, noise, path_pattern, random_geometry, write

SEEDS = pytest.mark.parametrize("seed", range(6))
ROTATE = pytest.mark.parametrize("rotate", [False, True])
FOLDERS = {
    "semantic": "masks",
    "restore": "targets",
    "depth": "depths",
    "normals": "normals",
    "edges": "edges",
}


def paired(root, task, target, image=None, name="a.png", extra=None, options=None, **keys):
    image = flat(0, *target.shape[1::-1]) if image is None else image
    files = {"images/a.png": image, f"{FOLDERS[task]}/{name}": target, **(extra or {})}
    write(root, files | {"d.yaml": {"train": "images", "input_dir": "images", "nc": 3, **keys}})
    return lyd.load(root / "d.yaml", task, **options or {})


def many(dataset, recipe, size, seed=0):
    return next(
        iter(lyd.Loader(torch.utils.data.Subset(dataset, [0] * 6), 6, size, augment=recipe, seed=seed))
    )


def interior(mask, pixels=1):
    return cv2.erode(np.asarray(mask, np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)) > 0


def to_16_bits(vectors):
    return ((vectors + 1) / 2 * 65535).round().astype(np.uint16)


@pytest.mark.parametrize(
    ("values", "keys", "classes"),
    [
        (np.uint8([0, 1, 2, 255]), {}, [0, 1, 2, 255]),
        (np.uint8([0, 1, 2, 9]), {"ignore_index": 9}, [0, 1, 2, 255]),
        (
            np.uint16([700, 40000, 5, 0]),
            {"label_mapping": {700: 2, 40000: 0, 5: "ignore_label"}},
            [2, 0, 255, 255],
        ),
        (np.uint8([0, 255, 0, 255]), {"label_mapping": {0: 0, 255: 1}}, [0, 1, 0, 1]),
        (np.uint16([0, 255, 299, 65535]), {"nc": 300}, [0, 255, 299, 65535]),
        (np.array([True, False, True, True]), {}, [1, 0, 1, 1]),
    ],
)
def test_mask_values_become_classes(tmp_path, values, keys, classes):
    dataset = paired(tmp_path, "semantic", np.tile(values, (4, 1)), **keys)
    assert dataset[0][1][0].tolist() == classes
    assert many(dataset, False, (6, 4)).masks[0, :2].tolist() == [[dataset.ignore_index] * 4, classes]
    assert many(dataset, False, 8).masks[0, 0, ::2].tolist() == classes


def test_unmapped_values_are_reported_and_dropped_classes_ignored(tmp_path):
    dataset = paired(
        tmp_path, "semantic", np.uint8([[7, 8, 9]]), label_mapping={7: 0, 8: 1}, options={"classes": [1]}
    )
    assert dataset[0][1].tolist() == [[255, 1, 255]] and "value 9" in dataset.problems[0].cause


@pytest.mark.parametrize(
    ("task", "target", "extra", "message"),
    [
        ("semantic", np.full((48, 64), 7, np.uint8), {}, r"masks/a.png .*images/a.png.*\[7\]"),
        ("semantic", noise(), {}, "masks/a.png .*colour image"),
        ("semantic", np.zeros((40, 64), np.uint8), {}, "images/a.png: .*64x48.*masks/a.png is 64x40"),
        ("semantic", np.zeros((48, 64), np.uint8), {"images/b.png": flat()}, "images/b.png: .*masks/b.png"),
        ("restore", flat(), {"targets/a.jpg": flat()}, "images/a.png: .*targets/a.jpg.*targets/a.png"),
        ("restore", flat(0, 128, 96), {}, "images/a.png: .*targets/a.png is 128x96"),
        ("depth", np.ones((48, 64), np.uint16), {"depths/a_depth.png": b""}, "a.png: .*several.*a_depth.png"),
        (
            "depth",
            np.ones((48, 64), np.uint16),
            {"depths/a_mask.png": np.ones((9, 9), np.uint8)},
            "a.png: .*a_mask.png is 9x9",
        ),
        ("normals", flat(128), {}, "normals_8bit"),
        ("edges", b"junk", {}, "edges/a.png"),
    ],
)
def test_a_bad_target_names_its_files(tmp_path, task, target, extra, message):
    with pytest.raises(lyd.DataError, match=path_pattern(message)):
        paired(tmp_path, task, target, flat(), extra=extra)


def test_polygons_are_painted_when_there_are_no_masks(tmp_path):
    rows = "1 0 0 0.5 0 0.5 1 0 1\n0 0.25 0.25 0.5 0.5"
    write(
        tmp_path,
        {
            "images/a.png": flat(0, 4, 2),
            "labels/a.txt": rows,
            "d.yaml": {"train": "images", "names": ["p", "q"]},
        },
    )
    dataset = lyd.SemanticDataset(tmp_path / "d.yaml")
    assert dataset.names == ["p", "q", "background"] and dataset[0][1].tolist() == [
        [0, 0, 2, 2],
        [1, 1, 2, 2],
    ]
    assert lyd.SemanticDataset(tmp_path / "d.yaml", classes=["q"])[0][1].tolist() == [
        [255] * 4,
        [1, 1, 255, 255],
    ]


@pytest.mark.parametrize(("shape", "seen"), [((64, 48), (3, 64, 48)), ((48, 64), (3, 48, 64))])
def test_a_mask_settles_which_way_up_a_tagged_image_is(tmp_path, shape, seen):
    assert (
        paired(tmp_path, "semantic", np.zeros(shape, np.uint8), encode(flat(), "PNG", 6))[0][0].shape == seen
    )


@SEEDS
@ROTATE
@pytest.mark.parametrize("task", ["semantic", "depth"])
def test_nearest_maps_stay_on_their_pixels_and_invent_no_value(tmp_path, task, seed, rotate):
    rng = np.random.default_rng(seed)
    classes = np.kron(rng.integers(3, size=(4, 5)), np.ones((31, 33), int)).astype(np.uint8)
    values = classes if task == "semantic" else classes.astype(np.uint16) * 512
    batch = many(
        paired(tmp_path, task, values, np.eye(3, dtype=np.uint8)[classes] * 255),
        random_geometry(rng, rotate),
        (140, 120),
        seed,
    )
    found = batch.masks if task == "semantic" else batch.map[:, 0] / 2
    is_padding = batch.images.sum(1) == 0
    assert set(found.unique().tolist()) <= {0, 1, 2, 255}
    assert (found[is_padding] == (255 if task == "semantic" else 0)).all()
    sure = batch.images.amax(1) > 0.8
    assert sure.any() and (found[sure] == batch.images.argmax(1)[sure]).all()
    assert task == "semantic" or torch.equal(batch.valid, found > 0)


def test_depth_is_scaled_and_validated(tmp_path):
    floats = np.float32([[1.5, 0, -1, np.nan, np.inf, 2.5]])[..., None]
    extra = {"depths/a_depth_mask.png": np.uint8([[1, 1, 1, 1, 1, 0]])}
    target = paired(tmp_path / "f", "depth", floats, name="a_depth.npy", extra=extra, depth_scale=1000)[0][1]
    assert target["map"].tolist() == [[[1.5, 0, 0, 0, 0, 0]]] and target["valid"].tolist() == [
        [True] + [False] * 5
    ]
    with pytest.warns(lyd.DataWarning, match="depth_scale"):
        assert paired(tmp_path / "i", "depth", np.uint16([[512]]))[0][1]["map"].item() == 2


@SEEDS
@ROTATE
def test_normals_of_an_augmented_relief_are_the_augmented_normals(tmp_path, seed, rotate):
    def normals_of(depth):
        dy, dx = np.gradient(depth)
        vectors = np.dstack([dx, dy, -np.ones_like(dx)])
        return vectors / np.linalg.norm(vectors, axis=2, keepdims=True)

    def relief(x, y):
        return 12 * np.sin(x / 23) * np.cos(y / 31) + 0.3 * x

    recipe = random_geometry(np.random.default_rng(seed), rotate, perspective=0, mosaic=0)
    dataset = paired(
        tmp_path,
        "normals",
        to_16_bits(normals_of(relief(*np.meshgrid(np.arange(200) + 0.5, np.arange(150) + 0.5)))),
    )
    batch = many(dataset, recipe, 128, seed)
    centres = np.dstack([*np.meshgrid(np.arange(128) + 0.5, np.arange(128) + 0.5), np.ones((128, 128))])
    assert batch.valid.any() and not batch.map.permute(0, 2, 3, 1)[~batch.valid].any()
    for vectors, valid, back in zip(batch.map.numpy(), batch.valid, batch.matrices.double().numpy()):
        x, y, _ = (centres @ back.T).transpose(2, 0, 1)
        expected = normals_of(relief(x, y) / np.sqrt(abs(np.linalg.det(back))))
        inside = interior(np.pad(valid[1:-1, 1:-1], 1), 2)
        assert vectors.transpose(1, 2, 0)[inside] == pytest.approx(expected[inside], abs=0.01)


def test_empty_normals_are_invalid_and_do_not_bleed(tmp_path):
    values = to_16_bits(np.tile([0.6, 0, -0.8], (20, 20, 1)))
    values[:, :5], values[:, 15:] = 0, 32768
    batch = many(paired(tmp_path, "normals", values), False, 50)
    assert batch.valid[0, 0].sum() in (25, 26)
    assert torch.allclose(batch.map.permute(0, 2, 3, 1)[batch.valid], torch.tensor([0.6, 0, -0.8]), atol=1e-4)


@pytest.mark.parametrize("recipe", [{}, {"degrees": 180, "scale": (0.5, 0.7)}])
@pytest.mark.parametrize("size", [37, 64, 150])
def test_a_thin_edge_survives_shrinking_whole_and_thin(tmp_path, recipe, size):
    edges = cv2.circle(np.zeros((200, 200), np.uint8), (100, 100), 60, 255)
    batch = many(paired(tmp_path, "edges", edges), lyd.Augment.none(**recipe), size)
    for ring in batch.map[:, 0].byte().numpy():
        assert (
            cv2.connectedComponents(1 - ring, connectivity=4)[0] == 3
        )  # still closed: an inside and an outside
        assert not interior(ring).any()


def test_edge_conventions(tmp_path):
    extra = {"masks/a.png": np.uint8([[1, 1, 0]])}
    keys = {"edge_invert": True, "edge_stem_suffix": "_e", "edge_extension": "tif"}
    target = paired(tmp_path / "a", "edges", np.uint16([[0, 65535, 0]]), name="a_e.tif", extra=extra, **keys)[
        0
    ][1]
    assert target["map"].tolist() == [[[1, 0, 0]]] and target["valid"].tolist() == [[True, True, False]]
    binary = paired(tmp_path / "b", "edges", np.uint8([[0, 1]]))
    assert binary[0][1]["map"].tolist() == [[[0, 1]]] and "only 0 and 1" in binary.problems[0].cause


@pytest.mark.parametrize("scale", [1, 3])
@pytest.mark.parametrize("size", [16, 80])
def test_restore_crops_flips_and_turns_are_exact_and_aligned(tmp_path, scale, size):
    dataset = paired(tmp_path, "restore", noise().repeat(scale, 0).repeat(scale, 1), noise(), scale=scale)
    batch = many(dataset, True, size)
    assert torch.equal(batch.targets, batch.images.repeat_interleave(scale, 2).repeat_interleave(scale, 3))
    colours = {tuple(pixel) for pixel in noise().reshape(-1, 3).tolist()} | {(0, 0, 0)}
    assert {
        tuple(pixel) for pixel in (batch.images * 255).round().permute(0, 2, 3, 1).reshape(-1, 3).tolist()
    } <= colours
    assert len({image.numpy().tobytes() for image in batch.images}) > 2


def test_a_clean_image_is_never_recoloured_and_keeps_its_inpainting_mask(tmp_path):
    holes = noise()[..., 0] > 127
    dataset = paired(tmp_path, "restore", noise(), noise(), extra={"holes/a.png": holes}, mask_dir="holes")
    batch = many(dataset, lyd.Augment.for_task("restore", value=0.5, noise=1), 32)
    assert not torch.allclose(batch.images, batch.targets, atol=0.02)
    assert torch.equal(batch.masks, batch.targets[:, 0] > 0.5) and np.array_equal(
        dataset.inpainting_mask(0), holes
    )


def test_no_imgsz_evaluates_whole_images(generated):
    dataset = lyd.load(generated("restore"), split="val")
    (batch,) = lyd.Loader(dataset, 6, None, dtype=torch.uint8)
    for targets, (height, width), (_, clean) in zip(batch.targets, batch.original_sizes, dataset):
        assert torch.equal(targets[:, : 2 * height, : 2 * width], clean)


def test_a_predicted_map_goes_back_to_the_original(generated):
    dataset = lyd.load(generated("semantic"), split="val")
    (batch,) = lyd.Loader(dataset, 6, (256, 300))
    for sample, (_, mask) in enumerate(dataset):
        assert torch.equal(batch.map_to_original(batch.masks[sample], sample), mask)


@SEEDS
def test_panoptic_segments_and_their_list_agree_with_the_pixels(generated, seed):
    recipe = random_geometry(np.random.default_rng(seed), seed % 2, mosaic=0)
    (batch,) = lyd.Loader(lyd.load(generated("panoptic")), 12, 128, augment=recipe, seed=seed)
    for sample in range(12):
        assert set(batch.segments[sample].unique().tolist()) - {0} == set(
            batch.segment_ids[batch.batch_index == sample].tolist()
        )
    assert torch.equal(batch.is_thing, batch.labels < 3) and batch.is_thing.any()
    for sample, segment, label in zip(
        *(t[batch.is_thing] for t in (batch.batch_index, batch.segment_ids, batch.labels))
    ):
        assert (batch.images[sample].argmax(0)[interior(batch.segments[sample] == segment, 2)] == label).all()
