"""transformers' models train on `for_transformers()`, which agrees with their image processor."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert, masks_to_boxes

import libreyolo_data as lyd

from ..helpers import box_row, flat, noise, yolo
from .helpers import IMAGE_OPTIONS, IMAGENET, detr, first_batch, losses

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize(
    "options", [*IMAGE_OPTIONS, {"fit": "top-left"}, {"fit": "native"}, {"imgsz": None}], ids=str
)
def test_inputs_are_those_of_detrs_processor(tmp_path, options):
    images = [noise(64, 41), noise(30, 64) // 2, noise(64, 64) // 3]
    objects = [[(0, (3, 5, 40, 40)), (2, (50, 0, 64, 9))], [(1, (7, 20, 22, 61))], []]
    texts = []
    annotations = []
    for image, rows in zip(images, objects):
        texts.append("".join(box_row(label, box, *image.shape[1::-1]) for label, box in rows))
        coco = [
            {"category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1}
            for label, (x1, y1, x2, y2) in rows
        ]
        annotations.append({"image_id": 0, "annotations": coco})
    processor = transformers.DetrImageProcessor(do_resize=False)

    inputs = first_batch(yolo(tmp_path, texts, images), **options).for_transformers()

    expected = processor(images, return_tensors="pt")
    torch.testing.assert_close(inputs["pixel_values"].float(), expected["pixel_values"])
    torch.testing.assert_close(inputs["pixel_mask"], expected["pixel_mask"])
    for ours, image, annotation in zip(inputs["labels"], images, annotations, strict=True):
        # One at a time: in a batch the processor counts the padding in, unlike the model and its predictions.
        [theirs] = processor(image, annotation, return_tensors="pt")["labels"]
        torch.testing.assert_close(ours, {name: theirs[name] for name in ("class_labels", "boxes")})


def test_predictions_land_where_detrs_processor_puts_them(tmp_path):
    images = [noise(128, 72), noise(20, 32)]
    batch = first_batch(yolo(tmp_path, ["", ""], images))
    outputs = SimpleNamespace(logits=torch.rand(2, 5, 4), pred_boxes=0.3 + 0.3 * torch.rand(2, 5, 4))
    post_process = transformers.DetrImageProcessor().post_process_object_detection

    predictions = batch.from_transformers(post_process(outputs, 0))

    expected = post_process(outputs, 0, [image.shape[:2] for image in images])
    for sample, (ours, theirs) in enumerate(zip(predictions, expected)):
        torch.testing.assert_close(batch.boxes_to_original(ours["boxes"], sample), theirs["boxes"])


def test_stretched_inputs_without_a_mask_are_those_of_rt_detrs_processor(tmp_path):
    image = flat(200, 96, 32)
    annotation = {"image_id": 0, "annotations": [{"category_id": 1, "bbox": [6, 4, 30, 20], "area": 1}]}
    batch = first_batch(yolo(tmp_path, [box_row(1, (6, 4, 36, 24), 96, 32)], [image]), fit="stretch")

    inputs = batch.for_transformers(normalize=None, pixel_mask=False)

    processor = transformers.RTDetrImageProcessor(size={"height": 64, "width": 64})
    expected = processor(image, annotation, return_tensors="pt")
    assert inputs.keys() == expected.keys()
    torch.testing.assert_close(inputs["pixel_values"], expected["pixel_values"])
    torch.testing.assert_close(inputs["labels"][0]["boxes"], expected["labels"][0]["boxes"])


def test_yolos_trains_on_images_left_in_place(bricks):
    batch = first_batch(bricks)
    inputs = batch.for_transformers(normalize=None, pixel_mask=False)
    torch.testing.assert_close(inputs["pixel_values"], batch.images)
    boxes = torch.cat([each["boxes"] for each in inputs["labels"]])
    torch.testing.assert_close(box_convert(boxes, "cxcywh", "xyxy") * 64, batch.boxes)
    sizes = {"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1, "image_size": [64, 64]}
    model = transformers.YolosForObjectDetection(transformers.YolosConfig(num_labels=3, **sizes))
    assert model(**inputs).loss.isfinite()


def test_detr_learns(shapes):
    inputs = first_batch(shapes, dtype=torch.uint8).for_transformers()
    seen = losses(detr(transformers.DetrForObjectDetection), lambda model: model(**inputs).loss, 15)
    assert seen[-1] < 0.8 * seen[0]


def perfect_outputs(inputs):
    """Return what a DETR that has learnt these labels would give."""
    classes = pad_sequence([each["class_labels"] for each in inputs["labels"]], True, padding_value=3)
    boxes = pad_sequence([each["boxes"] for each in inputs["labels"]], True)
    return SimpleNamespace(logits=20.0 * torch.nn.functional.one_hot(classes, 4), pred_boxes=boxes)


RECIPES = [
    False,
    True,
    lyd.Augment(mosaic=0, degrees=30, translate=0.4, vflip=0.5),
    lyd.Augment(mosaic=0.5, perspective=0.001, mixup=0.3),
    lyd.Augment.none(crop=0.5, zoom_out=0.5, rot90=0.5),
    lyd.Augment.none(scale=(0.4, 1.5), translate=0.3, perspective=0.001),
]


@pytest.mark.parametrize("pixel_mask", [True, False])
@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_a_perfect_detr_gives_the_batchs_objects_back(shapes, recipe, pixel_mask):
    batch = first_batch(shapes, 24, (64, 96), recipe, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        inputs = batch.for_transformers(pixel_mask=pixel_mask)
    results = transformers.DetrImageProcessor().post_process_object_detection(perfect_outputs(inputs))
    predictions = batch.from_transformers(results, pixel_mask=pixel_mask)
    torch.testing.assert_close(
        torch.cat([each["boxes"] for each in predictions]), batch.boxes, atol=0.02, rtol=0
    )
    assert torch.equal(torch.cat([each["labels"] for each in predictions]), batch.labels)


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_boxes_stay_on_their_pixels(bricks, recipe):
    recipe = replace(recipe, colour=0, mixup=0, pad=0) if isinstance(recipe, lyd.Augment) else False
    batch = first_batch(bricks, 24, 96, recipe)
    inputs = batch.for_transformers(normalize=None)
    for before, image, mask, target in zip(batch.images, *inputs.values()):
        assert (image > 0.6).sum() == (before > 0.6).sum()
        size = torch.stack([mask[0].sum(), mask[:, 0].sum()])
        assert mask.sum() == size.prod()
        for box, label in zip(target["boxes"], target["class_labels"]):
            x1, y1, x2, y2 = (box_convert(box, "cxcywh", "xyxy") * size.repeat(2)).round().int()
            assert image[label, y1:y2, x1:x2].mean() > 0.2


@pytest.mark.parametrize(
    "recipe",
    [
        pytest.param(False, id="letterbox"),
        pytest.param(lyd.Augment.none(scale=(0.4, 1.2), translate=0.3, hflip=0.5, rot90=0.5), id="upright"),
        pytest.param(lyd.Augment.none(scale=(0.3, 0.5), degrees=40, perspective=0.001), id="slanted"),
    ],
)
@pytest.mark.parametrize("is_tiled", [False, True])
def test_the_mask_keeps_the_box_around_the_images_pixels(tmp_path, recipe, is_tiled):
    images = [flat(255, 150, 70), flat(255, 45, 130), flat(255, 31, 20), flat(255, 97, 96)]
    dataset = lyd.load(yolo(tmp_path, ["0 0.5 0.5 0.9 0.9\n"] * 4, images))
    batch = first_batch(dataset.tiled(80) if is_tiled else dataset, 4, (64, 96), recipe)

    inputs = batch.for_transformers(normalize=None)

    for before, image, mask in zip(batch.images, inputs["pixel_values"], inputs["pixel_mask"]):
        assert (image > 0.6).sum() == (before > 0.6).sum()
        shown, kept = masks_to_boxes(torch.stack([image[0] > 0.6, mask > 0]))
        torch.testing.assert_close(shown, kept, atol=2 if recipe else 0, rtol=0)


def test_a_mosaic_is_shown_whole(bricks):
    batch = first_batch(bricks, augment=lyd.Augment.none(mosaic=1))
    inputs = batch.for_transformers(normalize=None)
    assert inputs["pixel_mask"].all() and torch.equal(inputs["pixel_values"], batch.images)


@pytest.mark.parametrize(
    "to_sample",
    [
        pytest.param([[1, 0, 500], [0, 1, 0], [0, 0, 1.0]], id="out-of-view"),
        pytest.param([[1, 0, 0], [0, 1, 9], [-0.03, 0, 1]], id="beyond-the-horizon"),
    ],
)
def test_a_sample_that_does_not_show_where_its_image_ends_is_shown_whole(tmp_path, to_sample):
    batch = replace(first_batch(yolo(tmp_path, [""])), matrices=torch.tensor([to_sample]).inverse())
    assert batch.for_transformers()["pixel_mask"].all()


def test_raw_outputs_and_boxes_in_pixels_are_refused(shapes):
    batch = first_batch(shapes)
    outputs = perfect_outputs(batch.for_transformers())
    results = transformers.DetrImageProcessor().post_process_object_detection(
        outputs, 0.5, batch.original_sizes
    )
    with pytest.raises(ValueError, match="without target_sizes"):
        batch.from_transformers(results)
    with pytest.raises(TypeError, match="raw outputs"):
        batch.from_transformers(vars(outputs))


@pytest.mark.parametrize("stride", [1, 4])
def test_a_perfect_segmenters_masks_come_back_on_their_pixels(tmp_path, stride):
    # The letterbox pads 10 pixels above the first image and 14 left of the second: neither is a whole stride.
    images = [flat(0, 64, 44), flat(0, 36, 64), flat(0, 64, 44)]
    outline = np.array([[8, 4], [32, 4], [32, 40], [8, 40]])
    rows = [f"1 {' '.join(map(str, (outline / image.shape[1::-1]).flat))}\n" for image in images[:2]]
    batch = first_batch(yolo(tmp_path, [*rows, ""], images, task="segment"))
    labels = batch.for_transformers()["labels"]
    outputs = perfect_outputs({"labels": labels})
    masks = pad_sequence([each["masks"] for each in labels], True)
    assert masks_to_boxes(masks[:2, 0]).tolist() == [[8, 4, 31, 39]] * 2
    # The processor gives each pixel to the likeliest object, so a second one takes all the rest.
    outputs.pred_masks = 20.0 * torch.cat([masks, 1 - masks], dim=1)[..., ::stride, ::stride] - 10
    outputs.logits = outputs.logits.repeat(1, 2, 1)
    results = transformers.DetrImageProcessor().post_process_instance_segmentation(outputs)

    predictions = batch.from_transformers(results)

    assert [each["labels"].tolist() for each in predictions] == [[1, 1], [1, 1], []]
    for prediction, mask, box, image in zip(predictions, batch.masks, batch.boxes, images):
        assert (prediction["masks"][0] != mask).sum() <= 4  # resizing rounds the corners
        torch.testing.assert_close(prediction["boxes"][0], box)
        assert prediction["masks"].sum() == image[..., 0].size
    lyd.Evaluator(lyd.load(tmp_path / "data.yaml", split="val")).add(batch, predictions)


@pytest.mark.parametrize(
    ("task", "options"), [("segment", {}), ("segment", {"overlap": True, "mask_stride": 2}), ("panoptic", {})]
)
def test_detr_for_segmentation_gets_masks_that_lie_in_their_boxes(generated, task, options):
    batch = first_batch(generated(task), 2, (64, 96), **options)
    inputs = batch.for_transformers()
    for mask, target in zip(inputs["pixel_mask"], inputs["labels"]):
        size = torch.stack([mask[0].sum(), mask[:, 0].sum()]).repeat(2)
        boxes = box_convert(target["boxes"], "cxcywh", "xyxy") * size
        atol = 1e-4 if task == "panoptic" else 3  # a sharp corner covers no pixel's centre
        torch.testing.assert_close(
            masks_to_boxes(target["masks"]) + torch.tensor([0, 0, 1, 1]), boxes, atol=atol, rtol=0
        )
    assert detr(transformers.DetrForSegmentation)(**inputs).loss_dict["loss_dice"] > 0


@pytest.mark.parametrize("overlap", [False, True])
def test_a_batch_without_objects_has_a_loss(tmp_path, overlap):
    source = yolo(tmp_path, ["", "", "0 0.1 0.1 0.9 0.1 0.5 0.9\n"], task="segment")
    inputs = first_batch(source, 2, overlap=overlap, mask_stride=4).for_transformers()
    assert [each["masks"].shape for each in inputs["labels"]] == [(0, 64, 64)] * 2
    assert detr(transformers.DetrForObjectDetection)(**inputs).loss.isfinite()


def test_a_classifier_takes_a_batch_at_its_own_normalisation(generated):
    batch = first_batch(generated("classify"), normalize=IMAGENET)
    inputs = batch.for_transformers(normalize=(0.5, 0.5))
    torch.testing.assert_close(inputs["pixel_values"], first_batch(generated("classify")).images * 2 - 1)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=3)
    outputs = transformers.ResNetForImageClassification(config)(**inputs)
    torch.testing.assert_close(outputs.loss, torch.nn.functional.cross_entropy(outputs.logits, batch.labels))


def test_segformer_takes_a_semantic_batch_and_ignores_its_padding(generated):
    batch = first_batch(generated("semantic"), 2)
    config = transformers.SegformerConfig(
        depths=[1] * 4, hidden_sizes=[8, 8, 10, 8], decoder_hidden_size=8, num_labels=len(batch.names)
    )
    assert (batch.masks == config.semantic_loss_ignore_index).any()
    assert transformers.SegformerForSemanticSegmentation(config)(**batch.for_transformers()).loss.isfinite()


def test_what_transformers_would_misread_is_refused(generated):
    for task in ("obb", "pose", "restore"):
        with pytest.raises(ValueError, match=f"task '{task}'"):
            first_batch(generated(task)).for_transformers()
    with pytest.raises(ValueError, match="multi-label"):
        first_batch(
            generated("classify"), augment=lyd.Augment.for_task("classify", mixup=1)
        ).for_transformers()
    with pytest.raises(ValueError, match="needs 3 means"):
        first_batch(generated("classify")).for_transformers(normalize=((0.5, 0.5), (1, 1)))


@pytest.mark.parametrize(
    ("task", "options"), [("segment", {"overlap": True, "mask_stride": 4}), ("panoptic", {})]
)
def test_nothing_is_read_back_from_the_device(generated, task, options):
    batch = first_batch(generated(task), **options).to("meta")  # which holds no values
    assert [len(each["masks"]) for each in batch.for_transformers()["labels"]] == batch.counts
