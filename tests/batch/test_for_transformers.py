"""transformers' models train on `for_transformers()`, which agrees with their image processor."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert, masks_to_boxes

import libreyolo_data as lyd

from ..helpers import box_row, noise, yolo
from .helpers import IMAGE_OPTIONS, IMAGENET, detr, first_batch, losses

transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize("options", IMAGE_OPTIONS, ids=str)
def test_inputs_are_those_of_detrs_processor(tmp_path, options):
    images = [noise(64, 64), noise(64, 64) // 2, noise(64, 64) // 3]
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
        [theirs] = processor(image, annotation, return_tensors="pt")["labels"]
        torch.testing.assert_close(ours, {name: theirs[name] for name in ("class_labels", "boxes")})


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
]


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
def test_a_perfect_detr_gives_the_batchs_objects_back(shapes, recipe):
    batch = first_batch(shapes, 24, (64, 96), recipe, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        inputs = batch.for_transformers()
    results = transformers.DetrImageProcessor().post_process_object_detection(perfect_outputs(inputs))
    predictions = batch.from_transformers(results)
    torch.testing.assert_close(
        torch.cat([each["boxes"] for each in predictions]), batch.boxes, atol=0.02, rtol=0
    )
    assert torch.equal(torch.cat([each["labels"] for each in predictions]), batch.labels)
    assert inputs["pixel_mask"].all()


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


def test_a_perfect_segmenter_is_scored_as_one(generated):
    val = lyd.load(generated("segment"), "segment", "val")
    batch = first_batch(val, len(val), 128, overlap=True)
    results = []  # as post_process_instance_segmentation gives them
    for id_map, labels in zip(batch.masks, batch.labels.split(batch.counts)):
        segments = [{"id": k + 1, "label_id": label, "score": 0.9} for k, label in enumerate(labels.tolist())]
        results.append({"segmentation": id_map, "segments_info": segments})
    evaluator = lyd.Evaluator(val)

    evaluator.add(batch, batch.from_transformers(results))

    scores = evaluator.compute()
    assert scores["mAP50"] > 0.9 and scores["box_mAP50"] > 0.9


@pytest.mark.parametrize(
    ("task", "options"), [("segment", {}), ("segment", {"overlap": True, "mask_stride": 2}), ("panoptic", {})]
)
def test_detr_for_segmentation_gets_masks_that_lie_in_their_boxes(generated, task, options):
    batch = first_batch(generated(task), 2, **options)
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
