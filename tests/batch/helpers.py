"""Batches, and tiny real models with random weights."""

import torch
from torch import nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign

import libreyolo_data as lyd

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
# Between them, these take each way by which the loader normalises and orders channels.
IMAGE_OPTIONS = [
    {"dtype": torch.uint8},
    {"dtype": torch.uint8, "bgr": True},
    {"normalize": IMAGENET},
    {"normalize": ((0.1, 0.5, 0.9), (0.2, 0.5, 1)), "bgr": True},
    {"normalize": ((0.1, 0.5, 0.9), (0.2, 0.5, 1)), "bgr": True, "colour": "device"},
    {"normalize": (0.5, 0.5), "dtype": torch.float64},
]


def first_batch(source, size=4, imgsz=64, augment=False, **options):
    dataset = source if isinstance(source, torch.utils.data.Dataset) else lyd.load(source)
    return lyd.Loader(dataset, size, imgsz, augment=augment, shuffle=False, workers=0, **options).batch_at(
        0, 0
    )


def rcnn(kind, **options):
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU())
    backbone.out_channels = 8
    return kind(
        backbone,
        num_classes=4,
        min_size=64,
        max_size=64,
        rpn_anchor_generator=AnchorGenerator(((12, 24),), ((1.0,),)),
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        rpn_post_nms_top_n_train=16,
        rpn_post_nms_top_n_test=4,
        **options,
    )


def detr(kind):
    from transformers import DetrConfig, ResNetConfig

    torch.manual_seed(0)
    backbone = ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_indices=[1, 2, 3, 4]
    )
    sizes = {"d_model": 128, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16, "num_queries": 6}
    layers = {"encoder_layers": 1, "decoder_layers": 1}
    return kind(DetrConfig(backbone_config=backbone, num_labels=3, dropout=0.0, **sizes, **layers)).train()


def losses(model, loss_of, steps):
    """Return the loss before each of some steps of training."""
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    seen = []
    for _ in range(steps):
        loss = loss_of(model)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        seen.append(loss.item())
    return seen
