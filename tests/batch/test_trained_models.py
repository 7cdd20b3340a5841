"""Trained detectors score through the manual's recipes what they score through their own preprocessing.

Their own side is read by Pillow and scored by pycocotools. `pytest -m slow -s` prints the figures.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import Conv2dNormActivation, MultiScaleRoIAlign, box_convert
from torchvision.transforms.functional import to_tensor

import libreyolo_data as lyd

from ..helpers import shared, write

pytestmark = [pytest.mark.slow, pytest.mark.downloads, pytest.mark.timeout(1200)]

LABELS = "annotations/instances_train2017.json"
TOLERANCE = 0.01


@torch.no_grad()
def own_map(root, detect):
    """Return the mAP of `detect`, which takes a photo and gives boxes in its pixels, with category ids."""
    truth = COCO(root / LABELS)
    results = []
    for image in truth.imgs.values():
        found = detect(Image.open(root / "train2017" / image["file_name"]).convert("RGB"))
        boxes = box_convert(found["boxes"], "xyxy", "xywh")
        for box, score, label in zip(boxes.tolist(), found["scores"].tolist(), found["labels"].tolist()):
            results.append({"image_id": image["id"], "category_id": label, "bbox": box, "score": score})
    scoring = COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    return scoring.stats[0]


@torch.no_grad()
def our_map(root, detect, **options):
    """Return the mAP of `detect`, which takes a batch and gives what the evaluator takes."""
    dataset = lyd.load(root / LABELS, "detect")
    evaluator = lyd.Evaluator(dataset)
    for batch in lyd.Loader(dataset, augment=False, shuffle=False, device="cpu", **options):
        evaluator.add(batch, detect(batch))
    return evaluator.compute()["mAP"]


def with_class_ids(predictions, category_ids):
    """Return `predictions` with each label's position in the ascending `category_ids`. Others are dropped."""
    results = []
    for found in predictions:
        is_known = torch.isin(found["labels"], category_ids)
        known = {name: values[is_known] for name, values in found.items()}
        results.append({**known, "labels": torch.searchsorted(category_ids, known["labels"])})
    return results


def category_ids_of(root):
    return torch.tensor(sorted(COCO(root / LABELS).cats))


def test_pretrained_detr():
    root = shared("data", "coco-tiny")
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("timm")
    try:
        model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50").eval()
    except OSError:
        pytest.skip("needs facebook/detr-resnet-50 from the Hugging Face hub")
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 512, "longest_edge": 512})
    category_ids = category_ids_of(root)

    def detect_in_photo(photo):
        outputs = model(**processor(photo, return_tensors="pt"))
        return processor.post_process_object_detection(outputs, 0, [(photo.height, photo.width)])[0]

    def detect_in_batch(batch):
        outputs = model(**batch.for_transformers())
        predictions = processor.post_process_object_detection(outputs, threshold=0)
        return with_class_ids(batch.from_transformers(predictions), category_ids)

    own = own_map(root, detect_in_photo)
    ours = our_map(root, detect_in_batch, batch_size=2, imgsz=512)

    print(f"DETR: own {own:.3f}, ours {ours:.3f}")
    assert own > 0.2
    assert ours == pytest.approx(own, abs=TOLERANCE)


def check_torchvision_recipes(root, model, imgsz):
    """Check lone images at their own size, and then a letterbox of `imgsz` with a model set to that size."""
    category_ids = category_ids_of(root) - 1  # as from_torchvision gives them

    def detect_in_photo(photo):
        return model([to_tensor(photo)])[0]

    def detect_in_batch(batch):
        images, _ = batch.for_torchvision()
        return with_class_ids(batch.from_torchvision(model(images)), category_ids)

    own = own_map(root, detect_in_photo)
    lone = our_map(root, detect_in_batch, batch_size=1, imgsz=None)
    shrunk = our_map(root, detect_in_batch, imgsz=imgsz)
    model.transform.min_size = (imgsz,)
    model.transform.max_size = imgsz
    own_at_imgsz = own_map(root, detect_in_photo)
    letterboxed = our_map(root, detect_in_batch, imgsz=imgsz)

    print(f"Faster R-CNN: own {own:.3f}, lone images {lone:.3f}, letterboxed {shrunk:.3f}")
    print(f"Faster R-CNN set to {imgsz}: own {own_at_imgsz:.3f}, letterboxed {letterboxed:.3f}")
    assert own > 0.15
    assert lone == pytest.approx(own, abs=TOLERANCE)


def test_pretrained_faster_rcnn():
    root = shared("data", "coco-tiny")
    weights = detection.FasterRCNN_MobileNet_V3_Large_320_FPN_Weights.COCO_V1
    if not Path(torch.hub.get_dir(), "checkpoints", Path(weights.url).name).exists():
        pytest.skip(f"needs {weights} in torch's hub cache")
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights=weights).eval()
    check_torchvision_recipes(root, model, imgsz=448)


def draw_scene(rng):
    """Return a 320x180 picture of three shapes side by side, their xyxy boxes and their category ids."""
    photo = Image.fromarray(rng.integers(0, 90, (180, 320, 3), np.uint8))
    pen = ImageDraw.Draw(photo)
    labels = rng.integers(1, 3, 3).tolist()
    boxes = []
    for column, label in enumerate(labels):
        width, height = rng.integers(20, 64, 2).tolist()
        left = 106 * column + int(rng.integers(106 - width))
        top = int(rng.integers(180 - height))
        draw = pen.rectangle if label == 1 else pen.ellipse
        draw([left, top, left + width - 1, top + height - 1], tuple(rng.integers(120, 256, 3).tolist()))
        boxes.append([left, top, left + width, top + height])
    return photo, torch.tensor(boxes).float(), torch.tensor(labels)


def write_scenes(root, rng, count):
    files = {}
    images = []
    annotations = []
    for number in range(count):
        photo, boxes, labels = draw_scene(rng)
        files[f"train2017/{number}.png"] = np.array(photo)
        images.append({"id": number, "file_name": f"{number}.png", "width": 320, "height": 180})
        for box, label in zip(box_convert(boxes, "xyxy", "xywh").tolist(), labels.tolist()):
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": label}
            annotations.append({**ids, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    categories = [{"id": 1, "name": "rectangle"}, {"id": 2, "name": "ellipse"}]
    files[LABELS] = {"images": images, "annotations": annotations, "categories": categories}
    return write(root, files)


def train_faster_rcnn(rng, steps):
    """Return a small detector that has learnt the scenes through its own preprocessing."""
    torch.manual_seed(0)
    backbone = nn.Sequential(
        Conv2dNormActivation(3, 16, stride=2),
        Conv2dNormActivation(16, 32, stride=2),
        Conv2dNormActivation(32, 32, stride=2),
        Conv2dNormActivation(32, 32),
    )
    backbone.out_channels = 32
    model = detection.FasterRCNN(
        backbone,
        min_size=96,
        max_size=192,
        rpn_anchor_generator=AnchorGenerator(((14, 26),), ((0.5, 1.0, 2.0),)),
        rpn_pre_nms_top_n_train=200,
        rpn_post_nms_top_n_train=48,
        rpn_post_nms_top_n_test=48,
        box_roi_pool=MultiScaleRoIAlign(["0"], 4, 1),
        box_head=detection.faster_rcnn.TwoMLPHead(32 * 4 * 4, 128),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(128, 3),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(steps):
        scenes = [draw_scene(rng) for _ in range(4)]
        images = [to_tensor(photo) for photo, _, _ in scenes]
        targets = [{"boxes": boxes, "labels": labels} for _, boxes, labels in scenes]
        loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def test_faster_rcnn_trained_on_wide_images(tmp_path):
    rng = np.random.default_rng(0)
    root = write_scenes(tmp_path, rng, 100)
    check_torchvision_recipes(root, train_faster_rcnn(rng, 800), imgsz=170)
